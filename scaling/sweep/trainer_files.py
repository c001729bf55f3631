"""The files of the user's own trainer: which they are, and when they make new runs."""

import glob
import math
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache, cached_property
from itertools import pairwise, takewhile
from pathlib import Path

import yaml

from scaling.spec.code import files_under, fingerprint_file, fingerprint_files
from scaling.spec.record import digest, field_name
from scaling.sweep.command import KNOWN_AT_START, PLACEHOLDER
from scaling.sweep.file import RecipeFile, SweepFile
from scaling.sweep.settings_file import MAX_BYTES
from scaling.sweep.store.earlier import EarlierRuns
from scaling.sweep.store.records import Description, Json, TrainerFiles
from scaling_base.errors import UserError
from scaling_base.files import user_path

MAX_NAMED_BYTES = 10_000_000
"""A larger file that the command names is data."""
PATH_IN_WORD = re.compile(r"""[^\s=,:;'"@<>()\[\]|&]+""")

_SOURCE = {".py", ".sh", ".bash", ".pyx", ".c", ".cc", ".cpp", ".cu", ".h", ".jl", ".rs", ".lua"}
_SOURCE |= {".yaml", ".yml", ".toml", ".gin", ".cfg", ".conf", ".ini", ".jsonnet"}
"""What people write, and programs seldom do."""
_LOGS = {".log", ".out", ".err", ".db", ".sqlite", ".lock"}
_OUTPUT = re.compile(
    r"(?:>+|(?<!\S)(?:[\w.-]*[-_.])?(?:o|out|output|log|save|results?|metrics|report|cache)"
    r"(?:[-_]?(?:file|path|to|csv|json))?[= ]) *(\S+)"
)
"""What follows `>`, or an option such as `--out` or `metrics_file=`."""
_OUTPUT_FOLDERS = {"wandb", "mlruns", "lightning_logs", "outputs", "multirun", "logs", "results"}


def code_paths(sweep: SweepFile, folder: Path) -> tuple[Path, ...]:
    """The sweep file's `code`, and any script that its command names."""
    scripts = [word for word in sweep.command or () if word.endswith((".py", ".sh"))]
    paths = [(folder / user_path(path)).resolve() for path in sweep.code]
    for path in paths:
        if not path.exists():
            raise UserError(f"code: {path} does not exist; paths are relative to the sweep file")
    for script in ((folder / word).resolve() for word in scripts if (folder / word).is_file()):
        if not any(script.is_relative_to(path) for path in paths):
            paths.append(script)
    if len({path.name for path in paths}) < len(paths):
        raise UserError("code: two entries have the same name; name the folder that holds both")
    return tuple(paths)


def absolute(home: Path, name: str) -> Path:
    return Path(os.path.normpath(home / name))


def named_modules(words: Sequence[str], home: Path) -> list[Path]:
    """The packages and modules beside the sweep file that the command runs with `-m`."""
    pieces = [piece for word in words for piece in PATH_IN_WORD.findall(word)]
    before_script = takewhile(lambda piece: not piece.endswith(".py"), pieces)
    flagged = (name for flag, name in pairwise(before_script) if flag in ("-m", "--module"))
    names = [name.partition(".")[0] for name in flagged]
    paths = (home / f"{name}{end}" for name in names if name.isidentifier() for end in ("", ".py"))
    return [path for path in paths if path.exists()]


def is_profile(file: Path) -> bool:
    return {"partition", "gpus_per_node"} <= _yaml_keys(file)


def _is_our_yaml(file: Path) -> bool:
    """Whether it is a sweep file, a recipe file or a cluster profile."""
    keys = _yaml_keys(file)
    is_sweep = "name" in keys and keys <= SweepFile.model_fields.keys()
    is_recipe = "version" in keys and keys <= RecipeFile.model_fields.keys()
    return bool(is_sweep and keys & {"grid", "runs", "design"}) or is_recipe or is_profile(file)


def _yaml_keys(file: Path) -> set[str]:
    """Those at its top level."""
    if file.suffix in (".yaml", ".yml") and file.stat().st_size <= MAX_BYTES:
        with suppress(yaml.YAMLError, RecursionError):
            content = yaml.load(file.read_bytes(), yaml.BaseLoader)
            return set(map(field_name, content)) if isinstance(content, dict) else set()
    return set()


class Trainer:
    """Any change to a folder or file under `code` makes new runs. Results gather beside the sweep
    file, though, and a command names its outputs too. So there, the files that earlier runs had
    must be as they were, and a file that has appeared since changes nothing."""

    def __init__(
        self, arguments: Sequence[str], code: tuple[Path, ...], home: Path, earlier: EarlierRuns
    ) -> None:
        self.arguments, self.code, self.home, self.earlier = tuple(arguments), code, home, earlier
        self.apart = [path for path in code if not home.is_relative_to(path)]
        self.found: dict[str, TrainerFiles] = {}
        """By name, those that `files` has given."""
        self._fingerprint = cache(fingerprint_file)
        self._axes: dict[str, TrainerFiles] = {}

    def files(self, axes: Json) -> TrainerFiles:
        """For the runs that have these values of the trainer's own axes."""
        if (key := digest([self.arguments, axes])) not in self._axes:
            files = self._axes[key] = self._resolve(key, axes)
            self.found[files.name] = files
        return self._axes[key]

    def _resolve(self, key: str, axes: Json) -> TrainerFiles:
        named = self._listed(self._named(axes))
        files = self._listed(self._code_files) | named
        code, variant = self._of_code
        stored = self._stored.get(key, [])
        joining = {
            name: each for name, each in files.items() if self._is_written_by_hand(name, named)
        }
        for old in (*stored, *self._of_format_1(key, axes, named)):
            if old.apart == code and old.files.items() <= files.items():
                return old.model_copy(update={"files": old.files | joining})
        if stored:
            inputs = self._apart_names.union(joining, *(old.files for old in stored))
            files = {name: each for name, each in files.items() if name in inputs}
        new = TrainerFiles(command=key, apart=code, code=code, variant=variant, files=files)
        if others := {k: v for k, v in files.items() if k not in self._apart_names}:
            changes = {"code": digest([code, others]), "variant": digest([variant, others])}
            return new.model_copy(update=changes)
        return new

    def _is_written_by_hand(self, name: str, named: dict[str, str]) -> bool:
        """Of a file that has appeared since the command was first submitted."""
        path = Path(name)
        if name not in named:
            return path.suffix in _SOURCE
        # A run has got by without a file that the command spells out, so it has written it.
        is_output = self._has_finished_a_run and any(path.name in word for word in self.arguments)
        return _is_settings(name) and not is_output

    @cached_property
    def _earlier_runs(self) -> list[Description]:
        """Those of this command, the newest first."""
        runs = self.earlier.runs.values()
        ours = [run for run in runs if run.command and run.command.arguments == self.arguments]
        return sorted(ours, key=lambda run: run.submitted.time, reverse=True)

    @cached_property
    def _has_finished_a_run(self) -> bool:
        folder = self.earlier.folder
        return bool(folder and any(folder.run(run.name).result() for run in self._earlier_runs))

    @cached_property
    def _of_code(self) -> tuple[str, str]:
        return fingerprint_files(self.apart), fingerprint_files(self.apart, self.arguments)

    @cached_property
    def _apart_names(self) -> set[str]:
        return {os.path.relpath(file, self.home) for file, _ in files_under(self.apart)}

    @cached_property
    def _stored(self) -> dict[str, list[TrainerFiles]]:
        """By command, those with the most files first."""
        stored: dict[str, list[TrainerFiles]] = {}
        if folder := self.earlier.folder:
            names = (Path(name) for name in folder.names_in("trainers"))
            every = (folder.trainer_files(name.stem) for name in names if name.match("[!.]*.json"))
            for files in sorted(every, key=lambda files: -len(files.files)):
                stored.setdefault(files.command, []).append(files)
        return stored

    def _listed(self, paths: Iterable[Path]) -> dict[str, str]:
        return {os.path.relpath(path, self.home): self._fingerprint(path) for path in paths}

    @cached_property
    def _code_files(self) -> list[Path]:
        files = [file for file, _ in files_under(self.apart)]
        for path in self.code:
            if path not in self.apart:
                files += _inputs_under(path)
        return files

    def _named(self, axes: Json) -> Iterator[Path]:
        """A placeholder for a size or a setting, as in `configs/{params}.json`, matches any."""
        words = [
            PLACEHOLDER.sub(lambda found: str(axes.get(found[1], found[0])), word)
            for word in self.arguments
        ]
        for module in named_modules(words, self.home):
            yield from module.rglob("*.py") if module.is_dir() else [module]
        outputs = set(_OUTPUT.findall(" ".join(words)))
        for word in words:
            for text in {word, word.partition("=")[2], *PATH_IN_WORD.findall(word)} - outputs:
                unfilled = set(PLACEHOLDER.findall(text))
                if unfilled and (unfilled & {*KNOWN_AT_START, "data"} or "." not in text):
                    continue
                pattern = PLACEHOLDER.sub("*", glob.escape(text))
                names = glob.glob(pattern, root_dir=self.home)  # noqa: PTH207
                yield from filter(self._is_input, (absolute(self.home, name) for name in names))

    def _is_input(self, file: Path) -> bool:
        """Not a log, a program of the system or of a virtual environment, or a hidden key."""
        if not (file.is_file() and os.access(file, os.R_OK)) or file.suffix in _LOGS:
            return False
        parts = Path(os.path.relpath(file, self.home)).parts
        installed = parts[0] == ".." or (file.parent.parent / "pyvenv.cfg").exists()
        if installed and file.suffix not in _SOURCE and file.parent.name in ("bin", "sbin"):
            return False
        hidden = any(part.startswith(".") and part != ".." for part in parts)
        size = file.stat().st_size
        filled = size > 0 or file.suffix in _SOURCE
        return filled and size <= MAX_NAMED_BYTES and not hidden and not _is_our_yaml(file)

    def _of_format_1(self, key: str, axes: Json, named: dict[str, str]) -> Iterator[TrainerFiles]:
        """It kept no list, and no copy of the other files that the command names. Only their
        times can tell whether they have been edited since."""
        known = {old.code for old in self._stored.get(key, ())}
        for run in self._runs_of_format_1:
            assert run.command
            if run.command.code in known or not axes.items() <= run.command.values.items():
                continue
            known.add(run.command.code)
            if (files := self._code_as_copied(run)) is None:
                continue
            submitted, last_active = self._times(run)
            changed = {
                name: time
                for name in named.keys() - files.keys()
                if (time := (self.home / name).stat().st_mtime) > submitted
            }
            # What changed while they trained is taken for their output.
            if not any(time > last_active and _is_settings(name) for name, time in changed.items()):
                yield TrainerFiles(
                    command=key,
                    apart=self._of_code[0],
                    code=run.command.code,
                    variant=run.variant["trainer"],
                    files={name: named[name] for name in named.keys() - changed.keys()} | files,
                )

    @cached_property
    def _runs_of_format_1(self) -> list[Description]:
        return [run for run in self._earlier_runs if not run.trainer_files]

    def _code_as_copied(self, run: Description) -> dict[str, str] | None:
        """The files of `code` that such a run had; None if those apart from the sweep file
        were not as they are now."""
        folder = self.earlier.folder
        assert folder
        assert run.command
        if run.command.code == fingerprint_files(self.code):
            return self._listed(self._code_files)
        queue = folder.queue()
        task = queue.tasks.get(run.trunk)
        for copy in folder.code_copies(of_format_1=True):
            copies = [copy / path.name for path in self.code]
            if all(path.exists() for path in copies) and (
                (task and queue.pools[task.pool].code == copy.name)
                or fingerprint_files(copies) == run.command.code
            ):
                if fingerprint_files([copy / path.name for path in self.apart]) != self._of_code[0]:
                    return None
                return self._listed([file for file, _ in files_under(self.apart)]) | {
                    os.path.relpath(path.parent / file.relative_to(copy), self.home): (
                        fingerprint_file(file)
                    )
                    for path in self.code
                    if path not in self.apart
                    for file in _inputs_under(copy / path.name)
                }
        return None

    def _times(self, run: Description) -> tuple[float, float]:
        """When it was submitted, and when a run of its command last wrote anything."""
        folder = self.earlier.folder
        assert folder
        submitted = (folder.run(run.name).path / "run.json").stat().st_mtime
        if submitted > datetime.fromisoformat(run.submitted.time).timestamp() + 3600:
            return math.inf, math.inf  # This copy of the folder has lost its files' times.
        written = (
            file
            for each in self._runs_of_format_1
            for file in (folder.run(each.name).path / "result.json", folder.trunk(each.trunk).log())
        )
        return submitted, max(
            (file.stat().st_mtime for file in written if file.exists()), default=0
        )


def _is_settings(name: str) -> bool:
    return Path(name).suffix in {*_SOURCE, ".json"}


def _inputs_under(folder: Path) -> list[Path]:
    """In a folder that holds the sweep file: its source and settings, and the files they name."""
    files = [
        (file, place)
        for file, place in files_under([folder])
        if file.suffix == ".py" or _OUTPUT_FOLDERS.isdisjoint(place.parts[1:-1])
        if file.suffix not in _LOGS and not _is_our_yaml(file)
    ]
    sources = (file.read_text(errors="replace") for file, _ in files if file.suffix in _SOURCE)
    names = {name for text in sources for name in re.findall(r"[\w.-]+", text) if "." in name}
    return [
        file
        for file, place in files
        if file.suffix in _SOURCE
        or (file.name in names and file.stat().st_size)
        or (file.suffix == ".json" and len(place.parts) > 2)
    ]
