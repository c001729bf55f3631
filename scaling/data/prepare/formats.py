"""Streams of documents from text, JSON Lines, Parquet and aligned files."""

import io
import json
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import zip_longest
from pathlib import Path
from typing import IO, Any, NamedTuple

from scaling.data.tokens.vocabulary import END_OF_TEXT
from scaling_base.errors import UserError, suggest

MAX_RECORD_CHARS = 1 << 28
_BLOCK_CHARS = 1 << 21
_CODECS = {".gz": "gzip", ".zst": "zstd", ".zstd": "zstd", ".bz2": "bz2"}
_JSON_LINES = (".jsonl", ".ndjson", ".json")
_UNREAD = (".csv", ".tsv", ".xlsx", ".arrow", ".zip", ".tar", ".tgz", ".xz", ".pdf", ".docx")


class Piece(NamedTuple):
    """A document, a part of one, or a sentence pair."""

    texts: tuple[str, ...]
    ends_document: bool = True

    @property
    def size(self) -> int:
        return sum(map(len, self.texts))


def read_file(path: Path, fields: Sequence[str]) -> Iterator[Piece]:
    kind = _format(path)
    if kind == ".parquet":
        return pick_fields(_parquet_rows(path, fields), fields, f"{path}, row")
    if kind in _JSON_LINES:
        return pick_fields(_json_lines(path), fields, f"{path}, line")
    if kind in _UNREAD:
        raise UserError(f"{path} is not text, JSON Lines or Parquet; convert it to one of them")
    if len(fields) > 1:
        raise UserError(f"{path} is plain text, which has no fields; for aligned files use --pairs")
    return _read_text(path)


def holds_documents(path: Path, fields: Sequence[str]) -> bool:
    """Whether a file that was found in a folder belongs to the corpus."""
    kind = _format(path)
    if path.suffix.lower() == ".json":  # It may hold records, or the folder's metadata.
        try:
            return any(read_file(path, fields))
        except UserError:
            return False
    if kind == ".parquet" or kind in _JSON_LINES:
        return True
    if kind in _UNREAD or len(fields) > 1:
        return False
    if kind == ".txt" or path.suffix.lower() in _CODECS:
        return True
    with path.open("rb") as opened:
        return b"\0" not in opened.read(8192)


def _format(path: Path) -> str:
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
            *ended, rest = (rest + block).split(f"\n{END_OF_TEXT}\n")
            yield from (Piece((document,)) for document in ended if document.strip())
            if len(rest) > _BLOCK_CHARS:
                cut = rest.rfind("\n", _BLOCK_CHARS // 2, -len(END_OF_TEXT)) + 1 or _BLOCK_CHARS
                yield Piece((rest[:cut],), ends_document=False)
                rest = rest[cut:]
        if rest.strip():
            yield Piece((rest.removesuffix(f"\n{END_OF_TEXT}"),))


def read_aligned(source: Path, target: Path) -> Iterator[Piece]:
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


def _parquet_rows(path: Path, fields: Sequence[str]) -> Iterator[tuple[int, Any]]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False) as file:
            wanted = {*fields, *(field.partition(".")[0] for field in fields)}
            columns = [name for name in file.schema_arrow.names if name in wanted] or None
            batches = file.iter_batches(256, columns=columns, use_threads=False)
            yield from enumerate((row for batch in batches for row in batch.to_pylist()), 1)
    except (pyarrow.ArrowException, OSError, UnicodeDecodeError) as error:
        raise UserError(f"{path} cannot be read as Parquet: {error}") from None


def pick_fields(
    rows: Iterable[tuple[int, Any]], fields: Sequence[str], where: str
) -> Iterator[Piece]:
    for number, row in rows:
        try:
            texts = tuple(_field(row, field) for field in fields)
        except UserError as error:
            raise UserError(f"{where} {number:,}: {error}") from None
        if all(text and not text.isspace() for text in texts):
            yield Piece(texts)


def _field(row: Any, field: str) -> str:
    """A name like `translation.de` reaches into nested records."""
    if not isinstance(row, dict):
        raise UserError(f"found {type(row).__name__} where a record with {field!r} should be")
    if field not in row:
        outer, _, inner = field.partition(".")
        if inner and outer in row:
            return _field(row[outer], inner)
        raise UserError(f"no field {field!r}; name the text with --field: {suggest(field, row)}")
    value = row[field]
    if not isinstance(value, str | None):
        raise UserError(f"{field!r} holds {type(value).__name__}, not text; choose another --field")
    # JSON can spell half of a surrogate pair, which is no character.
    return (value or "").encode(errors="replace").decode()
