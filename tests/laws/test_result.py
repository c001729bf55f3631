import json

import pandas as pd
import pytest

from scaling_base.errors import UserError
from scaling_laws import LAWS, Constant, Law, fit, load_fit
from tests.laws.synthetic import grid


@pytest.fixture(scope="module")
def result():
    runs = grid(noise=0.003).assign(api_key="hunter2")
    runs["flops"] = 8 * runs.params * runs.tokens
    runs.loc[3, "loss"] = None
    return fit(runs, draws=40)


def test_a_saved_fit_answers_as_the_fit_did(result, tmp_path):
    result.save(tmp_path / "fit.json")
    loaded = fit(tmp_path / "fit.json")
    for law in (None, "kaplan"):
        assert loaded.allocate(1e23, law) == result.allocate(1e23, law)
    assert json.dumps(loaded.summary()) == json.dumps(result.summary())
    pd.testing.assert_frame_equal(loaded.backtest, result.backtest, check_dtype=False)
    assert "hunter2" not in (tmp_path / "fit.json").read_text()


def test_saving_replaces_a_fit_and_nothing_else(result, tmp_path):
    (tmp_path / "runs.json").write_text('{"mine": 1}')
    with pytest.raises(UserError, match="not a saved fit"):
        result.save(tmp_path / "runs.json")
    assert (tmp_path / "runs.json").read_text() == '{"mine": 1}'
    fit("published:epoch").save(tmp_path / "fit.json")
    result.save(tmp_path / "fit.json")
    assert len(load_fit(tmp_path / "fit.json").runs) == 24


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text.replace('"version": 2', '"version": 3'), "upgrade"),
        (lambda text: text[:5000], "not a whole saved fit"),
        (lambda text: text.replace('"alpha"', '"gamma"'), "not a whole saved fit"),
        (lambda text: text.replace('"size": 40', '"size": 41'), "not a whole saved fit"),
    ],
)
def test_a_newer_or_damaged_file_is_refused(result, tmp_path, damage, message):
    result.save(path := tmp_path / "fit.json")
    path.write_text(damage(path.read_text()))
    with pytest.raises(UserError, match=message):
        fit(path)


def test_a_users_law_is_saved_and_loaded_only_where_it_is_registered(tmp_path, monkeypatch):
    law = Law(
        "mine",
        lambda params, tokens, c, a: c * (params * tokens) ** -a,
        {"c": Constant((1, 99)), "a": Constant((0, 0.2))},
    )
    result, path = fit(grid(), laws=[law], draws=20), tmp_path / "fit.json"
    with pytest.raises(UserError, match=r"register it as scaling_laws.LAWS\['mine'\]"):
        result.save(path)
    assert not path.exists()
    monkeypatch.setitem(LAWS, "mine", law)
    result.save(path)
    assert load_fit(path).surface("mine").loss(1e9, 1e9) == result.surface("mine").loss(1e9, 1e9)
    monkeypatch.delitem(LAWS, "mine")
    assert "Law mine is not built in" in load_fit(path).warnings[-1]
