"""Which rows of a table are finished, comparable runs, and why the others are not."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from scaling_base.quantities import format_quantity
from scaling_laws.arrays import levels
from scaling_laws.design.identifiability import FEWEST_LEVELS, identifies_allocation

CHECKPOINT = "a mid-run checkpoint"
UNTUNED = "another learning rate or batch did better"
DIVERGED = "diverged"
HELD_OUT = "held out, to test the fit"
TUNED_SETTINGS = ("lr", "batch_tokens", "batch_size")

_UNFINISHED = (
    *("planned", "queued", "pending", "running", "preempting", "preempted", "incomplete"),
    *("failed", "crashed", "killed", "error", "oom", "timeout"),
    *("cancelled", "canceled", "stopped", "aborted"),
)
_SHAPE = ("params", "width", "depth", "params_encoder", "params_decoder", "unique_tokens")
# Budgets are rounded to whole batches, so runs of one budget differ a little in tokens.
_SAME_BUDGET = 0.03
_DIVERGED_ABOVE = 1.5


def reasons_to_leave_out(
    rows: pd.DataFrame, loss_name: str, inputs: Collection[str], x: str | None = None
) -> pd.Series:
    """For each row, why it is not fitted; empty for those that are.

    Runs that differ in one of a law's `inputs` are different models, not trials of one.
    For a law in `x` alone, a row needs no params, tokens or flops.
    """
    reasons = pd.Series("", rows.index, dtype=object)

    def mark(chosen: pd.Series, reason: str | pd.Series) -> None:
        reasons.mask(
            (reasons == "") & chosen.reindex(rows.index, fill_value=False), reason, inplace=True
        )

    if "state" in rows:
        state = rows["state"].str.lower()
        mark(state == DIVERGED, DIVERGED)
        mark(state.isin(_UNFINISHED), "not finished: " + state)
    if "diverged" in rows:
        mark(rows["diverged"], DIVERGED)
    mark(rows["loss"].isna(), "no loss: it is blank, NaN or text")
    mark(np.isinf(rows["loss"]), DIVERGED)
    for column in ("loss", x) if x else ("loss", "params", "tokens", "flops"):
        mark(
            ~(np.isfinite(rows[column]) & (rows[column] > 0)), f"{column} is not a positive number"
        )
    if "held_out" in rows:
        mark(rows["held_out"], HELD_OUT)
    mark(_checkpoints(rows[reasons == ""], loss_name, x), CHECKPOINT)
    if not x:
        mark(_diverged(rows[reasons == ""]), DIVERGED)
    mark(untuned(rows[reasons == ""], [*inputs, x] if x else inputs), UNTUNED)
    return reasons


def trials_among(rows: pd.DataFrame, inputs: Collection[str] = ()) -> pd.DataFrame:
    """The fitted runs with those that lost a tuning or diverged, whose loss becomes infinite.

    Trials of one model and budget share a `cell`.
    """
    trials = rows[rows["reason"].isin(["", UNTUNED, DIVERGED])]
    trials = trials[(trials["params"] > 0) & (trials["tokens"] > 0)]
    loss = trials["loss"].astype(float).mask(trials["reason"] == DIVERGED, np.inf)
    return trials.assign(loss=loss, cell=_cells(trials, inputs))


def _cells(runs: pd.DataFrame, inputs: Collection[str]) -> pd.Series:
    """Numbers the runs' combinations of shape, token budget and `inputs`."""
    # Tokens and FLOPs differ a little within one budget, so its level stands for both.
    columns = dict.fromkeys(c for c in (*_SHAPE, *inputs) if c not in ("tokens", "flops"))
    keys = [runs[column] for column in columns if column in runs]
    budget = _levels(runs["tokens"], _SAME_BUDGET)
    if budget.eq(-1).all():
        keys.append(runs["flops"])
    return budget.groupby([*keys, budget], dropna=False).ngroup()


def _levels(amounts: pd.Series, tolerance: float) -> pd.Series:
    """Numbers the distinct levels of the amounts, with -1 for those that are not known."""
    known = amounts[amounts > 0]
    found = pd.Series(levels(known, tolerance), known.index)
    return found.reindex(amounts.index, fill_value=-1)


def describe_run(run: pd.Series) -> str:
    if not (run["params"] > 0 and run["tokens"] > 0):
        return str(run["run"])
    size, tokens = format_quantity(run["params"]), format_quantity(run["tokens"])
    return f"{run['run']} ({size} params, {tokens} tokens)"


def earlier_in_run(runs: pd.DataFrame, progress: str = "tokens") -> pd.Series:
    """Rows whose run appears again with more `progress`."""
    keys = [runs[column] for column in ("run", "seed") if column in runs]
    size = _levels(runs["params"], 0.01)
    return runs[progress] < runs[progress].groupby([*keys, size], dropna=False).transform("max")


def _checkpoints(runs: pd.DataFrame, loss_name: str, x: str | None) -> pd.Series:
    """Checkpoints are left out when there are finished runs to fit instead."""
    if "final" in runs:
        return ~runs["final"] & bool(runs["final"].any())
    if "step" in runs and "final" not in loss_name.lower():
        if x:
            earlier = earlier_in_run(runs, "step")
            return earlier & (runs.loc[~earlier, x].nunique() >= FEWEST_LEVELS)
        earlier = earlier_in_run(runs)
        return earlier & (identifies_allocation(runs[~earlier]))
    return pd.Series(False, runs.index)


def _diverged(runs: pd.DataFrame) -> pd.Series:
    """Runs far worse than others that had no more params and no more tokens."""
    fresh = runs[~repeats_data(runs)]
    if fresh.empty:
        return pd.Series(False, runs.index)
    size, budget = (
        levels(fresh[name], max(_SAME_BUDGET, np.ptp(np.log(fresh[name].to_numpy())) / 400))
        for name in ("params", "tokens")
    )
    # Medians, so that one mistyped low loss does not condemn every larger run.
    typical = fresh["loss"].groupby([size, budget]).median()
    grid = np.full((size.max() + 1, budget.max() + 1), np.inf)
    grid[tuple(np.array(typical.index.tolist()).T)] = typical
    best = np.minimum.accumulate(np.minimum.accumulate(grid, axis=0), axis=1)[size, budget]
    suspects = fresh["loss"] > _DIVERGED_ABOVE * best
    # The smallest run has no such others, so it has to stand far above all the rest.
    worst = np.sort(fresh["loss"])[len(fresh) * 3 // 4 - 1 :]
    chasms = worst[1:][worst[1:] > 2 * worst[:-1]]
    suspects |= fresh["loss"] >= chasms.min(initial=np.inf)
    return suspects & (fresh["loss"] > _DIVERGED_ABOVE * fresh["loss"].median())


def untuned(runs: pd.DataFrame, inputs: Collection[str]) -> pd.Series:
    """All but the best learning rate and batch of each cell, judged by the mean over seeds."""
    settings = [runs[column] for column in TUNED_SETTINGS if column in runs]
    if not settings or runs.empty:
        return pd.Series(False, runs.index)
    cell = _cells(runs, inputs)
    mean = runs["loss"].groupby([cell, *settings], dropna=False).transform("mean")
    beaten = mean > mean.groupby(cell).transform("min")
    if "step" not in runs:
        return beaten
    # Close checkpoints of one run differ in their logged rate, but are no tuning.
    one_run = runs["run"].groupby(cell).transform("nunique") == 1
    advancing = runs["tokens"].groupby(cell).transform("nunique") == cell.map(cell.value_counts())
    return beaten & ~(one_run & advancing)


def repeats_data(runs: pd.DataFrame) -> pd.Series:
    """Which runs made clearly more than one epoch."""
    return runs["tokens"] > 1.05 * runs.get("unique_tokens", np.inf)
