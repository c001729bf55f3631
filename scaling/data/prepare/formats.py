"""Streams of documents from text, JSON, Parquet, Arrow and aligned files."""

import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any, NamedTuple

from scaling.data.tokens.arrow import is_cache, record_batches
from scaling.data.tokens.bare import refuse_lfs_pointer
from scaling.data.tokens.vocabulary import END_OF_TEXT
from scaling_base.errors import UserError, first_line, require, suggest

MAX_RECORD_CHARS = 1 << 28
BATCH_CHARS = 1 << 18
_BLOCK_CHARS = 1 << 21
_DIVIDER = re.compile(f"\n(?:{re.escape(END_OF_TEXT)}[ \t]*\n)+")
_CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}
_JSON = (".jsonl", ".ndjson", ".json")
_RECORDS = (*_JSON, ".parquet", ".arrow")
_UNREAD = (".csv", ".tsv", ".xlsx", ".zip", ".tar", ".tgz", ".xz", ".pdf", ".docx")


class Piece(NamedTuple):
    """A document, a part of one, or a sentence pair."""

    texts: tuple[str, ...]
    ends_document: bool = True

    @property
    def size(self) -> int:
        return sum(map(len, self.texts))


def batches(pieces: Iterable[Piece]) -> Iterator[list[Piece]]:
    """Their size is the same on every machine, since copies are looked for batch by batch."""
    batch, chars = [], 0
    for piece in pieces:
        batch.append(piece)
        if (chars := chars + piece.size) >= BATCH_CHARS:
            yield batch
            batch, chars = [], 0
    if batch:
        yield batch


def up_to(chars: float, pieces: Iterable[Piece]) -> Iterator[Piece]:
    for piece in pieces:
        yield piece
        if (chars := chars - piece.size) <= 0:
            return


def read_file(path: Path, fields: Sequence[str]) -> Iterator[Piece]:
    refuse_lfs_pointer(path)
    kind = file_format(path)
    if kind in _RECORDS and kind not in _JSON:
        return pick_fields(_table_rows(path, fields), fields, f"{path}, row")
    if kind in _JSON and _is_json_lines(path):
        return pick_fields(_json_lines(path), fields, f"{path}, line")
    if kind in _JSON:
        rows = ((n, {fields[0]: row} if isinstance(row, str) else row) for n, row in _json(path))
        return pick_fields(rows, fields, f"{path}, record")
    if kind in _UNREAD:
        raise UserError(f"{path} is not text, JSON, Parquet or Arrow; convert it to one of them")
    if len(fields) > 1:
        raise UserError(f"{path} is plain text, which has no fields; for aligned files use --pairs")
    return _read_text(path)


def holds_documents(path: Path, fields: Sequence[str]) -> bool:
    """Whether a file that was found in a folder belongs to the corpus."""
    kind = file_format(path)
    if path.suffix.lower() == ".json":  # It may hold records, or the folder's metadata.
        refuse_lfs_pointer(path)
        try:
            rows = _json_lines(path) if _is_json_lines(path) else _json(path)
            return any(pick_fields(rows, fields, ""))
        except UserError:
            return False
    if kind in _RECORDS:
        return not is_cache(path)
    if kind in _UNREAD or len(fields) > 1:
        return False
    if kind == ".txt" or path.suffix.lower() in _CODECS:
        return True
    with path.open("rb") as opened:
        return b"\0" not in opened.read(8192)


def holds_records(path: Path) -> bool:
    return file_format(path) in _RECORDS


def file_format(path: Path) -> str:
    suffix = path.suffix.lower()
    return Path(path.stem).suffix.lower() if suffix in _CODECS else suffix


@contextmanager
def _open_text(path: Path, newline: str | None = None) -> Iterator[IO[str]]:
    raw: Any
    if codec := _CODECS.get(path.suffix.lower()):
        import pyarrow

        raw = pyarrow.input_stream(path, compression=codec, buffer_size=1 << 20)
    else:
        raw = path.open("rb")
    try:
        with io.TextIOWrapper(raw, encoding="utf-8-sig", newline=newline) as text:
            yield text
    except UnicodeDecodeError:
        raise UserError(f"{path} is not UTF-8 text; convert it, or leave it out") from None
    except OSError as error:
        raise UserError(f"{path} cannot be read: {error}") from None


def _lines(path: Path, newline: str | None = None) -> Iterator[str]:
    with _open_text(path, newline) as text:
        while line := text.readline(MAX_RECORD_CHARS):
            if len(line) == MAX_RECORD_CHARS:
                raise UserError(f"{path} has a line of over {MAX_RECORD_CHARS:,} characters")
            yield line


def _read_text(path: Path) -> Iterator[Piece]:
    """A file is one document, unless lines that hold only <|endoftext|> divide it."""
    with _open_text(path) as text:
        rest = ""
        while block := text.read(_BLOCK_CHARS) + text.readline(_BLOCK_CHARS):
            *ended, rest = _DIVIDER.split(rest + block)
            yield from (Piece((document,)) for document in ended if document.strip())
            if len(rest) > _BLOCK_CHARS:
                half = _BLOCK_CHARS // 2  # A divider that has only begun stays in the rest.
                cut = rest.rfind("\n", half, -2 * len(END_OF_TEXT)) + 1 or half
                yield Piece((rest[:cut],), ends_document=False)
                rest = rest[cut:]
        *ended, _ = _DIVIDER.split(f"{rest}\n")
        if (last := ended[0] if ended else rest).strip():
            yield Piece((last,))


def read_aligned(source: Path, target: Path) -> Iterator[Piece]:
    refuse_lfs_pointer(source)
    refuse_lfs_pointer(target)
    # A stray carriage return within a sentence must not shift the lines after it.
    for number, lines in enumerate(zip_longest(_lines(source, "\n"), _lines(target, "\n")), 1):
        sentences = tuple((line or "").strip() for line in lines)
        if None in lines and any(sentences):
            short, long = (source, target) if lines[0] is None else (target, source)
            raise UserError(
                f"{short} ends before line {number:,} of {long}; "
                "aligned files have one sentence a line, and equally many lines"
            )
        if all(sentences):
            yield Piece(sentences)


def _first_line(path: Path) -> str:
    """Its start, if it is long."""
    with _open_text(path) as text:
        return next(filter(None, map(str.strip, iter(lambda: text.readline(4096), ""))), "")


def _is_json_lines(path: Path) -> bool:
    """Other JSON is an array, or is indented."""
    line = _first_line(path)
    return line != "{" and not line.startswith("[")


def _json(path: Path) -> Iterator[tuple[int, Any]]:
    """The items of an array, or indented objects, without holding the file in memory."""
    require("train", "ijson")
    import ijson

    outer, depth, number = int(_first_line(path).startswith("[")), 0, 0
    row = ijson.ObjectBuilder()
    with _open_text(path) as text:
        as_bytes = SimpleNamespace(read=lambda size: text.read(size).encode())
        try:
            # The memory of ijson.items grows with the square of the depth.
            for event, value in ijson.basic_parse(as_bytes, multiple_values=True):
                depth -= event.startswith("end")
                if is_in_row := depth >= outer:
                    row.event(event, value)
                depth += event.startswith("start")
                if is_in_row and depth == outer:
                    yield (number := number + 1), row.value
        except ijson.JSONError as error:
            raise UserError(
                f"{path} is not JSON after {number:,} records ({first_line(error)})"
            ) from None


def _json_lines(path: Path) -> Iterator[tuple[int, Any]]:
    for number, line in enumerate(_lines(path), 1):
        if not line.isspace():
            try:
                yield number, json.loads(line)
            except (ValueError, RecursionError) as error:
                raise UserError(
                    f"{path}, line {number:,} is not JSON ({getattr(error, 'msg', 'too large')}); "
                    "JSON Lines has one whole object on each line"
                ) from None


def _table_rows(path: Path, fields: Sequence[str]) -> Iterator[tuple[int, Any]]:
    import pyarrow

    if not path.stat().st_size:
        raise UserError(f"{path} is empty; copy it again, or delete it")
    is_arrow = file_format(path) == ".arrow"
    wanted = {*fields, *(field.partition(".")[0] for field in fields)}
    try:
        tables = (_arrow_batches if is_arrow else _parquet_batches)(path, wanted)
        yield from enumerate((row for table in tables for row in table.to_pylist()), 1)
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        name = "Arrow" if is_arrow else "Parquet"
        raise UserError(f"{path} cannot be read as {name}: {error}") from None


def _parquet_batches(path: Path, wanted: set[str]) -> Iterator[Any]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
        columns = [name for name in file.schema_arrow.names if name in wanted] or None
        yield from file.iter_batches(256, columns=columns, use_threads=False)


def _arrow_batches(path: Path, wanted: set[str]) -> Iterator[Any]:
    import pyarrow

    with pyarrow.OSFile(str(path)) as file:
        for batch in record_batches(file):
            names = batch.schema.names
            batch = batch.select([name for name in names if name in wanted] or names)
            yield from (batch.slice(start, 256) for start in range(0, len(batch), 256))


def pick_fields(
    rows: Iterable[tuple[int, Any]], fields: Sequence[str], where: str
) -> Iterator[Piece]:
    for number, row in rows:
        for record in _records_in(row, fields[0]):
            try:
                texts = tuple(_field(record, field) for field in fields)
            except UserError as error:
                raise UserError(f"{where} {number:,}: {error}") from None
            if all(text and not text.isspace() for text in texts):
                yield Piece(texts)


def _records_in(row: Any, field: str) -> list[Any]:
    """The row itself, unless it only wraps a list of records, as {"data": [...]} does."""
    if not isinstance(row, dict) or field in row or field.partition(".")[0] in row:
        return [row]
    lists = [value for value in row.values() if isinstance(value, list) and value]
    if len(lists) == 1 and isinstance(first := lists[0][0], dict):
        return lists[0] if field in first or field.partition(".")[0] in first else [row]
    return [row]


def _field(row: Any, field: str) -> str:
    """A name like `translation.de` reaches into nested records."""
    if not isinstance(row, dict):
        raise UserError(f"found {type(row).__name__} where a record with {field!r} should be")
    if field not in row:
        outer, _, inner = field.partition(".")
        if inner and outer in row:
            return _field(row[outer], inner)
        if "input_ids" in row:
            raise UserError(
                f"no field {field!r}, but token ids; a sweep file can name a folder of them from "
                "save_to_disk as its data"
            )
        raise UserError(f"no field {field!r}; name the text with --field: {suggest(field, row)}")
    value = row[field]
    if not isinstance(value, str | None):
        raise UserError(f"{field!r} holds {type(value).__name__}, not text; choose another --field")
    # JSON can spell half of a surrogate pair, which is no character.
    return (value or "").encode(errors="replace").decode()
