"""How a run uses the hardware. None of it is in the run's identity."""

from scaling.spec.record import Record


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
