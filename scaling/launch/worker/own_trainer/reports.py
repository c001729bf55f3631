"""Reads what the user's own trainer reports: its progress, and its result."""

import json
import math
import time
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, TypeAdapter

from scaling.launch.profile import local_gpus
from scaling.spec.record import Quantity
from scaling.sweep.settings_file import validate
from scaling.sweep.store.folder import StoredRun, StoredTrunk
from scaling.sweep.store.queue import Pool
from scaling.sweep.store.records import Progress, Result, Row, Score, Speed
from scaling.sweep.store.tables import COLUMNS
from scaling_base.errors import UserError, errors_in

SPEED_AFTER_SECONDS = 5
DIVERGED_AFTER_REPORTS = 5
"""In a row, with a loss that is not finite. fp16 training recovers from a few."""


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise UserError(f"found {str(value).lower()}, but this is a number")
    return value


Number = Annotated[float, BeforeValidator(_not_a_flag)]


class Ending(BaseModel):
    loss: Number
    """NaN or infinity marks the run as diverged."""


class Report(Ending):
    """The result file. Other keys are ignored."""

    params: Quantity | None = None
    tokens: Quantity | None = None
    flops: Quantity | None = None
    bits_per_byte: Quantity | None = None
    scores: Any = None
    curve: Any = None


class Point(Ending):
    tokens: Quantity


def record_result(path: Path, run: StoredRun, gpu_hours: float) -> None:
    with errors_in(path):
        content = _read_json(path)
        if not math.isfinite(loss := validate(Ending, content).loss):
            cause = f"the trainer reported a loss of {loss}"
            run.finish(Result(state="diverged", cause=cause, gpu_hours=gpu_hours))
            return
        if loss <= 0:
            raise UserError(
                f"loss: found {loss:g}, but a loss is above 0; exit non-zero after a failure"
            )
        report = validate(Report, content)
    score = Score(loss=loss, bits_per_byte=report.bits_per_byte, **_named_scores(report, run))
    run.save_score(run.description.measures[""], score)
    planned = run.description.row
    params, tokens = report.params or planned.params, report.tokens or planned.tokens
    flops = report.flops or planned.flops * params / planned.params * tokens / planned.tokens
    if curve := _points(report.curve if isinstance(report.curve, list) else []):
        run.write_curve(
            [step, point.tokens, flops * point.tokens / tokens, point.loss]
            for step, point in enumerate(sorted(curve, key=lambda point: point.tokens), 1)
        )
    run.finish(Result(state="done", params=params, tokens=tokens, flops=flops, gpu_hours=gpu_hours))


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        raise UserError(
            'the command left no JSON here; have it write {"loss": ...} to {result}'
        ) from None
    except (json.JSONDecodeError, UnicodeDecodeError) as error:
        raise UserError(f"is not JSON ({error}); write it with json.dump") from None


def _named_scores(report: Report, run: StoredRun) -> dict[str, float]:
    """By column. A score that is no number is left out, and does not cost a finished run."""
    taken = {*COLUMNS, *run.description.variant, "progress", "training_loss"}
    scores, number = {}, TypeAdapter[float](Number)
    for name, given in report.scores.items() if isinstance(report.scores, dict) else ():
        try:
            scores[f"score_{name}" if name in taken else name] = number.validate_python(given)
        except ValueError:
            print(f"scores.{name}: {given!r:.60} is not a number, so it is left out", flush=True)
    return scores


def _points(entries: list[Any]) -> list[Point]:
    """Those that have a loss, after some tokens."""
    points = []
    for entry in entries:
        with suppress(ValueError):
            points.append(Point.model_validate(entry))
    return points


class ProgressFile:
    """JSON lines, which give `status` its figures and the run its curve."""

    def __init__(self, run: StoredRun, trunk: StoredTrunk, pool: Pool) -> None:
        self.run, self.trunk, self.pool = run, trunk, pool
        self.path = trunk.path / "reports" / f"{run.name}.jsonl"
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.has_diverged = False

    def begin(self) -> None:
        """Before each start of the trainer, on the first node."""
        if not self.run.curve.exists():  # The run's folder may have been deleted, to retrain it.
            self.path.unlink(missing_ok=True)
        self.points, self.stamp = self._read(self.path), self._stamp()
        self.furthest_before = max((point.tokens for point in self.points), default=0)
        self.began = self.next_look = time.monotonic()
        self.first_seen: tuple[float, Point] | None = None
        self.trunk.write(Progress(run=self.run.name, step=0, loss=None))

    @property
    def is_used(self) -> bool:
        return bool(self.points)

    @property
    def has_advanced(self) -> bool:
        return self.points[-1].tokens > self.furthest_before

    def update(self, at_once: bool = False) -> bool:
        """Whether there is news. The longer the file, the less often it is read."""
        began = time.monotonic()
        if (began < self.next_look and not at_once) or self.stamp == (stamp := self._stamp()):
            return False
        self.stamp, self.points = stamp, self._read(self.path)
        if self.points:
            curve = _last_course(self.points)
            latest = [point.loss for point in curve[-DIVERGED_AFTER_REPORTS:]]
            self.has_diverged = sum(not math.isfinite(x) for x in latest) == DIVERGED_AFTER_REPORTS
            with suppress(OSError):  # A full disk is the trainer's to meet.
                self._store(curve)
                self._store_speed(began, curve[-1])
        self.next_look = began + max(1, 20 * (time.monotonic() - began))
        return True

    def _store(self, curve: list[Point]) -> None:
        row = self.run.description.row
        by_step = {_step(point, row): point for point in (*self._trunk_before(curve[0]), *curve)}
        self.run.write_curve(
            [step, point.tokens, row.flops * point.tokens / row.tokens, point.loss]
            for step, point in sorted(by_step.items())
        )
        step = min(_step(curve[-1], row), self.run.description.steps)
        self.trunk.write(Progress(run=self.run.name, step=step, loss=curve[-1].loss))

    def _store_speed(self, now: float, point: Point) -> None:
        self.first_seen = then, first = self.first_seen or (now, point)
        if point.tokens <= first.tokens or now - then < SPEED_AFTER_SECONDS:
            return
        row, seconds_per_token = (
            self.run.description.row,
            (now - then) / (point.tokens - first.tokens),
        )
        speed = Speed(
            gpu=self._device,
            params=row.params,
            flops_per_second=row.flops / row.tokens / seconds_per_token / self.pool.ranks,
            seconds_per_step=seconds_per_token * row.batch_tokens,
            startup_seconds=then - self.began,
        )
        self.trunk.write(speed)

    @cached_property
    def _device(self) -> str:
        names = (gpu.name for gpu in local_gpus().values())
        return next(names, "unknown") if self.pool.on_gpu else "cpu"

    def _trunk_before(self, first: Point) -> list[Point]:
        """What the trunk's other runs reported before they left it."""
        points = []
        for path in sorted(self.path.parent.glob("*.jsonl")):
            if path != self.path and (
                run := StoredRun(self.run.sweep, path.stem).stored_description
            ):
                last = min(run.branch_step, self.run.description.branch_step) * run.row.batch_tokens
                course = _last_course(self._read(path))
                points += [each for each in course if last >= each.tokens < first.tokens]
        return points

    def _stamp(self) -> tuple[int, int] | None:
        with suppress(FileNotFoundError):
            status = self.path.stat()
            return status.st_size, status.st_mtime_ns
        return None

    @staticmethod
    def _read(path: Path) -> list[Point]:
        entries = []
        with suppress(FileNotFoundError):
            for line in path.read_bytes().splitlines():
                with suppress(ValueError):  # A kill may have cut a line short.
                    entries.append(json.loads(line))
        return _points(entries)


def _last_course(points: list[Point]) -> list[Point]:
    """Without the points that a restart went back over."""
    course: list[Point] = []
    for point in points:
        while course and course[-1].tokens >= point.tokens:
            course.pop()
        course.append(point)
    return course


def _step(point: Point, row: Row) -> int:
    return round(point.tokens / row.batch_tokens)
