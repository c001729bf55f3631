"""Any SOURCE, sweep folders included, as a table, fits or predictions."""

from dataclasses import fields, replace
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd

from scaling.advise.request import Request
from scaling_base.errors import errors_in
from scaling_base.files import user_path
from scaling_laws import api
from scaling_laws.api import Source
from scaling_laws.forecast.model import NAMED_PRIORS
from scaling_laws.result import Fit, only_fit
from scaling_laws.tables.options import TableOptions
from scaling_laws.tables.table import Table, read_table

Choosable = TypeVar("Choosable", TableOptions, Request)


def fit(source: Source, options: TableOptions | None = None, **choices: Any) -> Fit:
    """Fits scaling laws to a sweep folder, a table or a W&B project of one group of runs.

    `choices` are the fields of `TableOptions`, and those of `scaling_laws.fit_groups`.
    """
    return only_fit(fit_groups(source, options, single=True, **choices))


def fit_groups(
    source: Source, options: TableOptions | None = None, **choices: Any
) -> dict[str, Fit]:
    """A fit for each group of runs, by its label."""
    options = with_choices(options or TableOptions(), choices)
    choices = _with_prior_read(choices, options)
    return api.fit_groups(_sweep_table(source, options) or source, options, **choices)


def predict(source: Source, params: Any = None, tokens: Any = None, **choices: Any) -> pd.DataFrame:
    """The columns of `scaling_laws.Fit.predict`, for each point in its order.

    `choices` are `at` (a table of points), `unique_tokens`, `law`, `prior`, `score`, `chance`, and
    the fields of `TableOptions`.
    """
    options = with_choices(choices.pop("options", None) or TableOptions(), choices)
    source = _sweep_table(source, options) or source
    return api.predict(
        source, params, tokens, options=options, **_with_prior_read(choices, options)
    )


def _with_prior_read(choices: dict[str, Any], options: TableOptions) -> dict[str, Any]:
    if (prior := choices.get("prior")) is None or str(prior) in NAMED_PRIORS:
        return choices
    table = _sweep_table(prior, TableOptions(count=options.count, x=options.x))
    return choices | {"prior": table or prior}


def _sweep_table(source: Source, options: TableOptions) -> Table | None:
    if not (
        isinstance(source, str | Path) and ((folder := user_path(source)) / "sweep.json").is_file()
    ):
        return None
    # Imported here, so that fitting a plain table does not wait for the sweep's settings.
    from scaling.sweep.store.tables import curves_table, runs_table

    runs = runs_table(folder)
    with errors_in(source):
        return replace(read_table(runs, options), curves=curves_table(folder))


def with_choices(record: Choosable, choices: dict[str, Any]) -> Choosable:
    """Moves those of `choices` that are fields of the record into it."""
    names = [field.name for field in fields(record) if field.name in choices]
    return replace(record, **{name: choices.pop(name) for name in names})
