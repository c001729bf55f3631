"""Checkpoint files: safetensors with a checksum, written atomically and never unpickled."""

import errno
import json
import zlib
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from scaling_base.errors import unknown_version
from scaling_base.files import replacing

FORMAT = "1"
KEPT = 2
"""Periodic checkpoints of a run: the newest, and one to fall back on."""


class Checkpoint(NamedTuple):
    tensors: dict[str, Tensor]
    counters: dict[str, Any]


class BackgroundWriter:
    """Runs one write at a time while training goes on. Its error is raised at the next look."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._writing: Future[None] | None = None

    def start(self, write: Callable[[], None]) -> None:
        self.wait()
        self._writing = self._thread.submit(write)

    def is_busy(self) -> bool:
        if self._writing and self._writing.done():
            self.wait()
        return self._writing is not None

    def wait(self) -> None:
        writing, self._writing = self._writing, None
        if writing:
            writing.result()


def checkpoint_path(folder: Path, step: int) -> Path:
    return folder / f"step-{step:09d}.safetensors"


def step_of(path: Path) -> int:
    return int(path.stem.removeprefix("step-"))


def checkpoints_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("step-*.safetensors"))


def save_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    with replacing(path) as scratch:
        try:
            save_file(tensors, scratch, metadata)
        except SafetensorError as error:
            # safetensors has one error type, and a full disk must be told from the rest.
            full = any(f"os error {code})" in str(error) for code in (errno.ENOSPC, errno.EDQUOT))
            raise OSError(errno.ENOSPC if full else errno.EIO, str(error), str(path)) from error
        scratch.chmod(path.parent.stat().st_mode & 0o666)  # It is made private, whatever the umask.


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    counters = json.dumps(checkpoint.counters)
    checksum = _checksum(checkpoint.tensors, counters)
    save_tensors(path, checkpoint.tensors, {"format": FORMAT, "tally": counters, "crc32": checksum})


def load_checkpoint(path: Path) -> Checkpoint | None:
    """None if the file is damaged."""
    try:
        with safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except SafetensorError:
        return None
    if metadata.get("format", FORMAT) != FORMAT:
        raise unknown_version(path, metadata["format"], FORMAT)
    if metadata.get("crc32") != _checksum(tensors, metadata.get("tally", "")):
        return None
    return Checkpoint(tensors, json.loads(metadata["tally"]))


def newest_sound(paths: Iterable[Path]) -> tuple[Path, Checkpoint] | tuple[None, None]:
    """The furthest checkpoint that is whole. Damaged ones on the way are deleted."""
    for path in sorted(paths, key=step_of, reverse=True):
        if checkpoint := load_checkpoint(path):
            return path, checkpoint
        print(f"{path} is damaged; falling back to the checkpoint before it", flush=True)
        path.unlink()
    return None, None


def prune(folder: Path) -> None:
    for path in checkpoints_in(folder)[:-KEPT]:
        path.unlink()


def _checksum(tensors: dict[str, Tensor], counters: str) -> str:
    checksum = zlib.crc32(counters.encode())
    for name in sorted(tensors):
        checksum = zlib.crc32(
            tensors[name].reshape(-1).numpy().data, zlib.crc32(name.encode(), checksum)
        )
    return str(checksum)
