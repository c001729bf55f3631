"""A folder of trainers' logs as one table, with a row for each run and step."""

import os
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from scaling_base.errors import UserError, errors_in
from scaling_base.layout import some
from scaling_laws.tables import columns as names
from scaling_laws.tables.files import limit_bytes, limit_cells, readable
from scaling_laws.tables.logs import formats
from scaling_laws.tables.logs.run_log import RunLog
from scaling_laws.tables.numbers import numbers
from scaling_laws.tables.options import TableOptions
from scaling_laws.tables.sizes import sizes_in_names

Content = TypeVar("Content")

_STATE, _METRICS, _EVENTS = "trainer_state.json", "metrics.csv", "*tfevents*"
_SETTINGS = ("config.json", "config.yaml", "hparams.yaml")
# Subfolders that hold a part of their parent's events: those of Keras, and of PyTorch's
# `add_scalars` and `add_hparams`.
_PART = re.compile(r"(.*_)?(train|training|val|valid|validation|eval|test)|\d{10}\.\d+")
_IDENTITY = (*names.SIZES, "width", "depth", "lr", "seed")
_MOST_FOLDERS = 100_000
# The names that Lightning and PyTorch give each start of a run.
_START = re.compile(r"version_\d+|[A-Z][a-z]{2}\d\d_\d\d-\d\d-\d\d_.*")


def is_log(path: Path) -> bool:
    """A metrics.csv without Lightning's settings beside it reads as any other table."""
    if path.name == _METRICS:
        return path.is_file() and path.with_name("hparams.yaml").is_file()
    return (
        path.is_dir() or formats.is_trainer_state(path) or (path.is_file() and path.match(_EVENTS))
    )


def read_logs(path: Path, options: TableOptions) -> tuple[pd.DataFrame, str, list[str]]:
    """The cells, the loss column among them, and notes for the user."""
    logs, notes = _logs(path)
    frames, series = [], dict[str, str]()
    for run, log in logs.items():
        # Each name is spelled as in the first run that logged it.
        log.series = {
            series.setdefault(names.plain(name), name): points
            for name, points in log.series.items()
        }
        frames.append(_rows(log).assign(run=run))
        limit_cells(sum(map(len, frames)), len(series))
    cells = pd.concat(frames, ignore_index=True)
    _judge_by_rates(logs.values())
    if untold := [run for run, log in logs.items() if log.state is None]:
        notes.append(
            f"The logs do not say whether these runs finished, so each ends at its last step:"
            f' {some(untold)}. Leave out any that was cut short, with --where "run!=NAME".'
        )
    if len(untold) < len(logs):
        cells["state"] = cells["run"].map(
            {run: log.state or "finished" for run, log in logs.items()}
        )
    loss = _loss_column([name for name in series.values() if name in cells], options, notes)
    reached = cells["step"].where(cells[loss].notna()).groupby(cells["run"]).max()
    if not (reached >= cells["step"].groupby(cells["run"]).max() / 2).any():
        raise UserError(
            f"{loss} stops at step {reached.max():.0f}, and the logs go on to"
            f" {cells['step'].max():.0f}. If it is logged by epoch, log it by step; or choose"
            " another with --loss-column"
        )
    has = {role: names.candidates(list(cells.columns), role) for role in names.AMOUNTS}
    sized = options.sizes or options.params_column or any(has[role] for role in names.SIZES)
    if not (sized or options.x or (has["tokens"] and has["flops"])):
        cells, note = sizes_in_names(cells, logs)
        notes.append(note)
    return cells, loss, notes


def _logs(path: Path) -> tuple[dict[str, RunLog], list[str]]:
    """Each run's log, by its path within the folder."""
    path = Path(os.path.abspath(path))  # noqa: PTH100, since a link keeps its own name.
    if (path / "sweep.json").is_file():
        raise UserError("is a sweep folder; give it to scaling.fit, or fit its `scaling export`")
    root = path if path.is_dir() else path.parent
    walk = _Walk(root)
    found = walk.runs(root) if path.is_dir() else [(root, walk.with_settings(walk.log(path), root))]
    logs: dict[str, RunLog] = {}
    earlier = root
    for place, log in found:
        run, last = walk.name(place), walk.name(earlier)
        follows = _START.fullmatch(place.name) or place.name.startswith(earlier.name)
        if logs and follows and place.parent == earlier.parent and _resumes(log, logs[last]):
            logs[last].extend(log)
            walk.notes.append(f"{run} starts in mid-run, so it was taken to continue {last}.")
        elif log.series:
            logs[run], earlier = log, place
        else:
            walk.notes.append(f"{run} has logged nothing.")
    if not logs:
        raise UserError(
            f"holds no sweep, and no {_STATE}, {_METRICS} or TensorBoard events with scalars;"
            " give a folder of those, or the file of a table of runs"
        )
    return logs, walk.notes


@dataclass
class _Walk:
    root: Path
    notes: list[str] = field(default_factory=list)
    seen: set[Path] = field(default_factory=set)

    def runs(self, folder: Path) -> Iterator[tuple[Path, RunLog]]:
        """The runs in and below a folder. Of several logs of one run, the fullest kind is read."""
        if folder.resolve() in self.seen:
            return
        self.seen.add(folder.resolve())
        if len(self.seen) > _MOST_FOLDERS:
            raise UserError(f"holds over {_MOST_FOLDERS:,} folders; give the one with the logs")
        entries = sorted(folder.glob("[!.]*"), key=_natural)
        below = [each for each in entries if each.is_dir() and each.name != "wandb"]
        saves = [each for each in below if re.fullmatch(r"(last-)?checkpoint(-\d+)?", each.name)]
        if states := [each / _STATE for each in (*saves, folder) if (each / _STATE).is_file()]:
            yield folder, self._latest(states[-2:])
            below = [
                each for each in below if each not in saves and each.name not in ("runs", "logs")
            ]
        elif renamed := [each for each in entries if formats.is_trainer_state(each)]:
            yield from ((file.with_suffix(""), self.log(file)) for file in renamed)
        elif (folder / _METRICS).is_file():
            yield folder, self.with_settings(self.log(folder / _METRICS), folder)
        else:
            parts = [
                each for each in below if _PART.fullmatch(each.name) and any(each.glob(_EVENTS))
            ]
            if not any(folder.glob(_EVENTS)):
                parts = [each for each in parts if "_" not in each.name]
            yield from self._events(folder, parts)
            below = [each for each in below if each not in parts]
        for each in below:
            yield from self.runs(each)

    def _latest(self, states: list[Path]) -> RunLog:
        """A run that was taken further leaves its earlier final state behind."""
        logs = [self.with_settings(self.log(file), file.parent) for file in states]
        latest = max(reversed(logs), key=lambda log: log.steps().max(initial=0))
        latest.settings = logs[0].settings | logs[-1].settings | latest.settings
        return latest

    def _events(self, folder: Path, parts: list[Path]) -> Iterator[tuple[Path, RunLog]]:
        """The files of a folder are one run. Only in the top folder may they be several."""
        attempts = [(folder, RunLog())]
        for part in (*parts, folder):
            for file in sorted(part.glob(_EVENTS), key=_natural):
                later = self.log(file)
                if not attempts[-1][1].series:
                    attempts[-1] = (file, attempts[-1][1])
                elif attempts[-1][1].is_replaced_by(later):
                    attempts.append((file, RunLog()))
                attempts[-1][1].extend(later, "" if part == folder else f"{part.name}/")
        if len(attempts) > 1 and folder == self.root:
            yield from attempts
        elif attempts[-1][1].series:
            if len(attempts) > 1:
                self.notes.append(f"{self.name(folder)} started afresh; only its last try is read.")
            yield folder, self.with_settings(attempts[-1][1], folder)

    def name(self, place: Path) -> str:
        return place.name if place == self.root else place.relative_to(self.root).as_posix()

    def log(self, file: Path) -> RunLog:
        readers = {".json": formats.read_trainer_state, ".csv": formats.read_metrics}
        return self._read(readers.get(file.suffix.lower(), formats.read_events), file)

    def with_settings(self, log: RunLog, folder: Path) -> RunLog:
        for file in (folder / name for name in _SETTINGS if (folder / name).is_file()):
            log.settings |= self._read(formats.read_settings, file)
        return log

    def _read(self, reader: Callable[[Path], Content], file: Path) -> Content:
        with errors_in(self.name(file)), readable(file):
            limit_bytes(file.stat().st_size)
            return reader(file)


def _natural(path: Path) -> list[Any]:
    """Sorts `version_9` before `version_10`."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", path.name)]


def _resumes(log: RunLog, earlier: RunLog) -> bool:
    """Lightning and PyTorch open a new folder for a run that resumes from a checkpoint."""
    steps, before = log.steps(), earlier.steps()
    if len(steps) < 2 or len(before) < 2:
        return False
    interval = np.diff(steps).max()
    shared = [name for name in log.settings if name in earlier.settings]
    telling = [name for role in _IDENTITY for name in names.candidates(shared, role)]
    return bool(before[0] + 1.5 * interval < steps[0] <= before[-1] + 1.5 * interval) and all(
        log.settings[name] == earlier.settings[name] for name in telling
    )


def _judge_by_rates(logs: Collection[RunLog]) -> None:
    """Where most runs end with a decayed learning rate, one that ends far higher was cut short."""
    ends = [(log, rates[-1] / max(rates)) for log in logs if any(rates := log.rates())]
    if ends and (usual := np.median([end for _, end in ends])) < 0.25:
        for log, end in ends:
            if log.state is None and end > usual + 0.2:
                log.state = "its learning rate had not decayed"


def _rows(log: RunLog) -> pd.DataFrame:
    """What the run logged, with its settings in every row and its peak learning rate."""
    frame = log.frame()
    peak = max(log.rates(), default=None)
    logged = list(frame.columns)
    settings = {} if peak is None or names.candidates(list(log.settings), "lr") else {"lr": peak}
    for name, value in log.settings.items():
        roles = _roles_of(name)
        is_amount = not roles.isdisjoint(names.AMOUNTS)
        # A setting gives way to what was logged, and never says how its run went.
        if is_amount and (len(name) == 1 or name == "size" or numbers(pd.Series([value]), ".")[1]):
            continue
        if is_amount and any(names.candidates(logged, role) for role in roles):
            continue
        if {"step", "state", "final", "diverged"}.isdisjoint(roles):
            settings[name] = value
    frame = frame.drop(columns=[*log.rate_names(), *names.candidates(logged, "step")])
    fixed = pd.DataFrame([settings], frame.index).drop(columns=frame.columns, errors="ignore")
    return pd.concat([frame, fixed], axis=1).assign(step=frame.index)


@lru_cache(maxsize=4096)
def _roles_of(name: str) -> frozenset[str]:
    return frozenset(role for role in names.ROLES if names.candidates([name], role))


def _loss_column(logged: list[str], options: TableOptions, notes: list[str]) -> str:
    """The one that was asked for, or else the only validation loss, or the only loss."""
    if options.loss_column:
        return names.named(logged, options.loss_column, "--loss-column")
    losses = names.loss_candidates(logged)
    found = [name for name in losses if names.is_held_out(name)] or losses
    if len(found) != 1:
        raise UserError(f"choose the loss with --loss-column, from {some(found or logged, 30)}")
    if rest := [name for name in losses if name != found[0]]:
        notes.append(f"{found[0]} is fitted; --loss-column chooses another: {some(rest)}.")
    return found[0]
