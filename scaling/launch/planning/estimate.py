"""A plan on given hardware: each trunk's placement, time and disk, and the totals."""

import math
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from scaling.data.describe import describe_data
from scaling.data.expected import describe_expected
from scaling.data.vetting import vet_data
from scaling.launch.planning.placed_trunk import PlacedTrunk
from scaling.launch.planning.sharing import could_share, share_gpus
from scaling.launch.profile import ClusterProfile, this_machine
from scaling.spec.cost.booking import Booking, Workload, book
from scaling.spec.cost.hardware import ASSUMED_GPU, Hardware, match_gpu
from scaling.spec.cost.speed import START_SECONDS
from scaling.sweep.plan import Plan, Trunk, plan_sweep
from scaling.sweep.settings_file import read_settings
from scaling.sweep.store.folder import SweepFolder, is_sweep_folder
from scaling.sweep.store.records import Json, Speed
from scaling.sweep.store.variant import group_labels
from scaling_base.errors import errors_in

if TYPE_CHECKING:
    import pandas as pd

THREADED_ABOVE_PARAMS = 1e6
"""A second CPU thread slows a smaller model, and changes its rounding."""


@dataclass(frozen=True)
class Estimate:
    plan: Plan
    profile: ClusterProfile | None
    hardware: Hardware
    trunks: list[PlacedTrunk]
    """Longest first."""
    measured: bool
    warnings: tuple[str, ...] = ()

    @property
    def gpu_hours(self) -> float:
        """On CPUs, the hours of the training processes."""
        return sum(placed.gpu_hours for placed in self.trunks)

    @property
    def wall_seconds(self) -> float:
        """From the first trunk's start to the last one's end, if none waits in a queue."""
        hardware, longest = self.hardware, max(placed.seconds for placed in self.trunks)
        if self.profile:
            return max(longest, sum(each.seconds for each in self.trunks) / self.profile.max_jobs)
        return max(longest, 3600 * self.gpu_hours / (hardware.gpus_per_node or hardware.threads))

    @property
    def trunks_that_might_share(self) -> int:
        """How many are small enough to share GPUs, if a pilot shows that they leave them idle."""
        if self.measured or self.plan.sweep.resources.trunks_per_gpu:
            return 0
        return sum(map(len, could_share(self.trunks, 2, self.hardware)))

    def rows(self) -> list[Json]:
        placed_by_trunk = {placed.trunk.name: placed for placed in self.trunks}
        groups = group_labels(self.plan.runs)
        shared = {name: self._trunk_columns(placed) for name, placed in placed_by_trunk.items()}
        return [
            {
                "run": run.name,
                "group": group,
                **run.row.model_dump(exclude_unset=True),
                "steps": run.steps,
                **shared[run.trunk],
            }
            for run, group in zip(self.plan.runs, groups, strict=True)
        ]

    def _trunk_columns(self, placed: PlacedTrunk) -> Json:
        first, placement = placed.trunk.runs[0], placed.placement
        columns = {"trunk": placed.trunk.name, "gpus": placement.ranks, "nodes": placement.nodes}
        if first.spec and not first.command:
            columns |= first.spec.model.model_dump(include={"heads", "ff_width", "encoder_depth"})
            columns |= placement.model_dump(exclude={"nodes", "ranks_per_node"})
            columns |= {"memory_bytes": placed.memory_bytes}
            columns |= {"trunks_per_gpu": placed.trunks_per_gpu}
        limit = placed.time_limit(self.hardware)
        return columns | {"trunk_seconds": placed.seconds, "time_limit_seconds": limit}

    @property
    def runs(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(self.rows())

    def totals(self) -> Json:
        price, hardware = self.hardware.price_per_gpu_hour, self.hardware
        return {
            "name": self.plan.sweep.name,
            "trunks": len(self.trunks),
            "flops": self.plan.flops,
            "flops_if_branched": self.plan.flops_if_branched,
            "flops_unbranched": self.plan.flops_unbranched,
            "gpu": (hardware.gpu or ASSUMED_GPU).name if hardware.gpus_per_node else "cpu",
            "gpu_assumed": bool(hardware.gpus_per_node and not hardware.gpu),
            "gpu_hours": self.gpu_hours,
            "wall_seconds": self.wall_seconds,
            "gpus_at_once": math.ceil(
                sum(it.placement.ranks / it.trunks_per_gpu for it in self.trunks)
            ),
            "max_gpu_hours": self.plan.sweep.max_gpu_hours,
            "speed": "measured" if self.measured else "assumed",
            "money": price and price * self.gpu_hours,
            "disk_bytes": sum(placed.disk_bytes for placed in self.trunks),
            "before_data": self.plan.before_data,
            "warnings": list(self.warnings),
            "outlook": self.plan.outlook.summary(),
        }


def plan(
    sweep: Path | str,
    cluster: Path | str | None = None,
    out: Path | str | None = None,
    *,
    needs_data: bool = False,
) -> Estimate:
    """What a sweep would train and cost. Speeds measured in the sweep folder `out` correct it."""
    profile, hardware = site_of(cluster)
    folder = SweepFolder.open(out) if out and is_sweep_folder(Path(out)) else None
    planned = plan_sweep(
        Path(sweep),
        describe_data,
        "bf16" if hardware.gpus_per_node else "fp32",
        None if needs_data else describe_expected,
        folder,
    )
    with errors_in(sweep):
        warnings = _vet_new_data(planned, folder)
        trunks = [place_trunk(trunk, planned, hardware) for trunk in planned.trunks]
    corrected = _with_measured_speeds(trunks, folder, hardware) if folder else None
    longest_first = sorted(corrected or trunks, key=lambda placed: -placed.seconds)
    shared = share_gpus(longest_first, planned.sweep.resources, hardware)
    return Estimate(planned, profile, hardware, shared, bool(corrected), warnings)


def _vet_new_data(planned: Plan, folder: SweepFolder | None) -> tuple[str, ...]:
    """Runs that the folder already holds, with the same validation sets, are not questioned."""
    stored = {run.name: run.description for run in folder.runs()} if folder else {}
    new = dict.fromkeys(
        run.data.settings
        for run in (() if planned.before_data else planned.runs)
        if run.data and not (run.name in stored and stored[run.name].is_scored_like(run))
    )
    return vet_data(new)


def site_of(cluster: Path | str | None) -> tuple[ClusterProfile | None, Hardware]:
    profile = read_settings(Path(cluster), ClusterProfile) if cluster else None
    return profile, profile.hardware() if profile else this_machine()


def place_trunk(trunk: Trunk, planned: Plan, hardware: Hardware) -> PlacedTrunk:
    def leaves_gpus_idle(booking: Booking) -> bool:
        return 2 * booking.placement.ranks * len(planned.trunks) <= hardware.gpus_per_node

    run, on_this_machine = trunk.runs[0], hardware.time_limit is None
    flops = trunk.flops + len(trunk.runs) * run.scoring_flops
    work = Workload(run.our_spec, run.row.params, run.row.width, trunk.flops_per_step, flops)
    if run.command:
        work = work._replace(batch_tokens=run.row.batch_tokens, stand_in=run.spec)
    # The user's own trainer gets several GPUs only where it needs them.
    too_slow = leaves_gpus_idle if on_this_machine and not run.command else None
    resources = trunk.resources(planned.sweep.resources)
    booking = book(work, resources, hardware, too_slow)
    return PlacedTrunk(**vars(booking), trunk=trunk, resources=resources)


def _with_measured_speeds(
    trunks: list[PlacedTrunk], folder: SweepFolder, hardware: Hardware
) -> list[PlacedTrunk] | None:
    """Scales each assumed speed by how wrong the assumption was at the nearest measured sizes."""
    speeds = {
        placed.trunk.name: speed
        for placed in trunks
        if (speed := folder.trunk(placed.trunk.name).read(Speed)) and _ran_on(speed.gpu, hardware)
    }
    points = sorted(
        (
            math.log(speed.params),
            speed.flops_per_second / placed.flops_per_second,
            speed.startup_seconds,
            math.nan if speed.gpu_busy is None else speed.gpu_busy,
        )
        for placed in trunks
        if (speed := speeds.get(placed.trunk.name))
    )
    if not points:
        return None
    sizes, factors, startups, busy = np.array(points).T
    known = ~np.isnan(busy)

    def corrected(placed: PlacedTrunk) -> PlacedTrunk:
        size = math.log(placed.trunk.runs[0].row.params)
        nearby = placed.flops_per_second * float(np.interp(size, sizes, factors))
        gpu_busy = None
        if known.any() and size <= sizes[known].max():
            gpu_busy = float(np.interp(size, sizes[known], busy[known]))
        return replace(
            placed,
            gpu_busy=gpu_busy,
            flops_per_second=own.flops_per_second
            if (own := speeds.get(placed.trunk.name))
            else nearby,
            startup_seconds=START_SECONDS + float(np.interp(size, sizes, startups)),
        )

    return [corrected(placed) for placed in trunks]


def _ran_on(gpu: str, hardware: Hardware) -> bool:
    if not hardware.gpus_per_node or gpu == "cpu":
        return not hardware.gpus_per_node and gpu == "cpu"
    return hardware.gpu in (None, match_gpu(gpu))
