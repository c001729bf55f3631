import json
import subprocess
import sys

import pandas as pd
import pytest

from scaling.advise.sources import predict
from scaling_base.errors import UserError
from tests.laws.synthetic import HOFFMANN, grid, true_loss


@pytest.fixture
def corpora(tmp_path):
    both = [grid().assign(group="web"), grid(law=HOFFMANN | {"E": 1.0}).assign(group="code")]
    pd.concat(both).to_csv(tmp_path / "runs.csv", index=False)
    return tmp_path / "runs.csv"


def test_fit_gives_the_reference_constants_on_epoch(cli, shared_data):
    path = shared_data / "tables/epoch.csv"
    found = json.loads(cli("fit", path, "--law", "chinchilla", "--json").stdout)
    constants = found["laws"]["chinchilla"]["constants"]
    assert [round(constants[name], 4) for name in ("E", "alpha", "beta")] == [
        1.8172,
        0.3473,
        0.3672,
    ]
    assert list(found["laws"]) == ["chinchilla"]
    assert {score["reach"] for score in found["backtest"]} == {10, 100}


def test_groups_are_fitted_saved_and_predicted_from(cli, corpora, tmp_path):
    shown = cli("fit", corpora, "--pin", "alpha=0.33917084", "--out", tmp_path / "fit.json").stdout
    for words in ("Group web: 25 runs", "Group code", "E 1.0000", "(pinned)", "Backtest"):
        assert words in shown
    point = ("--params", "7B", "--tokens", "1.4T", "--json")
    assert '--where "group=code"' in cli("predict", tmp_path / "fit.json", *point, ok=False).stderr
    (found,) = json.loads(
        cli("predict", tmp_path / "fit.json", *point, "--where", "group=web").stdout
    )
    assert found["low"] < found["loss"] < found["high"]
    assert (found["params"], found["tokens"]) == (7e9, 1.4e12)
    assert found["loss"] == pytest.approx(true_loss(7e9, 1.4e12), rel=1e-3)


def test_predictions_keep_the_order_and_groups_of_their_table(corpora, tmp_path):
    (tmp_path / "at.csv").write_text(
        "Group;N;FLOPs\nweb;7B;4,2e22\ncode;1B;1,2e20\nweb;1B;1,2e20\n"
    )
    found = predict(corpora, at=tmp_path / "at.csv", law="chinchilla")
    expected = [
        true_loss(7e9, 1e12),
        true_loss(1e9, 2e10) - HOFFMANN["E"] + 1,
        true_loss(1e9, 2e10),
    ]
    assert found.loss.tolist() == pytest.approx(expected)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"params": "7B"}, "--params and --tokens together"),
        ({"params": "7 billion", "tokens": "1T"}, "not a number"),
        ({"params": [1, 2], "tokens": [1, 2, 3]}, "pair them"),
        ({"params": 1, "tokens": 1, "law": "chinchila"}, "did you mean chinchilla"),
        (
            {"at": pd.DataFrame({"params": [1, None], "tokens": [1, 2]})},
            "row 2 has no positive params",
        ),
    ],
)
def test_a_wrong_question_is_refused(arguments, message):
    with pytest.raises(UserError, match=message):
        predict("published:hoffmann", **arguments)


def test_too_few_runs_are_told_what_to_add(cli, tmp_path):
    grid()[:2].to_csv(tmp_path / "two.csv")
    assert "Add these runs" in cli("fit", tmp_path / "two.csv", ok=False).stderr


def test_fitting_a_table_imports_nothing_heavy(corpora):
    script = (
        "import sys; from scaling.advise.sources import fit_groups\n"
        f"fit_groups({str(corpora)!r}, draws=0)\n"
        "print(*sys.modules.keys() & {'matplotlib', 'torch', 'pydantic', 'wandb'})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == ""
