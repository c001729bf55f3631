"""The sweep file for one recommended run, with its forecast frozen in it."""

import math
from pathlib import Path
from typing import Any

from scaling.advise.recommend.blueprint import Blueprint
from scaling.advise.recommend.building import BuiltRun
from scaling.advise.sweep_files import (
    home_of,
    inherited_settings,
    trainer_axes,
    untrusted,
    write_settings,
)
from scaling.spec.shapes import SPLIT_FROM_PARAMS
from scaling.spec.training import TrainSettings
from scaling.sweep.store.records import Json
from scaling.sweep.store.variant import SIZES

FORECAST_VERSION = 1

_HEADER = """\
# One run from `scaling recommend`. Submit it, then hold the result against the forecast below
# with `scaling check`. The forecast is for these settings only.
"""
_NO_DATA = "# Point `data` at your token set first (see `scaling data`).\n"


def write_run_file(
    path: Path, run: BuiltRun, plan: Blueprint, unique: float | None, forecast: Json
) -> Path:
    """`unique` are the tokens that the run repeats, if it does."""
    if plan.largest and plan.untrusted:
        raise untrusted(plan.untrusted, plan.largest)
    model = plan.model.model_dump(mode="json", exclude_defaults=True)
    if run.target_params < SPLIT_FROM_PARAMS:
        del model["splittable"]
    point: Json = {"params": run.target_params, "tokens": run.tokens, "held_out": True}
    content: Json = {"name": path.stem}
    header = _HEADER
    if plan.data:
        content |= {"data": _data(run, unique), "objective": plan.data.objective}
    elif plan.has_own_trainer:
        point["params"] = run.size
    else:
        header += _NO_DATA
        expected = {"vocab_size": run.data.text_vocab_size, "tokens": run.tokens}
        content |= {"data": _data(run, unique), "expected_data": expected}
        # The vocabulary is a guess, so `params` might give another shape on the real data.
        model |= run.model.model_dump(include={*SIZES, "context"}, exclude_defaults=True)
        model.pop("splittable", None)
        del point["params"]
    content |= {"model": model, "train": _train(run.settings)}
    if run.quote.resources and run.quote.gpu != "cpu":
        content["resources"] = run.quote.resources.model_dump(exclude_defaults=True)
        header += f"# It is booked as {run.quote.describe()}.\n"
    home = None
    if plan.largest:
        if (plan.has_own_trainer or plan.model.custom) and home_of(plan.largest).is_dir():
            home = home_of(plan.largest)
        content |= inherited_settings(plan.largest)
        point |= trainer_axes(plan.largest)
    point["forecast"] = {
        "version": FORECAST_VERSION,
        **forecast,
        **{name: round(forecast[name], 6) for name in ("loss", "low", "high")},
        "params": run.size,
        "tokens": run.tokens,
    }
    if plan.largest and (row := plan.largest.description.row).measure:
        measure = "byte_measure" if forecast["loss_name"] == "bits_per_byte" else "measure"
        point["forecast"][measure] = getattr(row, measure)
    return write_settings(path, header, content | {"runs": [point]}, home)


def _data(run: BuiltRun, unique: float | None) -> Json | str:
    data = run.data.settings.model_dump(mode="json", exclude_defaults=True)
    supply = run.data.epoch_tokens
    # With too little data the file asks for one epoch, so `submit` refuses it until there is more.
    if unique and unique <= 1.005 * supply:
        data["max_epochs"] = math.ceil(run.tokens / min(unique, supply))
    if unique and (abs(unique / supply - 1) > 0.005 or run.data.unique_tokens):
        data |= {"unique_tokens": round(unique), "max_epochs": math.ceil(run.tokens / unique) + 1}
    return data["path"] if list(data) == ["path"] else data


def _train(settings: TrainSettings) -> Json:
    def plain(value: Any) -> Any:
        """A rule without exponents is written as its number."""
        if not (isinstance(value, dict) and len(value) == 1):
            return value
        return value["coefficient"] if value["coefficient"] < 1e3 else round(value["coefficient"])

    train = settings.model_dump(mode="json", exclude_defaults=True)
    return {name: plain(value) for name, value in train.items()}
