import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from scaling.advise import comparing
from scaling_base.errors import UserError
from scaling_laws import Fit, compare, refusal_to_allocate
from scaling_laws.comparison.verdicts import LEVEL
from tests.laws.ratio_grid import grid


def bare(runs):
    """A comparison needs only the runs, so trials skip the rest of the fit."""
    runs = runs.assign(flops=6 * runs["params"] * runs["tokens"])
    return Fit({}, {}, runs, refusal=refusal_to_allocate(runs))


def rival(first, second):
    return compare({"a": bare(first), "b": bare(second)}).rivals[0]


@pytest.mark.parametrize("design", [{}, {"sizes": 7, "ratios": [20]}], ids=["grid", "ladder"])
def test_a_planted_multiplier_is_recovered(design):
    exact = rival(grid(noise=0, **design), grid(noise=0, multiplier=1.5, **design))
    assert list(exact.scale["multiplier"]) == approx([1.5] * len(exact.scale), rel=0.01)
    found = rival(grid(1, **design), grid(2, multiplier=1.5, **design))
    assert found.verdict == "better"
    assert 1 < found.middle["low"] < 1.5 < found.middle["high"] < 2.2
    assert rival(grid(2, multiplier=1.5, **design), grid(1, **design)).verdict == "worse"


def test_two_draws_of_one_variant_differ_no_more_often_than_the_level_allows():
    verdicts = [rival(grid(2 * trial), grid(2 * trial + 1)).verdict for trial in range(200)]
    assert 200 - verdicts.count("cannot tell") <= 200 * (1 - LEVEL)


def test_halves_of_a_real_table_with_outliers_are_seldom_told_apart(shared_data):
    runs = pd.read_csv(shared_data / "tables" / "epoch.csv")
    shuffled = (runs.sample(frac=1, random_state=seed) for seed in range(40))
    verdicts = [rival(each[::2], each[1::2]).verdict for each in shuffled]
    assert 40 - verdicts.count("cannot tell") <= 5  # The 99th percentile at a true rate of 5%.


def test_a_misfit_that_both_share_cancels():
    misfit = np.exp(np.random.default_rng(9).normal(0, 0.03, 25))
    first, second = grid(1, noise=0.002), grid(2, noise=0.002, multiplier=1.3)
    found = rival(*(runs.assign(loss=runs["loss"] * misfit) for runs in (first, second)))
    assert 1 < found.middle["low"] < 1.3 < found.middle["high"]


def test_a_ladder_is_not_beaten_by_its_own_variant_at_a_better_ratio():
    ladder = grid(1, noise=0.001, sizes=7, ratios=[300])
    found = rival(ladder, grid(2, noise=0.001, ratios=(10, 30, 100, 300)))
    assert found.verdict == "cannot tell" and found.middle["multiplier"] == approx(1, abs=0.05)


def test_a_crossover_is_found():
    found = rival(grid(1), grid(2, multiplier=lambda flops: (flops / 1e18) ** 0.2))
    assert found.verdict == "crossover"
    assert found.crossover["low"] < 1e18 < found.crossover["high"]
    assert found.sentence("a").startswith("a wins below about")


def test_tokenizers_are_compared_in_bits_per_byte():
    first = grid(1).assign(bits_per_byte=lambda runs: runs["loss"] / 3, vocab_size=32_000)
    second = grid(2, 1.5).assign(bits_per_byte=lambda runs: runs["loss"] / 3, vocab_size=128_000)
    second["loss"] *= 1.2
    found = comparing.compare(first, second)
    assert found.loss_name == "bits_per_byte"
    assert found.rivals[0].middle["multiplier"] == approx(1.5, rel=0.1)
    with pytest.raises(UserError, match="different tokenizers"):
        rival(first.drop(columns="bits_per_byte"), second.drop(columns="bits_per_byte"))


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (grid().assign(measure="b", byte_measure="b"), "different validation text"),
        (grid()[:2], "needs 3 or more"),
        (grid().assign(tokens=lambda runs: runs["tokens"] * 1e6), "share no range"),
    ],
)
def test_what_cannot_be_compared_is_refused(second, message):
    with pytest.raises(UserError, match=message):
        rival(grid().assign(measure="a", byte_measure="a"), second)


def test_the_command_compares_the_groups_of_a_table(cli, tmp_path):
    variants = {"muon": grid(1, 1.5), "adamw": grid(2), "twin": grid(3)}
    pd.concat(runs.assign(group=name) for name, runs in variants.items()).to_csv(tmp_path / "a.csv")
    found = json.loads(cli("compare", tmp_path / "a.csv", "--baseline", "adamw", "--json").stdout)
    verdicts = {each["name"]: each["verdict"] for each in found["rivals"]}
    assert verdicts == {"muon": "better", "twin": "cannot tell"}


def test_one_variant_is_no_comparison(fitted):
    with pytest.raises(UserError, match="--group-column"):
        comparing.compare(fitted)
