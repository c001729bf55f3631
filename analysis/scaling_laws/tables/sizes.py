"""The sizes of runs whose logs do not hold them: from `--sizes`, or from their names."""

import re
from collections.abc import Iterable, Mapping

import pandas as pd

from scaling_base.errors import UserError, errors_in
from scaling_base.files import user_path
from scaling_base.layout import some
from scaling_base.quantities import parse_quantity
from scaling_laws.tables.columns import candidates
from scaling_laws.tables.files import read_cells, with_distinct_names
from scaling_laws.tables.numbers import folded, numbers, texts
from scaling_laws.tables.options import Sizes, TableOptions

_SIZE_IN_NAME = re.compile(r"(?<![a-z\d.])\d+(?:\.\d+)?[kmb](?![a-z\d])", re.IGNORECASE)


def with_sizes(cells: pd.DataFrame, sizes: Sizes) -> pd.DataFrame:
    """Each run gains the columns of the row that names it, or that names a folder in its path."""
    with errors_in("--sizes"):
        given = _given(sizes)
        if not (found := candidates(list(cells.columns), "run")):
            raise UserError("the runs have no names to go by; add a column run")
        runs = texts(cells[found[0]])
        matches = {run: _match(run, given.index) for run in runs}
        if not any(matches.values()):
            raise UserError(f"it names {some(given.index)}, but the runs are {some(matches)}")
    added = given.reindex([matches[run] for run in runs]).set_axis(cells.index)
    replaced = [
        column
        for role in ("params", "tokens")
        if candidates(list(added.columns), role)
        for column in candidates(list(cells.columns), role)
    ]
    return pd.concat([cells.drop(columns=[*replaced, *added], errors="ignore"), added], axis=1)


def _given(sizes: Sizes) -> pd.DataFrame:
    if isinstance(sizes, str) and "=" in sizes and not user_path(sizes).exists():
        sizes = dict(pair.rpartition("=")[::2] for pair in sizes.split(","))
    if isinstance(sizes, Mapping):
        given = pd.DataFrame({"run": list(sizes), "params": map(parse_quantity, sizes.values())})
    else:
        with errors_in(sizes):
            given = with_distinct_names(read_cells(user_path(sizes), TableOptions()))
    if given.shape[1] < 2 or given.empty:
        raise UserError("give a table with columns run and params, or pairs such as small=124M")
    (run, *_) = candidates(list(given.columns), "run") or given.columns
    for column in candidates(list(given.columns), "params"):
        if unreadable := numbers(given[column], ".")[1]:
            row, text = next(iter(unreadable.items()))
            raise UserError(f"row {given.index[row]}: {text!r} is not a size such as 124M")
    given = given.set_axis([folded(name).strip("/") for name in texts(given[run])])
    given = given.drop(columns=run).drop(index="", errors="ignore")
    if given.index.has_duplicates:
        raise UserError(f"it names {given.index[given.index.duplicated()][0]!r} twice")
    return given


def _match(run: str, names: pd.Index) -> str | None:
    """The longest of the names that is a part of the run's path."""
    parts = folded(run).split("/")
    spans = (
        "/".join(parts[start : start + length])
        for length in range(len(parts), 0, -1)
        for start in range(len(parts) - length + 1)
    )
    return next((span for span in spans if span in names), None)


def sizes_in_names(cells: pd.DataFrame, runs: Iterable[str]) -> tuple[pd.DataFrame, str]:
    """The cells with a size for each run, as in `gpt-124M`, and a note that says so."""
    sizes = {run: {*map(parse_quantity, _SIZE_IN_NAME.findall(run))} for run in runs}
    if unclear := next((run for run, found in sizes.items() if len(found) != 1), None):
        raise UserError(
            f"has no parameter counts, and the name {unclear!r} does not give one; give them with"
            f' --sizes, as a table of run and params or as in --sizes "{unclear}=124M,..."'
        )
    params = cells["run"].map({run: size for run, (size,) in sizes.items()})
    return cells.assign(
        params=params
    ), "No parameter counts were logged, so each was read from its run's name."
