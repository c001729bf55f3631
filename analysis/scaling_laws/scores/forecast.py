"""A benchmark score for runs not yet trained: the forecast of their loss, through the link."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from scaling_base.errors import UserError
from scaling_base.layout import counted, some
from scaling_base.quantities import format_quantity
from scaling_laws.arrays import Array, interval_of
from scaling_laws.forecast.surface import Surface
from scaling_laws.optimum.frontier import MOST_FLOPS, Frontier
from scaling_laws.scores.columns import find_chance, parse_score, read_scores, score_column
from scaling_laws.scores.link import PRIOR, Link, LinkPrior, fit_link
from scaling_laws.wording import format_flops, format_loss, format_score, format_times

FEWEST_SCORES = 4
COLUMNS = ["score", "score_low", "score_high"]
_POINTS_AT_ONCE = 250
_FACTORS = np.array([3, 10, 30, 100, 300, 1000])
_STRAY = 0.12


@dataclass(frozen=True, eq=False)
class ScoreForecast:
    column: str
    runs: pd.DataFrame
    """Those that the link was fitted to, each with its `score` as a fraction."""
    link: Link
    surface: Surface
    assumption: str
    warnings: tuple[str, ...]

    def predict(self, points: pd.DataFrame) -> pd.DataFrame:
        """For each row of the law's inputs: the score of one new run, and its 90% interval."""
        found = np.empty((len(points), len(COLUMNS)))
        for first in range(0, len(points), _POINTS_AT_ONCE):
            rows = slice(first, first + _POINTS_AT_ONCE)
            inputs = {
                name: points[name].to_numpy(float)[rows]
                for name in (*self.surface.inputs, "unique_tokens")
                if name in points
            }
            loss, draws = self.surface.loss(**inputs), self.surface.draws(**inputs)
            found[rows] = np.transpose(self.link.predict(loss, draws))
        return pd.DataFrame(found, points.index, COLUMNS).assign(
            score_predictable=self.link.rises,
            score_note=" ".join(self.notes),
            score_assumption=self.assumption,
        )

    def at(self, params: float, tokens: float, unique_tokens: float | None) -> dict[Any, Any]:
        point = {"params": params, "tokens": tokens, "unique_tokens": unique_tokens}
        return self.predict(pd.DataFrame([point])).to_dict("records")[0]

    @property
    def notes(self) -> list[str]:
        return [*([] if self.link.rises else [f"{self._unpredictable}."]), *self.warnings]

    def loss_for(self, score: float, frontier: Frontier) -> float:
        """The loss at which a run is as likely to reach the score as to miss it."""
        link, wanted = self.link, f"{format_score(score)} on {self.column}"
        if not link.rises:
            raise UserError(self._unpredictable)
        if score <= (least := float(link.score(self.runs["loss"].max()))):
            raise UserError(
                f"{wanted} needs no more than the worst of these runs, at {format_score(least)};"
                " choose a higher --target-score"
            )
        if score >= (most := float(link.score(frontier.best_loss(MOST_FLOPS / 1e3)))):
            raise UserError(
                f"{wanted} is out of reach: going by these runs, no budget within the limits is"
                f" likely to get above {format_score(most)}; choose a lower --target-score"
            )
        return link.loss_for(score)

    def flops_range(self, score: float, frontier: Frontier) -> tuple[float, float]:
        """The 90% interval of the compute that reaches the score, which may be infinite."""
        losses = self.link.losses_for(score).clip(self.link.losses[-1])
        if self.surface.size > 1:
            frontier, losses = replace(frontier, each=True), np.resize(losses, self.surface.size)
        least, most = map(float, interval_of(frontier.budget_for(losses)))
        return least, most if most < MOST_FLOPS / 1e3 else math.inf

    @cached_property
    def _unpredictable(self) -> str:
        link, inputs = self.link, self.surface.inputs
        best = self.runs.iloc[int(self.runs["loss"].argmin())]
        larger = {name: best[name] * _FACTORS ** (1 / len(inputs)) for name in inputs}
        curves = link.each(np.r_[best["loss"], self.surface.loss(**larger)][None])
        risen = curves[:, 1:] - curves[:, :1].clip(link.chance) > 2 * link.visible
        # Were the task never to rise, no scale would tell; the question is when it would, if so.
        shown = risen[risen.any(axis=1)].sum(axis=0) >= risen.any(axis=1).sum() / 2
        step = int(shown.argmax()) if shown.any() else -1
        run = " and ".join(f"{format_quantity(larger[name][step])} {name}" for name in inputs)
        if self.surface.allocates:
            run += f" ({format_flops(best['flops'] * _FACTORS[step])} FLOPs)"
        level = float(link.score(best["loss"]))
        state = (
            f"have not clearly left chance, {format_score(link.chance)}"
            if level < link.chance + 3 * link.visible
            else f"stay near {format_score(level)} as their loss falls"
        )
        return (
            f"{self.column} is unpredictable from these runs, which {state}. Score a run of about"
            f" {run}, {format_times(_FACTORS[step])} the best one so far, to tell whether it rises"
        )


def fit_scores(
    runs: pd.DataFrame,
    surface: Surface,
    name: str,
    chance: float | str | None = None,
    prior: LinkPrior = PRIOR,
) -> ScoreForecast:
    """Links column `name` of the fitted `runs` to their loss, which `surface` forecasts."""
    column = score_column(runs, name)
    scored = runs.assign(score=read_scores(runs, column)).dropna(subset="score")
    if len(scored) < FEWEST_SCORES:
        raise UserError(
            f"column {column} has a score for {counted(len(scored), 'fitted run')}, and a forecast"
            f" needs {FEWEST_SCORES}"
        )
    scored = scored.sort_values(["loss", "score"], ascending=[False, True])
    strays = _strays(scored["score"].to_numpy())
    names, scored = scored.loc[strays, "run"], scored[~strays]
    losses, scores = scored["loss"].to_numpy(float), scored["score"].to_numpy()
    _require_a_score(column, losses, scores)
    if chance is None:
        chance, origin = find_chance(runs, column, scores)
    else:
        chance, origin = parse_score(chance, "--chance"), "as given"
    if scores.max() < chance - _STRAY:
        raise UserError(
            f"every score of {column} is far below a chance of {format_score(chance)}, {origin};"
            " give the right one with --chance"
        )
    assumption = (
        f"{column} follows the loss as it does in {counted(len(scored), 'run')}, down to a loss of"
        f" {format_loss(losses.min())}. Chance is {format_score(chance)}, {origin}."
    )
    stray = f"Scores far from those at nearby losses were left out: {some(names)}."
    link = fit_link(losses, scores, chance, prior)
    return ScoreForecast(column, scored, link, surface, assumption, (stray,) if len(names) else ())


def describe_score(row: dict[Any, Any]) -> str:
    """A row of `ScoreForecast.predict` in words."""
    score, low, high = (format_score(row[name]) for name in COLUMNS)
    return f"{score if row['score_predictable'] else 'unpredictable'} (90%: {low} to {high})"


def _strays(scores: Array) -> NDArray[np.bool_]:
    """Given from the worst loss to the best, which scores lie far outside all their neighbours'.

    A failed evaluation does. The best run may lie far above, and the worst far below.
    """
    padded = np.pad(scores, 3, constant_values=np.nan)
    neighbours = np.delete(sliding_window_view(padded, 7), 3, axis=1)
    below = scores < np.nanmin(neighbours, axis=1) - _STRAY
    above = scores > np.nanmax(neighbours, axis=1) + _STRAY
    below[0] = above[-1] = False
    return (below | above) & (len(scores) >= 2 * FEWEST_SCORES)


def _require_a_score(column: str, losses: Array, scores: Array) -> None:
    if np.ptp(losses) == 0:
        raise UserError(f"the runs with a score in {column} all have one loss; score others too")
    # A task at chance may drift down a little, as models stop favouring one answer.
    fall = np.polyfit(losses, scores, 1)[0] * np.ptp(losses)
    if fall > _STRAY and pd.Series(losses).rank().corr(pd.Series(scores).rank()) > 0.85:
        raise UserError(
            f"{column} falls as the runs get better, and a score must rise. For an error rate, give"
            " 1 less it; for a loss, use --loss-column"
        )
