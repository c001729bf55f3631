"""A design as text: sizes down the side, and tokens along the bottom."""

import math
from collections import Counter
from collections.abc import Iterable

from scaling_base.quantities import format_quantity

_WIDTH, _MOST_LINES = 64, 16


def draw_design(points: Iterable[tuple[float, float]], tokens_per_param: float) -> str:
    """`points` are (params, tokens). Each line also marks where its size's optimum is expected."""
    points = set(points)
    sizes = sorted({size for size, _ in points}, reverse=True)
    # Sizes within a tenth of each other share a line, and more of them do in a crowded design.
    band = max(1.1, (sizes[0] / sizes[-1]) ** (1 / (_MOST_LINES - 1)) * (len(sizes) > _MOST_LINES))
    line_of, top = {}, sizes[0]
    for size in sizes:
        line_of[size] = top = top if size * band > top else size
    least, most = (end(tokens for _, tokens in points) for end in (min, max))
    least, most = least / 1.3, most * 1.3

    def column(tokens: float) -> int:
        return round((_WIDTH - 1) * math.log(tokens / least) / math.log(most / least))

    marks = Counter((line_of[size], column(tokens)) for size, tokens in points)
    lines = [f"{'params':>7}"]
    for size in dict.fromkeys(line_of.values()):
        best = column(size * tokens_per_param)
        cells = ("o" if marks[size, x] else ":" if x == best else " " for x in range(_WIDTH))
        lines.append(f"{format_quantity(size):>7} |{''.join(cells)}".rstrip())
    axis, labels = ["-"] * _WIDTH, ""
    for tick in _ticks(least, most):
        axis[column(tick)] = "+"
        labels = labels.ljust(column(tick) - 1) + format_quantity(tick)
    key = f"o a run   : the expected optimum, {tokens_per_param:g} tokens per parameter"
    margin = " " * 9
    return "\n".join([*lines, f"{'+':>9}{''.join(axis)} tokens", margin + labels, margin + key])


def _ticks(least: float, most: float) -> list[float]:
    powers = range(math.floor(math.log10(least)), math.ceil(math.log10(most)) + 1)
    for digits in ((1,), (1, 3), (1, 2, 5), (1, 1.5, 2, 3, 5, 7)):
        ticks = [d * 10.0**p for p in powers for d in digits if least <= d * 10.0**p <= most]
        if len(ticks) > 2:
            break
    return ticks[:: math.ceil(len(ticks) / 9) or 1]
