"""Finds the padding in other tools' token files, which do not say what their padding id is."""

from collections.abc import Iterator, Sequence

import numpy as np

from scaling.data.tokens.shards import Shard

_LONG_RUN = 8
_LONGEST_RUN_OF_TEXT = 256
_BLOCK_TOKENS = 1 << 12


def without_end_padding(shards: list[Shard]) -> list[Shard]:
    """If nothing would be left, they stay as they are."""
    trimmed = [shard.part(0, _end_of_text(shard)) for shard in shards]
    return [shard for shard in trimmed if shard.tokens] or shards


def _end_of_text(shard: Shard) -> int:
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


def without_padding(shards: Sequence[Shard], end_of_text: int | None) -> Sequence[Shard]:
    """The stretches of text in shards that are small enough to read whole.

    If nothing would be left, they stay as they are.
    """
    if not shards:
        return shards
    arrays = [shard.read(0, shard.tokens) for shard in shards]
    is_text = ~_is_padding(np.concatenate(arrays), end_of_text)
    masks = np.split(is_text, np.cumsum([len(ids) for ids in arrays[:-1]], dtype=int))
    return [
        shard.part(start, stop)
        for shard, mask in zip(shards, masks, strict=True)
        for start, stop in _stretches(mask).tolist()
    ] or shards


def _stretches(mask: np.ndarray) -> np.ndarray:
    """[stretches, 2]: the start and stop of each run of true values."""
    return np.flatnonzero(np.diff(mask, prepend=False, append=False)).reshape(-1, 2)


def _is_padding(ids: np.ndarray, end_of_text: int | None) -> np.ndarray:
    starts, stops = _stretches(ids[1:] == ids[:-1]).T
    stops = stops + 1
    repeated = ids[starts]
    padded = stops - starts >= np.where(repeated == end_of_text, _LONG_RUN, _LONGEST_RUN_OF_TEXT)
    for token in _padding_ids(ids, starts, stops):
        padded |= repeated == token
    # Where the end token pads too, the first of a run ends a document.
    starts = starts + (repeated == end_of_text)
    steps = np.zeros(len(ids) + 1, np.int8)
    steps[starts[padded]] += 1
    steps[stops[padded]] -= 1
    return steps.cumsum(dtype=np.int8)[:-1] > 0


def _padding_ids(ids: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> Iterator[int]:
    """Text repeats tokens too, as in indentation, but in short runs that fill no rows."""
    tokens, counts = np.unique(ids[starts], return_counts=True)
    for token in tokens[np.argsort(-counts)[:8]]:
        ours = ids[starts] == token
        lengths = np.diff(_stretches(ids == token))
        is_mostly_long = lengths.mean() >= 2 * _LONG_RUN and lengths.sum() > len(ids) / 200
        selections = ours, ours & (stops - starts >= _LONG_RUN)
        edges = (side[chosen] for side in (starts, stops) for chosen in selections)
        if is_mostly_long or any(map(_fill_rows, edges)):
            yield token


def _fill_rows(edges: np.ndarray) -> bool:
    """Whether nearly all lie a multiple of one row's length apart."""
    gaps = np.diff(edges)
    if len(gaps) < 8:
        return False
    row = int(np.median(np.gcd(np.gcd(gaps[2:], gaps[1:-1]), gaps[:-2])))
    return row >= 8 and (gaps % row == 0).mean() > 0.8
