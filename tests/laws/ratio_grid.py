"""Tables of runs that follow a known law."""

import numpy as np
import pandas as pd


def law(params, tokens):
    return 1.8172 + 482.01 * params**-0.3478 + 2085.43 * tokens**-0.3658


def grid(seed=0, multiplier=1.0, noise=0.005, sizes=5, ratios=(5, 10, 20, 40, 80), trunk_noise=0):
    """`multiplier` makes each run as good as one with that much more compute, evenly split."""
    random = np.random.default_rng(seed)
    params = np.geomspace(2e7, 6e8, sizes).repeat(len(ratios))
    tokens = params * np.tile(ratios, sizes)
    gain = np.sqrt(multiplier(6 * params * tokens) if callable(multiplier) else multiplier)
    luck = random.normal(0, noise, len(params))
    luck += random.normal(0, trunk_noise, sizes).repeat(len(ratios))
    loss = law(params * gain, tokens * gain) * np.exp(luck)
    names = [f"run-{number}" for number in range(len(params))]
    return pd.DataFrame({"run": names, "params": params, "tokens": tokens, "loss": loss})
