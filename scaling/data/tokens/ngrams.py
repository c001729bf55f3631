"""Hashes of n-grams, and a set of them that a whole array is looked up in at once."""

import numpy as np

_MULTIPLIER = 0x9E3779B97F4A7C15
_FILTER_BITS = 24
_SYMBOLS_PER_WORD = 4


def ngram_hashes(symbols: np.ndarray, n: int) -> np.ndarray:
    """A hash of the `n` symbols from each position, by their lower 16 bits. `n` is 4 or more.

    Token sets store these, so the hash must not change.
    """
    from pandas.util import hash_array

    if len(symbols) < n:
        return np.empty(0, np.uint64)
    narrow = np.ascontiguousarray(symbols, "<u2")
    words = np.ndarray(len(narrow) - _SYMBOLS_PER_WORD + 1, "<u8", narrow, strides=(2,))
    hashes, covered = hash_array(words), _SYMBOLS_PER_WORD
    while step := min(covered, n - covered):
        hashes = hashes[:-step] * np.uint64(pow(_MULTIPLIER, covered, 1 << 64)) + hashes[step:]
        covered += step
    return hashes


def find_sorted(known: np.ndarray, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The indices of the `hashes` that are among the sorted `known`, and their indices there."""
    at = np.searchsorted(known, hashes)
    found = np.flatnonzero(at < len(known))
    found = found[known[at[found]] == hashes[found]]
    return found, at[found]


class HashSet:
    """Sorted hashes behind a filter, which spares most absent hashes a binary search."""

    def __init__(self, hashes: np.ndarray) -> None:
        self.hashes = hashes
        self._filter = np.zeros(1 << _FILTER_BITS, bool)
        self._filter[_buckets(hashes)] = True

    def find(self, hashes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The indices of the `hashes` that are in the set, and their indices in it."""
        likely = np.flatnonzero(self._filter.take(_buckets(hashes)))
        found, at = find_sorted(self.hashes, hashes[likely])
        return likely[found], at


def _buckets(hashes: np.ndarray) -> np.ndarray:
    return (hashes >> np.uint64(64 - _FILTER_BITS)).view(np.int64)
