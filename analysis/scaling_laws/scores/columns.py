"""A column of scores as fractions, and the score that guessing gets."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd

from scaling_base.errors import UserError, suggest
from scaling_base.quantities import parse_quantity
from scaling_laws.arrays import Array
from scaling_laws.tables.columns import plain
from scaling_laws.tables.numbers import numbers, texts

# A name is matched by whole words, with or without the gaps between them. The longest wins.
_BENCHMARKS = {
    0: "lambada triviaqa naturalquestions nq nqopen squad coqa drop gsm8k humaneval mbpp jeopardy",
    1 / 10: "mmlupro",
    1 / 5: "commonsenseqa csqa mathqa",
    1 / 4: "hellaswag swag mmlu cmmlu ceval arceasy arcchallenge arce arcc openbookqa obqa sciq"
    " race logiqa gpqa medmcqa medqa belebele",
    1 / 3: "socialiqa siqa anli mnli xnli",
    1 / 2: "piqa winogrande winograd wsc wsc273 boolq copa xcopa storycloze rte wic blimp",
}
_KNOWN_CHANCE = {name: chance for chance, names in _BENCHMARKS.items() for name in names.split()}
_METRIC = re.compile(r"(^|_)(acc|accuracy|score|em|exact_match|f1|pass_(at_)?\d+)(_|$)")
_LOSS = re.compile(r"(^|_)(loss|bpb|bits_per_byte|ppl|perplexity)(_|$)")
_NO_SCORE = re.compile(r"(^|_)(stderr|std|grad|steps)(_|$)")
# Models that favour one answer can score this far below chance.
_MOST_BELOW_CHANCE = 0.15


def is_about_scores(column: str) -> bool:
    """Whether the name is that of a benchmark's score, or of its chance."""
    name = plain(column)
    named = _METRIC.search(name) or name.startswith("chance") or _known_chance(name) is not None
    return bool(named) and not (_LOSS.search(name) or _NO_SCORE.search(name))


def score_column(runs: pd.DataFrame, name: str) -> str:
    """The column that the user means, who may give only the task's name."""
    columns = list(map(str, runs.columns))
    if _LOSS.search(plain(name)):
        raise UserError(f"--score: {name} is a loss, and no score; fit it with --loss-column")
    if name in columns:
        return name
    for wanted in (plain(name), f"acc_{plain(name)}"):
        if found := [column for column in columns if plain(column) == wanted]:
            return found[0]
    choices = list(filter(is_about_scores, columns))
    raise UserError(
        f"--score: the runs have no column {name!r}"
        + (f"; {suggest(name, choices)}" if choices else "")
        + ". `scaling evaluate` scores a sweep, and a saved fit keeps a column of any name if it"
        " is made with `scaling fit --score COLUMN`"
    )


def read_scores(runs: pd.DataFrame, column: str) -> Array:
    """Fractions, with NaN for blanks. A column is in percent if it says so, or goes above 1."""
    cells, percent = runs[column], bool(re.search(r"%|percent|(^|_)pct", column.lower()))
    if not pd.api.types.is_numeric_dtype(cells):
        percent |= "%" in "".join(texts(cells))
        cells = pd.Series([cell.removesuffix("%").strip() for cell in texts(cells)])
    scores, unreadable = numbers(cells, ".")
    if len(wrong := [*unreadable, *np.flatnonzero((scores < 0) | (scores > 100))]):
        raise UserError(
            f"column {column} holds {texts(runs[column])[wrong[0]]!r} for"
            f" {runs['run'].iloc[wrong[0]]}; a score is a fraction or a percentage"
        )
    low, high = scores[(scores > 0) & (scores <= 1)], scores[scores > 1]
    if len(low) and len(high) and np.median(low) > 0.15 and high.min() > 15:
        raise UserError(
            f"column {column} mixes fractions and percentages, such as {low[0]:g} and {high[0]:g};"
            " write them all one way"
        )
    return scores / 100 if percent or len(high) else scores


def parse_score(value: float | str, flag: str) -> float:
    """A fraction from `0.25`, `25`, `25%` or `1/4`."""
    text = str(value).strip()
    with suppress(UserError, ZeroDivisionError):
        above, _, below = text.removesuffix("%").partition("/")
        number = parse_quantity(above) / parse_quantity(below or 1)
        number /= 100 if number > 1 or text.endswith("%") else 1
        if 0 <= number < 1:
            return number
    raise UserError(f"{flag}: {text} is not a score from 0 to below 1; write it like 0.25 or 25%")


def find_chance(runs: pd.DataFrame, column: str, scores: Array) -> tuple[float, str]:
    """Chance, and where it comes from: the table, the benchmark's name, or the lowest scores."""
    task = re.sub(r"^(acc_norm|acc)_", "", plain(column))
    for own in (name for name in runs.columns if plain(str(name)) == f"chance_{task}"):
        if np.isfinite(stated := read_scores(runs, own)).any():
            return parse_score(float(np.nanmedian(stated)), own), f"from column {own}"
    lowest = float(np.quantile(scores, 0.1))
    # A benchmark of choices may also be scored on free text, where guessing gets nothing.
    if (known := _known_chance(task)) is not None and lowest > known - _MOST_BELOW_CHANCE:
        return known, "as usual for this benchmark; --chance sets another"
    usual = max(chance for chance in _BENCHMARKS if chance <= lowest + 0.02)
    return usual, "going by the lowest scores; --chance sets the true one"


def _known_chance(name: str) -> float | None:
    words = name.split("_")
    phrases = (
        "".join(words[first : first + count])
        for count in (3, 2, 1)
        for first in range(len(words) - count + 1)
    )
    return next((_KNOWN_CHANCE[phrase] for phrase in phrases if phrase in _KNOWN_CHANCE), None)
