"""What version 0.1 wrote must go on opening. tests/stored is never made again: add to it."""

import io
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import scaling
from scaling.cli.watching import describe
from scaling.data.tokens.token_set import TokenSet, read_stored
from scaling.infer.decoding import Decoding
from scaling.sweep.store.folder import SweepFolder
from tests.launch import watch

FINISHED, INTERRUPTED = "1.3K-3.84K-a3bc36d021", "1.3K-32K-f89c7dc284"
FINISHED_LOSS, UNDISTURBED_LOSS = 3.29412195, 2.2095
SAVED_STEP = 99


@pytest.fixture
def stored(tmp_path):
    """A sweep file, its token set and its folder, and a fit of docs/examples/runs.csv."""
    shutil.copytree(Path(__file__).with_name("stored"), tmp_path / "stored")
    return tmp_path / "stored"


def test_the_sweep_file_and_token_set_give_the_same_run_names(stored):
    assert scaling.plan(stored / "sweep.yaml", out=stored / "sweep").runs["run"].tolist() == [
        FINISHED,
        INTERRUPTED,
    ]
    tokens = read_stored(stored / "tokens/tokenset.json", TokenSet)
    assert 2 * tokens.train_tokens == (stored / "tokens/train.bin").stat().st_size


def test_the_folder_exports(stored):
    runs = scaling.export(stored / "sweep")
    assert runs["run"].tolist() == [FINISHED, INTERRUPTED]
    assert runs["state"].tolist() == ["done", "cancelled"]
    assert runs["loss"][0] == pytest.approx(FINISHED_LOSS)
    curves = scaling.export(stored / "sweep", curves=True)
    assert curves.groupby("run")["tokens"].max()[FINISHED] == runs["tokens"][0] == 3840


def test_the_fit_predicts_the_same_and_its_runs_fit_the_same(stored):
    found = scaling.predict(stored / "fit.json", 1e6, 2e7).iloc[0]
    assert found[["loss", "low", "high"]].tolist() == pytest.approx(
        [2.10107327, 1.96939895, 2.25331235]
    )
    saved = scaling.fit(stored / "fit.json")
    again = scaling.fit(saved.runs, draws=0)
    assert again.laws["chinchilla"].constants == pytest.approx(
        saved.laws["chinchilla"].constants, rel=1e-3
    )
    assert scaling.recommend(saved, flops=1e13).decision.params == pytest.approx(407_482, rel=1e-3)


def test_a_fit_of_version_2_predicts_the_same(stored):
    found = scaling.predict(stored / "fit-2.json", 1e6, 2e7).iloc[0]
    assert found[["loss", "low", "high"]].tolist() == pytest.approx(
        [1.98376402, 1.89194285, 2.09927835]
    )


def test_the_weights_decode_the_same(stored):
    run = scaling.load_run(stored / "sweep")
    assert scaling.generate_text(run, "The baker", Decoding(max_tokens=8)) == "The baker   e  e "


def test_the_interrupted_run_resumes_from_its_checkpoint(stored):
    out = stored / "sweep"
    assert scaling.submit(stored / "sweep.yaml", out).submitted == [INTERRUPTED]
    watch.finish(out)
    assert f"from step {SAVED_STEP} of" in watch.log(out)
    # Another processor rounds otherwise.
    assert watch.losses(out)[INTERRUPTED] == pytest.approx(UNDISTURBED_LOSS, rel=0.02)


def edit(path, change):
    content = json.loads(path.read_text())
    change(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("content", [b"", b"[]", b'{"a": 1}', b"\xff\x00", b"[" * 10**5], ids=len)
@pytest.mark.parametrize(
    "file", ["sweep.json", "queue.json", "run.json", "result.json", "curve.csv", "speed.json"]
)
def test_a_damaged_file_is_named(stored, file, content):
    max((stored / "sweep").rglob(file)).write_bytes(content)
    with pytest.raises(scaling.UserError, match=f"{file} is damaged"):
        scaling.export(stored / "sweep")
        scaling.export(stored / "sweep", curves=True)
        scaling.plan(stored / "sweep.yaml", out=stored / "sweep")


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("result.json", lambda result: result.update(loss="3,1"), "loss: found '3,1'"),
        ("result.json", lambda result: result.update(state="Done"), "did you mean done"),
        ("run.json", lambda run: run["row"].pop("params"), "row.params: is missing"),
    ],
)
def test_a_slip_in_a_hand_edit_is_named(stored, file, change, message):
    edit(stored / "sweep/runs" / FINISHED / file, change)
    with pytest.raises(scaling.UserError, match=message):
        scaling.status(stored / "sweep")


def test_a_file_browsers_litter_is_ignored(stored):
    (stored / "sweep/runs/.DS_Store").write_bytes(b"\0")
    assert "1 cancelled, 1 done" in describe(scaling.status(stored / "sweep"), None)


def test_submitting_again_restores_a_deleted_description(stored):
    sweep = stored / "sweep.yaml"
    sweep.write_text(sweep.read_text().replace(", 32K", ""))
    (stored / "sweep/runs" / FINISHED / "run.json").unlink()
    assert not scaling.submit(sweep, stored / "sweep").submitted
    assert SweepFolder.open(stored / "sweep").runs()[0].name == FINISHED


def test_a_setting_that_came_after_a_run_does_not_split_its_group(stored):
    edit(stored / "sweep/runs" / FINISHED / "run.json", lambda run: run["variant"].pop("dropout"))
    runs = scaling.export(stored / "sweep")
    assert runs["group"].tolist() == ["", ""]
    assert "dropout" not in runs


def test_a_setting_that_varies_is_a_column(stored):
    edit(
        stored / "sweep/runs" / FINISHED / "run.json", lambda run: run["variant"].update(context=8)
    )
    runs = scaling.export(stored / "sweep")
    assert runs["context"].tolist() == [8, 16]
    assert runs["group"].tolist() == ["context=8", "context=16"]


def test_a_finished_run_can_be_marked_as_held_out(stored):
    sweep = stored / "sweep.yaml"
    sweep.write_text(sweep.read_text().replace(", 32K]", "]\n  held_out: true"))
    assert not scaling.submit(sweep, stored / "sweep").submitted
    assert scaling.export(stored / "sweep")["held_out"].tolist() == [True, False]


def test_exported_text_is_no_formula(cli, stored):
    cells = {"cause": "=1+1", "gpu": "@SUM(1)", "family": "-2+3", "+own": "\t=1"}
    edit(stored / "sweep/runs" / FINISHED / "result.json", lambda result: result.update(cells))
    row = pd.read_csv(io.StringIO(cli("export", stored / "sweep").stdout)).iloc[0]
    assert row[["cause", "gpu", "family", "'+own"]].tolist() == [
        f"'{cell}" for cell in cells.values()
    ]
