"""The sweep file."""

import shlex
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from scaling.spec.cost.hardware import ASSUMED_GPU, find_gpu
from scaling.spec.cost.placement import ResourceSettings
from scaling.spec.data import DataSettings, ExpectedData, Objective
from scaling.spec.evaluation import TaskSettings
from scaling.spec.model import ModelSettings
from scaling.spec.record import Count, Quantity, Record
from scaling.spec.training import Rule, TrainSettings
from scaling_base.errors import UserError, unknown_version

USUAL_TOKENS_PER_PARAM = 20.0
RECIPE_VERSION = 1

Text = Annotated[str, Field(min_length=1, coerce_numbers_to_str=True)]


def as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _split_command(value: Any) -> Any:
    return shlex.split(value) if isinstance(value, str) else value


Words = Annotated[list[Text], BeforeValidator(_split_command)]
"""A command, as a list or as one line with a shell's quoting."""


def _wandb_name(name: str) -> str:
    if len(name) > 128 or set(name) & set("/\\#?%:"):
        raise UserError(
            f"W&B refuses {name!r:.60}; use at most 128 characters and none of / \\ # ? % :"
            " (a team goes in `entity`)"
        )
    return name


WandbName = Annotated[Text, AfterValidator(_wandb_name)]


class WandbSettings(Record):
    project: WandbName
    entity: WandbName | None = None
    mode: Literal["online", "offline"] = "online"


Flops = Annotated[Quantity, Field(ge=1e6, le=1e35)]


class TargetSettings(Record):
    """The run that a sweep prepares for, as a team would describe it."""

    gpus: Count | None = None
    days: Annotated[Quantity, Field(le=1e4)] | None = None
    """With `gpus`, in place of the design's `target_flops`."""
    max_params: Annotated[Quantity, Field(ge=1e3)] | None = None
    unique_tokens: Annotated[Quantity, Field(ge=1e3)] | None = None
    tokens_per_param: Annotated[Quantity, Field(ge=0.1, le=1e5)] | None = None
    """With `max_params` and no other budget, the two set the budget."""

    @model_validator(mode="after")
    def _whole_allocation(self) -> "TargetSettings":
        if bool(self.gpus) != bool(self.days):
            raise UserError("gpus and days set the budget together; give both")
        return self


class DesignSettings(Record):
    """What the sweep is for, and runs that follow from that (`scaling.sweep.design`)."""

    target_flops: Flops | None = None
    """The budget of the run that the sweep prepares for. A sweep that cannot pin it is refused."""
    target: TargetSettings = Field(default_factory=TargetSettings)
    gpu_hours: Annotated[Quantity, Field(le=1e12)] | None = None
    """What may be spent on runs that `plan` chooses."""
    spend_flops: Flops | None = None
    """In place of `gpu_hours`."""
    gpu: Text = ASSUMED_GPU.name
    """Whose hours those are. It is named here so that every cluster trains the same runs."""
    isoflop: Annotated[list[Flops], BeforeValidator(as_list), Field(max_length=100)] = []
    """Budgets, each trained at the sizes nearest to its expected optimum."""
    sizes: Annotated[int, Field(ge=3, le=25)] = 5
    """For each IsoFLOP budget."""
    size_step: Annotated[Quantity, Field(ge=1.1, le=4)] = 1.5
    """The ratio of one such size to the next."""
    tokens_per_param: Annotated[Quantity, Field(ge=0.1, le=1e5)] = USUAL_TOKENS_PER_PARAM
    """Where the optimum is expected."""

    @property
    def has_target(self) -> bool:
        target = self.target
        return bool(
            self.target_flops or target.gpus or (target.max_params and target.tokens_per_param)
        )

    @field_validator("gpu")
    @classmethod
    def _known_gpu(cls, name: str) -> str:
        return find_gpu(name).name

    @model_validator(mode="after")
    def _one_design(self) -> "DesignSettings":
        given = [name for name in ("gpu_hours", "spend_flops", "isoflop") if getattr(self, name)]
        if len(given) > 1:
            raise UserError(f"{' and '.join(given)} each choose the runs; keep one")
        if self.target_flops and self.target.gpus:
            raise UserError("target_flops and target.gpus each set the budget; keep one")
        if not self.has_target and (self.target.model_fields_set or (given and not self.isoflop)):
            needs = given[0] if given else "target"
            raise UserError(
                f"{needs} needs target_flops, or target: {{gpus: G, days: D}}, the budget that you"
                " will train at"
            )
        if not self.isoflop and (unused := self.model_fields_set & {"sizes", "size_step"}):
            raise UserError(f"{min(unused)} shapes an IsoFLOP design; add isoflop, or remove it")
        return self


class RecipeFile(Record):
    """What `scaling tune` writes."""

    version: int = RECIPE_VERSION
    lr: Rule | None = None
    batch_tokens: Rule | None = None

    @model_validator(mode="before")
    @classmethod
    def _known_version(cls, given: Any) -> Any:
        if (found := str(given.get("version", RECIPE_VERSION))) != str(RECIPE_VERSION):
            raise unknown_version("the file", found, RECIPE_VERSION)
        return given


class SweepFile(Record):
    """Paths are relative to the file."""

    name: Text
    data: DataSettings | None = None
    expected_data: ExpectedData | None = None
    objective: Objective | None = None
    """The model family's usual one, unless set."""
    model: ModelSettings = Field(default_factory=ModelSettings)
    train: TrainSettings = Field(default_factory=TrainSettings)
    tasks: TaskSettings = Field(default_factory=TaskSettings)
    """Benchmarks on which each run is scored when it ends."""
    recipe: Path | None = None
    """A file from `scaling tune`, whose rules apply where `train` sets none."""
    design: DesignSettings = Field(default_factory=DesignSettings)
    grid: dict[str, Annotated[list[Any], BeforeValidator(as_list), Field(min_length=1)]] = {}
    """Axes and their values; every combination is a run (`scaling.sweep.grid`)."""
    runs: list[dict[str, Any]] = []
    """Runs listed one by one, each of which is crossed with the grid."""
    command: Words = []
    """The user's own trainer, in place of our loop (`scaling.sweep.command`)."""
    code: Annotated[list[Path], BeforeValidator(as_list)] = []
    """Further files and folders of the user's code to freeze at submission."""
    resources: ResourceSettings = Field(default_factory=ResourceSettings)
    max_gpu_hours: Quantity | None = None
    """The most that the sweep folder may ever spend, retries included."""
    wandb: WandbSettings | None = None
