"""The papers' own figures, through the command line."""

import json
import subprocess
import sys

from pytest import approx

PF_DAY = 8.64e19


def ask(cli, command, paper, *arguments):
    return json.loads(cli(command, f"published:{paper}", *arguments, "--json").stdout)


def test_hoffmann(cli):
    answer = ask(cli, "recommend", "hoffmann", "--flops", "5.76e23")
    assert (answer["params"], answer["tokens"]) == approx((40.36e9, 2.379e12), rel=5e-4)
    assert answer["low"] == answer["loss"] == answer["high"] == approx(1.9184, abs=5e-5)
    assert answer["flops"] == 5.76e23
    assert answer["shape"]["params"] == approx(40.36e9, rel=0.03)


def test_gpt3_under_hoffmann(cli):
    (row,) = ask(cli, "predict", "hoffmann", "--params", "175B", "--tokens", "300B")
    assert (row["optimal_params"], row["optimal_tokens"]) == approx((30.64e9, 1.713e12), rel=5e-4)
    # Along the frontier, loss above E falls as C^-(alpha beta / (alpha + beta)).
    excess = (row["optimal_loss"] - 1.6933737) / (row["loss"] - 1.6933737)
    assert row["wasted"] == approx(1 - excess ** (1 / 0.33917084 + 1 / 0.2849083), rel=1e-4)


def test_epoch(cli):
    answer = ask(cli, "recommend", "epoch", "--flops", "5.76e23")
    assert (answer["params"], answer["tokens"]) == approx((72.25e9, 1.329e12), rel=5e-4)


def test_kaplan(cli):
    answer = ask(cli, "recommend", "kaplan", "--flops", 1000 * PF_DAY)
    assert answer["params"] == approx(1.3e9 * 1000**0.73)
    assert 6 * answer["params"] * answer["tokens"] == approx(1000 * PF_DAY)
    assert answer["shape"]["params_nonembedding"] == approx(answer["params"], rel=0.03)
    (paper,) = (each for each in answer["opinions"] if each["law"] == "published:kaplan")
    assert (paper["params"], paper["tokens"]) == approx((1.3e9 * 1000**0.73, 2e10 * 1000**0.27))


def test_muennighoff(cli):
    data = ("--unique-tokens", "25B")
    (row,) = ask(cli, "predict", "muennighoff", "--params", "6.34B", "--tokens", "242B", *data)
    assert row["loss"] == approx(2.22564, abs=5e-6)
    answer = ask(cli, "recommend", "muennighoff", "--flops", row["flops"], *data)
    assert 2.22564 - 1e-3 < answer["loss"] <= row["loss"]


def test_sardana(cli):
    answer = ask(cli, "recommend", "sardana", "--loss", "1.95825", "--inference-tokens", "1e13")
    usual = answer["unlimited"]
    assert (answer["params"], usual["params"]) == approx((13.6e9, 30e9), rel=3e-3)
    assert answer["tokens"] / usual["tokens"] == approx(2.84, abs=0.005)
    assert 1 - answer["total_flops"] / usual["total_flops"] == approx(0.28, abs=0.005)


def test_a_refusal_goes_to_standard_error(cli):
    result = cli("recommend", "published:hoffmann", "--loss", "1.5", "--json", ok=False)
    assert not result.stdout and "out of reach" in result.stderr


def test_recommending_needs_neither_plots_nor_training():
    program = """
import sys
class Absent:  # scipy takes a None in sys.modules for a loaded torch.
    def find_spec(name, *_):
        if name in ("matplotlib", "torch", "tokenizers", "submitit", "wandb"):
            raise ModuleNotFoundError(name)
sys.meta_path.insert(0, Absent)
sys.argv = "scaling recommend published:epoch --flops 1e21".split()
from scaling.cli.app import main
main()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.startswith("Train "), result.stderr
