"""Labels that keep apart the runs which follow different laws."""

import pandas as pd

from scaling_laws.arrays import levels
from scaling_laws.tables.columns import (
    GROUPINGS,
    is_bits_per_byte,
    is_sweep_table,
    leaf,
    named,
    plain,
)
from scaling_laws.tables.numbers import folded, texts


def grouping_columns(
    cells: pd.DataFrame,
    rows: pd.DataFrame,
    loss_column: str,
    group_column: str | None,
    x: str | None,
) -> tuple[list[str], list[str]]:
    """The columns whose values are fitted apart, and notes on any that only seemed to be."""
    columns, notes = list(cells.columns), []
    if group_column is None:
        chosen = [column for column in columns if plain(leaf(column)) in GROUPINGS]
        if is_sweep_table(columns):
            # In a sweep's mirror on W&B, `group` names the sweep and `recipe` the variant.
            chosen = [column for column in chosen if column in ("group", "recipe")]
        chosen = [column for column in chosen if not _follows_x(cells[column], rows, x)]
        chosen.sort(key=lambda column: plain(column) != "group")
        for column in [column for column in chosen if _names_a_scale(cells[column], rows)]:
            chosen.remove(column)
            if texts(cells[column]) != rows["run"].tolist():
                notes.append(
                    f"Each value of column {column} has a single size or budget, so it was not"
                    f' taken for a variant; --group-column "{column}" fits its values apart.'
                )
    elif group_column.lower() == "none":
        chosen = []
    else:
        chosen = [
            named(columns, name.strip(), "--group-column") for name in group_column.split(",")
        ]
    # Losses of different measures are different quantities, whatever the user asks for.
    measure = "byte_measure" if is_bits_per_byte(loss_column) else "measure"
    if (own := loss_column.replace("loss_", "measure_", 1)) != loss_column and own in columns:
        measure = own
    if measure in columns and not _follows_x(cells[measure], rows, x):
        chosen.append(measure)
    return list(dict.fromkeys(chosen)), notes


def without_setting(labels: pd.Series, setting: str) -> list[str]:
    """A sweep's labels, such as `context=32,norm=rms`, less the part about one setting."""
    return [
        ",".join(part for part in label.split(",") if not part.startswith(f"{setting}="))
        for label in texts(labels)
    ]


def _follows_x(column: pd.Series, rows: pd.DataFrame, x: str | None) -> bool:
    """Whether each value of the column goes with a single value of the law's variable."""
    if x is None:
        return False
    scored = rows["loss"].notna()
    labels = pd.Series(texts(column), rows.index)[scored]
    return labels.nunique() > 1 and rows.loc[scored, x].groupby(labels).nunique().max() == 1


def _names_a_scale(column: pd.Series, rows: pd.DataFrame) -> bool:
    """As `small`, `medium` and `large` do, and the names of single runs."""
    if plain(leaf(str(column.name))) in ("dataset", "corpus", "tokenizer"):
        return False
    usable = (rows[["params", "tokens", "loss"]] > 0).all(axis=1)
    labels = pd.Series(texts(column), rows.index)[usable]
    for amount in ("params", "tokens"):
        level = pd.Series(levels(rows.loc[usable, amount], 0.2), labels.index)
        if level.nunique() >= 3 and level.groupby(labels).nunique().max() == 1:
            return True
    return False


def group_labels(cells: pd.DataFrame, scored: pd.Series, group_column: str | None) -> list[str]:
    """A label for each row: its values in those of `cells` that tell the `scored` rows apart."""
    labels = pd.Series("", cells.index, dtype=object)
    for column in cells.columns:
        values = pd.Series(texts(cells[column]), cells.index, dtype=object)
        values = values.groupby(values.map(folded)).transform("first")
        if plain(column) not in ("group", plain(group_column or "")):
            if not (values[scored].groupby(labels[scored]).nunique() > 1).any():
                continue
            values = f"{column}=" + values
        labels = labels.where(labels == "", labels + ", ") + values
    return labels.tolist()
