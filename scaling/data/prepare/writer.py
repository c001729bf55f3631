"""Cleans and tokenises text on every core while more is read, and appends it in order."""

import os
import zlib
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from scaling.data.prepare.formats import Piece
from scaling.data.tokens.shards import expect_size, narrowest_dtype
from scaling.data.tokens.token_set import LENGTH_DTYPE, Removed
from scaling.data.tokens.vocabulary import Vocabulary

if TYPE_CHECKING:
    from tokenizers import Tokenizer

_THREADS = min((os.cpu_count() or 1) + 1, 64)

Cleaner = Callable[[list[Piece]], tuple[list[Piece], Removed]]


class Written(NamedTuple):
    tokens: int = 0
    documents: int = 0
    checksum: int = 0
    removed: Removed = Removed()


class _Encoded(NamedTuple):
    ids: np.ndarray
    lengths: np.ndarray
    documents: int
    removed: Removed


class SplitWriter(ExitStack):
    """Writes `NAME.bin`, and for pairs `NAME.lengths`, going on from what is `written`."""

    def __init__(
        self,
        stem: Path,
        tokenizer: "Tokenizer",
        vocabulary: Vocabulary,
        pairs: bool,
        written: Written,
        clean: Cleaner = lambda batch: (batch, Removed()),
    ) -> None:
        super().__init__()
        self.written = written
        self._tokenizer = tokenizer
        self._clean = clean
        self._end = [vocabulary.end_of_text]
        self._dtype = narrowest_dtype(vocabulary.size)
        sizes = {".bin": written.tokens * self._dtype.itemsize}
        if pairs:
            sizes[".lengths"] = written.documents * 8
        self._files = []
        for suffix, size in sizes.items():
            path = stem.with_suffix(suffix)
            file = self.enter_context(path.open("ab"))
            if file.tell() < size:
                expect_size(path, size, "its record of progress")
            file.truncate(size)
            self._files.append(file)
        self._threads = self.enter_context(ThreadPoolExecutor(_THREADS))
        self._in_flight: deque[Future[_Encoded]] = deque()

    def add(self, batch: list[Piece]) -> None:
        self._in_flight.append(self._threads.submit(self._encode, batch))
        if len(self._in_flight) > _THREADS:
            self._write_oldest()

    def flush(self) -> Written:
        """Put everything that was added on the disk."""
        while self._in_flight:
            self._write_oldest()
        for file in self._files:
            file.flush()
            os.fsync(file.fileno())
        return self.written

    def _encode(self, batch: list[Piece]) -> _Encoded:
        pieces, removed = self._clean(batch)
        texts = [text for piece in pieces for text in piece.texts]
        ends = (piece.ends_document for piece in pieces for _ in piece.texts)
        encodings = self._tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        rows = [each.ids + self._end * end for each, end in zip(encodings, ends, strict=True)]
        lengths = np.fromiter(map(len, rows), LENGTH_DTYPE)
        ids = np.fromiter(chain.from_iterable(rows), self._dtype, int(lengths.sum()))
        return _Encoded(ids, lengths, sum(piece.ends_document for piece in pieces), removed)

    def _write_oldest(self) -> None:
        ids, lengths, documents, removed = self._in_flight.popleft().result()
        for file, array in zip(self._files, (ids, lengths), strict=False):
            file.write(array.data)
        self.written = Written(
            self.written.tokens + len(ids),
            self.written.documents + documents,
            zlib.crc32(ids.data, self.written.checksum),
            self.written.removed.plus(removed),
        )
