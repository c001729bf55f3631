"""How to read a table. Light to import, since every command declares these."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

Sizes = str | Path | Mapping[str, float | str]


@dataclass(frozen=True)
class TableOptions:
    """Columns are named in any letter case; those left unset are recognised by their names."""

    params_column: str | None = None
    tokens_column: str | None = None
    """A column, or a product of columns and numbers such as `steps*batch*2048`."""
    flops_column: str | None = None
    """`none` ignores the table's FLOPs."""
    loss_column: str | None = None
    group_column: str | None = None
    """Fit each value of this column apart; `none` pools the rows."""
    where: Sequence[str] | Mapping[str, object] = ()
    """Conditions such as `group=c4`, `run!=broken` or `params<1B`."""
    count: str | None = None
    """Which parameters to count: `params`, `nonembedding` or `total`."""
    sheet: str | None = None
    x: str | None = None
    """The one variable of the law. The table then needs only this column and a loss."""
    sizes: Sizes | None = None
    """Each run's parameter count by its name, or a table of `run` and any columns to add."""
    finished: Sequence[str] = ()
    """Further states that mean a finished run."""
