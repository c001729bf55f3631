"""A run's running totals and its curve. They are saved with each checkpoint."""

import math
from dataclasses import dataclass, field

from scaling.sweep.store.folder import CURVE_COLUMNS

DIVERGED_ABOVE = 1.1
"""A loss this many times the untrained model's is not learning."""
DIVERGED_AFTER_STEPS = 20
"""A spike shorter than this may still recover."""


def is_logged(step: int) -> bool:
    """32 points for each doubling of the step, and then every 128th. The budget plays no part."""
    return step % min(128, 2 ** max(0, step.bit_length() - 6)) == 0


@dataclass
class Counters:
    step: int = 0
    tokens: int = 0
    flops: float = 0
    first_loss: float = 0
    bad_steps: int = 0
    unlogged_nats: float = 0
    unlogged_targets: int = 0
    curve: list[list[float | None]] = field(default_factory=list)
    gpu_seconds: float = 0
    """Spent on this run alone: a branch does not count the steps that it inherits."""

    def add_step(self, nats: float, targets: int, tokens: int, flops: float) -> None:
        loss = nats / max(1, targets)
        self.first_loss = self.first_loss or loss
        self.bad_steps = self.bad_steps + 1 if self.is_untrained(loss) else 0
        self.step += 1
        self.tokens += tokens
        self.flops += flops
        self.unlogged_nats += nats
        self.unlogged_targets += targets

    def log(self, lr: float, tokens_per_second: float | None, mfu: float | None) -> None:
        loss = self.unlogged_nats / max(1, self.unlogged_targets)
        self.curve.append([self.step, self.tokens, self.flops, loss, lr, tokens_per_second, mfu])
        self.unlogged_nats, self.unlogged_targets = 0, 0

    def latest(self, column: str) -> float | None:
        index = CURVE_COLUMNS.index(column)
        return next((point[index] for point in reversed(self.curve) if len(point) > index), None)

    def is_untrained(self, loss: float) -> bool:
        return not loss <= DIVERGED_ABOVE * self.first_loss

    def divergence(self) -> str | None:
        if not math.isfinite(self.unlogged_nats):
            return f"the loss was not finite by step {self.step}; lower train.lr"
        if self.bad_steps >= DIVERGED_AFTER_STEPS:
            return (
                f"the loss was worse than an untrained model's at step {self.step}; lower train.lr"
            )
        return None
