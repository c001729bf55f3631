"""Files to cells under a header. A new format is a function and a line in READERS."""

import csv
import json
import re
import sys
import zipfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import chain, islice, zip_longest
from pathlib import Path
from typing import Any

import pandas as pd
from yaml import YAMLError

from scaling_base.errors import UserError
from scaling_laws.tables.columns import plain, recognised, split_unit
from scaling_laws.tables.options import TableOptions

MAX_BYTES = 2**28
MAX_ROWS = 1_000_000
MAX_CELLS = 20_000_000
_HEADER_WITHIN_ROWS = 50
_ASIDE = re.compile(r"# |(grand )?(total|sum|average|mean)s?:?\s*$", re.IGNORECASE)
_NOT_TEXT = "is not UTF-8 text; save it as CSV UTF-8, .xlsx or .parquet"
_FEWER = "export only the columns and rows of the runs to fit"

_UNCLOSED = [""]

Row = tuple[int, list[Any]]


def read_cells(path: Path, options: TableOptions) -> pd.DataFrame:
    """The file's cells, indexed by the number of their row in it."""
    if not path.is_file():
        found = "is a folder, not a table" if path.is_dir() else "no such file"
        raise UserError(f"{found}; give a CSV, TSV, Excel, Parquet or JSON file of runs")
    limit_bytes(path.stat().st_size)
    with readable(path):
        return READERS.get(path.suffix.lower(), _delimited)(path, options)


@contextmanager
def readable(path: Path) -> Iterator[None]:
    """Turns a parser's failure on the file into a message."""
    faults = (LookupError, TypeError, SyntaxError, RecursionError, zipfile.BadZipFile, YAMLError)
    try:
        yield
    except UnicodeDecodeError:
        raise UserError(_NOT_TEXT) from None
    except UserError:
        raise
    except (ValueError, csv.Error, *faults) as error:
        cause = (
            f"it lacks {error}"
            if isinstance(error, KeyError)
            else " ".join(str(error).split())[:300]
        )
        raise UserError(f"cannot be read as a {path.suffix or 'CSV'} file: {cause}") from None


def limit_bytes(size: int) -> None:
    if size > MAX_BYTES:
        raise UserError(f"holds over 256 MiB; {_FEWER}")


def limit_cells(rows: int, columns: int) -> None:
    if rows > MAX_ROWS:
        raise UserError(f"has over {MAX_ROWS:,} rows; {_FEWER}")
    if rows * columns > MAX_CELLS:
        raise UserError(f"has over {MAX_CELLS:,} cells; {_FEWER}")


def read_json_text(path: Path) -> str:
    """The text, unless it has more values than a table may."""
    if not (text := path.read_text(encoding="utf-8-sig")).strip():
        raise UserError("is empty")
    limit_cells(1, sum(map(text.count, ",[{")))
    return text


def _delimited(path: Path, options: TableOptions) -> pd.DataFrame:
    with path.open("rb") as file:
        lines = separators = 0
        while block := file.read(2**22):
            if b"\0" in block:
                raise UserError(_NOT_TEXT)
            lines += block.count(b"\n")
            separators += max(map(block.count, b",;\t|"))
    # A quick refusal, which leaves room for the empty rows that spreadsheets save.
    limit_cells(1, separators)
    limit_cells(lines // 2, 1)
    csv.field_size_limit(MAX_BYTES)

    def rows(separator: str) -> Iterator[Row]:
        with path.open(encoding="utf-8-sig") as file:
            # The last line is ours, so that a quote which is never closed swallows it.
            reader = csv.reader(chain(file, ["\0"]), delimiter=separator, skipinitialspace=True)
            start = 1
            for row in reader:
                if row and row[-1].endswith("\0") and len(row[-1]) > 1:
                    yield start, _UNCLOSED
                elif "".join(row).strip("\0").strip():
                    yield start, row
                start = reader.line_num + 1

    def promise(separator: str) -> tuple[int, int]:
        top = islice(rows(separator), _HEADER_WITHIN_ROWS)
        return max((_as_header(row, options) for _, row in top), default=(0, 0))

    return _under_header(rows(max(",;\t|", key=promise)), options)


def _excel(path: Path, options: TableOptions) -> pd.DataFrame:
    from openpyxl import load_workbook
    from openpyxl.cell.cell import ERROR_CODES

    def rows(sheet: Any) -> Iterator[Row]:
        sheet.reset_dimensions()
        for number, row in enumerate(sheet.values, 1):
            cells = ["" if cell is None or cell in ERROR_CODES else cell for cell in row]
            if any(str(cell).strip() for cell in cells):
                yield number, cells

    with zipfile.ZipFile(path) as parts:
        limit_bytes(sum(part.file_size for part in parts.infolist()))
    with closing(load_workbook(path, read_only=True, data_only=True)) as book:
        tops = {
            each.title: list(islice(rows(each), _HEADER_WITHIN_ROWS)) for each in book.worksheets
        }
        name = _sheet_of_runs(tops, options)
        # Whatever stands to the right of the header is a note, and no part of the table.
        width = max((len(row) for _, row in tops[name]), default=0)
        body = ((number, (row + [""] * width)[:width]) for number, row in rows(book[name]))
        return _under_header(body, options)


def _sheet_of_runs(tops: dict[str, list[Row]], options: TableOptions) -> str:
    if options.sheet:
        fitting = [name for name in tops if name.lower() == options.sheet.lower()]
    else:
        scores = {
            name: max((_as_header(row, options)[0] for _, row in top), default=-1)
            for name, top in tops.items()
        }
        fitting = [name for name in tops if scores[name] >= min(3, max(scores.values()))]
    if len(fitting) != 1:
        raise UserError(f"choose a sheet with --sheet, from {', '.join(fitting or tops)}")
    return fitting[0]


def _as_header(row: Sequence[Any], options: TableOptions) -> tuple[int, int]:
    """How much a row looks like the header: the columns it names, then its cells of words."""
    words = [
        cell[:200].strip()
        for cell in row
        if isinstance(cell, str) and re.match(r"\W*[^\W\d]", cell)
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


def _under_header(rows: Iterator[Row], options: TableOptions) -> pd.DataFrame:
    if not (top := list(islice(rows, _HEADER_WITHIN_ROWS))):
        raise UserError("is empty")
    start = max(range(len(top)), key=lambda index: _as_header(top[index][1], options))
    header, body = top[start][1], dict[int, list[Any]]()
    for number, row in chain(top[start + 1 :], rows):
        if row is _UNCLOSED:
            raise UserError(f"row {number} opens a quote that is never closed")
        if row == header or _ASIDE.match(str(row[0])) or not any(map(_has_words, row)):
            continue
        if not body and _holds_units(row):
            header = [_with_unit(*pair) for pair in zip_longest(header, row, fillvalue="")]
            continue
        if len(row) > len(header) and any(str(cell).strip() for cell in row[len(header) :]):
            raise UserError(
                f"row {number} has {len(row)} cells under a header of {len(header)};"
                " put quotes around values that hold the separator"
            )
        row[len(header) :] = [""] * (len(header) - len(row))
        body[number] = row
        limit_cells(len(body), len(header))
    return pd.DataFrame(list(body.values()), list(body), header, dtype=object)


def _has_words(cell: Any) -> bool:
    """Markdown's rules and fences have none."""
    return bool(str(cell).strip(" -:=`"))


def _holds_units(row: list[Any]) -> bool:
    """Whether the row below the header has no number and no name, as in `(M), (B), nats`."""
    cells = [cell for cell in map(str, row) if _has_words(cell)]
    marked = [cell for cell in cells if cell.strip()[0] in "([" or _with_unit("N", cell) != "N"]
    return 2 * len(marked) >= len(cells) and not any(re.search(r"\d", cell) for cell in cells)


def _with_unit(name: Any, unit: Any) -> Any:
    return name if split_unit(f"N {unit}")[1] == 1 else f"{name} ({str(unit).strip('()[] ')})"


def _parquet(path: Path, options: TableOptions) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata

    shape = read_metadata(path)
    limit_cells(shape.num_rows, shape.num_columns)
    return numbered(pd.read_parquet(path))


def _json(path: Path, options: TableOptions) -> pd.DataFrame:
    """A list of records, a record a line, or any layout that pandas writes."""
    runs = _json_content(path)
    if isinstance(runs, dict):
        runs = _records_within(runs)
    if not isinstance(runs, list) or not all(isinstance(run, dict) for run in runs):
        raise UserError(
            'holds no runs; expected records like {"params": ..., "tokens": ..., "loss": ...}'
        )
    limit_cells(len(runs), 1)
    for index, run in enumerate(runs):
        runs[index] = flat(run)
    limit_cells(len(runs), len(set(chain.from_iterable(runs))))
    return numbered(pd.DataFrame(runs))


def _json_content(path: Path) -> Any:
    text = read_json_text(path)
    content, end = json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip()))
    if not text[end:].strip():
        return content
    limit_cells(text.count("\n") // 2, 1)
    del text
    with path.open(encoding="utf-8-sig") as file:
        return [_json_line(line, number) for number, line in enumerate(file, 1) if line.strip()]


def flat(values: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested values under dotted names."""
    found: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, dict):
            found |= flat(value, f"{prefix}{key}.")
        else:
            found[sys.intern(f"{prefix}{key}")] = value
    return found


def _json_line(line: str, number: int) -> Any:
    try:
        record = json.loads(line)
    except json.JSONDecodeError as error:
        raise UserError(f"line {number} is not JSON: {error.msg}") from None
    # Flat records share their keys, which would otherwise take most of the memory.
    return flat(record) if isinstance(record, dict) else record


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
