import json

import numpy as np
import pandas as pd
import pytest

from scaling.advise.reporting import report
from scaling_base.errors import UserError
from scaling_laws import LAWS, Constant, Law, decide, fit, load_fit, predict


def truth(context):
    return 2 + 30 / context**0.6


@pytest.fixture(scope="module")
def curve():
    context = 2.0 ** np.arange(5, 14)
    luck = np.random.default_rng(0).lognormal(0, 0.002, len(context))
    return pd.DataFrame({"context": context, "loss": truth(context) * luck})


def test_one_column_is_enough_for_the_commands(cli, curve, tmp_path):
    curve.to_csv(tmp_path / "runs.csv", index=False)
    (tmp_path / "at.csv").write_text("Context\n16K\n1M\n")
    saving = "fit", "runs.csv", "--x", "context", "--out", "fit.json", "--json"
    laws = json.loads(cli(*saving, cwd=tmp_path).stdout)["laws"]
    assert laws["power"]["constants"]["alpha"] == pytest.approx(0.6, rel=0.03)
    asking = "predict", "fit.json", "--at", "at.csv", "--json"
    near, far = json.loads(cli(*asking, cwd=tmp_path).stdout)
    assert near["loss"] == pytest.approx(truth(16e3), rel=0.005) and not near["note"]
    assert far["low"] < truth(1e6) < far["high"] and "beyond" in far["note"]


def test_a_law_in_one_variable_has_a_page_and_allocates_nothing(curve):
    result = fit(curve, x="context", draws=40)
    assert "Loss against context" in report(result).html
    with pytest.raises(UserError, match="context alone"):
        decide(result, 1e20)
    with pytest.raises(UserError, match="takes context"):
        predict(result, 1e9, 1e10)
    with pytest.raises(UserError, match="rises with context"):
        fit(curve.assign(loss=1 / curve.loss), x="context")


def test_tokens_alone_can_be_given_as_a_number(curve):
    found = predict(curve.rename(columns={"context": "tokens"}), tokens="16K", x="tokens")
    assert found.loss[0] == pytest.approx(truth(16e3), rel=0.005)


def test_a_users_law_of_any_columns_predicts_reports_and_is_saved(curve, tmp_path, monkeypatch):
    law = Law(
        "Masked",
        lambda context, masked, E, A, a, b: (E + A / context**a) * (1 + b * masked),
        {name: Constant((0.1, 3)) for name in "Eab"} | {"A": Constant((1, 99), log=True)},
    )
    runs = pd.concat(curve.assign(masked=m, loss=curve.loss * (1 + m / 2)) for m in (0, 0.1, 0.2))
    at = pd.DataFrame({"context": [2e4, 100], "masked": [0, 0.15]})
    found = predict(runs, at=at, law=law)
    expected = truth(at.context) * (1 + at.masked / 2)
    assert found.loss.tolist() == pytest.approx(expected.tolist(), rel=0.005)
    assert expected.between(found.low, found.high).all()
    assert found.note.astype(bool).tolist() == [True, False]

    monkeypatch.setitem(LAWS, law.name, law)
    fit(runs, laws=[law]).save(tmp_path / "fit.json")
    loaded = load_fit(tmp_path / "fit.json")
    pd.testing.assert_frame_equal(predict(loaded, at=at, law="Masked"), found)
    assert "Loss against context and masked" in report(loaded, law="Masked").html
