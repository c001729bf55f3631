"""The record from which an interrupted `scaling data` goes on."""

import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Literal

from pydantic import BaseModel
from pydantic_core import to_json

from scaling.data.prepare.holdout import Holdout
from scaling.data.prepare.writer import Written
from scaling.data.tokens.token_set import PROGRESS, VERSION, read_stored
from scaling_base.errors import UserError
from scaling_base.files import replacing
from scaling_base.quantities import format_quantity

FIRST_SAVE_SECONDS, LONGEST_SAVE_SECONDS = 1.0, 60.0
"""Progress is saved at intervals that double from one to the other."""


class Progress(BaseModel):
    version: int = VERSION
    request: str
    corpus_chars: int
    """Counted only as far as it decides anything."""
    stage: Literal["choosing validation text", "tokenising"] = "choosing validation text"
    source: int = 0
    pieces: int = 0
    """Those of that source which this stage has dealt with."""
    written: Written = Written()
    holdout: Holdout


class _Header(BaseModel):
    version: int
    request: str


class Journal:
    """Reads and writes the progress of the token set in `out`."""

    def __init__(self, out: Path, report: Callable[[str], None]) -> None:
        self._path = out / PROGRESS
        self._report = report
        self._saved_at, self._interval = time.monotonic(), FIRST_SAVE_SECONDS

    def resume(self, request: str, command: str) -> Progress | None:
        """None starts afresh. `command` is the request without the sizes and dates of files."""
        out = self._path.parent
        if not self._path.exists():
            if any(not path.name.startswith(".") for path in out.iterdir()):
                raise UserError(f"{out} holds other files; choose a new or empty folder as --out")
            return None
        header = read_stored(self._path, _Header)
        if (header.version, header.request) == (1, command):
            self._report("starting again, since this set was begun with near copies in training")
            return None
        if header.version == VERSION:
            progress = read_stored(self._path, Progress)
            if progress.request == request:
                self._report(f"resuming after {_reached(progress)}")
                return progress
            if not progress.written.tokens:
                return None
        raise UserError(
            f"{out} holds an unfinished token set from other text or options; "
            "repeat that command to resume it, choose another --out, or delete it"
        )

    def is_due(self) -> bool:
        return time.monotonic() - self._saved_at >= self._interval

    def save(self, progress: Progress) -> None:
        # As bytes: one wide character in the held text would make a str four times the size.
        with replacing(self._path) as scratch:
            scratch.write_bytes(to_json(progress))
        self._saved_at = time.monotonic()

    def save_and_report(self, progress: Progress, sources: int) -> None:
        self.save(progress)
        self._interval = min(2 * self._interval, LONGEST_SAVE_SECONDS)
        place = f"source {progress.source + 1:,} of {sources:,}"
        self._report(f"{progress.stage}: {_reached(progress)}, in {place}")


def _reached(progress: Progress) -> str:
    if progress.stage == "tokenising":
        return f"{format_quantity(progress.written.tokens)} tokens"
    return f"{format_quantity(progress.holdout.seen_chars)} characters"


@contextmanager
def holding(out: Path) -> Iterator[None]:
    """Make `out`, and be its only writer."""
    if out.is_file():
        raise UserError(f"{out} is a file; --out names a folder")
    made = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    folder = os.open(out, os.O_RDONLY)
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            made = False
            raise UserError(f"another scaling data is writing {out}; wait for it") from None
        except OSError:
            pass  # Some cluster file systems have no locks.
        yield
    finally:
        os.close(folder)
        if made and not any(out.iterdir()):
            out.rmdir()
