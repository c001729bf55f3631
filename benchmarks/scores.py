"""How well benchmark scores are forecast: python benchmarks/scores.py [--choose]

The OLMo ladder's `train` runs forecast its 7B and 13B. In each of Gadre's corpora, the runs with at
most a tenth of the greatest compute forecast those with at least half. Errors are in points.
`--choose` also chooses the link's prior on each table alone, and scores it on the other.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, ndtr

from scaling_laws import Fit, fit
from scaling_laws.scores.forecast import fit_scores
from scaling_laws.scores.link import PRIOR, LinkPrior, fit_link

TASKS = Path(__file__).parents[2] / "shared" / "data" / "tasks"
CHOICES = {"ceiling_power": (1, 2, 4), "misfit": (0.04, 0.08), "noise_growth": (0, 10, 30)}


class Split(NamedTuple):
    table: str
    fit: Fit
    targets: pd.DataFrame
    tasks: pd.DataFrame


Method = Callable[[Split, str, float], pd.DataFrame]


def splits(factor: float = 10) -> Iterator[Split]:
    tasks = pd.read_csv(TASKS / "chance.csv").groupby("table")
    amounts = {"params": float, "tokens": float}
    olmo = pd.read_csv(TASKS / "olmo_ladder.csv", dtype=amounts)
    small, large = (olmo[olmo["split"] == name] for name in ("train", "test"))
    yield Split("olmo_ladder", fit(small), large, tasks.get_group("olmo_ladder"))
    for _, runs in pd.read_csv(TASKS / "gadre.csv", dtype=amounts).groupby("group"):
        share = (compute := runs["params"] * runs["tokens"]) / compute.max()
        small, large = runs[share <= 1 / factor], runs[share >= 1 / 2]
        yield Split("gadre", fit(small), large, tasks.get_group("gadre"))


def ours(split: Split, column: str, chance: float, prior: LinkPrior = PRIOR) -> pd.DataFrame:
    found = fit_scores(split.fit.runs, split.fit.forecast, column, chance, prior)
    return found.predict(split.targets)


def without_chance(split: Split, column: str, chance: float) -> pd.DataFrame:
    runs = split.fit.runs.rename(columns={column: "unknown"})
    return fit_scores(runs, split.fit.forecast, "unknown").predict(split.targets)


def through_task_loss(split: Split, column: str, chance: float) -> pd.DataFrame:
    own = column.replace("acc_", "task_loss_")
    runs = split.fit.runs[["params", "tokens", own, column]]
    return fit(runs, loss_column=own).scores(column, chance).predict(split.targets)


def plain_sigmoid(split: Split, column: str, chance: float) -> pd.DataFrame:
    """Chinchilla's law, and then least squares for a sigmoid from chance to a ceiling."""
    grid = np.meshgrid(np.linspace(0.5, 5.5, 200), np.geomspace(0.3, 30, 80))
    midpoint, slope = (each.reshape(-1, 1) for each in grid)
    gains = split.fit.runs[column].to_numpy() - chance
    shapes = expit(slope * (midpoint - split.fit.runs["loss"].to_numpy()))
    heights = (shapes @ gains / ((shapes**2).sum(axis=1) + 1e-30)).clip(0, 1 - chance)
    best = ((heights[:, None] * shapes - gains) ** 2).sum(axis=1).argmin()
    loss = split.fit.predict(split.targets, "chinchilla")["loss"]
    return (chance + heights[best] * expit(slope[best] * (midpoint[best] - loss))).to_frame("score")


def against_compute(split: Split, column: str, chance: float) -> pd.DataFrame:
    """After Krajewski et al. 2025: minus the log of the share above chance is a power law."""
    runs, targets = split.fit.runs, split.targets
    share = (runs[column] - chance) / (1 - chance)
    used = share > 0.05
    if used.sum() < 3:
        return pd.DataFrame({"score": chance}, targets.index)
    seen, asked = (np.log(each["params"] * each["tokens"]) for each in (runs[used], targets))
    line = np.polyfit(seen, np.log(-np.log(share[used])), 1)
    score = chance + (1 - chance) * np.exp(-np.exp(np.polyval(line, asked)))
    return pd.DataFrame({"score": score}, targets.index)


def in_hindsight(split: Split, column: str, chance: float) -> pd.DataFrame:
    """No forecast: the link is fitted to the targets too, so it shows what their noise costs."""
    runs = pd.concat([split.fit.runs[["loss", column]], split.targets[["loss", column]]])
    link = fit_link(runs["loss"].to_numpy(), runs[column].to_numpy(), chance)
    return pd.DataFrame({"score": link.score(split.targets["loss"])}, split.targets.index)


def outcomes(sets: list[Split], method: Method, scored: bool = True) -> pd.DataFrame:
    """A row for each task and target."""
    parts = []
    for split in sets:
        tasks = split.tasks[split.tasks["scored"] == scored]
        for task, chance in zip(tasks["task"], tasks["chance"], strict=True):
            truth = split.targets[f"acc_{task}"]
            found = method(split, f"acc_{task}", chance)
            parts.append(found.assign(table=split.table, run=split.targets["run"], truth=truth))
    return pd.concat(parts, ignore_index=True)


def averaged(split: Split) -> Split:
    """The mean of the scored tasks, as the one column of a table."""
    tasks = split.tasks[split.tasks["scored"]]
    runs, targets = (
        each.assign(acc_mean=each["acc_" + tasks["task"]].mean(axis=1))
        for each in (split.fit.runs, split.targets)
    )
    mean = pd.DataFrame({"task": ["mean"], "chance": tasks["chance"].mean(), "scored": True})
    return Split(split.table, replace(split.fit, runs=runs), targets, mean)


def figures(rows: pd.DataFrame) -> dict[str, float]:
    error = 100 * (rows["score"] - rows["truth"])
    found = {"cases": len(rows), "mean": error.abs().mean(), "median": error.abs().median()}
    if "run" in rows:
        found["of average"] = error.groupby(rows["run"]).mean().abs().mean()
    if "score_low" in rows:
        found["held %"] = 100 * rows["truth"].between(rows["score_low"], rows["score_high"]).mean()
        found["width"] = 100 * (rows["score_high"] - rows["score_low"]).mean()
        found["unpredictable %"] = 100 * (1 - rows["score_predictable"].mean())
    return found


def by_table(rows: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({table: figures(own) for table, own in rows.groupby("table")}).T


def chosen_apart(sets: list[Split]) -> None:
    priors = [dict(zip(CHOICES, each, strict=True)) for each in product(*CHOICES.values())]
    results = [
        by_table(outcomes(sets, partial(ours, prior=replace(PRIOR, **each)))) for each in priors
    ]
    for seen, unseen in (("gadre", "olmo_ladder"), ("olmo_ladder", "gadre")):
        errors = pd.DataFrame([each["mean"] for each in results])
        best = int(errors[seen].argmin())
        print(f"\nChosen on {seen}: {priors[best]}")
        print(results[best].loc[[unseen]].round(2).to_string())
        print(f"Over all choices: {errors[unseen].min():.2f} to {errors[unseen].max():.2f}")
    print(f"\nChosen on both: {priors[int(errors.sum(axis=1).argmin())]}")


SHAPES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "logistic": lambda z: expit(4 * z),
    "probit": lambda z: ndtr(2.5 * z),
    "Gompertz": lambda z: np.exp(-np.exp(-2.7 * z - 0.37)),
    "hinge": lambda z: 1 - np.exp(-2 * (z + 0.35).clip(0)),
    "never rises": lambda z: 0 * z,
}


def simulated(shape: Callable[[np.ndarray], np.ndarray], count: int = 100) -> pd.DataFrame:
    """The link alone, on made-up tasks whose curves are in the loss itself and not its log."""
    rng, rows = np.random.default_rng(0), []
    for _ in range(count):
        best, runs = rng.uniform(2.5, 3.5), rng.choice([6, 12, 30])
        losses = best * np.r_[rng.uniform(0.82, 0.92), np.geomspace(1, rng.uniform(1.2, 1.8), runs)]
        chance, questions = rng.choice([0, 0.25, 0.5]), rng.choice([300, 1500, 10_000])
        z = rng.uniform(0.3, 1.2) * (best * rng.uniform(0.85, 1.25) - losses)
        means = chance + (1 - chance) * rng.uniform(0.5, 1) * shape(z)
        scores = rng.binomial(questions, means) / questions
        link = fit_link(losses[1:], scores[1:], chance)
        found = np.ravel(link.predict(losses[:1], losses[None, :1]))
        rows.append((*found, link.rises, max(scores[0], chance)))
    columns = ["score", "score_low", "score_high", "score_predictable", "truth"]
    return pd.DataFrame(rows, columns=columns)


def main() -> None:
    sets = list(splits())
    results = {
        "The forecast": outcomes(sets, ours),
        "Chance inferred": outcomes(sets, without_chance),
        "Through the task's loss": outcomes(sets[:1], through_task_loss),
        "A plain sigmoid": outcomes(sets, plain_sigmoid),
        "Against compute": outcomes(sets, against_compute),
        "In hindsight": outcomes(sets, in_hindsight),
        "The average as a column": outcomes(list(map(averaged, sets)), ours),
        "The same, plain sigmoid": outcomes(list(map(averaged, sets)), plain_sigmoid),
        "Those that rise": outcomes(sets, ours).query("score_predictable"),
        "From a hundredth": outcomes(list(splits(100))[1:], ours),
        "Tasks not scored": outcomes(sets, ours, scored=False),
    }
    print(pd.concat({name: by_table(rows) for name, rows in results.items()}).round(2).to_string())
    made_up = {name: figures(simulated(shape)) for name, shape in SHAPES.items()}
    print("\nSimulations", pd.DataFrame(made_up).T.round(1).to_string(), sep="\n")
    if "--choose" in sys.argv:
        chosen_apart(sets)


if __name__ == "__main__":
    main()
