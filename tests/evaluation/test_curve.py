"""Validation loss during training."""

import numpy as np
import pytest

import scaling
from scaling.data.batches import IGNORED, validation_sets
from scaling.evaluation.curve import ValidationCurve
from tests.launch import watch


def curve_of(sweep, batch_tokens=256):
    data = scaling.plan(sweep).plan.runs[0].spec.data
    return ValidationCurve.of(data, batch_tokens), validation_sets(data)["validation"]


@pytest.mark.parametrize("batch_tokens", [32, 256, 2**20])
@pytest.mark.parametrize("steps", [100, 1000, 100_000])
def test_it_scores_at_most_a_token_for_each_32_trained(sweep_file, corpus, batch_tokens, steps):
    curve, _ = curve_of(sweep_file(data=str(corpus)), batch_tokens)
    points, step = 0, 0
    while (step := curve.next_after(step)) <= steps:
        points += 1
    assert points * max(curve.sample.tokens, batch_tokens) <= steps * batch_tokens / 32
    assert points > 10 or steps < 100_000


def test_sentence_pairs_are_sampled_at_every_length(sweep_file, pair_set):
    model = {"family": "encoder-decoder", "context": 64}
    curve, whole = curve_of(sweep_file(data=str(pair_set), model=model))
    rows = curve.sample.rows(0, curve.sample.examples)
    assert ((rows.targets != IGNORED).sum(1) == curve.sample.input_lengths).all()
    assert (rows.source_mask.sum(1) == curve.sample.source_lengths).all()
    assert curve.sample.input_lengths.mean() == pytest.approx(whole.input_lengths.mean(), rel=0.1)


def test_the_curve_changes_no_result_and_ends_on_the_runs_loss(sweep_file, corpus, out, tmp_path):
    keys = {
        "data": {"path": str(corpus), "validation_tokens": 256},
        "model": {"context": 32, "dropout": 0.1},
    }
    watch.train(sweep_file(**keys), out)
    watch.train(sweep_file(**keys, resources={"validation_curve": False}), tmp_path / "plain")
    assert watch.losses(out) == watch.losses(tmp_path / "plain")
    assert scaling.export(tmp_path / "plain", curves=True).validation_loss.isna().all()

    points = scaling.export(out, curves=True).dropna(subset="validation_loss")
    assert points.step.tolist() == [32, 40, 32, 64, 80]
    short, long = (curve.validation_loss.to_numpy() for _, curve in points.groupby("run"))
    assert short[0] == long[0] and (np.diff(long) < 0).all()
    assert [short[-1], long[-1]] == pytest.approx(list(watch.losses(out).values()))
