"""Cells as numbers, with a decimal point or a decimal comma."""

import math
import re
import unicodedata
from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pandas as pd

from scaling_base.errors import UserError
from scaling_base.quantities import parse_quantity
from scaling_laws.arrays import Array
from scaling_laws.tables.columns import split_unit

FLAGS = {
    **dict.fromkeys(["true", "yes", "y", "t", "1", "1.0", *"✓✔✅"], True),
    **dict.fromkeys(["false", "no", "n", "f", "0", "0.0", *"✗✘❌"], False),
}
_BLANKS = {"", "nan", "na", "n/a", "#n/a", "none", "null", "-", "–", "—", "?", "<na>"}
_GROUP_GAP = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))")
_TAIL = r"(?:e[+-]?\d+)?\s*[kmbgt]?"


def _shows(mark: str, other: str) -> re.Pattern[str]:
    """Numbers that can only be read with `mark` as the decimal mark."""
    fraction = rf"(?![1-9]\d{{0,2}}[{mark}]\d{{3}}$)(?:\d+[{other}])*\d*[{mark}]\d+"
    grouped = rf"[1-9]\d{{0,2}}(?:[{other}]\d{{3}}){{2,}}"
    return re.compile(rf"^[+-]?(?:{fraction}|{grouped}){_TAIL}$", re.IGNORECASE | re.MULTILINE)


_SHOWS = {",": _shows(",", "."), ".": _shows(".", ",")}


def texts(column: pd.Series) -> list[str]:
    """Each cell as text, with nothing for a missing one."""
    return [str(cell).strip() for cell in column.astype(object).where(column.notna(), "").tolist()]


def folded(label: str) -> str:
    """The same for any two ways of typing one label."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).rstrip(".")


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that the cells show, if they show exactly one."""
    joined = "\n".join(cells)
    shown = [mark for mark, pattern in _SHOWS.items() if pattern.search(joined)]
    return shown[0] if len(shown) == 1 else None


def table_mark(loss: pd.Series) -> str:
    """No loss is in the thousands, so a comma in one tells how the whole table is written."""
    if pd.api.types.is_numeric_dtype(loss):
        return "."
    commas = (
        re.fullmatch(r"\d*,\d+(e[+-]?\d+)?", cell, re.I) for cell in texts(loss) if "," in cell
    )
    return "," if any(commas) else "."


def numbers(column: pd.Series, mark: str) -> tuple[Array, dict[int, str]]:
    """The column's values, NaN where there is none, and the text of each unreadable cell."""
    if pd.api.types.is_numeric_dtype(column):
        return column.to_numpy(float, na_value=np.nan), {}
    cells = texts(column)
    if mark == "." and "," not in "".join(cells):
        with suppress(ValueError):
            return np.array([cell or "nan" for cell in cells], float), {}
    mark = decimal_mark(cells) or mark
    read = {cell: _number(cell, mark) for cell in set(cells)}
    unreadable = {row: cell for row, cell in enumerate(cells) if read[cell] is None}
    values = np.array([read[cell] for cell in cells], float)
    for row, cell in enumerate(column.tolist()):
        if isinstance(cell, float):  # a spreadsheet's own number, among text
            values[row] = cell
    return values, unreadable


def _number(cell: str, mark: str) -> float | None:
    if cell.lower() in _BLANKS:
        return math.nan
    if cell.lower().lstrip("+-") in ("inf", "infinity"):
        return float(cell)
    cell = _GROUP_GAP.sub("", unicodedata.normalize("NFKC", cell)).replace("−", "-")
    if mark == "," and not _SHOWS["."].match(cell):
        cell = cell.replace(".", "").replace(",", ".")
    try:
        return parse_quantity(cell)
    except UserError:
        return None


def amounts_in(column: pd.Series, mark: str) -> Array:
    """The column's values, in the unit that its name gives."""
    return numbers(column, mark)[0] * split_unit(str(column.name))[1]


def flags(column: pd.Series, name: str, default: bool) -> list[bool]:
    meanings = FLAGS | {"": default}
    cells = [cell.lower() for cell in texts(column)]
    if unknown := next((cell for cell in cells if cell not in meanings), None):
        raise UserError(f"column {name} holds {unknown!r}; write true or false")
    return [meanings[cell] for cell in cells]
