"""The records in a sweep folder's JSON files."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

from scaling.spec.data import DataSpec
from scaling.spec.evaluation import Evaluation
from scaling.spec.run import CommandSpec, RunSpec

Json = dict[str, Any]


class Stored(BaseModel):
    model_config = ConfigDict(
        frozen=True, populate_by_name=True, defer_build=True, ser_json_inf_nan="constants"
    )


class Marker(Stored):
    format: int
    name: str = ""


class Row(Stored):
    """A run's line in the table of runs, as far as that is known before training. A user's own
    trainer, on data that we are not shown, has none of the optional columns."""

    params: PositiveInt
    params_nonembedding: int | None = None
    params_total: int | None = None
    params_encoder: int | None = None
    params_decoder: int | None = None
    family: str | None = None
    width: int | None = None
    depth: int | None = None
    objective: str | None = None
    measure: str | None = None
    byte_measure: str | None = None
    unique_tokens: int | None = None
    tokens: PositiveInt
    flops: PositiveFloat
    held_out: bool
    seed: int
    lr: float
    batch_tokens: PositiveInt


class RunSettings(Stored):
    """The sections of the sweep file as they apply to one run, and the size that it asked for."""

    model: Json
    train: Json
    data: Json | None = None
    objective: str | None = None
    params: float | None = None


class PlannedRun(Stored):
    name: str
    trunk: str
    steps: PositiveInt
    branch_step: int
    row: Row
    variant: Json
    """The settings that define its group: all but size, budget, learning rate, batch and seed."""
    settings: RunSettings
    spec: RunSpec | None
    """None only for the user's own trainer on data that we are not shown."""
    command: CommandSpec | None
    code: tuple[Path, ...]
    """The sweep file's `code`, the scripts of its command, and then any custom model's module."""
    forecast: Json | None
    trainer_files: str | None = None
    """The name of the list of its command's files."""
    resources: Json = {}
    """Those that it sets for itself."""
    evaluations: tuple[Evaluation, ...] = ()

    @property
    def data(self) -> DataSpec | None:
        return self.spec.data if self.spec else None

    @property
    def our_spec(self) -> RunSpec | None:
        """None if the user's own trainer trains it."""
        return None if self.command else self.spec

    @property
    def scoring_flops(self) -> float:
        """Of the forward pass over the validation text."""
        scored = self.data.validation_tokens if self.data else 0
        return scored * self.row.flops / self.row.tokens / 3

    @property
    def measures(self) -> dict[str, str]:
        """The fingerprint of each score that it should have, by the suffix of its columns."""
        if not self.our_spec:
            return {"": "reported"}
        return self.our_spec.data.measures | {f"_{it.name}": it.measure for it in self.evaluations}

    def is_scored_like(self, other: "PlannedRun") -> bool:
        """The user's own trainer scores its runs itself, once and for all."""
        ours, theirs = self.our_spec, other.our_spec
        if not (ours and theirs):
            return True
        further = [{(it.name, it.measure) for it in run.evaluations} for run in (self, other)]
        return ours.data.is_scored_like(theirs.data) and further[0] == further[1]


class Provenance(Stored):
    time: str
    scaling: str
    scaling_commit: str | None
    sweep_file: Path
    commit: str | None


class Description(PlannedRun):
    """`run.json`: the run as planned, and what submitting it added."""

    tokenizer: str | None
    frozen_code: str | None = None
    submitted: Provenance


class Result(Stored):
    """`result.json`: how training ended, and what it consumed. Other keys become columns."""

    model_config = ConfigDict(extra="allow")

    state: Literal["done", "diverged"]
    cause: str | None = None
    params: PositiveInt | PositiveFloat | None = None
    """As the user's own trainer reported it."""
    tokens: int | float | None = None
    flops: float | None = None
    gpu: str | None = None
    gpu_hours: float | None = None
    tokens_per_second: float | None = None
    mfu: float | None = None
    environment: Json = {}


class Score(Stored):
    """`scores/FINGERPRINT.json`: the final weights on one validation set. Other keys are the
    named scores of the user's own trainer, and become columns."""

    model_config = ConfigDict(extra="allow")

    loss: float
    bits_per_byte: float | None = None


class TrainerFiles(Stored):
    """`trainers/NAME.json`: the files of the user's own trainer, as its runs had them."""

    command: str
    """A fingerprint of the command, and of the values of its own axes."""
    apart: str
    """A fingerprint of the `code` that does not hold the sweep file."""
    code: str
    """The fingerprint in the runs' identities."""
    variant: str
    """The fingerprint in the runs' group."""
    files: dict[str, str]
    """The fingerprint of each, by its path from the sweep file's folder."""

    @property
    def name(self) -> str:
        return f"{self.command}-{self.code}"


class TaskScore(Stored):
    """`scores/FINGERPRINT.json`: the final weights on one benchmark task."""

    acc: float | None
    acc_norm: float | None
    task_loss: float | None
    """Of the right answer, in bits per byte."""
    chance: float


class Design(Stored):
    """`designs/FINGERPRINT.json`: the sizes and budgets that were chosen for a `design`."""

    runs: list[Json]


class Progress(Stored):
    run: str
    step: int
    loss: float | None
    validation_loss: float | None = None


class Speed(Stored):
    task: str | None = Field(None, alias="order")
    """Set once that task has trained for long enough to be a pilot."""
    gpu: str
    params: PositiveFloat
    flops_per_second: PositiveFloat
    seconds_per_step: float
    startup_seconds: float
    save_seconds: float | None = None
    score_seconds: float | None = None
    validation_seconds: float | None = None
    peak_gpu_bytes: float | None = None
    gpu_busy: float | None = None


class Memory(Stored):
    """What running out of memory has shown to fit on so many ranks."""

    ranks: int
    micro_batch: int
    activation_checkpointing: bool
    zero_stage: int = 0


class Failure(Stored):
    task: str = Field(alias="order")
    cause: str


class Usage(Stored):
    job: str
    gpus: int
    gpu_seconds: float
    left: bool
    time: float
