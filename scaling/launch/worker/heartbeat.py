"""What a worker and its ranks tell each other."""

import ctypes
import time
from multiprocessing.sharedctypes import RawValue


class Heartbeat:
    """Shared memory between a worker and its ranks, which works on a full disk too."""

    def __init__(self) -> None:
        self.last_beat = RawValue(ctypes.c_double, time.monotonic())
        self.worked, self.saved, self.stop = (RawValue(ctypes.c_bool) for _ in range(3))
        self.trunks_on_gpu = RawValue(ctypes.c_int, 1)

    def beat(self) -> None:
        self.last_beat.value, self.worked.value = time.monotonic(), True

    def note_saved(self) -> None:
        self.beat()
        self.saved.value = True

    def wants_stop(self) -> bool:
        return self.stop.value

    def gpu_share(self) -> float:
        return 1 / self.trunks_on_gpu.value
