"""The sweep folder: where each file is, and who writes it. docs/sweep-folder.md has the layout."""

import errno
import json
import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel

from scaling.spec.code import fingerprint_module
from scaling.spec.evaluation import Benchmark
from scaling.spec.run import RunSpec
from scaling.sweep.settings_file import validate
from scaling.sweep.store.queue import Queue, Site, Task
from scaling.sweep.store.records import (
    Description,
    Failure,
    Json,
    Marker,
    PlannedRun,
    Result,
    Score,
    Speed,
    Stored,
    TaskScore,
    TrainerFiles,
)
from scaling_base.errors import UserError, suggest, unknown_version
from scaling_base.files import lease, write_atomically

FORMAT = 2
MARKER = "sweep.json"
CURVE_COLUMNS = (
    "step",
    "tokens",
    "flops",
    "loss",
    "lr",
    "tokens_per_second",
    "mfu",
    "validation_loss",
)
_SCORES = ("loss", "bits_per_byte")

Kind = TypeVar("Kind", bound=BaseModel)


class LockedOut(UserError):
    def __init__(self, error: PermissionError) -> None:
        super().__init__(
            f"you may not use {error.filename}; leave this to its owner, or have them share the "
            "sweep folder with a group that you are in, by `chgrp -R GROUP` and `chmod -R g+rwX` "
            "(but for jobs/*/*.sh, which may hold secrets)"
        )


def read_record(path: Path | str, kind: type[Kind], tries: int = 5, **known: str) -> Kind | None:
    """None if the file is not there yet."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123 - thousands of these are read at once
            content = json.loads(file.read())
        return validate(kind, content | known if isinstance(content, dict) else content)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except PermissionError as error:
        raise LockedOut(error) from None
    except OSError as error:
        if error.errno != errno.ESTALE or tries == 1:
            raise
        # On NFS, another node replaced it meanwhile.
        return read_record(path, kind, tries - 1, **known)
    except (ValueError, RecursionError) as error:
        raise damaged(path, error) from None


def write_record(path: Path, record: BaseModel, exclude_unset: bool = False) -> None:
    content = record.model_dump(mode="json", by_alias=True, exclude_unset=exclude_unset)
    write_atomically(path, json.dumps(content, indent=1) + "\n")


def damaged(path: Path | str, cause: object) -> UserError:
    found = str(cause).partition("\n")[0]
    return UserError(f"{path} is damaged ({found}); restore it, or delete it and submit again")


@dataclass(frozen=True)
class StoredRun:
    """`submit` writes the description. The worker that holds the run's trunk writes the rest."""

    sweep: Path
    name: str

    @property
    def path(self) -> Path:
        return self.sweep / "runs" / self.name

    @cached_property
    def stored_description(self) -> Description | None:
        return read_record(f"{self.sweep}/runs/{self.name}/run.json", Description, name=self.name)

    @property
    def description(self) -> Description:
        if self.stored_description is None:
            raise UserError(f"{self.path / 'run.json'} is missing; submit the sweep again")
        return self.stored_description

    @property
    def spec(self) -> RunSpec:
        if spec := self.description.our_spec:
            return spec
        raise UserError(
            f"{self.path}: was trained by the sweep's own command, so we have no model for it"
        )

    def result(self) -> Result | None:
        """None until training is `done` or has `diverged`, which is final."""
        return read_record(f"{self.sweep}/runs/{self.name}/result.json", Result)

    def finish(self, result: Result) -> None:
        write_record(self.path / "result.json", result, exclude_unset=True)

    def save_score(self, measure: str, score: Score | TaskScore) -> None:
        write_record(self.path / "scores" / f"{measure}.json", score)

    def scores(self, result: Result, run: PlannedRun | None = None) -> dict[str, Score | TaskScore]:
        """Those that it has of the scores that `run` asks for, by the suffix of their columns."""
        run = run or self.description
        try:
            scores: dict[str, Score | TaskScore] = {**_scores_of_format_1(result, run)}
        except UserError as error:
            raise damaged(self.path / "result.json", error) from None
        tasks = {each.measure for each in run.evaluations if isinstance(each, Benchmark)}
        for suffix, measure in run.measures.items():
            path = f"{self.sweep}/runs/{self.name}/scores/{measure}.json"
            score = read_record(path, TaskScore) if measure in tasks else read_record(path, Score)
            if score:
                scores[suffix] = score
        return scores

    def outcome(self) -> Json:
        """The columns of its result and its scores; none until training has ended."""
        if not (result := self.result()):
            return {}
        consumed = result.model_dump(exclude={"environment"}, exclude_unset=True)
        columns = {key: value for key, value in consumed.items() if not key.startswith(_SCORES)}
        scores = self.scores(result) if result.state == "done" else {}
        for suffix, score in scores.items():
            columns |= {name + suffix: value for name, value in score if value is not None}
        return columns

    def missing_measures(self, run: PlannedRun | None = None) -> set[str]:
        """The fingerprints of the scores that `run` asks for and it lacks; none if it diverged."""
        run, result = run or self.description, self.result()
        if result and result.state == "diverged":
            return set()
        known = self.scores(result, run) if result else {}
        return {measure for suffix, measure in run.measures.items() if suffix not in known}

    def is_complete(self, run: PlannedRun | None = None) -> bool:
        return bool(self.result()) and not self.missing_measures(run)

    @property
    def weights(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def curve(self) -> Path:
        return self.path / "curve.csv"

    def write_curve(self, points: Iterable[Sequence[float | None]]) -> None:
        """Each point holds the first so many of `CURVE_COLUMNS`."""
        lines = [",".join(CURVE_COLUMNS)]
        for point in points:
            cells = ["" if cell is None else str(cell) for cell in point]
            lines.append(",".join(cells) + "," * (len(CURVE_COLUMNS) - len(cells)))
        write_atomically(self.curve, "\n".join(lines) + "\n")

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    def custom_code(self) -> list[Path]:
        """The user's files, as they were when this run of a custom class trained."""
        custom, sweep = self.spec.model.custom, SweepFolder(self.sweep)
        assert custom
        package, name = custom.module.partition(".")[0], self.description.frozen_code
        copies = [*sweep.code_copies(of_format_1=True), *sweep.code_copies(of_format_1=False)]
        for folder in [sweep.code(name), *copies] if name else copies:
            for source in (folder / package, folder / f"{package}.py"):
                if source.exists() and fingerprint_module(source) == custom.fingerprint:
                    ours = ("scaling", "scaling_base", "scaling_laws", "__pycache__")
                    return [path for path in sorted(folder.iterdir()) if path.name not in ours]
        raise UserError(
            f"{self.sweep / 'code'} no longer has {package} as it was when {self.name} trained; "
            "restore that folder"
        )

    def require_trust(self, trust_code: bool) -> None:
        if (custom := self.spec.model.custom) and not trust_code:
            raise UserError(
                f"{self.name} is built by {custom.module}:{custom.name}, and loading it runs the "
                f"code in {self.sweep / 'code'}; if you trust that, add --trust-code"
            )

    @property
    def tokenizer(self) -> Path | None:
        name = self.description.tokenizer
        return self.sweep / "tokenizers" / Path(name).name if name else None


def _scores_of_format_1(result: Result, run: PlannedRun) -> dict[str, Score]:
    """It kept them in the result. They hold while the validation sets are the same."""
    scored_on = result.environment.get("data_fingerprint")
    if (
        scored_on
        and (data := run.data)
        and scored_on != (data.scored_fingerprint or data.fingerprint)
    ):
        return {}
    kept = result.model_extra or {}
    suffixes = [key.removeprefix("loss") for key in kept if key.startswith("loss")]
    return {
        suffix: validate(Score, {name: kept.get(name + suffix) for name in _SCORES})
        for suffix in suffixes
    }


@dataclass(frozen=True)
class StoredTrunk:
    """Written only by the worker that holds its claim."""

    sweep: Path
    name: str

    @cached_property
    def path(self) -> Path:
        return self.sweep / "trunks" / self.name

    @property
    def branch_points(self) -> Path:
        return self.path / "branch-points"

    def log(self, rank: int = 0) -> Path:
        return self.path / (f"rank-{rank}.log" if rank else "train.log")

    def read(self, kind: type[Kind]) -> Kind | None:
        """Its `Progress`, `Speed`, `Memory` or `Failure`."""
        return read_record(f"{self.sweep}/trunks/{self.name}/{kind.__name__.lower()}.json", kind)

    def write(self, record: Stored) -> None:
        write_record(self.path / f"{type(record).__name__.lower()}.json", record)

    def claim(self, worker: str) -> bool:
        """A symbolic link is made atomically even on shared file systems that have no locks."""
        self.path.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (self.path / "claim").symlink_to(worker)
        return self.holder() == worker

    def holder(self) -> str | None:
        try:
            return os.readlink(f"{self.sweep}/trunks/{self.name}/claim")  # noqa: PTH115
        except FileNotFoundError:
            return None

    def release(self, worker: str) -> None:
        if self.holder() == worker:
            (self.path / "claim").unlink(missing_ok=True)

    def was_piloted(self, task: Task) -> bool:
        return bool(task.pilot and (speed := self.read(Speed)) and speed.task == task.id)

    def failure(self, task: Task) -> str | None:
        """Why this task was given up. Submitting again makes a new task."""
        failure = self.read(Failure)
        return failure.cause if failure and failure.task == task.id else None


@dataclass(frozen=True)
class SweepFolder:
    path: Path

    @classmethod
    def open(cls, path: Path | str) -> "SweepFolder":
        if not is_sweep_folder(Path(path)):
            raise UserError(
                f"{path} is not a sweep folder; give the --out folder of `scaling submit`"
            )
        folder = cls(Path(path).resolve())
        try:
            found = folder.marker.format
        except LockedOut:
            raise
        except UserError:  # Unlike the other files, no submit would write it again.
            example = json.dumps({"format": FORMAT, "name": "NAME"})
            raise UserError(f"{path}/{MARKER} is damaged; it should hold {example}") from None
        if found not in range(1, FORMAT + 1):
            raise unknown_version(path, found, FORMAT)
        return folder

    @classmethod
    def create(cls, path: Path, name: str) -> "SweepFolder":
        """Opens the folder, after making it if it is absent or empty."""
        # One listing for both questions, since another submit may be making the folder right now.
        names = [entry.name for entry in path.glob("[!.]*")]
        if MARKER not in names:
            if names or path.is_file():
                raise UserError(f"{path} holds other files; give --out a new or empty folder")
            write_record(path / MARKER, Marker(format=FORMAT, name=name))
            with suppress(OSError):  # New files then have the folder's group, whoever makes them.
                path.chmod(path.stat().st_mode | stat.S_ISGID)
        return cls.open(path)

    @property
    def marker(self) -> Marker:
        return read_record(self.path / MARKER, Marker) or Marker(format=FORMAT)

    @property
    def name(self) -> str:
        return self.marker.name or self.path.name

    def upgrade(self) -> None:
        """Call this only while no job runs: those of an earlier release refuse a later format."""
        if self.marker.format < FORMAT:
            write_record(self.path / MARKER, Marker(format=FORMAT, name=self.marker.name))

    def run(self, name: str) -> StoredRun:
        return StoredRun(self.path, name)

    def runs(self) -> list[StoredRun]:
        """By size, then budget."""
        runs = [self.run(name) for name in self.names_in("runs")]
        return sorted((run for run in runs if run.stored_description), key=_size_and_budget)

    def named_run(self, name: str) -> StoredRun:
        """Any part of a name will do, if only one run has it."""
        names = self.names_in("runs")
        matches = [name] if name in names else [known for known in names if name in known]
        if len(matches) != 1:
            problem = "names several runs" if matches else "is not a run"
            raise UserError(
                f"{name!r} {problem} in {self.path}; {suggest(name, (matches or names)[:20])}"
            )
        return self.run(matches[0])

    def trunk(self, name: str) -> StoredTrunk:
        return StoredTrunk(self.path, name)

    @property
    def queue_file(self) -> Path:
        return self.path / "queue.json"

    def queue(self) -> Queue:
        return read_record(self.queue_file, Queue) or Queue()

    def save_queue(self, queue: Queue) -> None:
        write_record(self.queue_file, queue)

    def has_work(self, trunk: StoredTrunk, task: Task) -> bool:
        unfinished = any(not self.run(name).is_complete() for name in task.runs)
        return unfinished and not trunk.failure(task) and not trunk.was_piloted(task)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """For the commands that change the queue. Workers never need it.

        What is written meanwhile, and by the jobs that are started, gets the permissions that the
        marker has, so that one user's umask cannot lock the others out.
        """
        mode = (self.path / MARKER).stat().st_mode
        own_umask = os.umask(~(mode | (mode & 0o444) >> 2 | 0o700) & 0o777)
        try:
            with lease(self.path / ".lease"):
                yield
        except PermissionError as error:
            if not Path(error.filename or "").is_relative_to(self.path):
                raise
            raise LockedOut(error) from None
        finally:
            os.umask(own_umask)

    def pool(self, name: str) -> Path:
        return self.path / "jobs" / name

    def site(self, pool: str) -> Site | None:
        """None in format 1."""
        return read_record(self.pool(pool) / "site.json", Site)

    def save_site(self, pool: str, site: Site) -> None:
        write_record(self.pool(pool) / "site.json", site)

    def code(self, name: str) -> Path:
        return self.path / "code" / name

    def code_copies(self, of_format_1: bool) -> list[Path]:
        """Format 1 put no version in front of a copy's name."""
        return [
            path for path in self.code("").glob("[!.]*") if ("-" not in path.name) == of_format_1
        ]

    def trainer_files(self, name: str | None) -> TrainerFiles:
        path = self.path / "trainers" / f"{name}.json"
        if not (files := read_record(path, TrainerFiles)):
            raise UserError(f"{path} is missing; submit the sweep again")
        return files

    def save_trainer_files(self, files: TrainerFiles) -> None:
        write_record(self.path / "trainers" / f"{files.name}.json", files)

    def trainer_file(self, fingerprint: str) -> Path:
        return self.path / "trainers" / "files" / fingerprint

    def design_file(self, fingerprint: str) -> Path:
        return self.path / "designs" / f"{fingerprint}.json"

    @property
    def validation(self) -> Path:
        """Where `scaling evaluate` keeps the tokens of the text that it was given."""
        return self.path / "validation"

    @property
    def compiled(self) -> Path:
        return self.path / "compiled"

    def names_in(self, subfolder: Path | str) -> list[str]:
        try:
            return sorted(os.listdir(self.path / subfolder))  # noqa: PTH208
        except FileNotFoundError:
            return []


def _size_and_budget(run: StoredRun) -> tuple[float, float]:
    return run.description.row.params, run.description.row.tokens


def is_sweep_folder(path: Path) -> bool:
    try:
        return (path / MARKER).is_file()
    except PermissionError as error:
        raise LockedOut(error) from None


def find_run(path: Path, name: str | None = None) -> StoredRun:
    """A finished run, from its own folder or its sweep's: the one named, or the best."""
    if (path / "run.json").is_file():
        path, name = path.resolve().parent.parent, path.resolve().name
    folder = SweepFolder.open(path)
    runs = [folder.named_run(name)] if name else folder.runs()
    done = {run: outcome["loss"] for run in runs if "loss" in (outcome := run.outcome())}
    if not done:
        raise UserError(
            f"{name or 'no run'} has {'not ' if name else ''}finished; see `scaling status {path}`"
        )
    if len({run.description.row.measure for run in done}) > 1:
        raise UserError(f"{path} mixes objectives or data, so no run is best; name one with --run")
    return min(done, key=done.__getitem__)
