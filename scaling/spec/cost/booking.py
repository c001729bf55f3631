"""Books a trunk on given hardware: its GPUs, how it uses them, and the time that it takes.

`plan` and `recommend` both book here, so that they agree.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from scaling.spec.cost import speed
from scaling.spec.cost.hardware import ASSUMED_GPU, BUSY_TOKENS, USUAL_MOST_NODES, Hardware
from scaling.spec.cost.memory import peak_bytes, usable_bytes
from scaling.spec.cost.placement import Placement, ResourceSettings
from scaling.spec.run import RunSpec
from scaling_base.errors import UserError
from scaling_base.quantities import format_quantity

CPU_ACTIVATION_BYTES = 1e9
"""What further examples may add to the memory of a process on a CPU."""
OWN_TRAINER_BYTES_PER_PARAM = 20
"""Weights, gradients and Adam's moments take 16, shared among the GPUs; the rest is headroom."""


class DoesNotFit(UserError):
    """No placement keeps a model within the GPUs' memory."""


class Workload(NamedTuple):
    """What a trunk asks of its GPUs."""

    spec: RunSpec | None
    """None for the user's own trainer."""
    params: float
    width: int | None
    flops_per_step: float
    flops: float
    """Of all its steps, and of scoring its runs."""
    batch_tokens: float = math.inf
    """Of the user's own trainer."""
    stand_in: RunSpec | None = None
    """Our run that is most like the own trainer's, where the sweep shows us its data."""


@dataclass(frozen=True)
class Booking:
    work: Workload
    placement: Placement
    flops_per_second: float
    """For each rank, with its GPU to itself."""
    startup_seconds: float

    @property
    def training_seconds(self) -> float:
        return self.work.flops / self.flops_per_second / self.placement.ranks

    @property
    def seconds(self) -> float:
        return self.startup_seconds + self.training_seconds

    @property
    def gpu_hours(self) -> float:
        return self.seconds * self.placement.ranks / 3600


def book(
    work: Workload,
    resources: ResourceSettings,
    hardware: Hardware,
    too_slow: Callable[[Booking], bool] | None = None,
) -> Booking:
    """The fewest GPUs on which the trunk fits and is not `too_slow`, or the most that help."""
    too_slow = too_slow or (lambda booking: booking.seconds > resources.finish_within)
    spec, chosen = work.spec, None
    if spec is None:
        return _book_own_trainer(work, resources, hardware, too_slow)
    for nodes, ranks_per_node in _allocations(resources, hardware):
        fewest_tokens = max(BUSY_TOKENS, spec.data.example_tokens)
        if chosen and spec.train.batch_tokens / (nodes * ranks_per_node) < fewest_tokens:
            break
        placement = _fit(spec, resources, hardware, nodes, ranks_per_node)
        chosen = _timed(work, placement, resources, hardware) if placement else None
        if chosen and not too_slow(chosen):
            break
    if chosen is None:
        fix = "leave `resources` unset, or raise the profile's max_nodes"
        if spec.train.optimizer == "muon":
            fix += ", or use AdamW, whose state can be sharded"
        raise DoesNotFit(
            f"resources: a {format_quantity(work.params)} model does not fit in the memory of "
            f"{nodes * ranks_per_node} {(hardware.gpu or ASSUMED_GPU).name} GPUs; {fix}"
        )
    return chosen


def _book_own_trainer(
    work: Workload,
    resources: ResourceSettings,
    hardware: Hardware,
    too_slow: Callable[[Booking], bool],
) -> Booking:
    """It divides its work itself, so only its GPUs are chosen, and it is never refused."""

    def on(nodes: int, ranks_per_node: int) -> Booking:
        whole = Placement(
            nodes=nodes,
            ranks_per_node=ranks_per_node,
            zero_stage=0,
            micro_batch=1,
            activation_checkpointing=False,
            compile=False,
        )
        return _timed(work, whole, resources, hardware)

    if work.stand_in:
        with suppress(UserError):
            ours = book(work._replace(spec=work.stand_in), resources, hardware, too_slow).placement
            return on(ours.nodes, ours.ranks_per_node)
    for allocation in _allocations(resources, hardware):
        booking = on(*allocation)
        ranks = booking.placement.ranks
        fits = OWN_TRAINER_BYTES_PER_PARAM * work.params / ranks <= usable_bytes(hardware.gpu_bytes)
        if fits and (work.batch_tokens / (2 * ranks) < BUSY_TOKENS or not too_slow(booking)):
            break
    return booking


def _timed(
    work: Workload, placement: Placement, resources: ResourceSettings, hardware: Hardware
) -> Booking:
    gpu = (hardware.gpu or ASSUMED_GPU) if hardware.gpus_per_node else None
    startup = speed.startup_seconds(placement.compile)
    if gpu and resources.mfu:
        return Booking(work, placement, resources.mfu * gpu.peak_flops, startup)
    share = largest_share = 1 / placement.ranks
    if work.spec:  # A step waits for the rank that has the most examples.
        examples = round(work.spec.train.batch_tokens / work.spec.data.example_tokens)
        largest_share = math.ceil(examples / placement.ranks) / examples
    seconds = speed.step_seconds(
        largest_share * work.flops_per_step,
        speed.device_flops(gpu, work.params, work.width),
        placement.activation_checkpointing,
    )
    return Booking(work, placement, share * work.flops_per_step / seconds, startup)


def _allocations(resources: ResourceSettings, hardware: Hardware) -> Iterator[tuple[int, int]]:
    """Nodes and ranks on each, from few to many."""
    per_node = hardware.gpus_per_node
    if resources.gpus or resources.nodes or not per_node:
        ranks = resources.gpus or (resources.nodes or 1) * (per_node or 1)
        nodes = resources.nodes or (math.ceil(ranks / per_node) if per_node else 1)
        if nodes > (hardware.max_nodes or math.inf):
            fix = "raise the profile's max_nodes" if hardware.time_limit else "pass --cluster"
            raise UserError(
                f"resources: asks for {nodes} nodes, and there are {hardware.max_nodes}; {fix}"
            )
        if ranks % nodes or 0 < per_node < ranks // nodes:
            raise UserError(
                f"resources.gpus: {ranks} cannot be spread evenly over {nodes} nodes"
                f"{f' of {per_node} GPUs' if per_node else ''}; change gpus or nodes"
            )
        yield nodes, ranks // nodes
        return
    yield from ((1, ranks) for ranks in _doubling_to(per_node))
    most_nodes = hardware.max_nodes or USUAL_MOST_NODES
    yield from ((nodes, per_node) for nodes in _doubling_to(most_nodes)[1:])


def _doubling_to(most: int) -> list[int]:
    return [*(2**power for power in range((most - 1).bit_length())), most]


def _fit(
    spec: RunSpec, resources: ResourceSettings, hardware: Hardware, nodes: int, ranks_per_node: int
) -> Placement | None:
    ranks, muon = nodes * ranks_per_node, spec.train.optimizer == "muon"
    if muon and resources.zero_stage:
        raise UserError("resources.zero_stage: Muon needs whole matrices; use stage 0, or AdamW")
    stages = [0] if muon or ranks == 1 else [0, 1, 2, 3]
    examples = math.ceil(spec.train.batch_tokens / spec.data.example_tokens / ranks)
    if spec.data.objective == "translation":
        examples *= 4  # A batch of short sentences has more of them.
    recompute = resources.activation_checkpointing
    wanted = hardware.gpus_per_node > 0 if resources.compile is None else resources.compile
    for checkpointing in (False, True) if recompute is None else (recompute,):
        for stage in stages if resources.zero_stage is None else (resources.zero_stage,):
            least = Placement(
                nodes=nodes,
                ranks_per_node=ranks_per_node,
                zero_stage=0,
                micro_batch=resources.micro_batch or 1,
                activation_checkpointing=checkpointing,
                compile=wanted and spec.model.family != "lstm",
            ).with_stage(stage)
            room = usable_bytes(hardware.gpu_bytes)
            if not hardware.gpus_per_node:
                room = peak_bytes(spec, least) + CPU_ACTIVATION_BYTES
            if peak_bytes(spec, least) <= room:
                return least if resources.micro_batch else _enlarged(spec, least, examples, room)
    return None


def _enlarged(spec: RunSpec, least: Placement, examples: int, room: float) -> Placement:
    """With the largest micro-batch that fits. Pieces of one size need one compiled graph."""

    def at(size: int) -> Placement:
        return least.model_copy(update={"micro_batch": size})

    def peak(size: int) -> float:
        return peak_bytes(spec, at(size))

    if peak(examples) <= room:
        return at(examples)
    most = bisect_right(range(1, examples), room, key=peak)
    # The peak is not quite monotonic, since the loss's chunks divide the tokens evenly.
    fitting = (size for size in range(most, 1, -1) if peak(size) <= room)
    return at(next((size for size in fitting if examples % size == 0 or size <= most / 2), 1))
