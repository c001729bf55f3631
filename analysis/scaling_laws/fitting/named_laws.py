"""Fits each law to the rows that it declares."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from scaling_base.errors import UserError, suggest
from scaling_laws.fitting.fitted import FittedLaw, fit_law
from scaling_laws.laws import LAWS
from scaling_laws.laws.law import Law, varies
from scaling_laws.laws.power import POWER
from scaling_laws.tables.selection import DIVERGED, TUNED_SETTINGS, untuned


def model_columns(asked: Sequence[Law]) -> list[str]:
    """The inputs of every law, apart from the settings that are tuned."""
    inputs = (name for law in (*LAWS.values(), *asked) for name in law.inputs)
    return [name for name in dict.fromkeys(inputs) if name not in TUNED_SETTINGS]


def fit_named_laws(
    runs: pd.DataFrame,
    trials: pd.DataFrame,
    asked: Sequence[Law],
    pin: Mapping[str, float],
    draws: int,
    x: str | None = None,
) -> dict[str, FittedLaw]:
    """The laws that the runs support. `trials` also holds the learning rates that lost.

    A law that was `asked` for is fitted, or the reason why not is raised. With `x`, the only other
    is the power law in that column.
    """
    laws = ({POWER.name: POWER} if x else LAWS) | {law.name: law for law in asked}
    runs = runs.assign(x=runs[x]) if x and "x" not in model_columns(asked) else runs
    known = dict.fromkeys(name for law in asked or laws.values() for name in law.constants)
    if unknown := next((name for name in pin if name not in known), None):
        raise UserError(f"no law here has a constant {unknown} to pin; {suggest(unknown, known)}")
    fitted = {}
    for law in laws.values():
        pinned = {name: value for name, value in pin.items() if name in law.constants}
        if asked and law not in asked:
            pinned = {}
        rows, free = _rows_for(law, runs, trials), len(law.constants) - len(pinned)
        if law in asked and len(rows) < max(free, 1):
            needs = law.rows.needs if law.rows else f"finished runs with {' and '.join(law.inputs)}"
            raise UserError(f"law {law.name} needs {needs}, at least {free} of them")
        if len(rows) < max(free, 1):
            continue
        if law in asked or law.rows or all(varies(rows[name]) for name in law.inputs):
            held = law.pins(rows, _constants_of) if law.pins else {}
            fitted[law.name] = fit_law(law, rows, held | pinned, draws=draws)
    return fitted


def _rows_for(law: Law, runs: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """The rows that the law chooses, of which those with a number in each of its columns."""
    if law.rows and law.rows.from_trials:
        runs = trials
    elif set(law.inputs) & set(TUNED_SETTINGS):
        # A law in the learning rate needs the rates that lost, too.
        finished = trials[trials["reason"] != DIVERGED]
        runs = finished[~untuned(finished, [*model_columns([]), *law.inputs])]
    if runs.empty or not set(law.inputs) <= set(runs.columns):
        return runs[:0]
    chosen = law.rows.choose(runs) if law.rows else runs
    numbers = chosen.reindex(columns=[*law.inputs, law.output])
    numbers = numbers.apply(pd.to_numeric, errors="coerce").astype(float)
    usable = np.isfinite(numbers).all(axis=1) & (numbers[law.output] > 0)
    return chosen.assign(**{name: numbers[name] for name in numbers.columns}).loc[usable]


def _constants_of(law: Law, runs: pd.DataFrame) -> dict[str, float]:
    return fit_law(law, runs).constants
