"""Public sweeps cannot vouch for one that is far smaller than any of them."""

import numpy as np
import pandas as pd

from scaling_laws import predict

# A run of `scaling demo`. Its held-out run, of 230,120 parameters on 3.8M tokens, reached 2.6305.
LOSSES = [
    [3.7605, 3.6816, 3.6100, 3.5421],
    [3.6019, 3.4865, 3.3724, 3.2786],
    [3.4405, 3.2840, 3.1477, 3.0534],
    [3.3026, 3.1198, 2.9720, 2.8781],
]


def test_the_interval_holds_on_a_sweep_of_tiny_models():
    params, tokens = np.meshgrid([20_060, 34_244, 59_480, 102_536], [5e5, 8e5, 1.25e6, 2e6])
    runs = pd.DataFrame(
        {"params": params.T.ravel(), "tokens": tokens.T.ravel(), "loss": np.ravel(LOSSES)}
    )
    found = predict(runs, 230_120, 3.8e6).iloc[0]
    assert found.low < 2.6305 < found.high < 1.12 * found.low
