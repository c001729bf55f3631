"""Between a user's text and the ids of a trained run, laid out as they were in training."""

from collections.abc import Iterable
from itertools import groupby
from pathlib import Path

from scaling.data.tokens.tokenizer import load_tokenizer
from scaling.spec.data import DataSpec
from scaling_base.errors import UserError

MASK = "<mask>"


class Codec:
    def __init__(self, spec: DataSpec, tokenizer: Path | None = None) -> None:
        path = tokenizer or spec.tokenizer
        if path is None:
            raise UserError(
                f"{spec.name} has no tokenizer; name a tokenizer.json as data.tokenizer"
            )
        self._tokenizer = load_tokenizer(path)
        self._spec = spec
        self.start = spec.text_vocab_size if spec.source_length else None
        """An encoder-decoder's first input to its decoder."""
        self.end = spec.end_of_text

    def encode_prompt(self, text: str) -> list[int]:
        """For a single stack. In an encoder's text, <mask> hides a token."""
        if self._spec.objective == "masked-lm":
            return self._with_gaps(text, [self._spec.text_vocab_size] * text.count(MASK))
        return self._encode(text) or ([] if self.end is None else [self.end])

    def encode_source(self, text: str) -> list[int]:
        """For an encoder-decoder. Under span corruption, <mask> is a gap to fill."""
        if self._spec.objective == "translation":
            assert self.end is not None
            return [*self._encode(text.strip()), self.end]
        if self._spec.objective != "span-corruption":
            return self._encode(text)
        sentinels = range(self._spec.text_vocab_size + 1, self._spec.vocab_size - 1)
        if text.count(MASK) > len(sentinels):
            raise UserError(f"this run learnt to fill at most {len(sentinels)} of {MASK}")
        return self._with_gaps(text, sentinels)

    def decode(self, ids: Iterable[int]) -> str:
        shown = (int(token) for token in ids if token not in (self.start, self.end))
        runs = groupby(shown, lambda token: token < self._spec.text_vocab_size)
        return "".join(
            self._tokenizer.decode(list(run)) if is_text else MASK * len(list(run))
            for is_text, run in runs
        )

    def labels(self, ids: Iterable[int]) -> list[str]:
        """A label for each token."""
        names = {self.start: "<start>", self.end: "<end>"}
        return [names.get(token) or self.decode([token]) for token in map(int, ids)]

    def _encode(self, text: str) -> list[int]:
        return self._tokenizer.encode(text, add_special_tokens=False).ids

    def _with_gaps(self, text: str, gaps: Iterable[int]) -> list[int]:
        # A word's token includes the space before it, so a gap hides that too.
        first, *others = text.replace(f" {MASK}", MASK).split(MASK)
        ids = self._encode(first)
        for gap, part in zip(gaps, others, strict=False):
            ids += [gap, *self._encode(part)]
        return ids
