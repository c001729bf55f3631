"""Token files of any origin, read in place as one long sequence."""

import os
import weakref
import zlib
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scaling.spec.record import digest
from scaling_base.errors import UserError

CHECKED_WHOLE_BYTES = 1 << 28
"""More than this is checked by samples, so that opening any amount of data is quick."""
_SAMPLES = 1024
_SAMPLE_TOKENS = 2048
_OPEN_FILES = 128


class Shard(NamedTuple):
    """`tokens` ids of one type, from byte `offset` of a file."""

    path: Path
    dtype: np.dtype
    offset: int
    tokens: int

    def part(self, start: int, stop: int) -> "Shard":
        return Shard(self.path, self.dtype, self.offset + start * self.dtype.itemsize, stop - start)

    def read(self, start: int, count: int) -> np.ndarray:
        """Up to `count` ids, unchecked."""
        count, width = min(count, self.tokens - start), self.dtype.itemsize
        with self.path.open("rb", buffering=0) as file:
            block = os.pread(file.fileno(), count * width, self.offset + start * width)
        return np.frombuffer(block, self.dtype)


def narrowest_dtype(vocab_size: int) -> np.dtype:
    return np.dtype("<u2" if vocab_size <= 1 << 16 else "<u4")


def expect_size(path: Path, expected: int, authority: str) -> None:
    found = path.stat().st_size if path.exists() else 0
    if found != expected:
        fault = "is truncated" if found < expected else "is too long, or of another width"
        raise UserError(
            f"{path} {fault}: it has {found:,} bytes and {authority} says {expected:,}; "
            "copy or make it again"
        )


class TokenStream:
    """Shards end to end. Reads are system calls and not a memory map, so memory stays flat."""

    def __init__(self, shards: Iterable[Shard], vocab_size: int) -> None:
        self.shards = tuple(shard for shard in shards if shard.tokens)
        self.vocab_size = vocab_size
        self.starts = [0, *accumulate(shard.tokens for shard in self.shards)]
        self.tokens = self.starts[-1]
        self._dtype = np.result_type(np.uint8, *{shard.dtype for shard in self.shards})
        self._files: dict[Path, int] = {}
        weakref.finalize(self, _close, self._files)

    @property
    def paths(self) -> set[Path]:
        return {shard.path for shard in self.shards}

    def head(self, tokens: int) -> "TokenStream":
        shards = (
            shard.part(0, min(shard.tokens, tokens - start))
            for shard, start in zip(self.shards, self.starts, strict=False)
            if start < tokens
        )
        return TokenStream(shards, self.vocab_size)

    def read(self, starts: list[int], lengths: list[int]) -> np.ndarray:
        """The given stretches, end to end, as int64."""
        if len(self.shards) == 1:
            path, dtype, offset, _ = self.shards[0]
            file, width = self._file(path), dtype.itemsize
            pieces = [
                os.pread(file, length * width, offset + start * width)
                for start, length in zip(starts, lengths, strict=True)
            ]
        else:
            pieces = list(map(self._read_across_shards, starts, lengths))
        ids = np.frombuffer(b"".join(pieces), self._dtype)
        if len(ids) != sum(lengths):
            raise UserError(f"data: token files in {self.shards[0].path.parent} shrank while read")
        if not _within(ids, self.vocab_size):
            position = np.flatnonzero((ids < 0) | (ids >= self.vocab_size))[0]
            row = bisect_right(list(accumulate(lengths)), position)
            shard = self.shards[bisect_right(self.starts, starts[row]) - 1]
            raise UserError(f"data: {_beyond_vocabulary(shard, ids, self.vocab_size)}")
        return ids.astype(np.int64)

    def check(self) -> str:
        """Refuse ids that cannot be right, and return a digest of the content."""
        stamps = frozenset((path, path.stat().st_mtime_ns) for path in self.paths)
        return _check(self.shards, self.vocab_size, stamps)

    def _read_across_shards(self, start: int, length: int) -> bytes:
        pieces, stop = [], start + length
        while start < stop:
            index = bisect_right(self.starts, start) - 1
            path, dtype, offset, _ = self.shards[index]
            here = min(stop, self.starts[index + 1]) - start
            offset += (start - self.starts[index]) * dtype.itemsize
            piece = os.pread(self._file(path), here * dtype.itemsize, offset)
            if dtype != self._dtype:
                piece = np.frombuffer(piece, dtype).astype(self._dtype).tobytes()
            pieces.append(piece)
            start += here
        return b"".join(pieces)

    def _file(self, path: Path) -> int:
        if path not in self._files:
            if len(self._files) >= _OPEN_FILES:
                os.close(self._files.pop(next(iter(self._files))))
            self._files[path] = os.open(path, os.O_RDONLY)
        return self._files[path]


def _close(files: dict[Path, int]) -> None:
    for file in files.values():
        os.close(file)


def _within(ids: np.ndarray, vocab_size: int) -> bool:
    return not len(ids) or (ids.max() < vocab_size and (ids.dtype.kind == "u" or ids.min() >= 0))


def _beyond_vocabulary(shard: Shard, ids: np.ndarray, vocab_size: int) -> str:
    worst = ids.min() if ids.min() < 0 else ids.max()
    return (
        f"{shard.path}, read as {shard.dtype.name}, holds token id {worst:,}, beyond the "
        f"vocabulary of {vocab_size:,}; the file is damaged, or vocab_size, tokenizer or dtype "
        "(the width) is wrong"
    )


@lru_cache(maxsize=64)
def _check(shards: tuple[Shard, ...], vocab_size: int, _stamps: object) -> str:
    whole = sum(shard.tokens * shard.dtype.itemsize for shard in shards) <= CHECKED_WHOLE_BYTES
    samples = None if whole else max(1, _SAMPLES // len(shards))
    checksum = 0
    for shard in shards:
        for ids in _blocks(shard, samples):
            if not _within(ids, vocab_size):
                raise UserError(_beyond_vocabulary(shard, ids, vocab_size))
            checksum = zlib.crc32(ids.data, checksum)
    return digest([checksum, sum(shard.tokens for shard in shards)])


def _blocks(shard: Shard, samples: int | None) -> Iterator[np.ndarray]:
    """All of a shard, or so many evenly spaced samples, of which the last is its end."""
    size = 1 << 20 if samples is None else _SAMPLE_TOKENS
    starts: Iterable[int] = range(0, shard.tokens, size)
    if samples is not None:
        last = max(0, shard.tokens - size)
        starts = [last * index // samples for index in range(samples + 1)]
    return (shard.read(start, size) for start in starts)
