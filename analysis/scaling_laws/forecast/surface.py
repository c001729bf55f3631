"""Loss over a law's inputs, with an ensemble of equally plausible surfaces."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from scaling_base.errors import UserError
from scaling_laws.arrays import Array, interval_of
from scaling_laws.fitting.fitted import FittedLaw
from scaling_laws.laws.muennighoff import PUBLISHED_CONSTANTS, effective, params_suited_to
from scaling_laws.noise.drift import Drift
from scaling_laws.noise.misfit import Observed

Inputs = dict[str, Array]
_POINTS_AT_ONCE = 250
_PARAMS_PER_TOKEN = params_suited_to(
    1.0, *(PUBLISHED_CONSTANTS[name] for name in ("A", "B", "alpha", "beta"))
)


@dataclass(frozen=True)
class Repeats:
    """Muennighoff's decay constants: the published ones, unless `fitted` to the user's runs."""

    R_D: float = PUBLISHED_CONSTANTS["R_D"]
    R_N: float = PUBLISHED_CONSTANTS["R_N"]
    fitted: bool = False
    error: float = 0
    """The error in what repeating data costs, as a share of that cost."""

    def discount(self, params: Array, tokens: Array, unique: ArrayLike) -> tuple[Array, Array]:
        """The params and tokens that reach the same loss on fresh data."""
        unique = np.fmin(tokens, unique)
        # A law of fresh data already knows what excess parameters are worth on these tokens.
        kept = effective(params, unique * _PARAMS_PER_TOKEN, self.R_N) / effective(
            params, tokens * _PARAMS_PER_TOKEN, self.R_N
        )
        return params * kept, effective(tokens, unique, self.R_D)


@dataclass(frozen=True, eq=False)
class Surface:
    """Its methods take params, tokens and unique_tokens in order, or any inputs by name."""

    name: str
    members: tuple[FittedLaw, ...]
    """The law. A forecast saved in version 1 has a second, which takes over as compute grows."""
    share: float = 0.0
    """The second member's weight in log loss, once params × tokens is well past `handover`."""
    handover: float = 0.0
    drift: Drift | None = None
    repeats: Repeats = field(default_factory=Repeats)
    observed: Observed | None = None
    """The forecast's runs. Near them, it adds back what its law leaves."""
    x: str | None = None
    """The one column that stands in for every input of the law."""
    prior: str = "none"
    prior_weight: float = 0.0
    """How likely the runs leave it that they are like the prior's."""

    @property
    def size(self) -> int:
        """The number of draws."""
        return max((len(values) for values in self.members[0].samples.values()), default=1)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The columns that a point needs."""
        names = (self.x,) if self.x else self.members[0].law.inputs
        return tuple(name for name in names if name != "unique_tokens" or self.x)

    @property
    def allocates(self) -> bool:
        return set(self.inputs) == {"params", "tokens"}

    @property
    def models_repeats(self) -> bool:
        """Whether the worth of repeated data was fitted, rather than taken from the paper."""
        return self.repeats.fitted or "unique_tokens" in self.members[0].law.inputs

    def loss(self, /, *amounts: ArrayLike | None, **columns: ArrayLike | None) -> Array:
        inputs = self._effective(self._point(amounts, columns))
        loss = self._blend(inputs, *(member.predict(**inputs) for member in self.members))
        return self._corrected(inputs, loss, slice(1), axes=0)

    def each(self, /, *amounts: ArrayLike | None, **columns: ArrayLike | None) -> Array:
        """[draw, ...]: each draw at its own points. The inputs' first axis is the draws', or 1."""
        point = self._point(amounts, columns)
        inputs = self._effective(point, drawn=True)
        moved = self.drift.stretched(inputs) if self.drift else inputs
        loss = self._blend(moved, *(member.each(**moved) for member in self.members))
        loss = self._corrected(inputs, loss, slice(-self.size, None), axes=1)
        return self.drift.shifted(inputs, loss) if self.drift else loss

    def draws(self, /, *amounts: ArrayLike | None, **columns: ArrayLike | None) -> Array:
        """[draw, ...]: the loss of one new run at each point, with its own luck."""
        point = self._point(amounts, columns)
        losses = self.each(**{name: column[None] for name, column in point.items()})
        if not (self.observed and self.drift):
            return losses
        variances = self.observed.variance_left(_places(self._effective(point)).reshape(2, -1))
        luck = self.drift.normals(2)[5] * np.sqrt(variances[1:])
        return losses * np.exp(luck.reshape(losses.shape))

    def covariance(self, /, *amounts: ArrayLike | None, **columns: ArrayLike | None) -> Array:
        """[point, point]: the posterior covariance of the log losses of new runs."""
        point = {name: column.ravel() for name, column in self._point(amounts, columns).items()}
        logs = np.log(self.each(**{name: column[None] for name, column in point.items()}))
        shared = np.atleast_2d(np.cov(logs.T, bias=True))
        if not self.observed:
            return shared
        return shared + self.observed.covariance_left(_places(self._effective(point)))

    def interval(
        self, /, *amounts: ArrayLike | None, **columns: ArrayLike | None
    ) -> tuple[Array, Array]:
        """Where the loss of one new run falls nine times in ten."""
        point = self._point(amounts, columns)
        loss, flat = self.loss(**point), np.reshape([*point.values()], (len(point), -1))
        pieces = np.array_split(flat, flat.shape[1] // _POINTS_AT_ONCE + 1, axis=1)
        draws = (self.draws(**dict(zip(point, piece, strict=True))) for piece in pieces)
        low, high = np.hstack([interval_of(each) for each in draws]).reshape(2, *loss.shape)
        return np.minimum(low, loss), np.maximum(high, loss)

    def predict(self, /, *amounts: ArrayLike | None, **columns: ArrayLike | None) -> pd.DataFrame:
        point = {name: column.ravel() for name, column in self._point(amounts, columns).items()}
        given = {name: point[name] for name in self.inputs}
        for name in (
            "params",
            "tokens",
            "unique_tokens",
            *(self.drift.ranges if self.drift else ()),
        ):
            if not (point.get(self.x or name, np.ones(1)) > 0).all():
                raise UserError(f"{self.x or name} to predict at must be positive numbers")
        if not np.isfinite([*given.values()]).all():
            raise UserError(f"{' and '.join(given)} to predict at must be finite numbers")
        low, high = self.interval(**point)
        return pd.DataFrame({**given, "loss": self.loss(**point), "low": low, "high": high})

    def at(self, points: pd.DataFrame) -> pd.DataFrame:
        """`predicted`, `low` and `high` for the rows of a table, under its own index."""
        columns = {name: points.get(name) for name in (*self.inputs, "unique_tokens")}
        found = self.predict(**columns).rename(columns={"loss": "predicted"})
        return found[["predicted", "low", "high"]].set_axis(points.index)

    def summary(self) -> dict[str, Any]:
        return {
            "formula": self.members[0].law.formula,
            "constants": [member.constants for member in self.members],
            "prior": self.prior,
            "prior_weight": self.prior_weight,
        }

    def _point(self, amounts: tuple[ArrayLike | None, ...], columns: dict[str, Any]) -> Inputs:
        order = ("params", "tokens") if self.allocates else self.inputs
        given = dict(zip((*order, "unique_tokens"), amounts, strict=False)) | columns
        if missing := [name for name in order if given.get(name) is None]:
            raise UserError(f"{self.name} needs {' and '.join(missing)} to predict")
        point = {name: np.asarray(given[name], float) for name in order}
        unique = np.fmin(np.inf, np.asarray(given.get("unique_tokens"), float))
        point.setdefault("unique_tokens", unique)
        return dict(zip(point, np.broadcast_arrays(*point.values()), strict=True))

    def _effective(self, point: Inputs, drawn: bool = False) -> Inputs:
        """The law's own inputs. Repeated data counts as fewer params and tokens."""
        law = self.members[0].law
        if self.x:
            return dict.fromkeys(law.inputs, point[self.x])
        if not self.allocates or "unique_tokens" in law.inputs:
            return point
        *amounts, unique = point.values()
        if not (unique < amounts[1]).any():
            return point
        doubt = 1.0
        if drawn and self.drift:
            doubt = np.exp(self.repeats.error * self.drift.normals(unique.ndim)[6])
        kept = self.repeats.discount(amounts[0], amounts[1], unique)
        params, tokens = (a * (b / a) ** doubt for a, b in zip(amounts, kept, strict=True))
        return {"params": params, "tokens": tokens}

    def _blend(self, inputs: Inputs, first: Array, second: Array | None = None) -> Array:
        if second is None:
            return first
        share = self.share / (1 + self.handover / (inputs["params"] * inputs["tokens"]))
        return first * (second / first) ** share

    def _corrected(self, inputs: Inputs, loss: Array, rows: slice, axes: int) -> Array:
        """`axes` is 1 where the inputs' first axis is the draws'."""
        if not self.observed:
            return loss
        between = self.observed.misfit.between(_places(inputs), self.observed.places)
        between = between.reshape(*between.shape[:axes] or [1], -1, between.shape[-1])
        return loss * np.exp(between @ self._weights[rows, :, None]).reshape(np.shape(loss))

    @cached_property
    def _weights(self) -> Array:
        """[1 + draw, run]: for the law itself, and then for each of its draws."""
        assert self.observed
        law = self.members[0]
        runs = dict(zip(("params", "tokens"), np.exp(self.observed.places[:, None]), strict=True))
        fitted = [law.predict(**runs), *([law.each(**runs)] if law.samples else [])]
        return self.observed.weights(np.log(np.vstack(fitted)))


def _places(inputs: Inputs) -> Array:
    return np.log([inputs["params"], inputs["tokens"]])
