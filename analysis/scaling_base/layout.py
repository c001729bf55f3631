"""Plain text for a terminal."""

import textwrap
from collections.abc import Iterable, Sequence

WIDTH = 100


def format_table(headers: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> str:
    """The first column to the left, the others to the right."""
    cells = [list(headers), *([str(cell) for cell in row] for row in rows)]
    first, *others = (max(map(len, column)) for column in zip(*cells, strict=True))
    lines = ("  ".join([row[0].ljust(first), *map(str.rjust, row[1:], others)]) for row in cells)
    return "\n".join((indent + line).rstrip() for line in lines)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def some(names: Iterable[object], most: int = 6) -> str:
    """The first few of the names, and how many more there are."""
    names = list(names)
    more = f"; and {len(names) - most:,} more" if len(names) > most else ""
    return "; ".join(map(str, names[:most])) + more


def wrapped(lead: str, text: str) -> str:
    """A paragraph that hangs from `lead`. Names and flags stay whole."""
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=lead,
        subsequent_indent=" " * len(lead),
        break_long_words=False,
        break_on_hyphens=False,
    )
