import re

import numpy as np
import pandas as pd
import pytest

from scaling_base.errors import UserError
from scaling_base.quantities import parse_quantity
from scaling_laws import fit, refusal_to_allocate
from tests.laws.synthetic import BUDGETS, SIZES, runs_at


@pytest.mark.parametrize(
    ("points", "fault"),
    [
        ([(1e8, 2e9)], "too few runs"),
        ([(1e8, 2e9), (2e8, 1e9), (4e8, 9e9), (1e8, 9e9)], "too few runs"),
        ([(1e8, budget) for budget in BUDGETS] * 2, "one size"),
        ([(size, 3e11) for size in SIZES], "one token budget"),
        ([(size, 20 * size) for size in np.geomspace(1e7, 1e9, 9)], "one ratio, about 20 tokens"),
        ([(size, budget) for size in SIZES[:2] for budget in BUDGETS], "two sizes"),
        ([(size, 1e19 / size) for size in np.geomspace(1e8, 3e9, 8)], "one compute budget"),
        ([(size, 1e6 * size**0.5) for size in np.geomspace(1e7, 1e9, 8)], "in step"),
    ],
)
def test_a_design_that_cannot_tell_is_refused_with_the_runs_that_would(points, fault):
    with pytest.raises(UserError, match=fault) as refusal:
        fit(runs_at(points, noise=0.002), draws=20).allocate(1e22)
    named = re.findall(r"(\S+) params on (\S+) tokens", str(refusal.value))
    added = [tuple(map(parse_quantity, run)) for run in named]
    assert 2 <= len(added) <= 8
    assert refusal_to_allocate(runs_at(points + added)) is None


def test_the_runs_to_add_are_long_enough_to_train():
    refusal = refusal_to_allocate(pd.DataFrame({"params": [1e8, 2e8, 4e8], "tokens": 3e8}))
    added = re.findall(r"(\S+) params on (\S+) tokens", refusal)
    assert added
    assert all(parse_quantity(tokens) >= 2.5 * parse_quantity(params) for params, tokens in added)
