"""Writes that a reader sees whole or not at all, and turns at writing."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from scaling_base.errors import UserError

if TYPE_CHECKING:
    from filelock import SoftFileLease

LEASE_SECONDS = 60


def user_path(path: Path | str) -> Path:
    """With `~` expanded. Unlike `Path.expanduser`, it leaves a name such as `~$runs.xlsx` alone."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which takes its place if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{secrets.token_hex(4)}.{path.name}")
    try:
        yield scratch
        with scratch.open("rb") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(path: Path, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def lease(path: Path) -> "SoftFileLease":
    """A lock that holds between machines without `flock`, which GPFS keeps local to a node and
    some Lustre mounts lack. It lapses once its holder has been silent for `LEASE_SECONDS`."""
    from filelock import SoftFileLease

    return SoftFileLease(path, lease_duration=LEASE_SECONDS)


def require_new(path: Path) -> None:
    if path.exists():
        raise UserError(f"{path} exists; choose another name, or remove it first")


def remove_half_written(folder: Path) -> None:
    """The scratch files of a writer that was killed: ours, and those that safetensors makes on the
    way to ours. Other hidden files, such as NFS's, stay."""
    for pattern in (f".{'[0-9a-f]' * 8}.*", ".tmp??????"):
        for scratch in folder.glob(pattern):
            scratch.unlink(missing_ok=True)
