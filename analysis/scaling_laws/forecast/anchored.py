"""The coupled law again, in constants that mean the same in every table.

Measured from an anchor among the user's runs, they are comparable between corpora and scales,
so the forecast can have a prior on them.
"""

from typing import Any

from scaling_laws.laws.law import SCALE, Constant, Law


def _loss(
    params: Any,
    tokens: Any,
    N0: Any,
    D0: Any,
    L0: Any,
    odds: Any,
    balance: Any,
    decay: Any,
    tilt: Any,
    k: Any,
) -> Any:
    """At the anchor (N0, D0) the loss is L0, and `odds` is its reducible-to-irreducible ratio.

    There the term for size is `balance` times the term for data. Each falls by a power of about
    `decay`, and `tilt`² is the ratio of their exponents. Saved fits hold these names as keys.
    """
    size = (params / N0) ** (-decay * tilt / k)
    data = (tokens / D0) ** (-decay / tilt / k)
    share = balance / (1 + balance)
    irreducible = L0 / (1 + odds)
    return irreducible + irreducible * odds * (share * size + (1 - share) * data) ** k


def _between(low: float, high: float) -> Constant:
    return Constant((low, high), (low, high), log=True)


ANCHORED = Law(
    "anchored",
    _loss,
    {
        "N0": SCALE,
        "D0": SCALE,
        "L0": SCALE,
        "odds": _between(1e-4, 1e4),
        "balance": _between(1e-5, 1e5),
        "decay": _between(0.02, 1.5),
        "tilt": _between(0.3, 3),
        "k": _between(0.1, 5),
    },
    formula="L = L0 (1 + odds ((balance (N0/N)^(decay tilt/k) + (D0/D)^(decay/tilt/k))"
    " / (1 + balance))^k) / (1 + odds)",
)
