"""Fit the small runs, predict the large."""

from collections.abc import Callable, Mapping

import pandas as pd

from scaling_laws.design.identifiability import FEWEST_POINTS, identifies_allocation
from scaling_laws.forecast.surface import Surface

Fitter = Callable[[pd.DataFrame], Surface]

_KEPT = ["run", "params", "tokens", "flops", "loss"]
COLUMNS = ["reach", "law", *_KEPT, "predicted", "low", "high", "error"]
_MOST_TARGETS = 200


def split(
    runs: pd.DataFrame, factor: float, x: str | None = None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Runs with at most 1/factor of the greatest params × tokens or `x`, and those with half."""
    runs = runs.reset_index(drop=True)
    scale = runs[x] if x else runs["params"].astype(float) * runs["tokens"]
    small = scale <= scale.max() / factor
    large = scale[(scale >= scale.max() / 2) & ~small].nlargest(_MOST_TARGETS)
    return runs[small], runs.loc[large.index]


def extrapolation_factors(runs: pd.DataFrame, x: str | None = None) -> list[int]:
    """10 and 100 where they leave enough to fit; a small grid gets the largest that it allows."""
    identified = not x and identifies_allocation(runs)

    def allowed(factor: int) -> bool:
        small = split(runs, factor, x)[0]
        if identified:
            return identifies_allocation(small)
        return len(small.drop_duplicates([x] if x else ["params", "tokens"])) >= FEWEST_POINTS - 2

    # Curves in one variable are seldom long, and often begin on a plateau.
    far, near = ((), (3, 2)) if x else ((10, 100), (5, 3, 2))
    return list(filter(allowed, far)) or list(filter(allowed, near))[:1]


def backtest(
    runs: pd.DataFrame, fitters: Mapping[str, Fitter], x: str | None = None
) -> pd.DataFrame:
    """A row for each extrapolation factor, fitter and large run."""
    frames = []
    for factor in extrapolation_factors(runs, x):
        small, large = split(runs, factor, x)
        for name, fitter in fitters.items():
            if name != "forecast" and len(small) < FEWEST_POINTS:
                continue
            frame = large[_KEPT].join(fitter(small).at(large))
            frames.append(
                frame.assign(reach=factor, law=name, error=frame["predicted"] / frame["loss"] - 1)
            )
    return (
        pd.concat(frames, ignore_index=True)[COLUMNS] if frames else pd.DataFrame(columns=COLUMNS)
    )


def scores(rows: pd.DataFrame) -> pd.DataFrame:
    """The mean error, its sign and how the intervals did, for each extrapolation and law."""
    measures = rows.assign(
        size=rows["error"].abs(),
        held=rows["loss"].between(rows["low"], rows["high"]),
        half_width=(rows["high"] - rows["low"]) / rows["predicted"] / 2,
    )
    return (
        measures.groupby(["reach", "law"], sort=False)
        .agg(
            targets=("run", "size"),
            error=("size", "mean"),
            bias=("error", "mean"),
            coverage=("held", "mean"),
            half_width=("half_width", "mean"),
        )
        .reset_index()
    )
