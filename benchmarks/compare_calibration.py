"""How often `compare` tells equal variants apart, and how often it finds a planted 1.5x."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from scaling_laws import Fit, compare, published, refusal_to_allocate
from scaling_laws.comparison.verdicts import Variant

EPOCH = Path(__file__).resolve().parents[2] / "shared" / "data" / "tables" / "epoch.csv"
TRIALS, PLANTED_TRIALS, PLANTED = 200, 50, 1.5
RATIOS = (5, 10, 20, 40, 80)

Pair = Callable[[np.random.Generator, float], list[pd.DataFrame]]


def simulated(
    random: np.random.Generator,
    multiplier: float,
    sizes: int = 5,
    ratios: tuple[int, ...] = RATIOS,
    noise: float = 0.005,
    trunk_noise: float = 0,
    **columns: str,
) -> list[pd.DataFrame]:
    params = np.geomspace(2e7, 6e8, sizes).repeat(len(ratios))
    tokens = params * np.tile(ratios, sizes)
    pair = []
    for gain in (1, multiplier**0.5):
        luck = random.normal(0, noise, len(params))
        luck += random.normal(0, trunk_noise, sizes).repeat(len(ratios))
        loss = published("epoch").forecast.loss(gain * params, gain * tokens) * np.exp(luck)
        pair.append(pd.DataFrame({"params": params, "tokens": tokens, "loss": loss, **columns}))
    return pair


def halves(
    runs: pd.DataFrame, random: np.random.Generator, multiplier: float
) -> list[pd.DataFrame]:
    runs, gain = runs.sample(frac=1, random_state=random), multiplier**0.5
    second = runs[1::2]
    return [
        runs[::2],
        second.assign(params=second["params"] / gain, tokens=second["tokens"] / gain),
    ]


def rival(pair: list[pd.DataFrame]) -> Variant:
    tables = (runs.assign(flops=6 * runs["params"] * runs["tokens"]) for runs in pair)
    fits = (Fit({}, {}, runs, refusal=refusal_to_allocate(runs)) for runs in tables)
    return compare(dict(zip("ab", fits, strict=True))).rivals[0]


def main() -> None:
    trunks = partial(simulated, noise=0.003, trunk_noise=0.005)
    cases: dict[str, Pair] = {
        "5 sizes × 5 ratios, 0.5% noise": simulated,
        "3 × 3, 0.5% noise": partial(simulated, sizes=3, ratios=RATIOS[::2]),
        "A ladder of 6, 0.5% noise": partial(simulated, sizes=6, ratios=(20,)),
        "5 × 5, 0.3% noise and 0.5% for each trunk, as a sweep": partial(trunks, measure="same"),
        "The same, as a plain table": trunks,
    }
    if EPOCH.is_file():
        cases["Random halves of Epoch's 240 runs"] = partial(halves, pd.read_csv(EPOCH))
    print("| Runs | Equal, yet called different | 1.5× found | Median estimate and interval |")
    print("|---|--:|--:|--:|")
    for name, draw in cases.items():
        random = np.random.default_rng(0)
        false = np.mean([rival(draw(random, 1)).verdict != "cannot tell" for _ in range(TRIALS)])
        planted = [rival(draw(random, PLANTED)) for _ in range(PLANTED_TRIALS)]
        found = np.mean([each.verdict == "better" for each in planted])
        middle = pd.DataFrame([each.middle for each in planted]).median()
        estimate = "{multiplier:.2f} ({low:.2f} to {high:.2f})".format(**middle.to_dict())
        print(f"| {name} | {false:.1%} | {found:.0%} | {estimate} |", flush=True)


if __name__ == "__main__":
    main()
