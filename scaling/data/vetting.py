"""Whether a loss on each validation set would mean anything. Planning asks; workers do not."""

from collections.abc import Iterable, Iterator

import numpy as np

from scaling.data.tokens.corpus import Split, open_corpus
from scaling.data.tokens.ngrams import ngram_hashes
from scaling.data.tokens.overlap import Spans, find_spans, sample_spans, share_of
from scaling.data.tokens.padding import without_padding
from scaling.data.tokens.shards import TokenStream
from scaling.data.tokens.token_set import MANIFEST, SPANS, TokenSet, read_stored
from scaling.spec.data import DataSettings
from scaling_base.errors import UserError

_FEWEST_TOKENS = 32
_SAMPLE_TOKENS = 1 << 15


def vet_data(variants: Iterable[DataSettings]) -> tuple[str, ...]:
    """Refuses validation text that is degenerate or is in training, and returns any warnings."""
    search, warnings = _Search(), []
    for settings in variants:
        corpus = open_corpus(settings)
        # A mixture's blend is made of its parts, which are vetted in its place.
        scored = [split for split in corpus.validation.values() if split.origin.name]
        for split in scored:
            if not _set_version(split) and (fault := _degeneracy(split, corpus.train, settings)):
                raise UserError(
                    f"data: the validation tokens of {split.origin} {fault}, so their loss would "
                    "mean nothing; name ordinary text as data.validation, or mend the files"
                )
        warnings += [
            f"About {share:.0%} of {train.origin} is padding. It is never scored, but it is "
            "trained on and counts as tokens; write the documents end to end to avoid that."
            for train in corpus.train
            if not _set_version(train) and (share := _padded_share(train)) > 0.01
        ]
        if settings.max_overlap < 1:
            warnings += _check_overlap(corpus.train, scored, settings.max_overlap, search)
    return tuple(dict.fromkeys(warnings))


class _Search:
    """Searches each set once, however many mixtures it is part of."""

    def __init__(self) -> None:
        self._samples: dict[str, Spans] = {}
        self.found: dict[tuple[str, str], Spans] = {}
        """By the content of the training and of the validation tokens."""

    def run(self, train: Split, scored: list[Split]) -> None:
        new = {
            each.content: each for each in scored if (train.content, each.content) not in self.found
        }
        for content in new.keys() - self._samples.keys():
            self._samples[content] = sample_spans(new[content].stream)
        if samples := [self._samples[content] for content in new]:
            found = find_spans(samples, train.stream, train.origin / SPANS)
            self.found |= zip([(train.content, content) for content in new], found, strict=True)


def _check_overlap(
    sources: list[Split], scored: list[Split], most: float, search: _Search
) -> Iterator[str]:
    for train in sources:
        # Since version 2, scaling data has dealt with a set's own validation text.
        is_clean = (_set_version(train) or 0) >= 2
        search.run(train, [s for s in scored if not (is_clean and s.origin == train.origin)])
    for split in scored:
        found = {
            train.origin: search.found.get((train.content, split.content)) for train in sources
        }
        own = found.pop(split.origin, None) if (version := _set_version(split)) else None
        if own and (share := share_of([own])) > most:
            yield (
                f"{share:.0%} of the validation text of {split.origin} is in the training text "
                "of that set; make it again with scaling data, in a new folder."
            )
        others = {origin: spans for origin, spans in found.items() if spans}
        if others and (share := share_of(list(others.values()))) > most:
            worst = max(others, key=lambda origin: others[origin].shares.sum())
            among = " and other sets" if share > share_of([others[worst]]) + 0.01 else ""
            fix = "remove the copies"
            if version and (worst / MANIFEST).exists() and split.pair_lengths is None:
                fix = f"make {worst.name} again with scaling data --validation {split.origin}"
            raise UserError(
                f"data: {share:.0%} of the validation text of {split.origin} is in the training "
                f"text of {worst}{among}, which would flatter larger runs; {fix}, name other text "
                f"as data.validation, or set data.max_overlap to {min(share + 0.01, 1):.2f}"
            )


def _set_version(split: Split) -> int | None:
    """None for token files from other tools."""
    manifest = split.origin / MANIFEST
    return read_stored(manifest, TokenSet).version if manifest.exists() else None


def _degeneracy(split: Split, train: list[Split], settings: DataSettings) -> str | None:
    ids = _head(split.stream)
    if len(ids) < min(_FEWEST_TOKENS, settings.validation_tokens or _FEWEST_TOKENS):
        return f"are only {len(ids)}, without padding"
    tokens, counts = np.unique(ids, return_counts=True)
    if len(ids) >= _FEWEST_TOKENS and counts.max() > 0.9 * len(ids):
        return f"are nearly all the id {tokens[counts.argmax()]}, like padding"
    ordinary = min(_variety(_head(each.stream)[: len(ids)]) for each in train)
    return "repeat themselves as training's do not" if _variety(ids) < ordinary / 2 else None


def _head(stream: TokenStream) -> np.ndarray:
    return stream.read([0], [min(stream.tokens, _SAMPLE_TOKENS)])


def _variety(ids: np.ndarray) -> float:
    """The share of its stretches of 32 tokens that are different."""
    hashes = ngram_hashes(ids, _FEWEST_TOKENS)
    return len(np.unique(hashes)) / len(hashes) if len(hashes) else 1


def _padded_share(train: Split) -> float:
    head = train.stream.head(8 * _SAMPLE_TOKENS)
    text = without_padding(head.shards, train.vocabulary)
    return 1 - sum(shard.tokens for shard in text) / head.tokens
