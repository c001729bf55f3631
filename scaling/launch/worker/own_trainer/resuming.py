"""Tells a trainer that saves and resumes from one that only writes into its folder."""

import ctypes
import os
import re
import struct
from contextlib import suppress
from pathlib import Path

MOST_WATCHED_FILES = 1000
_LOG = re.compile(r"(?<![a-z])logs?(?![a-z])|tfevents|metrics|history|\.(out|err|wandb)$", re.I)
_IN_MODIFY, _IN_CLOSE_NOWRITE, _IN_ACCESS = 0x2, 0x10, 0x1


class SavedState:
    """Make this before the trainer starts. Linux's inotify then tells which files it reads."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.before = folder, self._files(folder)
        filled = [path for path, (_, size) in self.before.items() if size]
        newest = sorted(filled, key=self.before.__getitem__)[-MOST_WATCHED_FILES:]
        self.events = _watch(newest) if newest else None
        self.has_resumed = self.events is None  # There is nothing to read, or no way to tell.
        self.overwritten: set[int] = set()

    def has_grown(self) -> bool:
        """Whether the trainer has read what it saved before, and has saved again."""
        with suppress(BlockingIOError):
            while self.events is not None and not self.has_resumed:
                for file, event, _, _ in struct.iter_unpack("iIII", os.read(self.events, 2**16)):
                    if event & _IN_MODIFY:
                        self.overwritten.add(file)
                    elif event & (_IN_ACCESS | _IN_CLOSE_NOWRITE) and file not in self.overwritten:
                        self.has_resumed = True
        return self.has_resumed and not self._files(self.folder).items() <= self.before.items()

    @staticmethod
    def _files(folder: Path) -> dict[Path, tuple[int, int]]:
        """The time and size of each file that is no log, and not the result."""
        files = {}
        for parent, _, names in os.walk(folder):
            for path in (Path(parent, name) for name in names if not _LOG.search(name)):
                with suppress(FileNotFoundError):  # The trainer may be replacing it right now.
                    status = path.stat()
                    files[path] = status.st_mtime_ns, status.st_size
        files.pop(folder / "result.json", None)
        return files


def _watch(files: list[Path]) -> int | None:
    libc = ctypes.CDLL(None)
    if not hasattr(libc, "inotify_init1"):
        return None
    events = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
    wanted = _IN_MODIFY | _IN_ACCESS | _IN_CLOSE_NOWRITE
    watched = all(libc.inotify_add_watch(events, bytes(file), wanted) >= 0 for file in files)
    return events if watched else None
