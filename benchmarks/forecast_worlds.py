"""The forecast in simulated worlds: python benchmarks/forecast_worlds.py [WORLDS] [--unseen]

Each class fixes one trait of a world, and leaves the others to chance. The forms of `--unseen` had
no part in choosing the model, apart from one constant: see docs/forecast.md.
"""

import sys
from collections.abc import Callable

import numpy as np
import pandas as pd

from scaling_laws import Frontier, fit_forecast
from scaling_laws.arrays import Array
from scaling_laws.optimum.elementwise import first_root, minimise

TRAITS = {
    "reducible": (0.05, 0.2, 0.5, 1, 3, 10, 100),
    "exponent": (0.15, 0.3, 0.5),
    "best ratio": (4, 20, 100),
    "runs": (9, 25, 100),
    "noise": (0.001, 0.003, 0.01),
}
# The reducible loss, from its terms for size and data, which sum to 1 at the largest run.
FORMS = {
    "chinchilla": lambda size, data: size + data,
    "coupled": lambda size, data: (size**2 + data**2) ** 0.5 * 2**0.5,
    "cross term": lambda size, data: 0.8 * (size + data) + 0.8 * size * data,
}
UNSEEN_FORMS = {
    "soft coupling": lambda size, data: (size**0.6 + data**0.6) ** (1 / 0.6) / 2 ** (1 / 0.6 - 1),
    "slowing": lambda size, data: 0.7 * (size + data) + 0.3 * (size + data) ** 0.4,
    "saturating": lambda size, data: 1.15 * (size + data) / (1 + 0.15 * (size + data)),
}
Loss = Callable[[Array, Array], Array]


def world(random: np.random.Generator, forms: dict) -> tuple[dict, pd.DataFrame, Loss]:
    traits = {name: random.choice(values) for name, values in (TRAITS | {"form": [*forms]}).items()}
    side, largest = round(traits["runs"] ** 0.5), 10 ** random.uniform(7.5, 9.3)
    params = np.geomspace(largest / random.choice([10, 30, 100]), largest, side).repeat(side)
    tokens = params * np.tile(np.geomspace(5, 80, side), side)
    alpha, beta = traits["exponent"] * np.exp(random.normal(0, 0.15, 2))
    best = largest * (80 / traits["best ratio"]) ** 0.5

    def loss(params: Array, tokens: Array) -> Array:
        size = beta / (alpha + beta) * (params / best) ** -alpha
        data = alpha / (alpha + beta) * (tokens / best / traits["best ratio"]) ** -beta
        return 1 + traits["reducible"] * forms[traits["form"]](size, data)

    seen = loss(params, tokens) * np.exp(random.normal(0, traits["noise"], len(params)))
    return traits, pd.DataFrame({"params": params, "tokens": tokens, "loss": seen}), loss


def outcomes(random: np.random.Generator, forms: dict) -> dict:
    traits, runs, loss = world(random, forms)
    flops = 6 * (runs.params * runs.tokens).max() * np.array([10, 100])
    found = Frontier(fit_forecast(runs, draws=100)).allocate(flops)

    def best_size(budget: Array) -> Array:
        return minimise(
            lambda size: loss(size, budget / 6 / size), budget**0.5 / 1e4, budget**0.5 * 100
        )

    def shortfall(budget: Array) -> Array:
        return loss(size := best_size(budget), budget / 6 / size) - reached

    size, reached = best_size(flops), loss(found.params, found.tokens)
    result = reached * np.exp(random.normal(0, traits["noise"], 2))
    measures = {
        "loss held": (found.low <= result) & (result <= found.high),
        "size held": (found.params_low <= size) & (size <= found.params_high),
        "wasted": 1 - first_root(shortfall, flops / 1e3, flops) / flops,
        "error": np.abs(found.loss / reached - 1),
    }
    return traits | {
        f"{name} {factor}x": float(value)
        for name, values in measures.items()
        for factor, value in zip((10, 100), values, strict=True)
    }


def main(count: int, forms: dict) -> bool:
    found = pd.DataFrame(outcomes(np.random.default_rng(seed), forms) for seed in range(count))
    how = {name: "mean" if "held" in name else "median" for name in found if name.endswith("0x")}
    classes = pd.concat({trait: found.groupby(trait).agg(how) for trait in (*TRAITS, "form")})
    print(classes.to_string(float_format="{:.1%}".format))
    held, wasted = (classes.filter(like=name).to_numpy() for name in ("held", "wasted"))
    return held.min() >= 0.8 and wasted.max() < 0.1


if __name__ == "__main__":
    counts = [int(word) for word in sys.argv[1:] if word.isdigit()] or [700]
    sys.exit(not main(counts[0], UNSEEN_FORMS if "--unseen" in sys.argv else FORMS))
