"""What a careful colleague would point out about the runs, in plain words."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from scaling_base.layout import counted, some
from scaling_base.quantities import format_quantity
from scaling_laws.arrays import jumps, levels, robust_spread
from scaling_laws.design.identifiability import FEWEST_LEVELS, FEWEST_POINTS, SAME_LEVEL
from scaling_laws.fitting.fitted import FittedLaw, fit_law
from scaling_laws.forecast.backtest import scores
from scaling_laws.forecast.model import fit_forecast
from scaling_laws.laws.chinchilla import CHINCHILLA
from scaling_laws.laws.tuning import BATCH, LEARNING_RATE, best_settings, tuned_column
from scaling_laws.optimum.approaches import isoflop_optima
from scaling_laws.optimum.frontier import Frontier
from scaling_laws.result import Fit
from scaling_laws.tables import selection
from scaling_laws.tables.columns import ROLES
from scaling_laws.tables.selection import repeats_data

_FAR = 100
# Batches commonly rise in steps of 2 to 8 times, so only a larger jump counts.
_JUMPS = ((LEARNING_RATE, "learning rate", 1.4), (BATCH, "batch size", 10))


def diagnose(fit: Fit, trials: pd.DataFrame, x: str | None = None) -> list[str]:
    """`trials` are the runs with those that lost a tuning; `x` is a law's only variable."""
    if x:
        return [*_left_out(fit), *_other_variables(fit.runs, x), *_backtest(fit)]
    found = [*_left_out(fit), *_checkpoints(fit), *_repeats(fit), *_tuning_edges(trials)]
    found += _recipe_jumps(trials)
    if fit.refusal:
        found.append(f"No recommendation: {fit.refusal}.")
    found += _replicates(fit.runs)
    if law := fit.laws.get("muennighoff") or fit.laws.get("chinchilla"):
        predicted = law.predict(**{name: fit.runs.get(name, np.inf) for name in law.law.inputs})
        residuals = np.log(fit.runs["loss"] / predicted)
        found += [*_outliers(fit, residuals), *_hidden_groups(fit.runs, residuals)]
    if not fit.refusal:
        found += [*_size_edges(fit), *_flat_terms(fit), *_counts(fit)]
    return [*found, *_backtest(fit)]


def _left_out(fit: Fit) -> Iterator[str]:
    for _, rows in fit.left_out.groupby("reason", sort=False):
        reason = rows["reason"].iloc[0]
        if reason in selection.ROUTINE:
            yield f"Left out {counted(len(rows), 'row')} ({reason})."
        else:
            runs = rows["run"].unique()
            yield f"Left out {counted(len(runs), 'run')} ({reason}): {some(runs)}."
    yield from selection.remedies(fit.left_out)


def _checkpoints(fit: Fit) -> Iterator[str]:
    runs = fit.runs
    harm = "A checkpoint has not annealed, so its loss is above that of a run which ends there"
    if runs.empty or "final" in fit.loss_name.lower():
        return
    if "final" in runs:
        if not runs["final"].any():
            yield f"Every row is a mid-run checkpoint (final is false). {harm}."
    elif selection.earlier_in_run(runs).any() or ("step" in runs and _look_logged(runs)):
        yield (
            f"Some rows look like mid-run checkpoints: one model at several token counts. {harm}."
            " If they are, add a column final that is true for finished runs."
        )


def _look_logged(runs: pd.DataFrame) -> bool:
    """Whether the rows have one size, or come at the even steps at which trainers log."""
    gaps = runs["step"].groupby(runs["params"]).diff()
    even = (gaps > 0) & (gaps == gaps.groupby(runs["params"]).shift())
    return bool(runs["params"].std() < 0.01 * runs["params"].mean() or even.mean() > 0.5)


def _repeats(fit: Fit) -> Iterator[str]:
    repeated = fit.runs[repeats_data(fit.runs)]
    if len(repeated):
        epochs = format_quantity((repeated["tokens"] / repeated["unique_tokens"]).max())
        yield (
            f"Data is repeated in {counted(len(repeated), 'run')}, for up to {epochs} epochs."
            " The forecast and law muennighoff discount repeated tokens; the other laws"
            " count them as fresh. Predictions are for fresh data unless unique tokens are given."
        )


def _tuning_edges(trials: pd.DataFrame) -> Iterator[str]:
    for law, words, _ in _JUMPS:
        setting = tuned_column(law.output, trials)
        best = best_settings(trials, setting).query("tried >= 3")
        if len(edge := best[best["edge"] != ""]):
            names = (selection.describe_run(run) for _, run in edge.iterrows())
            yield (
                f"The best {words} is at the edge of those tried, so a better one may lie beyond"
                f" it, for {some(names)}."
            )
        if setting == "batch_size" and len(best):
            yield "The batch law is in the table's own unit; a column batch_tokens gives tokens."


def _recipe_jumps(trials: pd.DataFrame) -> Iterator[str]:
    """An untuned setting should follow a smooth rule of scale, or the law takes in its jump."""
    for law, words, least in _JUMPS:
        if (setting := tuned_column(law.output, trials)) not in trials:
            continue
        untuned = trials.groupby("cell")[setting].transform("nunique") == 1
        runs = trials[untuned & (trials["reason"] == "") & (trials[setting] > 0)]
        if jump := _jump(runs[["params", "tokens", setting]].astype(float), setting, least):
            yield (
                f"The {words} jumps from {jump}, which follows no smooth rule of scale. The law"
                " takes the effect of that change for an effect of scale. Train with one rule, or"
                f" fit each value apart with --group-column {setting}."
            )


def _jump(runs: pd.DataFrame, setting: str, least: float) -> str | None:
    """Where the setting changes `least` times more than the trend on either side explains."""
    if runs[setting].nunique() < 2:
        return None
    logs = np.log(runs.to_numpy())
    scale = np.c_[np.ones(len(logs)), logs[:, :2]]
    if np.abs(scale @ np.linalg.lstsq(scale, logs[:, 2], None)[0] - logs[:, 2]).max() < 0.03:
        return None
    for axis in ("params", "tokens"):
        by_level = runs.groupby(levels(runs[axis], SAME_LEVEL))
        if (by_level[setting].max() > 1.1 * by_level[setting].min()).any():
            continue
        steps = by_level.median()
        apart, change = np.diff(np.log(steps[[axis, setting]]), axis=0).T
        # A rule may bend, as the default recipe does, to a slope a few times its neighbour's.
        excess = np.abs(jumps(apart, change, bend=4))
        if len(steps) < FEWEST_LEVELS or excess.max() < np.log(least):
            return None
        return " to ".join(
            f"{format_quantity(step[setting])} at {format_quantity(step[axis])} {axis}"
            for _, step in steps.iloc[excess.argmax() :][:2].iterrows()
        )
    return None


def _replicates(runs: pd.DataFrame) -> Iterator[str]:
    """Rows of one size and budget should differ by no more than seeds do."""
    if runs.empty:
        return
    keys = [runs[name] for name in ("params", "tokens", "width", "unique_tokens") if name in runs]
    spreads = np.log(runs["loss"]).groupby(keys, dropna=False).std().dropna()
    if len(spreads) > 1 and spreads.median() > 0.02:
        yield (
            f"Runs of the same size and budget differ by {spreads.median():.1%}, which is much for"
            " seeds. If they mix corpora or variants, keep those apart with --group-column."
        )


def _other_variables(runs: pd.DataFrame, x: str) -> Iterator[str]:
    """A law in one variable takes whatever else differs between the runs for noise."""
    spreads = np.log(runs["loss"]).groupby(runs[x]).std().dropna()
    if len(spreads) > 1 and spreads.median() > 0.02:
        yield (
            f"Runs with the same {x} differ by {spreads.median():.1%}, which is much for seeds."
            " If something else differs too, fix it with --where, or fit its values apart with"
            " --group-column."
        )


def _outliers(fit: Fit, residuals: pd.Series) -> Iterator[str]:
    wild = residuals[residuals.abs() > max(6 * robust_spread(residuals), 0.05)]
    if wild.empty:
        return
    worst = wild.abs().sort_values(ascending=False, kind="stable").index
    names = (
        f"{selection.describe_run(fit.runs.loc[row])} {np.expm1(wild[row]):+.0%}" for row in worst
    )
    message = f"Outliers, far from the law but still fitted: {some(names)}."
    rest = fit.runs.drop(wild.index)
    law = fit.laws.get("chinchilla")
    if law and "muennighoff" not in fit.laws and len(rest) >= FEWEST_POINTS:
        without = fit_law(CHINCHILLA, rest, {name: law.constants[name] for name in law.pinned})
        message += f" Chinchilla's {_exponents(law)} would be {_exponents(without)} without them."
    yield f'{message} To leave one out: --where "run!={fit.runs.loc[worst[0], "run"]}".'


def _exponents(law: FittedLaw) -> str:
    return f"alpha {law.constants['alpha']:.3f} and beta {law.constants['beta']:.3f}"


def _hidden_groups(runs: pd.DataFrame, residuals: pd.Series) -> Iterator[str]:
    """Columns whose values share sizes, and yet sit on different sides of the law."""
    for column in runs.columns.difference([*ROLES, "loss", "group", "derived"]):
        labels = runs[column]
        count = labels.nunique()
        if not 1 < count <= min(8, len(runs) / 4):
            continue
        follows_size = labels.groupby(runs["params"]).nunique().median() < 2
        if follows_size and pd.api.types.is_numeric_dtype(labels):
            continue
        means = residuals.groupby(labels).transform("mean")
        gap, within = means.max() - means.min(), (residuals - means).std()
        if gap > 0.005 and means.std() > max(0.7, 4 * np.sqrt(count / len(runs))) * within:
            yield (
                f"Runs were pooled although their loss differs by {gap:.1%} with column {column};"
                f' fit them apart with --group-column "{column}".'
            )


def _size_edges(fit: Fit) -> Iterator[str]:
    flops = fit.runs["flops"].max()
    best = float(fit.frontier().best_params(flops))
    ratio, ratios = fit.cost.tokens(best, flops) / best, fit.runs["tokens"] / fit.runs["params"]
    if not ratios.min() / 1.25 <= ratio <= ratios.max() * 1.25:
        yield (
            f"The optimum is beyond the grid's edge: about {format_quantity(float(ratio))} tokens"
            f" per parameter, where the runs have {ratios.min():.3g} to {ratios.max():.3g}. Add"
            f" {'smaller models on more' if ratio > ratios.max() else 'larger models on fewer'}"
            " tokens."
        )
    points = fit.isoflop_points[~fit.isoflop_points["interpolated"]]
    profiles = isoflop_optima(points[points.groupby("budget")["params"].transform("size") > 3])
    edge = profiles[profiles["at_edge"].astype(bool)]
    if len(edge):
        budgets = some(map(format_quantity, edge["flops"]))
        yield (
            f"In {len(edge)} of {len(profiles)} IsoFLOP profiles the best size is at the edge of"
            f" the grid, so that approach skips them (FLOPs: {budgets})."
        )


def _flat_terms(fit: Fit) -> Iterator[str]:
    law = fit.laws.get("chinchilla")
    if law and law.constants["E"] == 0 and "E" not in law.pinned:
        yield "The runs show no irreducible loss: Chinchilla's E is at its bound of 0."


def _counts(fit: Fit) -> Iterator[str]:
    """How far the best size moves when parameters are counted another way."""
    runs = fit.runs
    flops = _FAR * runs["flops"].max()
    for column in ("params_nonembedding", "params_total"):
        if column not in runs or not (runs[column] > 0).all():
            continue
        if np.abs(np.log(runs[column] / runs["params"])).max() < 0.02:
            continue
        budgets, sizes, exponents = flops * np.array([1 / _FAR, 1]), [], []
        for size in (runs["params"], runs[column]):
            surface = fit_forecast(runs.assign(params=size), draws=0, repeats=fit.forecast.repeats)
            best = Frontier(surface).best_params(budgets)
            exponents.append(np.log(best[1] / best[0]) / np.log(_FAR))
            sizes.append(format_quantity(best[1]))
        yield (
            f"The count of parameters matters. At 6ND, counting {fit.params_count} gives a best"
            f" size that grows as C^{exponents[0]:.2f}, to {sizes[0]} at"
            f" {flops:.2g} FLOPs; counting {column} gives C^{exponents[1]:.2f} and"
            f" {sizes[1]} (--count {column.removeprefix('params_')})."
        )


def _backtest(fit: Fit) -> Iterator[str]:
    if fit.backtest.empty:
        if fit.surfaces:
            yield "There are too few small runs for a backtest, so the forecast is untested here."
        return
    for score in scores(fit.backtest).query("law == 'forecast'").to_dict("records"):
        if score["coverage"] < 0.5 and score["error"] > 0.02:
            yield (
                f"In the backtest at {score['reach']}x the forecast missed by {score['error']:.1%},"
                " mostly outside its intervals. Small runs may not behave like large ones here."
            )
