"""What the user asks for: one budget or target, and the limits on the answer."""

import math
from dataclasses import dataclass, fields
from typing import Any

from scaling_base.errors import UserError, errors_in
from scaling_base.quantities import parse_quantity

_WHOLE = ("gpus", "vocab", "context", "kv_heads")
_NOT_AMOUNTS = ("gpu", "trust_code", "score", "chance", "target_score")
_LARGEST = 1e40


@dataclass(frozen=True)
class Request:
    """Each amount may be given as text, such as `7B`. Light to import, as commands declare it."""

    flops: float | None = None
    gpu_hours: float | None = None
    money: float | None = None
    loss: float | None = None
    """A target in place of a budget."""
    gpus: int | None = None
    days: float | None = None
    """With `gpus`, a budget. With another budget, either one only says how to run it."""
    gpu: str | None = None
    price: float | None = None
    """The price of one GPU-hour."""
    mfu: float | None = None
    inference_tokens: float | None = None
    unique_tokens: float | None = None
    max_params: float | None = None
    vocab: int | None = None
    context: int | None = None
    """Like `vocab`, for the shape, where the source is not a sweep folder."""
    kv_heads: int | None = None
    """Key-value heads, for grouped-query attention."""
    trust_code: bool = False
    """Lets a sweep's own model class be imported, to count the shape with it."""
    score: str | None = None
    """A column of benchmark scores, to forecast for the answer."""
    chance: float | str | None = None
    target_score: float | str | None = None
    """A target for `score`, in place of a budget."""

    def __post_init__(self) -> None:
        for item in fields(self):
            if item.name not in _NOT_AMOUNTS and (value := getattr(self, item.name)) is not None:
                object.__setattr__(self, item.name, _amount(item.name, value))
        if len(self.budgets) > 1:
            raise UserError(f"{' and '.join(self.budgets)} each set the budget; keep one")
        for name in ("chance", "target_score"):
            if vars(self)[name] is not None and not self.score:
                raise UserError(f"{_flag(name)} needs --score, the column of scores to forecast")
        if self.money and not self.price:
            raise UserError("--money needs --price, the price of one GPU-hour")

    @property
    def budgets(self) -> list[str]:
        """The flags that set one."""
        names = ("flops", "gpu_hours", "money", "loss", "target_score")
        given = [_flag(name) for name in names if vars(self)[name] is not None]
        return [*given, "--gpus with --days"] if self.gpus and self.days else given

    @property
    def hours(self) -> float | None:
        """The budget in GPU-hours, if it is given in those, in money, or in GPUs and days."""
        if self.money and self.price:
            return self.money / self.price
        return 24 * self.gpus * self.days if self.gpus and self.days else self.gpu_hours

    @property
    def is_allocation(self) -> bool:
        """Whether the budget is time on a cluster, which trains a model and does not serve it."""
        return bool(self.hours and not self.money)


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def _amount(name: str, value: Any) -> float | None:
    text = str(value).strip()
    bare = text.removesuffix("%") if name == "mfu" else text.lstrip("$€£")
    with errors_in(_flag(name)):
        number = parse_quantity(bare)
    if name == "inference_tokens" and number == 0:
        return None
    if not 0 < number <= _LARGEST:
        raise UserError(f"{_flag(name)}: {text} is not between 0 and {_LARGEST:g}")
    if name == "mfu":
        number /= 100 if number > 1 or text.endswith("%") else 1
        if number > 1:
            raise UserError(f"--mfu: {text} is more than the GPU's peak; write it like 0.4 or 40%")
    if name in _WHOLE and (number != math.floor(number) or number > 1e8):
        raise UserError(f"{_flag(name)}: {text} is not a whole number up to 100M")
    return int(number) if name in _WHOLE else number
