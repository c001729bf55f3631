"""A Weights & Biases project as a table: each run's config and summary, and its whole history."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import pandas as pd

from scaling_base.errors import UserError, require
from scaling_laws.tables import columns as names
from scaling_laws.tables.files import flat
from scaling_laws.tables.options import TableOptions
from scaling_laws.tables.states import NEAR_THE_END

_ROWS_PER_PAGE = 5000


class WandbProject:
    def __init__(self, path: str) -> None:
        if len(parts := path.strip("/").split("/")) != 2 or not all(parts):
            raise UserError("write a W&B project as wandb:ENTITY/PROJECT")
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        require("wandb", "wandb")
        import wandb

        with _reading():
            runs = list(wandb.Api().runs("/".join(parts), per_page=100, lazy=False))
        uses = Counter(run.name for run in runs)
        self.runs = {
            run.name if uses[run.name] == 1 else f"{run.name} ({run.id})": run for run in runs
        }

    def summaries(self) -> pd.DataFrame:
        return pd.DataFrame([_record(name, run) for name, run in self.runs.items()])

    def with_history(
        self, rows: pd.DataFrame, loss_column: str, options: TableOptions
    ) -> tuple[pd.DataFrame, pd.DataFrame | None]:
        """The rows, marked where their loss is from before the end; and the runs' curves."""
        curves, early = [], {}
        for row in rows[rows["loss"].notna()].to_dict("records"):
            with _reading():
                curve, loss_key = _curve(self.runs[row["run"]], row, loss_column, options)
            if len(curve):
                curves.append(curve.assign(run=row["run"]))
                reached = curve["tokens"].iloc[-1] / row["tokens"]
                if loss_key == loss_column and reached < NEAR_THE_END:
                    early[row["run"]] = reached
        if early:
            share = rows["run"].map(early).fillna(1)
            rows = rows.assign(
                tokens=rows["tokens"] * share, flops=rows["flops"] * share, final=share == 1
            )
        return rows, pd.concat(curves, ignore_index=True) if curves else None


@contextmanager
def _reading() -> Iterator[None]:
    from wandb.errors import Error

    try:
        yield
    except (Error, ValueError) as error:
        raise UserError(f"W&B says: {error}. Check the name, and run `wandb login`") from None


def _record(name: str, run: Any) -> dict[str, Any]:
    config, summary = _scalars(run.config), _scalars(run.summary_metrics)
    # A summary holds what was really consumed, but only the last value of a decaying rate.
    rates = {key: config[key] for key in names.candidates(list(config), "lr")}
    state = "diverged" if summary.get("state") == "diverged" else run.state
    return config | summary | rates | {"run": name, "state": state, "group": run.group or ""}


def _scalars(values: dict[str, Any]) -> dict[str, Any]:
    """Without W&B's own keys, lists, and media such as histograms."""
    found = flat({key: value for key, value in values.items() if not key.startswith("_")})
    media = tuple(key.removesuffix("_type") for key in found if key.endswith("._type"))
    return {
        key: value
        for key, value in found.items()
        if not key.startswith(media) and not isinstance(value, list)
    }


def _curve(
    run: Any, row: dict[Any, Any], loss_column: str, options: TableOptions
) -> tuple[pd.DataFrame, str | None]:
    """Tokens and loss at every step that logged a loss: the fitted one, or else training's."""
    history = run.history_keys or {}
    logged = list(history.get("keys") or ())
    training = [key for key in names.loss_candidates(logged) if "train" in key.lower()]
    loss_key = next((key for key in (loss_column, *training) if key in logged), None)
    asked = [key for key in logged if names.plain(key) == names.plain(options.tokens_column or "")]
    tokens_key = next(iter(asked or names.candidates(logged, "tokens")), None)
    if loss_key is None or tokens_key is None:
        return pd.DataFrame(), None

    # Pages span steps, and some trainers count their steps in tokens.
    page = _ROWS_PER_PAGE * max(
        1, history.get("lastStep", 0) // max(run.history_line_count or 1, 1)
    )

    def scan(key: str) -> pd.Series:
        # Unlike `history`, `scan_history` does not sample. Keys may be logged at different steps.
        points = run.scan_history(keys=["_step", key], page_size=page)
        values = pd.Series({point["_step"]: point.get(key) for point in points}, dtype=object)
        return pd.to_numeric(values, errors="coerce").dropna().sort_index()

    loss, tokens = scan(loss_key), scan(tokens_key) * names.split_unit(tokens_key)[1]
    if loss.empty or tokens.empty:
        return pd.DataFrame(), None
    at_loss = tokens.reindex(tokens.index.union(loss.index)).interpolate("index")[loss.index]
    curve = pd.DataFrame({"tokens": at_loss, "loss": loss}).dropna()
    return curve.assign(flops=curve["tokens"] * row["flops"] / row["tokens"]), loss_key
