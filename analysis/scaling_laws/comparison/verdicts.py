"""Which of several variants wins, by how much compute, and at what scale."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from scaling_base.errors import UserError, suggest
from scaling_base.quantities import format_quantity
from scaling_laws.comparison.multipliers import BUDGETS, WIDEST, Trend, multipliers
from scaling_laws.design.identifiability import identifies_allocation
from scaling_laws.result import Fit
from scaling_laws.tables.selection import lost_runs
from scaling_laws.wording import Stated, Statement, format_flops, format_loss, loss_label

LEVEL = 0.95
_FEWEST_POINTS = 3
_END = 0.05
_SHOWN = slice(None, None, BUDGETS // 4)
_TOKENIZER_COLUMNS = ("tokenizer", "vocab", "vocab_size")


@dataclass(frozen=True, eq=False)
class Variant:
    name: str
    scale: pd.DataFrame
    """The baseline's flops and loss, and this variant's multiplier, low and high."""

    @property
    def middle(self) -> dict[Any, float]:
        return self.scale.iloc[len(self.scale) // 2].to_dict()

    @property
    def sides(self) -> np.ndarray:
        """For each budget: 1 where it surely wins, -1 where it surely loses, and else 0."""
        return ((self.scale["low"] > 1).astype(int) - (self.scale["high"] < 1)).to_numpy()

    @property
    def verdict(self) -> str:
        wins, loses = (self.sides > 0).any(), (self.sides < 0).any()
        return ("crossover" if loses else "better") if wins else "worse" if loses else "cannot tell"

    @property
    def crossover(self) -> dict[str, float] | None:
        """The FLOPs at which the winner changes, and the range in which neither surely wins."""
        if self.verdict != "crossover":
            return None
        sure = np.flatnonzero(self.sides)
        change = np.flatnonzero(np.diff(self.sides[sure]))[-1]
        between = self.scale.iloc[sure[change] : sure[change + 1] + 1]
        ratios = np.log(between["multiplier"].clip(1 / WIDEST, WIDEST))
        order = np.argsort(ratios.to_numpy())
        flops = between["flops"].to_numpy()
        at = np.exp(np.interp(0, ratios.to_numpy()[order], np.log(flops)[order]))
        return {"flops": float(at), "low": float(flops[0]), "high": float(flops[-1])}

    def rows(self) -> Iterator[list[str]]:
        for row in self.scale.assign(side=self.sides)[_SHOWN].to_dict("records"):
            verdict = {1: "better", 0: "cannot tell", -1: "worse"}[row["side"]]
            flops, loss = format_flops(row["flops"]), format_loss(row["loss"])
            yield [verdict, flops, loss, _times(row["multiplier"]), _interval(row)]

    def sentence(self, baseline: str) -> str:
        if crossover := self.crossover:
            larger = self.sides[np.flatnonzero(self.sides)[-1]] > 0
            above, below = (self.name, baseline) if larger else (baseline, self.name)
            at, low, high = map(format_flops, crossover.values())
            return f"{below} wins below about {at} FLOPs ({low} to {high}), and {above} above."
        row = self.middle
        size = (
            f"its compute multiplier is {_times(row['multiplier'])} ({_interval(row)}) at"
            f" {format_flops(row['flops'])} FLOPs"
        )
        if self.verdict == "cannot tell":
            return f"Cannot tell {self.name} from {baseline}: {size}."
        sure = self.scale["flops"][self.sides != 0]
        least, most = format_flops(sure.min()), format_flops(sure.max())
        span = f"at {least} FLOPs" if least == most else f"from {least} to {most} FLOPs"
        if len(sure) < len(self.scale):
            span += ", and we cannot tell elsewhere"
        return f"{self.name} is {self.verdict} than {baseline} {span}: {size}."


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Stated):
    baseline: str
    rivals: tuple[Variant, ...]
    loss_name: str
    notes: tuple[str, ...]

    def in_brief(self) -> str:
        words = {"cannot tell": "cannot be told apart", "crossover": "wins at some scales only"}
        verdicts = (
            f"{variant.name} {words.get(variant.verdict, f'is {variant.verdict}')}"
            for variant in self.rivals
        )
        return f"Against {self.baseline}: {'; '.join(verdicts)}."

    def summary(self) -> dict[str, Any]:
        rivals = [
            {"name": variant.name, "verdict": variant.verdict, **variant.middle}
            | {"crossover": variant.crossover, "scale": variant.scale[_SHOWN].to_dict("records")}
            for variant in self.rivals
        ]
        about = {"baseline": self.baseline, "loss_name": self.loss_name, "level": LEVEL}
        return about | {"rivals": rivals, "notes": list(self.notes)}

    def statement(self) -> Statement:
        header = ["FLOPs", loss_label(self.loss_name), "Multiplier", f"{LEVEL:.0%} interval"]
        tables = [
            [[f"{variant.name} against {self.baseline}", *header], *variant.rows()]
            for variant in self.rivals
        ]
        return Statement(
            "\n".join(variant.sentence(self.baseline) for variant in self.rivals),
            tables=tables,
            notes=list(self.notes),
            assumptions=[
                f"A multiplier of 2× reaches the loss of {self.baseline} on half of its FLOPs.",
                f"The intervals all hold together {LEVEL:.0%} of the time, so equal variants are"
                f" called different at most {1 - LEVEL:.0%} of the time.",
                "Nothing is said of budgets beyond those that both variants were run at.",
            ],
        )


def compare(fits: Mapping[str, Fit], baseline: str | None = None) -> Comparison:
    """Each variant against the `baseline`, which is the first unless named."""
    if len(fits) < 2:
        raise UserError(
            "there is only one variant; give another source, or name the column that tells variants"
            " apart with --group-column"
        )
    baseline = _named(baseline, fits) if baseline else next(iter(fits))
    for name, fit in fits.items():
        if fit.x:
            raise UserError(f"variants are compared by compute, which a law in {fit.x} lacks")
        _require_a_trend(name, fit.runs)
    fits = _on_one_measure(fits)
    rivals = []
    notes: list[str] = []
    for name in (name for name in fits if name != baseline):
        pair = {baseline: fits[baseline], name: fits[name]}
        first, second = (Trend(fit, _ratios(pair)) for fit in pair.values())
        level = 1 - (1 - LEVEL) / (len(fits) - 1)
        rivals.append(Variant(name, multipliers(first, second, _shared_budgets(pair), level)))
        notes += _notes(pair)
    if any(variant.verdict == "cannot tell" for variant in rivals):
        notes.append("More model sizes or seeds, the same for each variant, narrow the intervals.")
    loss_name = fits[baseline].loss_name
    return Comparison(baseline, tuple(rivals), loss_name, tuple(dict.fromkeys(notes)))


def _named(name: str, fits: Mapping[str, Fit]) -> str:
    matches = [name] if name in fits else [k for k in fits if k.rpartition("=")[2] == name]
    if len(matches) != 1:
        raise UserError(f"--baseline: there is no variant {name!r}; {suggest(name, fits)}")
    return matches[0]


def _require_a_trend(name: str, runs: pd.DataFrame) -> None:
    distinct = len(runs.drop_duplicates(["params", "tokens"]))
    if distinct < _FEWEST_POINTS or runs["flops"].max() < 2 * runs["flops"].min():
        raise UserError(
            f"{name} has {distinct} distinct finished runs; a comparison needs {_FEWEST_POINTS} or"
            " more, over a range of compute of 2× or more"
        )


def _on_one_measure(fits: Mapping[str, Fit]) -> Mapping[str, Fit]:
    """Losses per token where they are one quantity, and else bits per byte."""
    runs = pd.concat([fit.runs for fit in fits.values()])

    def differs(*columns: str) -> bool:
        return any(
            runs[column].replace("", None).nunique() > 1 for column in columns if column in runs
        )

    in_bits = {fit.loss_name == "bits_per_byte" for fit in fits.values()}
    same_measure = "measure" in runs and runs["measure"].notna().all() and not differs("measure")
    if same_measure and len(in_bits) == 1:
        return fits
    if differs("byte_measure"):
        raise UserError(
            "these variants were scored on different validation text or objectives, so their losses"
            " are different quantities; score them on one set (`validation` under `data`)"
        )
    if in_bits == {True}:
        return fits
    bits = pd.to_numeric(runs.reindex(columns=["bits_per_byte"])["bits_per_byte"], errors="coerce")
    chosen = len(in_bits) == 1 and all(fit.loss_name != "loss" for fit in fits.values())
    mixed = differs("measure", *_TOKENIZER_COLUMNS) or len(in_bits) > 1
    if (bits > 0).all() and (mixed or not chosen):
        return {
            name: replace(
                fit, runs=fit.runs.assign(loss=fit.runs["bits_per_byte"]), loss_name="bits_per_byte"
            )
            for name, fit in fits.items()
        }
    if mixed:
        raise UserError(
            "these variants have different tokenizers, so their losses per token cannot be"
            " compared; add a column bits_per_byte"
        )
    return fits


def _ratios(pair: Mapping[str, Fit]) -> tuple[float, float]:
    """The range of tokens per parameter that either variant tried.

    If one was trained at only one ratio, both variants are compared at that ratio.
    """
    for fit in pair.values():
        if not identifies_allocation(fit.runs):
            ratio = _usual_ratio(fit)
            return ratio, ratio
    ratios = pd.concat([fit.runs["tokens"] / fit.runs["params"] for fit in pair.values()])
    return ratios.min(), ratios.max()


def _usual_ratio(fit: Fit) -> float:
    return math.exp(np.log(fit.runs["tokens"] / fit.runs["params"]).mean())


def _shared_budgets(pair: Mapping[str, Fit]) -> np.ndarray:
    """The budgets that both variants span, less each end, where a law rests on few runs."""
    ends = [np.exp(np.log(fit.runs["flops"]).quantile([_END, 1 - _END])) for fit in pair.values()]
    least, most = max(map(min, ends)), min(map(max, ends))
    if least >= most:
        raise UserError(
            f"{' and '.join(pair)} share no range of compute: one thins out at {format_flops(most)}"
            f" and the other starts near {format_flops(least)}; add runs where they would overlap"
        )
    return np.geomspace(least, most, BUDGETS)


def _notes(pair: Mapping[str, Fit]) -> Iterator[str]:
    for name, fit in pair.items():
        if causes := lost_runs(fit.left_out):
            yield f"Left out of {name}: {causes}."
        if not identifies_allocation(fit.runs):
            yield (
                f"The runs of {name} cannot tell its compute-optimal allocation, so it is compared"
                f" as trained, at about {format_quantity(_usual_ratio(fit))} tokens per parameter."
            )
    runs = pd.concat([fit.runs for fit in pair.values()])
    if "seed" in runs and all(
        fit.runs.get("seed", runs["seed"]).nunique() == 1 for fit in pair.values()
    ):
        yield "Each variant has one seed, whose luck counts as the variant's. Add seeds to be sure."
    if "measure" not in runs or runs["measure"].isna().any():
        yield "Nothing here says how the runs were scored. They must share one validation set."


def _times(ratio: float) -> str:
    if ratio in (0, math.inf):
        return f"over {WIDEST}×" if ratio else f"under {1 / WIDEST}×"
    return f"{ratio:.2f}×" if 0.1 <= ratio < 10 else f"{ratio:.3g}×"


def _interval(row: Mapping[Any, float]) -> str:
    return f"{_times(row['low'])} to {_times(row['high'])}"
