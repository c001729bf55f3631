"""How a run uses the hardware. None of it is in the run's identity."""

from typing import Annotated, Literal

from pydantic import Field

from scaling.spec.record import Count, Duration, Record


class ResourceSettings(Record):
    """How runs use the hardware. None of it is in a run's identity. `plan` picks the rest."""

    gpus: Count | None = None
    """GPUs for each run, over all its nodes. On CPUs, processes."""
    nodes: Count | None = None
    zero_stage: Literal[0, 1, 2, 3] | None = None
    micro_batch: Count | None = None
    """The most examples in one forward pass on one GPU."""
    activation_checkpointing: bool | None = None
    compile: bool | None = None
    """torch.compile; on for GPUs unless set."""
    self_check: bool = True
    """Hold a trunk's compiled bf16 loss and gradients against plain fp32 before it trains."""
    validation_curve: bool = True
    """Score a sample of the validation set now and then during training."""
    trunks_per_gpu: Annotated[Count, Field(le=64)] | None = None
    """How many small trunks share one GPU. Unless set, `plan` chooses once a pilot has run."""
    mfu: Annotated[float, Field(ge=1e-6, le=1)] | None = None
    """The share of the GPUs' peak that estimates count on, until a pilot has measured it."""
    finish_within: Duration = 24 * 3600
    """A trunk that would take longer gets more GPUs, as far as they help."""
    checkpoint_every: Duration = 600
    hang_timeout: Duration = 1800
    """A run that shows no sign of life for this long is restarted."""


class Allocation(Record):
    nodes: int
    ranks_per_node: int
    """One process for each GPU."""

    @property
    def ranks(self) -> int:
        return self.nodes * self.ranks_per_node


class Placement(Allocation):
    zero_stage: int
    micro_batch: int
    activation_checkpointing: bool
    compile: bool

    def with_stage(self, zero_stage: int) -> "Placement":
        """ZeRO-3 gathers weights in hooks, which cannot be compiled."""
        compiled = self.compile and zero_stage < 3
        return self.model_copy(update={"zero_stage": zero_stage, "compile": compiled})
