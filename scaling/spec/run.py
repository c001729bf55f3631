"""One run, fully resolved, and the hashes that identify it and its trunk."""

from typing import Any

from scaling.spec.data import DataSpec
from scaling.spec.model import ModelSpec
from scaling.spec.record import Record, digest
from scaling.spec.training import TrainSpec

TRAINING_VERSION = 1
"""Rises whenever a change to the training code changes its results."""
BRANCHING = {"branch_from", "branch_to", "branch_step"}
"""The placeholders with which the user's own trainer takes part in branching."""


class RunSpec(Record):
    """A run of our own training loop."""

    model: ModelSpec
    data: DataSpec
    train: TrainSpec
    version: int
    code: str | None = None
    """A fingerprint of the sweep file's `code`, which a custom model may import."""

    def identities(self) -> tuple[str, str]:
        """Hashes of what decides the run's weights, and of what decides its trunk's steps."""
        train = self.train.model_dump(exclude_defaults=True)
        budget = {"steps": train.pop("steps"), "cooldown_steps": train.pop("cooldown_steps")}
        model = self.model.model_dump(mode="json", exclude_defaults=True)
        code = [self.code] if self.code else []
        trunk = digest([model, self.data.fingerprint, train, self.version, *code])
        run = digest([trunk, budget])
        return run, trunk if self.train.shares_trunk else run


class CommandSpec(Record):
    """A run of the user's own trainer."""

    arguments: tuple[str, ...]
    """The command, with its `{placeholders}` unfilled."""
    values: dict[str, Any]
    """What fills them, apart from the run's own name and paths."""
    code: str
    """A fingerprint of the trainer's files."""
    data: str | None
    """A fingerprint of the training data, where the sweep names any."""

    @property
    def branches(self) -> bool:
        return all(any(f"{{{name}}}" in word for word in self.arguments) for name in BRANCHING)

    def identities(self) -> tuple[str, str]:
        run = digest(self.model_dump(exclude={"values": {"data"}}))
        if not self.branches or self.values.get("schedule", "cosine") == "cosine":
            return run, run
        budget = {"tokens", "steps", "cooldown_steps", "branch_step"}
        return run, digest(self.model_dump(exclude={"values": {"data", *budget}}))
