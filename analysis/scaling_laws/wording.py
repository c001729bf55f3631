"""A result in words, once, for a terminal, a notebook and the report."""

import math
from dataclasses import dataclass, field
from html import escape
from typing import Any

from scaling_base.layout import format_table, wrapped
from scaling_base.quantities import format_quantity

MARK = "Made by scaling-lab"
"""A file that holds these words is one of ours, and so may be replaced."""
TextTable = list[list[str]]
_COUNTS = {"params_nonembedding": "non-embedding parameters", "params_total": "total parameters"}


@dataclass(frozen=True)
class Statement:
    headline: str
    facts: list[tuple[str, str]] = field(default_factory=list)
    """Labels and their values."""
    tables: list[TextTable] = field(default_factory=list)
    """Each with its header first."""
    notes: list[str] = field(default_factory=list)
    assumptions: list[str] = field(default_factory=list)

    def text(self) -> str:
        width = max((len(label) for label, _ in self.facts), default=0)
        facts = [wrapped(f"  {label.ljust(width)}  ", value) for label, value in self.facts]
        blocks = [
            "\n".join(wrapped("", line) for line in self.headline.splitlines()),
            "\n".join(facts),
            *(format_table(head, rows, "  ") for head, *rows in self.tables),
        ]
        for title, items in self._lists():
            blocks.append("\n".join([f"{title}:", *(wrapped("  - ", item) for item in items)]))
        return "\n\n".join(filter(None, blocks))

    def html(self) -> str:
        def each(tag: str, texts: list[str], style: str = "") -> str:
            return "".join(f"<{tag}{style}>{escape(text)}</{tag}>" for text in texts)

        left = ' style="text-align:left"'
        facts = (
            each("th", [label], left) + each("td", [value], left) for label, value in self.facts
        )
        tables = [[*facts]] if self.facts else []
        tables += [
            [each("th", head), *(each("td", r) for r in rows)] for head, *rows in self.tables
        ]
        return "".join(
            [
                f"<p><b>{escape(self.headline)}</b></p>",
                *(f"<table><tr>{'</tr><tr>'.join(rows)}</tr></table>" for rows in tables),
                *(f"<p>{title}:</p><ul>{each('li', items)}</ul>" for title, items in self._lists()),
            ]
        )

    def _lists(self) -> list[tuple[str, list[str]]]:
        lists = [("Take care", self.notes), ("Assumed", self.assumptions)]
        return [(title, items) for title, items in lists if items]


class Stated:
    """A result that prints itself and displays itself in a notebook."""

    def statement(self) -> Statement:
        raise NotImplementedError

    def summary(self) -> Any:
        raise NotImplementedError

    def describe(self) -> str:
        return self.statement().text()

    def __repr__(self) -> str:
        return self.describe()

    def _repr_html_(self) -> str:
        return self.statement().html()


def params_label(params_count: str) -> str:
    return _COUNTS.get(params_count, "parameters")


def loss_label(loss_name: str) -> str:
    return "Bits per byte" if loss_name == "bits_per_byte" else "Loss"


def format_flops(flops: float) -> str:
    digits, exponent = f"{flops:.2e}".split("e")
    return f"{digits.rstrip('0').rstrip('.')}e{int(exponent)}"


def format_loss(loss: float) -> str:
    return f"{loss:#.4g}" if math.isfinite(loss) else ""


def format_share(share: float) -> str:
    if not math.isfinite(share):
        return ""
    return "over 99%" if share > 0.99 else f"{share:.0%}"


def format_score(score: float) -> str:
    return f"{score:.1%}"


def format_times(ratio: float) -> str:
    rounded = float(f"{ratio:.2g}")
    return f"{rounded:,.0f}×" if 10 <= rounded < 1e7 else f"{format_quantity(rounded)}×"
