"""Keeps copies of the validation text out of the training text.

Texts are compared by their letters and digits, so case, accents, punctuation and line wrapping
hide nothing. A seed is a run of 24 of them. A copy is two seeds in a row, or a whole line, or, as
in BLAST's two-hit method, a passage between seeds that lie about equally far apart in the
validation text. That finds edited copies too, and spares phrases that are shared by chance.
"""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from typing import NamedTuple

import numpy as np

from scaling.data.prepare.formats import Piece, batches, up_to
from scaling.data.prepare.holdout import text_hash
from scaling.data.tokens.ngrams import HashSet, find_sorted, ngram_hashes
from scaling.data.tokens.token_set import Removed

_SEED = 24
_SEED_STRIDE = 4
"""Every fourth seed of the validation text is indexed, and every seed of training is looked up."""
_LONGEST_GAP = 256
_LONGEST_SHIFT = 32
"""The letters that edits may add or remove between two seeds."""
_PARTNERS = 8
"""How many of the following seeds are tried as the second of a pair."""
_PHRASE = 12
_TEMPLATE_COUNT, _TEMPLATE_LETTERS = 8, 10_000
"""A template's phrase comes so many times or more, and at least once in so many letters."""
_TEMPLATE_SAMPLE_CHARS = 1 << 19
_STOCK_SHARE = 0.02
_STOCK_COUNT = 3
_REST_OF_WORD = re.compile(r"\S{0,24}[ \t]*\n?")
_REST_OF_WORD_BACKWARDS = re.compile(r"\S{0,24}(?:[ \t]*$)?", re.MULTILINE)


class Decontaminator:
    """With `exact`, it removes only documents that equal one of the validation text's."""

    def __init__(self, validation: list[Piece], held_hashes: set[int], exact: bool) -> None:
        self._held_hashes = held_hashes
        self._index = None if exact else _Index(validation)

    def clean(self, batch: list[Piece]) -> tuple[list[Piece], Removed]:
        """What is left of consecutive pieces of training text."""
        pieces = [piece for piece in batch if text_hash(piece) not in self._held_hashes]
        removed = Removed(copies=len(batch) - len(pieces))
        if self._index is None:
            return pieces, removed
        kept = []
        for piece, cuts in zip(pieces, _cuts_by_piece(pieces, self._index), strict=True):
            if not cuts:
                kept.append(piece)
                continue
            left, lost = _without(piece, cuts)
            kept += left
            removed = removed.plus(lost)
        return kept, removed


class _Letters(NamedTuple):
    codes: np.ndarray
    places: np.ndarray
    """Where each letter is in the text."""
    seeds: np.ndarray
    """The hash of the seed that starts at each letter."""
    line_starts: np.ndarray
    line_stops: np.ndarray
    line_hashes: np.ndarray
    """Of the lines that hold a seed: the sum of their seeds."""


def _letters(pieces: list[Piece]) -> _Letters:
    text = "\n".join(text for piece in pieces for text in piece.texts)
    characters = np.frombuffer(text.encode("utf-32-le"), "<u4")
    codes = _letter_codes().take(characters, mode="clip")
    places = np.flatnonzero(codes != 0)
    codes = codes.take(places)
    seeds = ngram_hashes(codes, _SEED)
    breaks = np.searchsorted(places, np.flatnonzero(characters == ord("\n")))
    starts, stops = np.r_[0, breaks], np.r_[breaks, len(places)]
    long_enough = stops - starts >= _SEED
    starts, stops = starts[long_enough], stops[long_enough]
    sums = np.cumsum(seeds)
    hashes = sums[stops - _SEED] - sums[starts] + seeds[starts]
    return _Letters(codes, places, seeds, starts, stops, hashes)


@cache
def _letter_codes() -> np.ndarray:
    """A number for each letter and digit, and 0 for other characters and those from U+FFFF up."""
    codes = np.zeros(1 << 16, np.uint16)
    for code, character in enumerate(map(chr, range(len(codes)))):
        if character.isalnum():
            # Alphabets come first in Unicode. Later scripts, such as Hangul, have no accents.
            plain = unicodedata.normalize("NFD", character) if code < 0x2000 else character
            codes[code] = ord(plain.lower()[0])
    return codes


class _Index:
    """The seeds and lines of the validation text."""

    def __init__(self, validation: list[Piece]) -> None:
        templates = _template_phrases(validation)
        seeds, positions, doubles, lines, offset = [], [], [], [], 0
        for letters in map(_letters, batches(validation)):
            starts = np.arange(0, len(letters.seeds), _SEED_STRIDE, dtype=np.int32)
            seeds.append(letters.seeds[starts])
            positions.append(np.where(_holds(templates, letters, starts), -1, offset + starts))
            doubles.append(_double_seeds(letters.seeds, starts))
            lines.append(letters.line_hashes)
            offset += len(letters.places)
        hashes, first = np.unique(np.concatenate(seeds), return_index=True)
        usable = ~_is_stock_phrase(HashSet(hashes), validation)
        self._seeds = HashSet(hashes[usable])
        self._positions = np.concatenate(positions)[first[usable]]
        self._doubles = np.sort(np.concatenate(doubles))
        line_hashes, counts = np.unique(np.concatenate(lines), return_counts=True)
        self._lines = line_hashes[counts < _STOCK_COUNT]

    def copies_in(self, pieces: list[Piece]) -> Iterator[tuple[int, int]]:
        """Ranges of the characters of `pieces`, with a line break after each text, in order."""
        letters = _letters(pieces)
        lines, _ = find_sorted(self._lines, letters.line_hashes)
        here, at = self._seeds.find(letters.seeds)
        doubles = here[find_sorted(self._doubles, _double_seeds(letters.seeds, here))[0]]
        doubles = doubles[find_sorted(here, doubles + _SEED)[0]]  # Neither is a stock phrase.
        there = self._positions[at]
        starts, stops = _between_seeds(here[there >= 0], there[there >= 0])
        starts = np.r_[starts, doubles, letters.line_starts[lines]]
        stops = np.r_[stops, doubles + 2 * _SEED, letters.line_stops[lines]]
        if not len(starts):
            return
        order = np.argsort(starts)
        starts, stops = starts[order], np.maximum.accumulate(stops[order])
        apart = starts[1:] > stops[:-1]
        starts, stops = starts[np.r_[True, apart]], stops[np.r_[apart, True]]
        first, last = letters.places[starts], letters.places[stops - 1]
        yield from zip(first.tolist(), (last + 1).tolist(), strict=True)


def _double_seeds(seeds: np.ndarray, starts: np.ndarray) -> np.ndarray:
    """The hash of two seeds in a row, from each of the rising `starts` that leaves room."""
    starts = starts[starts + _SEED < len(seeds)]
    return seeds[starts] * np.uint64(3) + seeds[starts + _SEED]


def _between_seeds(here: np.ndarray, there: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For seeds that start `here` in the training text and `there` in the validation text."""
    following = np.searchsorted(here, here + _SEED)
    stops = np.zeros_like(here)
    for nth in range(_PARTNERS):
        partner = np.minimum(following + nth, len(here) - 1)
        gap, gap_there = here[partner] - here, there[partner] - there
        paired = (np.minimum(gap, gap_there) >= _SEED) & (gap <= _LONGEST_GAP)
        paired &= abs(gap - gap_there) <= _LONGEST_SHIFT
        stops[paired] = here[partner[paired]] + _SEED
    return here[stops > 0], stops[stops > 0]


def _template_phrases(validation: list[Piece]) -> HashSet:
    """Those that are everywhere, as in logs or forms. Seeds that hold one lie about equally far
    apart in any two texts, so they show no edited copy."""
    sample = _letters(list(up_to(_TEMPLATE_SAMPLE_CHARS, validation))).codes
    hashes, counts = np.unique(ngram_hashes(sample, _PHRASE), return_counts=True)
    return HashSet(hashes[counts >= max(_TEMPLATE_COUNT, len(sample) // _TEMPLATE_LETTERS)])


def _holds(phrases: HashSet, letters: _Letters, starts: np.ndarray) -> np.ndarray:
    """Whether the seed at each of `starts` holds one of the phrases."""
    found = phrases.find(ngram_hashes(letters.codes, _PHRASE))[0]
    return np.searchsorted(found, starts) < np.searchsorted(found, starts + _SEED - _PHRASE + 1)


def _is_stock_phrase(seeds: HashSet, validation: list[Piece]) -> np.ndarray:
    """The seeds that the validation text itself repeats most, up to a small share of it.

    Openings such as "Once upon a time" are the corpus's ordinary language. A model that never
    saw them would be scored on text that is unlike its training text.
    """
    counts, total = np.zeros(len(seeds.hashes), np.int32), 0
    for letters in map(_letters, batches(validation)):
        np.add.at(counts, seeds.find(letters.seeds)[1], np.int32(1))
        total += len(letters.seeds)
    covered_from_count = np.bincount(counts, counts)[::-1].cumsum()[::-1]
    least = int(np.count_nonzero(covered_from_count > _STOCK_SHARE * total))
    return counts >= max(least, _STOCK_COUNT)


def _cuts_by_piece(pieces: list[Piece], index: _Index) -> list[list[tuple[int, int]]]:
    """A copy may run from one piece into the next."""
    offsets = [0, *accumulate(piece.size + len(piece.texts) for piece in pieces)]
    cuts: list[list[tuple[int, int]]] = [[] for _ in pieces]
    first = 0
    for start, stop in index.copies_in(pieces):
        while offsets[first + 1] <= start:
            first += 1
        number = first
        while offsets[number] < stop:
            length = offsets[number + 1] - offsets[number] - 1
            low, high = max(start - offsets[number], 0), min(stop - offsets[number], length)
            # A few letters beside a copy often match by chance.
            if high - low >= min(_SEED, length / 2):
                cuts[number].append((low, high))
            number += 1
    return cuts


def _without(piece: Piece, cuts: list[tuple[int, int]]) -> tuple[list[Piece], Removed]:
    """A document that is mostly a copy goes whole. A sentence pair stays or goes whole."""
    whole = Removed(near_copies=1, characters=piece.size)
    if len(piece.texts) > 1:
        return ([], whole) if _has_copied_side(piece, cuts) else ([piece], Removed())
    text, parts, position = piece.texts[0], [], 0
    for start, stop in cuts:
        before = text[max(0, start - 256) : start]
        parts.append(text[position : start - _reach(_REST_OF_WORD_BACKWARDS, before[::-1])])
        position = stop + _reach(_REST_OF_WORD, text[stop : stop + 256])
    left = "".join(parts) + text[position:]
    if piece.ends_document and 2 * len(left) < len(text):
        return [], whole
    lost = Removed(passages=len(cuts), characters=len(text) - len(left))
    return [Piece((left,), piece.ends_document)], lost


def _reach(pattern: re.Pattern[str], text: str) -> int:
    return match.end() if (match := pattern.match(text)) else 0


def _has_copied_side(pair: Piece, cuts: list[tuple[int, int]]) -> bool:
    source, target = map(len, pair.texts)
    for low, high in ((0, source), (source + 1, source + 1 + target)):
        copied = sum(max(0, min(stop, high) - max(start, low)) for start, stop in cuts)
        if copied > (high - low) * 3 / 4:
            return True
    return False
