"""From a sweep file's `grid` and `runs` to one point for each run."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from scaling.spec.cost.placement import ResourceSettings
from scaling.spec.data import DataSettings
from scaling.spec.model import ModelSettings
from scaling.spec.record import Quantity, Record, field_name
from scaling.spec.training import TrainSettings
from scaling.sweep.file import SweepFile
from scaling.sweep.settings_file import validate
from scaling_base.errors import UserError, suggest

MAX_RUNS = 50_000
BUDGET_AXES = ("tokens", "tokens_per_param", "flops")


class Target(Record):
    """The size and budget of one run."""

    params: Quantity | None = None
    """May be left out when the model's shape is given."""
    tokens: Quantity | None = None
    tokens_per_param: Quantity | None = None
    flops: Quantity | None = None
    held_out: bool = False
    """Keeps the run out of fits, because it is there to test one."""
    forecast: dict[str, Any] | None = None
    """What was predicted for the run before it trained, for `scaling check`."""


class Point(NamedTuple):
    place: str
    """Where the file asks for the run, for messages."""
    target: Target
    overrides: dict[str, dict[str, Any]]
    """By section, the settings in which the run departs from the rest of the file."""
    resources: dict[str, Any]
    """Likewise. They change nothing of what the run is."""


_SECTIONS: dict[str, type[Record]] = {
    "target": Target,
    "model": ModelSettings,
    "train": TrainSettings,
    "data": DataSettings,
}


def expand_points(sweep: SweepFile, designed: Sequence[dict[str, Any]] = ()) -> Iterator[Point]:
    """`designed` are runs that the file's `design` stands for, written as entries of `runs`."""
    entries = [("design", entry) for entry in designed]
    entries += [(f"runs.{index}", entry) for index, entry in enumerate(sweep.runs)]
    count = math.prod(map(len, sweep.grid.values())) * max(1, len(entries))
    if count > MAX_RUNS:
        raise UserError(
            f"grid: makes {count:,} runs, over the limit of {MAX_RUNS:,}; split the sweep"
        )
    axes = _locate_all(sweep.grid, "grid", sweep)
    for place, entry in entries or [("grid", {})]:
        fixed = _locate_all(entry, place, sweep)
        if both := fixed.keys() & axes.keys():
            raise UserError(f"{place}.{min(both)[1]}: is also an axis of the grid; keep one")
        for values in itertools.product(*axes.values()):
            sections: dict[str, dict[str, Any]] = {}
            for (section, key), value in (*fixed.items(), *zip(axes, values, strict=True)):
                sections.setdefault(section, {})[key] = value
            target = validate(Target, sections.pop("target", {}), place)
            if sum(getattr(target, axis) is not None for axis in BUDGET_AXES) != 1:
                raise UserError(
                    f"{place}: needs exactly one of {', '.join(BUDGET_AXES)}, "
                    "as in `grid: {params: [20K, 50K], tokens: [250K, 1M]}`"
                )
            resources = sections.pop("resources", {})
            if resources:
                validate(ResourceSettings, resources, f"{place}.resources")
            yield Point(place, target, sections, resources)


def _locate_all(
    axes: Mapping[str, Any], place: str, sweep: SweepFile
) -> dict[tuple[str, str], Any]:
    located = {}
    for axis, values in _flattened(axes, place):
        setting = _locate(axis, place, sweep)
        if setting in located:
            raise UserError(f"{place}.{axis}: given twice; keep one")
        located[setting] = values
    return located


def _flattened(axes: Mapping[str, Any], place: str) -> Iterator[tuple[str, Any]]:
    """A run may hold its `resources` as a section."""
    for axis, value in axes.items():
        if field_name(axis) != "resources":
            yield axis, value
        elif isinstance(value, dict):
            yield from ((f"resources.{key}", each) for key, each in value.items())
        else:
            raise UserError(
                f"{place}.resources: set these at the top of the file, or for one run, as in "
                "`runs: [{params: 3B, tokens: 60B, resources: {gpus: 16}}]`"
            )


def _locate(axis: str, place: str, sweep: SweepFile) -> tuple[str, str]:
    """The section and key of an axis, which is written `lr` or `train.lr`."""
    named_section, _, key = field_name(axis).rpartition(".")
    key = {"seeds": "seed"}.get(key, key)
    if not named_section and key in ("objective", "data"):
        return "file", key
    for section, kind in _SECTIONS.items():
        if named_section in ("", section) and key in kind.model_fields:
            return section, key
    passed = any(f"{{{axis}}}" in argument for argument in sweep.command)
    if passed and axis not in ("gpus", "nodes"):
        return "command", axis
    if named_section in ("", "resources") and key in ResourceSettings.model_fields:
        return "resources", key
    known = [
        "objective",
        "data",
        *(key for kind in _SECTIONS.values() for key in kind.model_fields),
    ]
    hint = suggest(key, ResourceSettings.model_fields if named_section == "resources" else known)
    if sweep.command and not named_section:
        hint += f" (for an axis of your own, pass {{{axis}}} in the command)"
    raise UserError(f"{place}.{axis}: unknown key; {hint}")
