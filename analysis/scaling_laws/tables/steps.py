"""Tables that count steps: tokens from steps and batches, and logs with several rows a run."""

import numpy as np
import pandas as pd

from scaling_base.errors import UserError
from scaling_base.quantities import parse_quantity
from scaling_laws.arrays import Array
from scaling_laws.tables.columns import SIZES, candidates, named, plain
from scaling_laws.tables.numbers import amounts_in
from scaling_laws.tables.states import NEAR_THE_END

# No one trains on this many sequences at once, and many count their batch in tokens.
_BATCH_IN_TOKENS = 2**14


class UnclearBatch(UserError):
    """The table's columns do not settle how many tokens a step has."""


def product_of(cells: pd.DataFrame, factors: list[str], mark: str) -> Array:
    """Each factor is a column or a number."""
    result = np.ones(len(cells))
    for factor in map(str.strip, factors):
        if factor[:1].isdigit() and factor not in cells:
            result *= parse_quantity(factor)
        else:
            result *= amounts_in(cells[named(list(cells.columns), factor, "--tokens-column")], mark)
    return result


def token_factors(cells: pd.DataFrame, mark: str) -> list[str]:
    """The columns whose product is the tokens trained on; none if the table lacks some."""

    def find(role: str) -> list[str]:
        # W&B's `_step` counts the calls that logged, which need not be training steps.
        found = candidates([name for name in cells.columns if name != "_step"], role)
        return [name for name in found if (amounts_in(cells[name], mark) > 0).any()][:1]

    def above_one(columns: list[str]) -> list[str]:
        return [name for name in columns if (amounts_in(cells[name], mark) > 1).any()]

    steps, batch, context = find("step") or find("steps"), find("batch_size"), find("context")
    if context and find("samples"):
        return find("samples") + context
    if steps and find("batch_tokens"):
        return steps + find("batch_tokens")
    if not (steps and context and (batch or find("device_batch"))):
        return []
    devices, accumulation = find("devices"), above_one(find("accumulation"))
    nodes = above_one(find("nodes")) if "world" not in plain("".join(devices)) else []
    if batch:
        sizes, lengths = amounts_in(cells[batch[0]], mark), amounts_in(cells[context[0]], mark)
        if (sizes[sizes > 0] >= _BATCH_IN_TOKENS).any() and not (sizes < lengths).any():
            raise _unclear(f"{batch[0]} may count tokens", steps + batch, context)
        if find("device_batch") or {"global", "total", "effective"} & {*plain(batch[0]).split("_")}:
            return steps + batch + context
        factors = steps + batch + accumulation + context
        if spread := above_one(devices) + nodes:
            raise _unclear(f"{batch[0]} may be that of one device", factors, spread)
        return factors
    factors = steps + find("device_batch") + accumulation + context + devices
    if nodes or not devices:
        raise _unclear("the number of devices is not clear", factors, nodes or ["8"])
    return factors


def _unclear(doubt: str, factors: list[str], doubtful: list[str]) -> UnclearBatch:
    return UnclearBatch(
        f"has no tokens, and {doubt}; say what their product is, such as --tokens-column"
        f' "{"*".join(factors)}" or --tokens-column "{"*".join(factors + doubtful)}"'
    )


def join_logs(rows: pd.DataFrame, x: str | None) -> tuple[pd.DataFrame, bool]:
    """Gives each loss what its run logged in other rows, drops those, and says if it filled any.

    A run that went on well past its last loss keeps its last row, which has none.
    """
    progress = [name for name in dict.fromkeys(["tokens", "flops", x or "tokens"]) if name in rows]
    if "step" not in rows or not progress:
        return rows, False
    scored, step = rows["loss"].notna(), rows["step"]
    split = scored & rows[progress].isna().all(axis=1)
    if rows["run"].is_unique:
        paired = (step.diff() == 0) & (scored != scored.shift())
        if not max(split.sum(), paired.sum()) >= scored.sum() / 2 > 0:
            return rows, False
        # The logs of nameless runs stand one after another.
        rows = rows.assign(run=rows["run"].groupby((step.diff() < 0).cumsum()).transform("first"))
    rows = rows.copy()
    keys = [name for name in ("seed", *SIZES) if name in rows]
    rows[keys] = rows[keys].groupby(rows["run"]).ffill().groupby(rows["run"]).bfill()
    run = rows.groupby(["run", *keys], dropna=False).ngroup()
    is_log = (step.groupby(run).transform("nunique") > 1) | split.groupby(run).transform("any")
    logs = _with_progress(_with_settings(rows[is_log], run, progress), run, progress)
    filled = not logs.loc[scored, progress[0]].equals(rows.loc[scored & is_log, progress[0]])
    rows.loc[is_log, :] = logs
    end = step.groupby(run).transform("max")
    lacks_final = ~(step.where(scored).groupby(run).transform("max") >= NEAR_THE_END * end)
    is_last = (step == end) & ~pd.concat([run, step], axis=1).duplicated(keep="last")
    return rows[scored | ~is_log | (lacks_final & is_last)], filled


def _with_settings(logs: pd.DataFrame, run: pd.Series, progress: list[str]) -> pd.DataFrame:
    """A run's settings in all of its rows. A logged rate rises and decays, so its peak is taken."""
    settings = logs.select_dtypes("number").drop(columns=["loss", "step", *progress])
    peaks = settings.groupby(run).transform("max")
    settings = settings.fillna(peaks)
    if "lr" in settings:
        # Two losses at one step are those of trials that share a name.
        scores = logs["loss"].groupby([run, logs["step"]]).transform("count")
        trials = scores.groupby(run).transform("max") > 1
        settings["lr"] = settings["lr"].where(trials, peaks["lr"])
    return logs.assign(**{name: settings[name] for name in settings.columns})


def _with_progress(logs: pd.DataFrame, run: pd.Series, progress: list[str]) -> pd.DataFrame:
    """Tokens in every row, by step; and then FLOPs and `--x`, by tokens."""
    logs, run, axis = logs.copy(), run[logs.index], logs["step"]
    batches = logs.filter(["batch_tokens", "batch_size"]).groupby(run).transform("nunique")
    advances = (axis.groupby(run).transform("nunique") > 2) & batches.le(1).all(axis=1)
    for name in progress:
        values = logs[name].where((logs[name] > 0) | (axis == 0))
        constant = values.groupby(run).transform("nunique") == 1
        if name in ("tokens", "flops"):
            # An amount that stands still while the run advances is that of its end.
            last = axis.where(values.notna()).groupby(run).transform("max")
            values = values.mask(constant & advances & (axis < last))
        else:
            values = values.fillna(values.groupby(run).transform("max").where(constant))
        at, filled = axis.to_numpy(), values.to_numpy(copy=True)
        for places in run.groupby(run).indices.values():
            if np.isnan(filled[places]).any():
                filled[places] = _along(at[places], filled[places])
        logs[name] = pd.Series(filled, logs.index).fillna(logs[name])
        if name == "tokens":
            axis = logs[name].where(logs[name].groupby(run).transform("max") > 0, axis)
    return logs


def _along(axis: Array, values: Array) -> Array:
    """The blanks on straight lines through the known values, or through 0 and the only one."""
    known = pd.Series(values).groupby(axis).last().dropna()
    if len(known) == 1:
        known = pd.concat([pd.Series([0.0], [0.0]), known])
    at, value = known.index.to_numpy(), known.to_numpy()
    if len(known) < 2 or at[0] == at[-1]:
        return values
    right = np.clip(np.searchsorted(at, axis), 1, len(at) - 1)
    slopes = np.diff(value) / np.diff(at)
    return np.where(np.isnan(values), value[right] + slopes[right - 1] * (axis - at[right]), values)
