"""Where a run's ranks meet: a folder with a file for each key.

torch's FileStore needs `flock` between nodes, which GPFS and some Lustre mounts lack. Its TCPStore
needs an open port, and a host name that every node resolves. This needs only an atomic rename.
"""

import hashlib
import time
from datetime import timedelta
from pathlib import Path

import torch.distributed as dist

from scaling_base.files import replacing

LONGEST_PAUSE_SECONDS = 0.5


class FolderStore(dist.Store):
    """The part of torch's store that gloo and NCCL use."""

    def __init__(self, folder: Path, timeout: timedelta) -> None:
        super().__init__()
        self.folder, self.patience = folder, timeout
        folder.mkdir(parents=True, exist_ok=True)

    def set(self, key: str, value: str | bytes) -> None:
        with replacing(self._file(key)) as scratch:
            scratch.write_bytes(value.encode() if isinstance(value, str) else value)

    def get(self, key: str) -> bytes:
        self.wait([key])
        return self._file(key).read_bytes()

    def check(self, keys: list[str]) -> bool:
        # Listing makes NFS notice a new file.
        return {self._file(key) for key in keys} <= set(self.folder.glob("*"))

    def wait(self, keys: list[str], timeout: timedelta | None = None) -> None:
        began, seconds = time.monotonic(), (timeout or self.patience).total_seconds()
        while not self.check(keys):
            if (waited := time.monotonic() - began) > seconds:
                raise TimeoutError(f"a rank did not come to {self.folder} within {seconds:g} s")
            time.sleep(min(0.005 + waited / 10, LONGEST_PAUSE_SECONDS))

    def _file(self, key: str) -> Path:
        return self.folder / hashlib.sha256(key.encode()).hexdigest()
