"""From `recommend` to the export."""

import json
import shutil

import pytest

from scaling import recommend
from scaling_base.errors import UserError
from tests.conftest import ROOT

BUDGET = ("--gpus", "64", "--gpu", "h100", "--days", "30")


def test_the_command_exports_the_run_that_it_reports(cli, tmp_path):
    out, file = tmp_path / "out", tmp_path / "big.yaml"
    command = ("recommend", "published:chinchilla", *BUDGET, "--export", out, "--json")
    answer = json.loads(cli(*command).stdout)
    shape = answer["shape"]
    assert sorted(answer["export"]["files"]) == sorted(map(str, out.iterdir()))
    assert answer["export"]["left_out"] == {}
    config, args = (
        json.loads((out / x).read_text()) for x in ("config.json", "training_args.json")
    )
    assert (config["hidden_size"], config["vocab_size"]) == (shape["width"], shape["vocab_size"])
    assert (args["learning_rate"], args["max_steps"]) == (shape["lr"], shape["steps"])
    sequences = 64 * args["per_device_train_batch_size"] * args["gradient_accumulation_steps"]
    assert sequences * shape["context"] == shape["batch_tokens"]
    assert f"{shape['params_total']:,} parameters" in (out / "README.md").read_text()

    assert "exists" in cli(*command, "--write", file, ok=False).stderr
    assert not file.exists()


def test_a_run_too_large_for_our_loop_is_exported_for_its_gpus(tmp_path):
    answer = recommend("published:chinchilla", flops=1e26, context=32_768)
    with pytest.raises(UserError, match="use --export"):
        answer.write(tmp_path / "big.yaml")
    assert len(answer.export(tmp_path).trainers) == 3
    readme = (tmp_path / "README.md").read_text()
    assert f"are for {answer.booking.gpus} GPUs" in readme
    assert "splits layers between GPUs" in " ".join(readme.split())


def test_a_class_of_ones_own_is_never_exported_as_a_built_in_model(sweep, tmp_path):
    shutil.copy(ROOT / "sweeps/custom_model.py", tmp_path)
    folder = sweep(model={"custom": "custom_model:PowerDecoder", "activation": "relu"})
    with pytest.raises(UserError, match="--trust-code"):
        recommend(folder, flops=1e19).export(tmp_path / "big")
    exported = recommend(folder, flops=1e19, trust_code=True).export(tmp_path / "big")
    assert [file.name for file in exported.files] == ["README.md"]
    assert all("custom class" in reason for reason in exported.left_out.values())
