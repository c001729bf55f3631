"""Finds the padding in other tools' token files, which do not say what their padding id is."""

from collections.abc import Sequence

import numpy as np

from scaling.data.tokens.shards import Shard
from scaling.data.tokens.vocabulary import Vocabulary

_LONG_RUN = 8
_LONGEST_RUN_OF_TEXT = 256
_CANDIDATES = 8
"""So many of the ids that repeat most are tried as the padding id."""
_BLOCK_TOKENS = 1 << 12


def without_end_padding(shards: list[Shard]) -> list[Shard]:
    """If nothing would be left, they stay as they are."""
    trimmed = [shard.part(0, _unpadded_tokens(shard)) for shard in shards]
    return [shard for shard in trimmed if shard.tokens] or shards


def _unpadded_tokens(shard: Shard) -> int:
    last = shard.read(max(0, shard.tokens - _LONG_RUN), _LONG_RUN)
    if len(last) < _LONG_RUN or (last != last[0]).any():
        return shard.tokens
    # The steps back grow, since a file that was made too large may be nearly all padding.
    stop, step = shard.tokens, _BLOCK_TOKENS
    while stop:
        start = max(0, stop - step)
        text = np.flatnonzero(shard.read(start, min(_BLOCK_TOKENS, stop)) != last[0])
        if not len(text):
            stop, step = start, step + step // 4
        elif step > _BLOCK_TOKENS:
            step = _BLOCK_TOKENS
        else:
            return start + int(text[-1]) + 1
    return 0


def without_padding(shards: Sequence[Shard], vocabulary: Vocabulary) -> Sequence[Shard]:
    """The stretches of text in shards that are small enough to read whole.

    If nothing would be left, they stay as they are.
    """
    if not shards:
        return shards
    arrays = [shard.read(0, shard.tokens) for shard in shards]
    is_text = ~_is_padding(np.concatenate(arrays), vocabulary)
    masks = np.split(is_text, np.cumsum([len(ids) for ids in arrays[:-1]], dtype=int))
    return [
        shard.part(start, stop)
        for shard, mask in zip(shards, masks, strict=True)
        for start, stop in _stretches(mask).tolist()
    ] or shards


def _stretches(mask: np.ndarray) -> np.ndarray:
    """[stretches, 2]: the start and stop of each run of true values."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def _is_padding(ids: np.ndarray, vocabulary: Vocabulary) -> np.ndarray:
    padding = np.zeros(len(ids), bool)
    # Looking four ids back also finds empty documents, as a start and an end token in turn.
    cycles = _stretches(ids[4:] == ids[:-4])
    for start, stop in cycles[cycles[:, 1] - cycles[:, 0] >= _LONGEST_RUN_OF_TEXT]:
        padding[start : stop + 4] = True
    repeats = np.r_[False, ids[1:] == ids[:-1]]
    tokens, counts = np.unique(ids[repeats], return_counts=True)
    for token in tokens[np.argsort(-counts, kind="stable")[:_CANDIDATES]]:
        if _pads(token, is_token := ids == token, vocabulary):
            padding |= is_token & (repeats | np.roll(repeats, -1))
    if vocabulary.end_of_text is not None:  # Where it pads too, the first of a run ends a document.
        padding &= repeats | (ids != vocabulary.end_of_text)
    return padding


def _pads(token: int, is_token: np.ndarray, vocabulary: Vocabulary) -> bool:
    """Text repeats tokens too, as in indentation, but in short runs that fill no rows."""
    runs = _stretches(is_token)
    lengths = runs[:, 1] - runs[:, 0]
    is_special = token < 4 or token >= 0.99 * vocabulary.size or token == vocabulary.end_of_text
    is_common = lengths.sum() > len(is_token) / 200
    if is_common and np.median(lengths) >= (3 if is_special else 2 * _LONG_RUN):
        return True
    return any(_fill_rows(edges) for least in (2, _LONG_RUN) for edges in runs[lengths >= least].T)


def _fill_rows(edges: np.ndarray) -> bool:
    """Whether nearly all lie a multiple of one row's length apart."""
    gaps = np.diff(edges)
    if len(gaps) < 8:
        return False
    row = int(np.median(np.gcd(np.gcd(gaps[2:], gaps[1:-1]), gaps[:-2])))
    return row >= 8 and (gaps % row == 0).mean() > 0.8
