"""Files to cells under a header. A new format is a function and a line in READERS."""

import csv
import io
import json
import re
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from scaling_base.errors import UserError
from scaling_laws.tables.columns import plain, recognised
from scaling_laws.tables.options import TableOptions

MAX_BYTES = 2**28
_HEADER_WITHIN_ROWS = 50
_ASIDE = re.compile(r"# |(grand )?(total|sum|average|mean)s?:?\s*$", re.IGNORECASE)

Row = tuple[int, list[Any]]


def read_cells(path: Path, options: TableOptions) -> pd.DataFrame:
    """The file's cells, indexed by the number of their row in it."""
    if not path.is_file():
        found = "is a folder, not a table" if path.is_dir() else "no such file"
        raise UserError(f"{found}; give a CSV, TSV, Excel, Parquet or JSON file of runs")
    _limit(path.stat().st_size)
    try:
        return READERS.get(path.suffix.lower(), _delimited)(path, options)
    except UnicodeDecodeError:
        raise UserError("is not UTF-8 text; save it as CSV UTF-8, .xlsx or .parquet") from None
    except UserError:
        raise
    except (
        ValueError,
        KeyError,
        SyntaxError,
        RecursionError,
        csv.Error,
        zipfile.BadZipFile,
    ) as error:
        raise UserError(f"cannot be read as a {path.suffix or 'CSV'} file: {error}") from None


def _limit(size: int) -> None:
    if size > MAX_BYTES:
        raise UserError("holds over 256 MiB; export only the columns and rows of the runs to fit")


def _delimited(path: Path, options: TableOptions) -> pd.DataFrame:
    text = path.read_text(encoding="utf-8-sig")
    if "\0" in text:
        raise UserError("is not UTF-8 text; save it as CSV UTF-8, .xlsx or .parquet")

    def rows(separator: str) -> Iterator[Row]:
        reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
        return ((reader.line_num, row) for row in reader if "".join(row).strip())

    def promise(separator: str) -> tuple[int, int]:
        top = islice(rows(separator), _HEADER_WITHIN_ROWS)
        return max((_as_header(row, options) for _, row in top), default=(0, 0))

    return _under_header(list(rows(max(",;\t|", key=promise))), options)


def _excel(path: Path, options: TableOptions) -> pd.DataFrame:
    with zipfile.ZipFile(path) as book:
        _limit(sum(part.file_size for part in book.infolist()))
    sheets = pd.read_excel(path, sheet_name=None, header=None, dtype=object, engine="openpyxl")
    rows: dict[str, list[Row]] = {
        name: [
            (number, row)
            for number, row in enumerate(sheet.where(sheet.notna(), "").to_numpy().tolist(), 1)
            if any(str(cell).strip() for cell in row)
        ]
        for name, sheet in sheets.items()
    }
    if options.sheet:
        fitting = [name for name in rows if name.lower() == options.sheet.lower()]
    else:
        scores = {
            name: max(
                (_as_header(row, options)[0] for _, row in top[:_HEADER_WITHIN_ROWS]), default=-1
            )
            for name, top in rows.items()
        }
        fitting = [name for name in rows if scores[name] >= min(3, max(scores.values()))]
    if len(fitting) != 1:
        raise UserError(f"choose a sheet with --sheet, from {', '.join(fitting or rows)}")
    return _under_header(rows[fitting[0]], options)


def _as_header(row: Sequence[Any], options: TableOptions) -> tuple[int, int]:
    """How much a row looks like the header: the columns it names, then its cells of words."""
    words = [
        cell.strip() for cell in row if isinstance(cell, str) and re.match(r"\W*[^\W\d]", cell)
    ]
    asked = (
        options.params_column,
        options.tokens_column,
        options.flops_column,
        options.loss_column,
        options.x,
    )
    found = {plain(word) for word in words} & {plain(name) for name in asked if name}
    return (len(found) + recognised(words) if len(words) > 1 else 0), len(words)


def _under_header(rows: list[Row], options: TableOptions) -> pd.DataFrame:
    if not rows:
        raise UserError("is empty")
    top = range(min(len(rows), _HEADER_WITHIN_ROWS))
    start = max(top, key=lambda index: _as_header(rows[index][1], options))
    header = rows[start][1]
    body = {
        number: row
        for number, row in rows[start + 1 :]
        if row != header and not _ASIDE.match(str(row[0]))
    }
    for number, row in body.items():
        if any(str(cell).strip() for cell in row[len(header) :]):
            raise UserError(
                f"row {number} has {len(row)} cells under a header of {len(header)};"
                " put quotes around values that hold the separator"
            )
        row[len(header) :] = []
        row.extend([""] * (len(header) - len(row)))
    return pd.DataFrame(list(body.values()), list(body), header, dtype=object)


def _parquet(path: Path, options: TableOptions) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata

    shape = read_metadata(path)
    _limit(8 * shape.num_rows * shape.num_columns)
    return numbered(pd.read_parquet(path))


def _json(path: Path, options: TableOptions) -> pd.DataFrame:
    """A list of records, a record a line, or any layout that pandas writes."""
    text = path.read_text(encoding="utf-8-sig")
    content, end = json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip()))
    if text[end:].strip():
        content = [
            _json_line(line, n) for n, line in enumerate(text.split("\n"), 1) if line.strip()
        ]
    if isinstance(content, dict):
        content = _records_within(content)
    if not isinstance(content, list) or not all(isinstance(run, dict) for run in content):
        raise UserError(
            'holds no runs; expected records like {"params": ..., "tokens": ..., "loss": ...}'
        )
    return numbered(pd.json_normalize(content))


def _json_line(line: str, number: int) -> Any:
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        raise UserError(f"line {number} is not JSON: {error.msg}") from None


def _records_within(content: dict[str, Any]) -> Any:
    if {"columns", "data"} <= content.keys():
        return [dict(zip(content["columns"], row, strict=True)) for row in content["data"]]
    lists = [
        value
        for value in content.values()
        if isinstance(value, list) and value and isinstance(value[0], dict)
    ]
    if len(lists) == 1:
        return lists[0]
    if not all(isinstance(value, list | dict) for value in content.values()):
        return [content]
    if recognised(list(content)) > 1 or not all(isinstance(run, dict) for run in content.values()):
        return pd.DataFrame(content).to_dict("records")
    return [{"run": name} | run for name, run in content.items()]


def numbered(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame with its rows counted from 1, and any index that has a name as a column."""
    kept = [name for name in frame.index.names if name is not None and name not in frame.columns]
    frame = frame.reset_index(kept) if kept else frame
    return frame.set_axis(range(1, len(frame) + 1))


def with_distinct_names(cells: pd.DataFrame) -> pd.DataFrame:
    """Drops nameless columns, and numbers the later ones of a repeated name."""
    seen: Counter[str] = Counter()
    names = []
    for name in (str(name).strip() for name in cells.columns):
        seen[name] += 1
        names.append(name if seen[name] == 1 or not name else f"{name} ({seen[name]})")
    return cells.set_axis(names, axis=1).loc[:, [bool(name) for name in names]]


def _old_spreadsheet(path: Path, options: TableOptions) -> pd.DataFrame:
    raise UserError("is a kind of spreadsheet that is not read; save it as .xlsx or CSV")


READERS: dict[str, Callable[[Path, TableOptions], pd.DataFrame]] = {
    ".xlsx": _excel,
    ".xlsm": _excel,
    ".xls": _old_spreadsheet,
    ".ods": _old_spreadsheet,
    ".parquet": _parquet,
    ".pq": _parquet,
    ".json": _json,
    ".jsonl": _json,
    ".ndjson": _json,
}
