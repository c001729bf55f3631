"""Whether a loss on each validation set would mean anything. Planning asks; workers do not."""

from collections.abc import Iterable, Iterator

import numpy as np

from scaling.data.tokens.corpus import FOREIGN_VALIDATION_TOKENS, Split, open_corpus
from scaling.data.tokens.ngrams import ngram_hashes
from scaling.data.tokens.overlap import shares_found, span_hashes
from scaling.data.tokens.padding import without_padding
from scaling.data.tokens.shards import TokenStream
from scaling.data.tokens.token_set import MANIFEST, SPANS, TokenSet, read_stored
from scaling.spec.data import DataSettings
from scaling_base.errors import UserError

_FEWEST_TOKENS = 32
_SAMPLE_TOKENS = 1 << 15

_Shares = dict[tuple[str, str], float]
"""By the content of training and of validation tokens, the share of those that is in these."""


def vet_data(variants: Iterable[DataSettings]) -> tuple[str, ...]:
    """Refuses validation text that is degenerate or is in training, and returns any warnings."""
    shares: _Shares = {}
    return tuple(dict.fromkeys(warning for each in variants for warning in _vet(each, shares)))


def _vet(settings: DataSettings, shares: _Shares) -> Iterator[str]:
    corpus = open_corpus(settings)
    # A mixture's blend is made of its parts, which are vetted in its place.
    scored = {split.origin: split for split in corpus.validation.values() if split.origin.name}
    for split in scored.values():
        if not _set_version(split) and (fault := _degeneracy(split, corpus.train, settings)):
            raise UserError(
                f"data: the validation tokens of {split.origin} {fault}, so their loss would mean "
                "nothing; name ordinary text as data.validation, or mend the files"
            )
    for train in corpus.train:
        if not _set_version(train) and (share := _padded_share(train)) > 0.01:
            yield (
                f"About {share:.0%} of {train.origin} is padding. It is never scored, but it is "
                "trained on and counts as tokens; write the documents end to end to avoid that."
            )
    for train, split, share in _overlaps(corpus.train, list(scored.values()), settings, shares):
        found = f"{share:.0%} of the validation text of {split.origin} is in the training text of"
        if train.origin == split.origin and _set_version(train):
            yield (f"{found} that set; make it again with scaling data, in a new folder.")
            continue
        fix = "remove the copies"
        if _set_version(train) and _set_version(split) and not corpus.is_pairs:
            fix = f"make {train.origin.name} again with scaling data --validation {split.origin}"
        raise UserError(
            f"data: {found} {train.origin}, which would flatter larger runs; {fix}, name other "
            f"text as data.validation, or accept it with "
            f"max_overlap: {min(share + 0.01, 1):.2f} under data"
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


def _overlaps(
    sources: list[Split], scored: list[Split], settings: DataSettings, shares: _Shares
) -> Iterator[tuple[Split, Split, float]]:
    for train in sources if settings.max_overlap < 1 else ():
        # Since version 2, scaling data has dealt with a set's own validation text.
        is_clean = (_set_version(train) or 0) >= 2
        others = [split for split in scored if not (is_clean and split.origin == train.origin)]
        if new := [split for split in others if (train.content, split.content) not in shares]:
            spans = [span_hashes(split.stream, 0, FOREIGN_VALIDATION_TOKENS) for split in new]
            found = shares_found(spans, train.stream, train.origin / SPANS)
            shares |= zip([(train.content, split.content) for split in new], found, strict=True)
        for split in others:
            if (share := shares[train.content, split.content]) > settings.max_overlap:
                yield train, split, share
