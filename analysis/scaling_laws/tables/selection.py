"""Which rows of a table are finished, comparable runs, and why the others are not."""

from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from scaling_base.layout import counted, some
from scaling_base.quantities import format_quantity
from scaling_laws.arrays import levels
from scaling_laws.design.identifiability import FEWEST_LEVELS, identifies_allocation
from scaling_laws.tables.states import is_finished, is_unknown
from scaling_laws.wording import format_times

CHECKPOINT = "a mid-run checkpoint"
UNTUNED = "another learning rate or batch did better"
DIVERGED = "diverged"
HELD_OUT = "held out, to test the fit"
ROUTINE = (CHECKPOINT, UNTUNED)
TUNED_SETTINGS = ("lr", "batch_tokens", "batch_size")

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
        mark(~is_finished(state), "not finished: " + state.replace("", "no state"))
    if "diverged" in rows:
        mark(rows["diverged"], DIVERGED)
    mark(rows["loss"].isna(), "no loss: it is blank, NaN or text")
    mark(np.isinf(rows["loss"]), DIVERGED)
    for column in ("loss", x) if x else ("loss", "params", "tokens", "flops"):
        mark(rows[column].isna(), f"no {column}")
        mark(np.isinf(rows[column]) | (rows[column] <= 0), f"{column} is not a positive number")
    for column in () if x else ("params", "tokens"):
        tiny = (rows[column] < 5000) & (rows[column] < rows[column].median() / 1e4)
        mark(tiny, f"{column} is so small that it must be in another unit")
    repeated = rows[rows.duplicated(["run", "loss"], keep=False)]
    mark(repeated.duplicated(), "a copy of an earlier row")
    if "disagreement" in rows:
        factors = rows.loc[rows["disagreement"] != 1, "disagreement"]
        mark(factors > 0, factors.map(_disagreeing).astype(object).reindex(rows.index))
    if "held_out" in rows:
        mark(rows["held_out"], HELD_OUT)
    mark(_checkpoints(rows, reasons == "", loss_name, x), CHECKPOINT)
    if not x:
        mark(_diverged(rows[reasons == ""]), DIVERGED)
    mark(untuned(rows[reasons == ""], [*inputs, x] if x else inputs), UNTUNED)
    return reasons


def _disagreeing(factor: float) -> str:
    return (
        f"params, tokens and FLOPs disagree by {format_times(max(factor, 1 / factor))}:"
        f" {'more' if factor > 1 else 'fewer'} FLOPs than the other runs imply"
    )


def remedies(left_out: pd.DataFrame) -> Iterator[str]:
    """How to bring back those rows that may have been left out in error."""
    states = left_out.get("state", pd.Series(dtype=object)).drop_duplicates()
    if unknown := [state for state in states[~is_finished(states)] if is_unknown(state)]:
        yield f'If state {unknown[0]} means a finished run, say so: --finished "{unknown[0]}".'
    if "disagreement" in left_out and (left_out["disagreement"] != 1).any():
        yield (
            "Correct the runs that disagree with their FLOPs or, if their params and tokens are"
            " right, ignore the FLOPs with --flops-column none."
        )


def explained(refusal: str | None, rows: pd.DataFrame) -> str | None:
    """A refusal to go on with so few runs, with the `reason` why the other rows are not fitted."""
    if not (refusal and (causes := lost_runs(rows))):
        return refusal
    if (rows["reason"] == "").any():
        return f"{refusal}. Left out: {causes}"
    return " ".join([f"no run can be fitted. Left out: {causes}.", *remedies(rows)]).rstrip(".")


def lost_runs(rows: pd.DataFrame) -> str:
    """How many runs are left out for each `reason` that is not routine; empty if none are."""
    lost = rows[~rows["reason"].isin(["", *ROUTINE])]
    counts = lost.groupby("reason")["run"].nunique().sort_values(ascending=False)
    return some(f"{counted(count, 'run')} ({reason})" for reason, count in counts.items())


def ended(rows: pd.DataFrame) -> pd.Series:
    """Which rows stand at the end of a run that finished."""
    done = is_finished(rows["state"]) if "state" in rows else pd.Series(True, rows.index)
    if "final" in rows:
        return done & rows["final"]
    return done & ~earlier_in_run(rows) if "step" in rows else done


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


def _checkpoints(rows: pd.DataFrame, usable: pd.Series, loss_name: str, x: str | None) -> pd.Series:
    """Checkpoints are left out when there are finished runs to fit instead.

    A run's last usable row is a checkpoint too if the run went on, and then diverged.
    """
    if "final" in rows:
        return ~rows["final"] & bool(rows["final"][usable].any())
    if "step" not in rows or "final" in loss_name.lower():
        return pd.Series(False, rows.index)
    earlier = earlier_in_run(rows, "step" if x else "tokens")
    finished = rows[usable & ~earlier]
    enough = finished[x].nunique() >= FEWEST_LEVELS if x else identifies_allocation(finished)
    return earlier & enough


def _diverged(runs: pd.DataFrame) -> pd.Series:
    """Runs far worse than others that had no more params and no more tokens."""
    fresh = runs[~repeats_data(runs)]
    # A mixture that lacks the scored domain is far worse there, and yet healthy.
    weights = fresh.filter(regex=r"^weight_(?!decay)").select_dtypes("number")
    if fresh.empty or (weights.nunique() > 1).sum() > 1:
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
    # The smallest run has no such others, so it has to stand far above all the rest: further
    # than even a law with exponents of 1 would put it.
    worst = np.sort(fresh["loss"])[len(fresh) * 3 // 4 - 1 :]
    chasms = worst[1:][worst[1:] > 2 * worst[:-1]]
    above = fresh["loss"] >= chasms.min(initial=np.inf)
    if above.any():
        high, rest = fresh[above], fresh[~above].nlargest(50, "loss")
        scale = [rest[name].to_numpy() / high[[name]].to_numpy() for name in ("params", "tokens")]
        steepest = (rest["loss"].to_numpy() * np.maximum(*scale).clip(min=1)).min(axis=1)
        suspects[above] |= high["loss"] > steepest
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
