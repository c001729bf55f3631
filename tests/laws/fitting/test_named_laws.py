import numpy as np
import pandas as pd
import pytest

from scaling_base.errors import UserError
from scaling_laws import LAWS, Constant, Law, Rows, fit
from tests.laws.synthetic import grid

POWER = {"c": Constant((1, 10)), "a": Constant((0, 1))}
CONTEXT = Law("context", lambda context, c, a: c * context**-a, POWER)


def test_a_registered_law_is_fitted_only_where_it_applies(monkeypatch):
    monkeypatch.setitem(LAWS, "context", CONTEXT)
    for runs in (grid(), grid().assign(context=1024), grid().assign(context="long")):
        laws = fit(runs, draws=0).laws
        assert "chinchilla" in laws
        assert "context" not in laws
    with pytest.raises(UserError, match="needs finished runs with context"):
        fit(grid(), laws=["context"], draws=0)
    contexts = 2.0 ** np.arange(5, 11)
    runs = pd.DataFrame({"params": 1e8, "tokens": 2e9, "context": contexts})
    found = fit(runs.assign(loss=4 * contexts**-0.05), draws=0).laws["context"]
    assert found.constants == pytest.approx({"c": 4, "a": 0.05})


def test_a_laws_inputs_are_not_tuning():
    law = Law("experts", lambda params, experts, c, a: c * (params * experts) ** -a, POWER)
    runs = pd.concat(grid().assign(experts=count, lr=0.01 / count) for count in (1, 2, 4))
    runs["loss"] = 20 * (runs.params * runs.experts) ** -0.1
    worse = runs.assign(lr=2 * runs.lr, loss=1.03 * runs.loss)
    result = fit(pd.concat([runs, worse]), laws=[law], draws=0)
    assert result.laws["experts"].runs == len(result.runs) == len(result.left_out) == 75
    assert result.laws["experts"].constants == pytest.approx({"c": 20, "a": 0.1})
    assert "lr" not in result.laws


def test_a_law_in_the_learning_rate_sees_every_rate_and_the_others_only_the_best():
    law = Law("rate", lambda lr, c, a: c * lr**-a, POWER)
    runs = pd.concat(grid().assign(lr=lr, loss=2 * lr**-0.05) for lr in (0.001, 0.002, 0.004))
    laws = fit(runs, laws=[law], draws=0).laws
    assert (laws["rate"].runs, laws["chinchilla"].runs) == (75, 25)
    assert laws["rate"].constants == pytest.approx({"c": 2, "a": 0.05})


def test_a_law_is_fitted_to_the_rows_that_it_declares():
    longest = Rows(lambda runs: runs[runs.tokens > 3e10], "runs of over 30B tokens")
    law = Law("long", lambda params, c, a: c * params**-a, POWER, rows=longest)
    assert fit(grid(), laws=[law], draws=0).laws["long"].runs == 5
    with pytest.raises(UserError, match="needs runs of over 30B tokens"):
        fit(grid(budgets=(1e9, 2e9, 4e9)), laws=[law], draws=0)
