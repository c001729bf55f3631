"""Where no forecast is given, and where one goes beyond what has been tested."""

from collections.abc import Iterator, Mapping

import numpy as np
import pandas as pd

from scaling_base.errors import UserError
from scaling_base.quantities import format_quantity as amount
from scaling_laws.forecast.surface import Surface
from scaling_laws.wording import format_loss, format_times

TESTED_COMPUTE = 100
"""Public sweeps test the forecast up to this many times the compute that it was fitted on."""
TESTED_X = 3
"""The same, for a law in one variable."""


def require_a_loss(runs: pd.DataFrame, loss_name: str, x: str | None) -> None:
    """Refuses a column that rises with compute, or with `x`, by more than chance would."""
    scale = runs[x or "flops"]
    if scale.nunique() < 3 or runs["loss"].nunique() < 2 or scale.max() < 1.5 * scale.min():
        return
    agreement = scale.rank().corr(runs["loss"].rank())
    if agreement > min(2 / np.sqrt(len(runs)), 0.9):
        raise UserError(
            f"{loss_name} rises with {x or 'compute'}, so it is no loss. Choose a column that falls"
            " with --loss-column: for an accuracy, 1 less it; across vocabularies, bits per byte"
        )


def refusal_to_forecast(runs: pd.DataFrame, forecast: Surface) -> str | None:
    """Runs that are still leaving a plateau, as an error rate near chance is, follow no law yet."""
    params, tokens, loss = runs[["params", "tokens", "loss"]].to_numpy(float).T
    compute = np.log(params * tokens)
    flat = np.log(loss.max() / loss) <= 0.1 * np.log(loss.max() / loss.min())
    near_one = 0.95 <= loss.max() <= 1
    if not near_one and (flat.sum() < 3 or np.ptp(compute[flat]) < np.log(3)):
        return None
    fitted = forecast.members[0].predict(params=params, tokens=tokens)
    ends = compute.min() + np.ptp(compute) * np.array([0.1, 0.55, 1])
    best = np.log(
        [[values[compute <= end + 1e-9].min() for end in ends] for values in (loss, fitted)]
    )
    (early, late), (law_early, law_late) = -np.diff(best)
    # An error rate that starts at chance needs less evidence than a loss, whose runs are noisy.
    if late <= (1 if near_one else 1.5) * early or late < (0 if near_one else 0.03):
        return None
    if late * law_early < (1.3 if near_one else 2) * early * law_late:
        return None
    return (
        f"the smaller runs lie on a plateau near {format_loss(loss.max())}, and the loss falls"
        " faster with compute instead of more slowly, so no law of it can be extrapolated. Fit a"
        " quantity that does not saturate, such as the validation loss"
    )


def extrapolation(runs: pd.DataFrame, points: pd.DataFrame, surface: Surface) -> pd.Series:
    """Each point's compute, or the furthest of its inputs, over the greatest among the runs."""
    names = ["flops"] if surface.allocates else list(surface.inputs)
    return (points[names] / runs[names].max()).max(axis=1)


def extent_of(runs: pd.DataFrame, surface: Surface) -> dict[str, tuple[float, float]]:
    """The least and greatest of each amount that `beyond_tested` judges."""
    if surface.allocates:
        runs = runs[["flops", "params"]].assign(ratio=runs["tokens"] / runs["params"])
    names = runs.columns if surface.allocates else surface.inputs
    return {name: (runs[name].min(), runs[name].max()) for name in names if len(runs)}


def beyond_tested(
    extent: Mapping[str, tuple[float, float]], point: Mapping[str, float], surface: Surface
) -> Iterator[str]:
    """The ways in which an answer at this point lies beyond what was tested, in sentences."""
    if not surface.allocates:
        for name, (least, most) in extent.items():
            if not least <= point[name] <= most * (TESTED_X if surface.x else 1):
                yield (
                    f"The runs have {name} from {amount(least)} to {amount(most)}, and"
                    f" {amount(point[name])} is beyond what such a forecast has been tested at."
                )
    elif extent:
        if (factor := point["flops"] / extent["flops"][1]) > 1.05 * TESTED_COMPUTE:
            yield (
                f"This is {format_times(factor)} the compute of any fitted run, beyond the"
                f" {TESTED_COMPUTE}× at which forecasts have been tested. Train a run in between."
            )
        if point["params"] < extent["params"][0] / 2:
            yield f"The smallest model fitted has {amount(extent['params'][0])} parameters."
        (least, most), ratio = extent["ratio"], point["tokens"] / point["params"]
        if not least / 1.5 <= ratio <= most * 1.5:
            yield (
                f"The runs have {amount(least)} to {amount(most)} tokens per parameter, and this"
                f" answer has {amount(ratio)}. Add runs near that ratio to confirm it."
            )


def reliance_on_prior(surface: Surface) -> str | None:
    if surface.prior_weight < 0.2:
        return None
    source = "public language-model sweeps" if surface.prior == "language" else "the earlier sweep"
    return (
        f"The forecast rests on a prior from {source}, to which these runs give"
        f" {min(surface.prior_weight, 0.99):.0%} of the weight; --prior none goes without it."
    )
