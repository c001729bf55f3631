"""A law is a formula, its constants and its rows; fits, intervals and optima follow from those."""

import inspect
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from scaling_base.errors import UserError
from scaling_laws.arrays import Array
from scaling_laws.design.identifiability import SAME_LEVEL

HUBER_DELTA = 1e-3


@dataclass(frozen=True)
class Constant:
    """One constant of a law. The search starts within `typical` and stays within `bounds`."""

    typical: tuple[float, float]
    bounds: tuple[float, float] = (-math.inf, math.inf)
    log: bool = False
    """It is positive, and is searched for on a log scale."""
    linear: bool = False
    """The formula is linear in it, so each start solves for it in place of guessing."""


IRREDUCIBLE = Constant((0.1, 3), (0, math.inf), linear=True)
COEFFICIENT = Constant((1, 1e6), (1e-30, 1e60), log=True, linear=True)
SCALE = Constant((1e3, 1e20), (1e-100, 1e120), log=True)
EXPONENT = Constant((0.05, 1), (0, 5))


class Rows(NamedTuple):
    """Which rows of a table a law is fitted to."""

    choose: Callable[[pd.DataFrame], pd.DataFrame]
    """From the finished runs, those to fit; none, where the law does not apply."""
    needs: str
    """The rows in words, for the message that there are too few."""
    from_trials: bool = False
    """Whether to choose from every learning rate and batch that was tried, not only the best."""


ConstantsOf = Callable[["Law", pd.DataFrame], dict[str, float]]


@dataclass(frozen=True)
class Law:
    """`function` takes columns of the table and the constants, all by name.

    It may use any numpy function, and fits fastest if its constants can be arrays too.
    """

    name: str
    function: Callable[..., Any]
    constants: Mapping[str, Constant]
    formula: str = ""
    latex: str = ""
    output: str = "loss"
    delta: float = HUBER_DELTA
    """The threshold of the Huber loss on the log of the output; infinity gives least squares."""
    extends: "Law | None" = None
    """A simpler law, whose fitted constants start the search for those of the same name."""
    rows: Rows | None = None
    """By default, every finished run that has the law's columns."""
    pins: Callable[[pd.DataFrame, ConstantsOf], dict[str, float]] | None = None
    """The constants to hold fixed for these rows. It is given a way to fit another law."""

    def __post_init__(self) -> None:
        if unused := set(self.constants) - set(inspect.signature(self.function).parameters):
            raise UserError(f"law {self.name}: its function takes no {', '.join(sorted(unused))}")
        for name, constant in self.constants.items():
            if not constant.bounds[0] < constant.bounds[1]:
                raise UserError(f"law {self.name}: the bounds of {name} leave no room; pin it")

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        arguments = inspect.signature(self.function).parameters
        return tuple(name for name in arguments if name not in self.constants)

    def each(self, inputs: Mapping[str, Array], constants: Mapping[str, Array]) -> Array:
        """[batch, ...]: the output for each set of `constants` [batch].

        The first axis of every input is the batch's, or 1.
        """
        return (self._at_once if self._broadcasts else self._in_turn)(inputs, constants)

    def _at_once(self, inputs: Mapping[str, Array], constants: Mapping[str, Array]) -> Array:
        shape = (-1, *[1] * (max(column.ndim for column in inputs.values()) - 1))
        return self.function(**inputs, **{k: v.reshape(shape) for k, v in constants.items()})

    def _in_turn(self, inputs: Mapping[str, Array], constants: Mapping[str, Array]) -> Array:
        arguments = {**inputs, **constants}
        outputs = [
            self.function(**{name: x[index % len(x)] for name, x in arguments.items()})
            for index in range(max(map(len, arguments.values())))
        ]
        return np.array(outputs, float)

    @cached_property
    @np.errstate(all="ignore")
    def _broadcasts(self) -> bool:
        """Whether arrays of constants give what their values give one at a time."""
        inputs = dict.fromkeys(self.inputs, np.geomspace(0.1, 1e10, 5)[None])
        constants = {name: np.array(each.typical, float) for name, each in self.constants.items()}
        try:
            together, apart = self._at_once(inputs, constants), self._in_turn(inputs, constants)
        except (ArithmeticError, LookupError, TypeError, ValueError):
            return False
        return np.shape(together) == apart.shape and np.allclose(together, apart, 1e-9, 0, True)


def varies(column: pd.Series) -> bool:
    return bool(column.max() - column.min() > SAME_LEVEL * column.abs().min())
