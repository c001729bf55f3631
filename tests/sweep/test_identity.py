"""What makes a new run, and what a run's columns and group say of it."""

import shutil

import numpy as np
import pytest

import scaling
from scaling.sweep import design
from tests import made_up
from tests.laws.ratio_grid import law


def names(sweep, out=None):
    return set(scaling.plan(sweep, out=out).runs["run"])


def finish(sweep, out):
    return made_up.finish(sweep, out, lambda row: {"loss": law(row["params"], row["tokens"])})


@pytest.fixture
def token_files(tmp_path):
    for seed, name in enumerate(("web/ids.bin", "code/ids.bin", "sets/decay", "wiki.bin")):
        path = tmp_path / name
        path = path if path.suffix else path / "ids.bin"
        path.parent.mkdir(parents=True, exist_ok=True)
        np.random.default_rng(seed).integers(300, size=10**5, dtype="u2").tofile(path)


def test_validation_is_no_part_of_a_name(sweep_file, token_files):
    data = {"path": "web", "vocab_size": 300}
    plain = names(sweep_file(data=data))
    assert names(sweep_file(data=data | {"validation": "wiki.bin"})) == plain
    assert names(sweep_file(data=data | {"validation_tokens": 64})) == plain
    whole = data | {"validation": "wiki.bin", "hold_out": False}
    assert names(sweep_file(data=whole)).isdisjoint(plain)


def test_validation_is_no_axis(sweep_file):
    grid = {"params": "10K", "tokens": 10_240, "validation_tokens": [64, 128]}
    with pytest.raises(scaling.UserError, match="differ only in what they are scored on"):
        scaling.plan(sweep_file(grid=grid))


def test_other_training_tokens_at_the_same_path_are_new_runs(sweep_file, token_files, tmp_path):
    out = finish(sweep := sweep_file(data={"path": "web", "vocab_size": 300}), tmp_path / "out")
    before = names(sweep, out)
    shutil.copy(tmp_path / "wiki.bin", tmp_path / "web/ids.bin")
    assert names(sweep, out).isdisjoint(before)


@pytest.mark.parametrize("code", ["helper.py", "."])
def test_the_code_beside_a_custom_model_is_part_of_its_name(paced, tmp_path, code):
    (tmp_path / "helper.py").write_text("GAIN = 1\n")
    out = finish(sweep := paced(code=[code]), tmp_path / "out")
    (tmp_path / "notes.txt").write_text("Nothing imports this.")
    assert not scaling.submit(sweep, out, dry_run=True).submitted
    (tmp_path / "helper.py").write_text("GAIN = 2\n")
    runs = scaling.export(finish(sweep, out))
    assert (len(runs), runs["group"].nunique()) == (4, 2)


def test_mixture_weights_are_columns_and_label_the_groups(sweep_file, token_files, tmp_path):
    mixtures = [{"web/ids.bin": 3, "code/ids.bin": 1}, {"web/ids.bin": 1, "sets/decay": 1}]
    data = {"mixture": mixtures[0], "vocab_size": 300, "validation": "wiki.bin"}
    grid = {"params": "10K", "tokens": 10_240, "mixture": mixtures}
    runs = scaling.export(finish(sweep_file(data=data, grid=grid), tmp_path / "out"))
    assert runs.set_index("group").filter(like="weight_").to_dict("index") == {
        "weight_code_ids.bin=0.25": {
            "weight_code_ids.bin": 0.25,
            "weight_sets_decay": 0,
            "weight_web_ids.bin": 0.75,
        },
        "weight_code_ids.bin=0": {
            "weight_code_ids.bin": 0,
            "weight_sets_decay": 0.5,
            "weight_web_ids.bin": 0.5,
        },
    }


def test_a_folder_keeps_its_design(sweep_file, corpus, tmp_path, monkeypatch):
    keys = {"grid": {}, "design": {"target_flops": "1e13", "spend_flops": "3e11"}}
    out = finish(sweep := sweep_file(**keys), tmp_path / "out")
    before = names(sweep, out)
    choose = design.choose
    monkeypatch.setattr(design, "choose", lambda *given: choose(*given)[:-1])
    assert names(sweep) < before
    assert names(sweep_file(**keys, data=str(corpus)), out) == before
