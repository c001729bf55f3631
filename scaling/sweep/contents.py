"""What readers rely on in each of a sweep folder's JSON files. Other keys pass unchecked."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, PositiveFloat, PositiveInt, model_validator

from scaling_base.errors import UserError


class Contents(BaseModel):
    model_config = ConfigDict(strict=True, defer_build=True)


class Marker(Contents):
    format: int
    name: str = ""


class _Row(Contents):
    params: PositiveFloat
    tokens: PositiveFloat
    flops: PositiveFloat
    batch_tokens: PositiveInt
    lr: float
    measure: str | None = None


class _Settings(Contents):
    model: dict[str, Any]
    train: dict[str, Any]


class _Variant(Contents):
    precision: str


class _Submitted(Contents):
    sweep_file: str


class _Data(Contents):
    epoch_tokens: int


class _Spec(Contents):
    data: _Data


class Description(Contents):
    trunk: str
    steps: PositiveInt
    branch_step: int
    row: _Row
    variant: _Variant
    settings: _Settings
    spec: _Spec | None
    code: list[str]
    tokenizer: str | None
    submitted: _Submitted


class Result(Contents):
    state: Literal["done", "diverged"]
    loss: float = 0
    bits_per_byte: float = 0
    params: PositiveFloat = 1
    tokens: float = 0
    flops: float = 0

    @model_validator(mode="after")
    def _scored(self) -> "Result":
        if self.state == "done" and "loss" not in self.model_fields_set:
            raise UserError("loss: is missing")
        return self


class Progress(Contents):
    run: str
    step: int
    loss: float | None


class Speed(Contents):
    gpu: str
    params: PositiveFloat
    flops_per_second: PositiveFloat
    seconds_per_step: float
    startup_seconds: float
    gpu_busy: float | None = None


class Failure(Contents):
    cause: str


class Usage(Contents):
    job: str
    gpus: int
    gpu_seconds: float
    left: bool
    time: float


NOTES: dict[str, type[Contents]] = {"progress": Progress, "speed": Speed, "failure": Failure}
