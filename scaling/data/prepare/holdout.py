"""Chooses validation documents in one pass over a stream, in bounded memory.

The documents with the smallest hashes of their text are held out, so the choice does not depend
on their order.
"""

import hashlib
from collections.abc import Iterable, Iterator
from itertools import accumulate

from pydantic import BaseModel

from scaling.data.prepare.formats import Piece

LONGEST_DOCUMENT = 1 << 20
SIZE_OF_LARGE_CORPUS = 16 * LONGEST_DOCUMENT
"""Beyond this, the size of a corpus makes no difference to `passages`."""
_MIN_CHARS, MAX_CHARS = 1 << 16, 1 << 23
CORPUS_PER_VALIDATION = 200
_MIN_DOCUMENTS = 256


def passages(pieces: Iterable[Piece], corpus_chars: int) -> Iterator[Piece]:
    """Cut up the documents that are too large a part of the corpus to hold out whole."""
    corpus_chars = min(corpus_chars, SIZE_OF_LARGE_CORPUS)
    longest, length = min(corpus_chars // 8, LONGEST_DOCUMENT), max(128, corpus_chars // 1000)
    continued = False
    for piece in pieces:
        whole = piece.ends_document and not continued
        continued = not piece.ends_document
        if len(piece.texts) > 1 or (whole and piece.size <= longest):
            yield piece
            continue
        text, start = piece.texts[0], 0
        while len(text) - start > 2 * length:
            stop = _break_between(text, start + length, start + 2 * length)
            yield Piece((text[start:stop],), ends_document=False)
            start = stop
        yield Piece((text[start:],), piece.ends_document)


def _break_between(text: str, low: int, high: int) -> int:
    """After a paragraph if one ends there, else after a line, else before a word."""
    for mark, shift in (("\n\n", 2), ("\n", 1), (" ", 0)):
        if (found := text.find(mark, low, high - 1)) >= 0:
            return found + shift
    return low


def text_hash(piece: Piece) -> int:
    """Blind to the white space at either end, where copies differ by the way they were saved."""
    content = "\0".join(text.strip() for text in piece.texts).encode()
    return int.from_bytes(hashlib.sha256(content).digest()[:8], "big")


class Holdout(BaseModel):
    """The candidates so far, by their hashes. It is saved with an unfinished token set."""

    candidates: dict[int, Piece] = {}
    bar: int = 1 << 64
    seen_chars: int = 0
    seen_pieces: int = 0
    held_chars: int = 0
    trim_at_chars: int = MAX_CHARS * 5 // 4

    def offer(self, piece: Piece) -> None:
        self.seen_chars += piece.size
        self.seen_pieces += 1
        hashed = text_hash(piece)
        if hashed > self.bar or hashed in self.candidates:
            return
        self.candidates[hashed] = piece
        self.held_chars += piece.size
        if self.held_chars >= self.trim_at_chars:
            self._trim(MAX_CHARS, _MIN_DOCUMENTS)
            self.trim_at_chars = self.held_chars * 5 // 4

    def finish(self) -> list[Piece]:
        """The validation text. The candidates that are left are the documents that it is from."""
        wanted = max(self.seen_chars // CORPUS_PER_VALIDATION, _MIN_CHARS)
        wanted = min(wanted, self.seen_chars // 20, MAX_CHARS)
        self._trim(wanted, min(_MIN_DOCUMENTS, self.seen_pieces // 20))
        held = sorted(self.candidates.items())
        length = _excerpt_length([piece.size for _, piece in held], wanted)
        return [_excerpt(piece, length, hashed) for hashed, piece in held]

    def _trim(self, chars: int, documents: int) -> None:
        """Keep the fewest candidates that give so many characters and documents."""
        hashes = sorted(self.candidates)
        totals = accumulate(self.candidates[hashed].size for hashed in hashes)
        kept = max(documents, 1 + sum(total < chars for total in totals))
        for hashed in hashes[kept:]:
            self.bar = hashes[kept - 1]
            self.held_chars -= self.candidates.pop(hashed).size


def _excerpt_length(sizes: list[int], wanted: int) -> int:
    """The cap on each document at which they come to `wanted` characters."""
    for index, size in enumerate(sorted(sizes)):
        share = wanted // (len(sizes) - index)
        if size > share:
            return max(share, 128)
        wanted -= size
    return max(sizes, default=0)


def _excerpt(piece: Piece, length: int, hashed: int) -> Piece:
    """From anywhere in the document, since beginnings are not typical of the rest."""
    if len(piece.texts) > 1 or piece.size <= length * 5 // 4:
        return piece
    text, slack = piece.texts[0], length // 8
    start = hashed % (len(text) - length - 2 * slack + 1)
    start = _break_between(text, start, start + slack)
    stop = _break_between(text, start + length - slack // 2, start + length + slack)
    return Piece((text[start:stop],), ends_document=False)
