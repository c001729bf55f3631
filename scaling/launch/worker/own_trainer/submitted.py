"""Makes the user's own trainer read its files as they were submitted."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from scaling.spec.code import fingerprint_file
from scaling.sweep.store.folder import StoredRun, SweepFolder
from scaling.sweep.store.queue import Pool
from scaling.sweep.trainer_files import PATH_IN_WORD, absolute, named_modules
from scaling_base.errors import UserError


class Command(NamedTuple):
    words: list[str]
    folder: Path
    environment: dict[str, str]

    def start(self) -> subprocess.Popen[bytes]:
        try:
            return subprocess.Popen(self.words, cwd=self.folder, env=self.environment)
        except OSError as error:
            raise UserError(f"command: {error.filename} cannot be run ({error.strerror})") from None


@contextmanager
def as_submitted(
    folder: SweepFolder, run: StoredRun, pool: Pool, command: Command
) -> Iterator[Command]:
    """Scripts always run from their frozen copies. If a file has been edited, the command also
    moves into a view of the file system that has the submitted one in its place."""
    home, code = command.folder, run.description.code
    words = [_frozen(word, home, code, folder.code(pool.code)) for word in command.words]
    listed = folder.trainer_files(run.description.trainer_files).files
    files = {absolute(home, name): fingerprint for name, fingerprint in listed.items()}
    edited = {path for path in files if not path.is_file() or fingerprint_file(path) != files[path]}
    runs_a_module = bool(named_modules(words, home))
    if not (edited or runs_a_module):
        yield command._replace(words=words)
        return
    copies = {path: folder.trainer_file(files[path]) if path in edited else path for path in files}
    with _view(copies, home) as root:

        def in_view(text: str) -> str:
            path = absolute(home, text)
            return f"{root}{path}" if text.startswith("/") and path in {*files, *code} else text

        environment = dict(command.environment)
        first = [f"{root}{path}" for path in code if path.name == "src"]
        if runs_a_module:  # `python -m` would look in the working folder first.
            first.insert(0, f"{root}{home}")
            environment["PYTHONSAFEPATH"] = "1"
        environment["PYTHONPATH"] = os.pathsep.join([*first, environment.get("PYTHONPATH", "")])
        if edited:
            words = [PATH_IN_WORD.sub(lambda m: in_view(m[0]), in_view(word)) for word in words]
        yield Command(words, Path(f"{root}{home}") if edited else home, environment)


def _frozen(word: str, home: Path, code: tuple[Path, ...], frozen: Path) -> str:
    path = absolute(home, word)
    for original in filter(path.is_relative_to, code):
        if os.path.isfile(copy := frozen / path.relative_to(original.parent)):  # noqa: PTH113
            return str(copy)
    return word


@contextmanager
def _view(copies: dict[Path, Path], home: Path) -> Iterator[str]:
    """A root under which these files are their copies, and all else links to the real thing.
    What the trainer makes there is moved to the real place at the end."""
    folders = {home, *(parent for path in (home, *copies) for parent in path.parents)}
    with TemporaryDirectory(prefix="scaling-") as root:
        for folder in folders:
            Path(f"{root}{folder}").mkdir(parents=True, exist_ok=True)
            with suppress(PermissionError, FileNotFoundError):
                for path in folder.iterdir():
                    if not (path in folders or path in copies or path.name == "__pycache__"):
                        Path(f"{root}{path}").symlink_to(path)
        for path, copy in copies.items():
            shutil.copy(copy, f"{root}{path}")
        yield root
        for folder in folders:
            for made in Path(f"{root}{folder}").iterdir():
                path = folder / made.name
                ours = path in folders or path in copies or made.name == "__pycache__"
                if not (ours or made.is_symlink()):
                    _move(made, path)


def _move(made: Path, path: Path) -> None:
    if made.is_dir():  # Another run may have made the same folder meanwhile.
        shutil.copytree(made, path, symlinks=True, dirs_exist_ok=True)
    else:
        shutil.copy(made, path)
