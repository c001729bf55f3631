"""How a model is trained: the sweep file's `train` section, and its resolved form."""

from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from scaling.spec.record import Quantity, Record

Optimizer = Literal["adamw", "muon"]
Schedule = Literal["wsd", "cosine", "inverse-sqrt"]
Precision = Literal["fp32", "bf16"]
Fraction = Annotated[float, Field(ge=0, lt=1)]

ADAM_EPSILON = 1e-8


class Rule(Record):
    """`coefficient * params**params_exponent * tokens**tokens_exponent`, or a bare number."""

    coefficient: Quantity
    params_exponent: Annotated[float, Field(ge=-3, le=3)] = 0
    tokens_exponent: Annotated[float, Field(ge=-3, le=3)] = 0
    """Anything but 0 makes the setting depend on the budget, so each budget trains alone."""

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, value: Any) -> Any:
        return value if isinstance(value, dict | Rule) else {"coefficient": value}

    def at(self, params: float, tokens: float) -> float:
        return self.coefficient * params**self.params_exponent * tokens**self.tokens_exponent


class TrainSettings(Record):
    """What is left unset follows from the model's size (`scaling.spec.recipe`)."""

    optimizer: Optimizer = "adamw"
    """`muon` trains the blocks' matrices with Muon, and the rest with AdamW."""
    schedule: Schedule = "wsd"
    """Warmup-stable-decay, cosine or inverse square root. Under `cosine` budgets train alone."""
    lr: Rule | None = None
    """The peak learning rate."""
    batch_tokens: Rule | None = None
    """Tokens in one optimizer step, over all GPUs."""
    warmup_tokens: Rule | None = None
    cooldown: Annotated[float, Field(gt=0, lt=1)] = 0.2
    """Under `wsd`, the share of a run over which the rate falls to zero."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.1
    """On matrices only, and multiplied by the learning rate."""
    beta1: Fraction = 0.9
    beta2: Fraction | None = None
    gradient_clip: Annotated[float, Field(ge=0)] = 1.0
    """The largest global gradient norm; 0 turns clipping off."""
    label_smoothing: Fraction = 0
    """Shapes the gradient only. Reported losses are plain cross-entropy."""
    precision: Precision | None = None
    """bf16 autocast over fp32 weights on a GPU, and fp32 on a CPU, unless set."""
    seed: Annotated[int, Field(ge=0, lt=2**31)] = 0
    """Decides the initial weights, the order of the data, masking and dropout."""


class TrainSpec(Record):
    optimizer: Optimizer
    schedule: Schedule
    lr: float
    batch_tokens: int
    steps: int
    warmup_steps: int
    cooldown_steps: int
    weight_decay: float
    beta1: float
    beta2: float
    gradient_clip: float
    precision: Precision
    seed: int
    label_smoothing: float = 0

    @property
    def branch_step(self) -> int:
        """The step at which this run leaves its trunk."""
        return self.steps - self.cooldown_steps

    @property
    def shares_trunk(self) -> bool:
        """Whether the steps before `branch_step` are the same for every budget."""
        return self.schedule != "cosine"
