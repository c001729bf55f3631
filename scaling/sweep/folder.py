"""The sweep folder: where each file is, and who writes it. docs/sweep-folder.md has the layout."""

import errno
import json
import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from scaling.spec.run import CommandSpec, RunSpec
from scaling.sweep.contents import NOTES, Contents, Description, Marker, Result
from scaling.sweep.queue import Order, Queue
from scaling.sweep.settings_file import validate
from scaling_base.errors import UserError, errors_in, suggest, unknown_version
from scaling_base.files import lease, write_atomically

FORMAT = 1
MARKER = "sweep.json"
CURVE_COLUMNS = ("step", "tokens", "flops", "loss", "lr", "tokens_per_second", "mfu")

Json = dict[str, Any]


def read_json(path: Path | str, kind: type[Contents] = Contents, tries: int = 5) -> Json:
    """The file's content, or nothing if it is not there yet."""
    try:
        with open(path, "rb") as file:  # noqa: PTH123 - thousands of these are read at once
            content = json.loads(file.read())
        validate(kind, content)
        return content
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError as error:
        if error.errno != errno.ESTALE or tries == 1:
            raise
        return read_json(path, kind, tries - 1)  # On NFS, another node replaced it meanwhile.
    except (ValueError, RecursionError) as error:
        raise damaged(path, error) from None


def damaged(path: Path | str, cause: object) -> UserError:
    found = str(cause).partition("\n")[0]
    return UserError(f"{path} is damaged ({found}); restore it, or delete it and submit again")


def write_json(path: Path, content: Json) -> None:
    write_atomically(path, json.dumps(content, indent=1, default=str) + "\n")


@dataclass(frozen=True)
class StoredRun:
    """`submit` writes the description. The worker that holds the run's trunk writes the rest."""

    sweep: Path
    name: str

    @property
    def path(self) -> Path:
        return self.sweep / "runs" / self.name

    @cached_property
    def description(self) -> Json:
        return read_json(f"{self.sweep}/runs/{self.name}/run.json", Description)

    @cached_property
    def spec(self) -> RunSpec:
        with errors_in(self.path):
            if self.command:
                raise UserError(
                    "was trained by the sweep's own command, so we have no model for it"
                )
            return validate(RunSpec, self.description.get("spec"))

    @cached_property
    def command(self) -> CommandSpec | None:
        command = self.description.get("command")
        return validate(CommandSpec, command) if command else None

    def result(self) -> Json:
        """Empty until the run is `done` or has `diverged`, which is final."""
        return read_json(f"{self.sweep}/runs/{self.name}/result.json", Result)

    def finish(self, result: Json) -> None:
        write_json(self.path / "result.json", result)

    @property
    def weights(self) -> Path:
        return self.path / "model.safetensors"

    @property
    def curve(self) -> Path:
        return self.path / "curve.csv"

    def write_curve(self, points: Iterable[Sequence[float | None]]) -> None:
        """Each point holds the first so many of `CURVE_COLUMNS`."""
        rows = (["" if cell is None else str(cell) for cell in point] for point in points)
        write_atomically(
            self.curve, "".join(",".join(row) + "\n" for row in (CURVE_COLUMNS, *rows))
        )

    @property
    def checkpoints(self) -> Path:
        return self.path / "checkpoints"

    @property
    def tokenizer(self) -> Path | None:
        name = self.description.get("tokenizer")
        return self.sweep / "tokenizers" / Path(name).name if name else None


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

    def read(self, note: str) -> Json:
        """One of `progress`, `speed`, `memory` and `failure`."""
        return read_json(f"{self.sweep}/trunks/{self.name}/{note}.json", NOTES.get(note, Contents))

    def write(self, note: str, content: Json) -> None:
        write_json(self.path / f"{note}.json", content)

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

    def was_piloted(self, order: Order) -> bool:
        return order.pilot and self.read("speed").get("order") == order.id

    def failure(self, order: Order) -> str | None:
        """Why this order was given up. Submitting again makes a new order."""
        failure = self.read("failure")
        return failure["cause"] if failure.get("order") == order.id else None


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
            found = read_json(folder.path / MARKER, Marker)["format"]
        except UserError:  # Unlike the other files, no submit would write it again.
            example = json.dumps({"format": FORMAT, "name": "NAME"})
            raise UserError(f"{path}/{MARKER} is damaged; it should hold {example}") from None
        if found != FORMAT:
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
            write_json(path / MARKER, {"format": FORMAT, "name": name})
        return cls.open(path)

    @property
    def name(self) -> str:
        return read_json(self.path / MARKER).get("name") or self.path.name

    def run(self, name: str) -> StoredRun:
        return StoredRun(self.path, name)

    def runs(self) -> list[StoredRun]:
        """By size, then budget."""
        runs = [self.run(name) for name in self.names_in("runs")]
        return sorted((run for run in runs if run.description), key=_size_and_budget)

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
        content = read_json(self.queue_file)
        try:
            return validate(Queue, content)
        except UserError as error:
            raise damaged(self.queue_file, error) from None

    def save_queue(self, queue: Queue) -> None:
        write_atomically(self.queue_file, queue.model_dump_json())

    def has_work(self, trunk: StoredTrunk, order: Order) -> bool:
        unfinished = any(not self.run(name).result() for name in order.runs)
        return unfinished and not trunk.failure(order) and not trunk.was_piloted(order)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """For the commands that change the queue. Workers never need it."""
        with lease(self.path / ".lease"):
            yield

    def pool(self, name: str) -> Path:
        return self.path / "jobs" / name

    def code(self, name: str) -> Path:
        return self.path / "code" / name

    @property
    def compiled(self) -> Path:
        return self.path / "compiled"

    def names_in(self, subfolder: str) -> list[str]:
        try:
            return sorted(os.listdir(self.path / subfolder))  # noqa: PTH208
        except FileNotFoundError:
            return []


def _size_and_budget(run: StoredRun) -> tuple[float, float]:
    return run.description["row"]["params"], run.description["row"]["tokens"]


def is_sweep_folder(path: Path) -> bool:
    return (path / MARKER).is_file()


def find_run(path: Path, name: str | None = None) -> StoredRun:
    """A finished run, from its own folder or its sweep's: the one named, or the best."""
    if (path / "run.json").is_file():
        path, name = path.resolve().parent.parent, path.resolve().name
    folder = SweepFolder.open(path)
    runs = [folder.named_run(name)] if name else folder.runs()
    done = [run for run in runs if run.result().get("state") == "done"]
    if not done:
        raise UserError(
            f"{name or 'no run'} has {'not ' if name else ''}finished; see `scaling status {path}`"
        )
    if len({run.description["row"].get("measure") for run in done}) > 1:
        raise UserError(f"{path} mixes objectives or data, so no run is best; name one with --run")
    return min(done, key=lambda run: run.result()["loss"])
