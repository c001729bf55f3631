"""Which trunks share a GPU, and what each is then charged.

A small model leaves its GPU idle while it compiles, and between the kernels that Python launches.
Other trunks can fill that time. How much of it there is, only a real GPU can tell.
"""

from dataclasses import replace

from scaling.launch.planning.placed_trunk import PlacedTrunk
from scaling.spec.cost.hardware import Hardware
from scaling.spec.cost.memory import usable_bytes
from scaling.spec.cost.placement import ResourceSettings

MOST_TRUNKS_PER_GPU = 8
LEAST_SAVING = 0.1
"""Of the sharing trunks' GPU time. Switching between processes could eat a smaller one."""
MOSTLY_BUSY = 0.7


def share_gpus(
    trunks: list[PlacedTrunk], settings: ResourceSettings, hardware: Hardware
) -> list[PlacedTrunk]:
    """`trunks` come longest first, and keep their order."""
    for count in filter(None, {placed.resources.trunks_per_gpu for placed in trunks}):
        asking = [placed for placed in trunks if placed.resources.trunks_per_gpu == count]
        trunks = _shared(trunks, could_share(asking, count, hardware))
    free = (placed for placed in trunks if not placed.resources.trunks_per_gpu)
    idle = [placed for placed in free if placed.busy_seconds < MOSTLY_BUSY * placed.seconds]
    best = trunks
    # Each trunk needs a core of its own to launch its kernels.
    for count in range(2, min(hardware.threads_per_gpu, MOST_TRUNKS_PER_GPU) + 1):
        groups = could_share(idle, count, hardware)
        alone = sum(placed.seconds for group in groups for placed in group)
        together = [_seconds_together(group) for group in groups]
        if (
            sum(together) < (1 - LEAST_SAVING) * alone
            and max(together) <= settings.finish_within
            and _gpu_hours(shared := _shared(trunks, groups)) < _gpu_hours(best)
        ):
            best = shared
    return best


def could_share(
    trunks: list[PlacedTrunk], count: int, hardware: Hardware
) -> list[list[PlacedTrunk]]:
    """Those that fit `count` to a GPU, grouped as workers will claim them."""
    small = [
        placed
        for placed in trunks
        if hardware.gpus_per_node
        and placed.placement.ranks == 1
        and placed.memory_bytes is not None
        and placed.memory_bytes <= usable_bytes(hardware.gpu_bytes, count)
    ]
    if min(count, len(small)) < 2:
        return []
    return [small[first : first + count] for first in range(0, len(small), count)]


def _shared(trunks: list[PlacedTrunk], groups: list[list[PlacedTrunk]]) -> list[PlacedTrunk]:
    changed = {}
    for group in groups:
        together, alone = _seconds_together(group), sum(placed.seconds for placed in group)
        for placed in group:
            changed[placed.trunk.name] = replace(
                placed,
                trunks_per_gpu=len(groups[0]),
                slowdown=together / max(each.seconds for each in group),
                gpu_share=max(each.seconds for each in group) / alone,
            )
    return [changed.get(placed.trunk.name, placed) for placed in trunks]


def _seconds_together(group: list[PlacedTrunk]) -> float:
    """A GPU runs one process's kernels at a time."""
    return max(sum(placed.busy_seconds for placed in group), *(placed.seconds for placed in group))


def _gpu_hours(trunks: list[PlacedTrunk]) -> float:
    return sum(placed.gpu_hours for placed in trunks)
