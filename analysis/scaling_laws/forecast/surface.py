"""Loss over params and tokens, with an ensemble of equally plausible surfaces."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from scaling_base.errors import UserError
from scaling_laws.arrays import Array, interval_of
from scaling_laws.fitting.fitted import FittedLaw
from scaling_laws.forecast.drift import Drift
from scaling_laws.laws.muennighoff import PUBLISHED_CONSTANTS, effective, params_suited_to

_PARAMS_PER_TOKEN = params_suited_to(
    1.0, *(PUBLISHED_CONSTANTS[name] for name in ("A", "B", "alpha", "beta"))
)


@dataclass(frozen=True)
class Repeats:
    """Muennighoff's decay constants: the published ones, unless `fitted` to the user's runs."""

    R_D: float = PUBLISHED_CONSTANTS["R_D"]
    R_N: float = PUBLISHED_CONSTANTS["R_N"]
    fitted: bool = False

    def discount(self, params: Array, tokens: Array, unique: ArrayLike) -> tuple[Array, Array]:
        """The params and tokens that reach the same loss on fresh data."""
        unique = np.fmin(tokens, unique)
        # A law of fresh data already knows what excess parameters are worth on these tokens.
        kept = effective(params, unique * _PARAMS_PER_TOKEN, self.R_N) / effective(
            params, tokens * _PARAMS_PER_TOKEN, self.R_N
        )
        return params * kept, effective(tokens, unique, self.R_D)


_POINTS_AT_ONCE = 2000


@dataclass(frozen=True, eq=False)
class Surface:
    """One fitted law, or a blend in which a second takes over as compute grows."""

    name: str
    members: tuple[FittedLaw, ...]
    share: float = 0.0
    """The second member's weight in log loss, once params × tokens is well past `handover`."""
    handover: float = 0.0
    drift: Drift | None = None
    repeats: Repeats = field(default_factory=Repeats)

    @property
    def size(self) -> int:
        """The number of draws."""
        return max((len(values) for values in self.members[0].samples.values()), default=1)

    @property
    def models_repeats(self) -> bool:
        """Whether the worth of repeated data was fitted, rather than taken from the paper."""
        return self.repeats.fitted or self._takes_unique_tokens

    @property
    def _takes_unique_tokens(self) -> bool:
        return "unique_tokens" in self.members[0].law.inputs

    def loss(
        self, params: ArrayLike, tokens: ArrayLike, unique_tokens: ArrayLike | None = None
    ) -> Array:
        inputs = self._inputs(params, tokens, unique_tokens)
        return self._blend(inputs, *(member.predict(**inputs) for member in self.members))

    def each(
        self, params: ArrayLike, tokens: ArrayLike, unique_tokens: ArrayLike | None = None
    ) -> Array:
        """[draw, ...]: each draw at its own points. The inputs' first axis is the draws', or 1."""
        inputs = self._inputs(params, tokens, unique_tokens)
        params, tokens = inputs["params"], inputs["tokens"]
        if self.drift:
            inputs["params"], inputs["tokens"] = self.drift.stretch(params, tokens)
        loss = self._blend(inputs, *(member.each(**inputs) for member in self.members))
        return self.drift.shift(params, tokens, loss) if self.drift else loss

    def draws(
        self, params: ArrayLike, tokens: ArrayLike, unique_tokens: ArrayLike | None = None
    ) -> Array:
        """[draw, ...]: every draw at the same points."""
        return self.each(*(column[None] for column in _columns(params, tokens, unique_tokens)))

    def interval(
        self, params: ArrayLike, tokens: ArrayLike, unique_tokens: ArrayLike | None = None
    ) -> tuple[Array, Array]:
        """Where the loss of one new run falls nine times in ten."""
        columns = _columns(params, tokens, unique_tokens)
        flat = np.reshape(columns, (3, -1))
        pieces = np.array_split(flat, flat.shape[1] // _POINTS_AT_ONCE + 1, axis=1)
        ends = np.hstack([interval_of(self.draws(*piece)) for piece in pieces])
        low, high = ends.reshape(2, *columns[0].shape)
        loss = self.loss(*columns)
        return np.minimum(low, loss), np.maximum(high, loss)

    def predict(
        self, params: ArrayLike, tokens: ArrayLike, unique_tokens: ArrayLike | None = None
    ) -> pd.DataFrame:
        columns = [column.ravel() for column in _columns(params, tokens, unique_tokens)]
        if not all((column > 0).all() for column in columns) or not np.isfinite(columns[:2]).all():
            raise UserError("params and tokens to predict at must be positive numbers")
        low, high = self.interval(*columns)
        found = {"loss": self.loss(*columns), "low": low, "high": high}
        return pd.DataFrame({"params": columns[0], "tokens": columns[1], **found})

    def summary(self) -> dict[str, Any]:
        return {
            "formula": self.members[0].law.formula,
            "constants": [member.constants for member in self.members],
            "share": self.share,
            "handover": self.handover,
        }

    def _inputs(
        self, params: ArrayLike, tokens: ArrayLike, unique_tokens: ArrayLike | None
    ) -> dict[str, Array]:
        params, tokens, unique = _columns(params, tokens, unique_tokens)
        if unique_tokens is not None and not self._takes_unique_tokens and (unique < tokens).any():
            params, tokens = self.repeats.discount(params, tokens, unique)
        return {"params": params, "tokens": tokens, "unique_tokens": unique}

    def _blend(self, inputs: dict[str, Array], first: Array, second: Array | None = None) -> Array:
        if second is None:
            return first
        share = self.share / (1 + self.handover / (inputs["params"] * inputs["tokens"]))
        return first * (second / first) ** share


def _columns(params: ArrayLike, tokens: ArrayLike, unique: ArrayLike | None) -> tuple[Array, ...]:
    unlimited = np.fmin(np.inf, np.asarray(np.inf if unique is None else unique, float))
    return tuple(
        np.broadcast_arrays(np.asarray(params, float), np.asarray(tokens, float), unlimited)
    )
