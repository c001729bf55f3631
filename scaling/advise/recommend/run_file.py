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
from scaling.spec.data import DataSettings
from scaling.spec.training import TrainSettings
from scaling.sweep.store.records import Json
from scaling.sweep.store.variant import SIZES
from scaling_laws.decision import Decision

FORECAST_VERSION = 1

_HEADER = """\
# One run from `scaling recommend`. Submit it, then hold the result against the forecast below
# with `scaling check`. The forecast is for these settings only.
"""
_NO_DATA = "# Point `data` at your token set first (see `scaling data`).\n"


def write_run_file(path: Path, run: BuiltRun, plan: Blueprint, decision: Decision) -> Path:
    if plan.largest and plan.untrusted:
        raise untrusted(plan.untrusted, plan.largest)
    model = plan.model.model_dump(mode="json", exclude_defaults=True)
    point: Json = {"params": run.target_params, "tokens": run.tokens, "held_out": True}
    content: Json = {"name": path.stem}
    own_trainer = plan.largest and plan.largest.description.command
    if plan.data:
        content |= {"data": _data(plan.data.settings, run, plan), "objective": plan.data.objective}
    elif own_trainer:
        point["params"] = run.size
    else:
        # The vocabulary is a guess, so `params` might give another shape on the real data.
        content["data"] = "corpus"
        model |= run.model.model_dump(include={*SIZES, "context"}, exclude_defaults=True)
        del point["params"]
    content |= {"model": model, "train": _train(run.settings)}
    home = None
    if plan.largest:
        if (own_trainer or plan.model.custom) and home_of(plan.largest).is_dir():
            home = home_of(plan.largest)
        content |= inherited_settings(plan.largest)
        point |= trainer_axes(plan.largest)
    point["forecast"] = {
        "version": FORECAST_VERSION,
        **{name: round(getattr(run, name), 6) for name in ("loss", "low", "high")},
        "params": run.size,
        "tokens": run.tokens,
        **{name: getattr(decision, name) for name in ("law", "params_count", "loss_name")},
    }
    if plan.largest and (row := plan.largest.description.row).measure:
        measure = "byte_measure" if decision.loss_name == "bits_per_byte" else "measure"
        point["forecast"][measure] = getattr(row, measure)
    header = _HEADER if plan.data or own_trainer else _HEADER + _NO_DATA
    return write_settings(path, header, content | {"runs": [point]}, home)


def _data(settings: DataSettings, run: BuiltRun, plan: Blueprint) -> Json:
    assert plan.data
    data = settings.model_dump(mode="json", exclude_defaults=True)
    supply, unique = plan.data.epoch_tokens, run.unique_tokens
    # With too little data the file asks for one epoch, so `submit` refuses it until there is more.
    if unique and unique <= 1.005 * supply:
        data["max_epochs"] = math.ceil(run.tokens / min(unique, supply))
    if unique and (abs(unique / supply - 1) > 0.005 or plan.data.unique_tokens):
        data |= {"unique_tokens": round(unique), "max_epochs": math.ceil(run.tokens / unique) + 1}
    return data


def _train(settings: TrainSettings) -> Json:
    def plain(value: Any) -> Any:
        """A rule without exponents is written as its number."""
        if not (isinstance(value, dict) and len(value) == 1):
            return value
        return value["coefficient"] if value["coefficient"] < 1e3 else round(value["coefficient"])

    train = settings.model_dump(mode="json", exclude_defaults=True)
    return {name: plain(value) for name, value in train.items()}
