"""The fitted constants as tables for a paper or a README."""

from collections.abc import Iterator, Mapping
from typing import Protocol

from scaling_laws.fitting.fitted import FittedLaw
from scaling_laws.wording import MARK

_GREEK = ("alpha", "beta", "gamma")
_LATEX_TEXT = {mark: f"\\{mark}" for mark in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "^": r"\textasciicircum{}",
    "~": r"\textasciitilde{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
}
_MARKDOWN_TEXT = {mark: f"\\{mark}" for mark in "\\`*[]<>|$"}


class HasLaws(Protocol):
    @property
    def laws(self) -> Mapping[str, FittedLaw]: ...


def constant_rows(law: FittedLaw) -> Iterator[tuple[str, str, str, str]]:
    """Each constant's name, value, and the ends of its 90% interval if it has one."""
    intervals = law.intervals
    for name, value in law.constants.items():
        ends = intervals.get(name) if name not in law.pinned else None
        low, high = (_number(end, 3) for end in ends) if ends else ("", "")
        yield name, _number(value, 5), low, high


def constants_markdown(fit: HasLaws) -> str:
    lines = [
        f"<!-- {MARK} -->",
        "",
        "| Law | Constant | Value | 90% interval |",
        "|---|---|--:|--:|",
    ]
    for name, law in fit.laws.items():
        title = _text(name, _MARKDOWN_TEXT) + (f": `{law.law.formula}`" if law.law.formula else "")
        for constant, value, low, high in constant_rows(law):
            lines.append(f"| {title} | {constant} | {value} | {low and f'{low} to {high}'} |")
            title = ""
    return "\n".join(lines) + "\n"


def constants_latex(fit: HasLaws) -> str:
    lines = [f"% {MARK}. Needs \\usepackage{{booktabs}}.", r"\begin{tabular}{lrr}", r"\toprule"]
    lines.append(r"Constant & Value & 90\% interval \\")
    for name, law in fit.laws.items():
        title = _text(name, _LATEX_TEXT) + (f": ${law.law.latex}$" if law.law.latex else "")
        lines += [r"\midrule", rf"\multicolumn{{3}}{{l}}{{{title}}} \\"]
        for constant, value, low, high in constant_rows(law):
            interval = low and f"${_scientific(low)}$ to ${_scientific(high)}$"
            lines.append(rf"${_symbol(constant)}$ & ${_scientific(value)}$ & {interval} \\")
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _number(value: float, digits: int) -> str:
    text = f"{value:.{digits}g}"
    if "e" not in text:
        return text
    mantissa, exponent = text.split("e")
    return f"{float(text):.0f}" if 0 <= int(exponent) < 5 else f"{mantissa}e{int(exponent)}"


def _scientific(number: str) -> str:
    mantissa, _, exponent = number.partition("e")
    return rf"{mantissa} \times 10^{{{exponent}}}" if exponent else number


def _symbol(name: str) -> str:
    letter, _, subscript = name.partition("_")
    letter = f"\\{letter}" if letter in _GREEK else letter
    return f"{letter}_{{{_text(subscript, _LATEX_TEXT)}}}" if subscript else letter


def _text(text: str, escapes: dict[str, str]) -> str:
    return " ".join(text.split()).translate(str.maketrans(escapes))
