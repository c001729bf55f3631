import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from scaling_laws.design.choosing import Price, added_costs, choose, priced_candidate
from scaling_laws.design.gaussian_process import Target


def test_a_new_budget_pays_from_the_nearest_earlier_branch():
    def on_trunk(tokens):
        return priced_candidate(1, tokens, "trunk", 0.2, Price(1), saved=[80, 800])

    assert added_costs([on_trunk(2000)]) == [800 + 400]
    assert added_costs([on_trunk(500), on_trunk(200)]) == [320 + 100, 40]
    assert added_costs([on_trunk(2000), on_trunk(500), on_trunk(50)]) == [1200, 420, 50]


@given(st.floats(16, 21))
def test_a_choice_is_within_its_budget(power):
    sizes = 1e7 * 2.0 ** np.arange(8)
    candidates = [
        priced_candidate(n, n * r, n, 0.2, Price(6 * n)) for n in sizes for r in (5, 20, 80)
    ]
    taken = choose(candidates, 10**power, Target(1e10, 2e11))
    assert 0 < sum(added_costs([candidates[index] for index in taken])) <= 10**power
