import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import scaling
from scaling_base.errors import UserError
from scaling_laws import fit, load_fit, predict
from scaling_laws.scores.columns import find_chance
from tests.laws.synthetic import grid, true_loss

SCORES = ["score", "score_low", "score_high"]
POINT = pd.DataFrame({"params": [3e9], "tokens": [2e11]})


def true_score(loss):
    return 0.25 + 0.65 * expit(3 * (2.6 - loss))


@pytest.fixture(scope="module")
def runs():
    runs, rng = grid(), np.random.default_rng(0)
    quiz = rng.binomial(10_000, true_score(runs["loss"])) / 10_000
    hard = rng.binomial(1000, 0.25, len(runs)) / 1000
    return runs.assign(acc_quiz=quiz, chance_quiz=0.25, acc_mmlu=hard, mine=quiz, cost=7)


@pytest.fixture(scope="module")
def done(runs):
    return fit(runs, draws=100)


def with_column(done, name, values):
    return replace(done, runs=done.runs.assign(**{name: values}))


def test_the_score_of_a_larger_run_is_forecast(done):
    (row,) = predict(done, "3B", "200B", score="quiz").to_dict("records")
    expected = true_score(true_loss(3e9, 2e11))
    assert row["score"] == pytest.approx(expected, abs=0.03)
    assert row["score_low"] < expected < row["score_high"]
    assert row["score_predictable"]
    assert "Chance is 25.0%, from column chance_quiz" in row["score_assumption"]


@pytest.mark.parametrize(
    "written", [lambda score: 100 * score, "{:.2%}".format, lambda s: f"{s:.2%}".replace(".", ",")]
)
def test_percentages_give_the_same_as_fractions(done, written):
    other = with_column(done, "Quiz", done.runs["acc_quiz"].map(written))
    expected = done.scores("acc_quiz").predict(POINT)[SCORES].to_numpy()
    for chance in (25, "25%", "1/4"):
        found = other.scores("Quiz", chance).predict(POINT)[SCORES].to_numpy()
        assert found == pytest.approx(expected, abs=1e-6)


def test_blanks_and_a_failed_evaluation_are_left_out(done):
    scores = done.runs["acc_quiz"].copy()
    scores[[3, 9]], scores[24] = np.nan, 0
    found = with_column(done, "acc_quiz", scores).scores("acc_quiz")
    assert len(found.runs) == 22
    assert found.notes == ["Scores far from those at nearby losses were left out: r24."]
    assert found.link.score(2.4) == pytest.approx(true_score(2.4), abs=0.03)


@pytest.mark.parametrize(
    ("column", "lowest", "chance"),
    [
        ("eval/HellaSwag (acc_norm)", 0.4, 0.25),
        ("acc_mmlu_pro", 0.3, 0.1),
        ("social_iqa", 0.4, 1 / 3),
        ("acc_lambada_openai", 0.3, 0),
        ("acc_mmlu", 0.01, 0),
        ("acc_traces", 0.52, 0.5),
    ],
)
def test_chance_comes_from_the_name_or_the_lowest_scores(column, lowest, chance):
    assert find_chance(pd.DataFrame(), column, np.full(5, lowest))[0] == chance


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda score: 1 - score, "falls as the runs get better"),
        (lambda score: score.where(score.index < 3), "a score for 3 fitted runs"),
        (lambda score: score.where(score.index < 9, 100 * score), "mixes fractions and percent"),
        (lambda score: score.astype(str).where(score.index != 2, "tbd"), "holds 'tbd' for r2"),
        (lambda score: -score, "a fraction or a percentage"),
    ],
)
def test_a_column_that_is_no_score_is_refused(done, change, words):
    with pytest.raises(UserError, match=words):
        with_column(done, "acc_quiz", change(done.runs["acc_quiz"])).scores("acc_quiz")


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"score": "acc_quizz"}, "did you mean acc_quiz"),
        ({"score": "task_loss_quiz"}, "is a loss, and no score"),
        ({"chance": 0.25}, "--chance needs --score"),
        ({"score": "acc_quiz", "chance": "half"}, "--chance: half is not a score"),
        ({"score": "acc_mmlu", "chance": 0.5}, "far below a chance of 50.0%"),
    ],
)
def test_a_mistaken_question_is_refused(done, asked, words):
    with pytest.raises(UserError, match=words):
        predict(done, "3B", "200B", **asked)


def test_a_task_at_chance_is_unpredictable_and_names_a_run_that_would_tell(done):
    (row,) = predict(done, "70B", "2T", score="acc_mmlu").to_dict("records")
    assert not row["score_predictable"]
    assert row["score_low"] == 0.25
    assert row["score_high"] > 0.45
    assert "have not clearly left chance, 25.0%. Score a run of about" in row["score_note"]
    with pytest.raises(UserError, match="acc_mmlu is unpredictable"):
        scaling.recommend(done, score="acc_mmlu", target_score=0.5)


def test_a_saved_fit_forecasts_the_same_and_keeps_only_scores(done, tmp_path):
    done.save(tmp_path / "fit.json", scores=["mine"])
    saved = load_fit(tmp_path / "fit.json")
    assert "cost" not in saved.runs
    for column in ("acc_quiz", "mine"):
        assert saved.scores(column).predict(POINT).equals(done.scores(column).predict(POINT))


def test_recommend_finds_the_cheapest_run_for_a_score(done):
    answer = scaling.recommend(done, score="acc_quiz", target_score="75%")
    found = answer.summary()
    assert [found["score"], found["shape"]["score"]] == pytest.approx([0.75, 0.75], abs=0.002)
    assert true_score(true_loss(found["params"], found["tokens"])) == pytest.approx(0.75, abs=0.04)
    assert scaling.recommend(done, flops=found["flops"] / 2, score="quiz").score["score"] < 0.745
    by_loss = scaling.recommend(done, loss=found["loss"]).decision.flops_range
    assert found["flops_range"][0] < by_loss[0] < by_loss[1] < found["flops_range"][1]
    for target, words in ((0.99, "out of reach"), (0.2, "no more than the worst")):
        with pytest.raises(UserError, match=words):
            scaling.recommend(done, score="acc_quiz", target_score=target)
    with pytest.raises(UserError, match="--flops and --target-score each set the budget"):
        scaling.recommend(done, flops=1e21, score="acc_quiz", target_score=0.7)


def test_the_commands_and_the_report_show_the_score(cli, done, tmp_path):
    done.save(path := tmp_path / "fit.json")
    point = ("--params", "3B", "--tokens", "200B", "--score", "acc_quiz", "--chance", "0.25")
    (row,) = json.loads(cli("predict", path, *point, "--json").stdout)
    expected = done.scores("acc_quiz").predict(POINT)[SCORES].iloc[0]
    assert [row[name] for name in SCORES] == pytest.approx(list(expected))
    page = tmp_path / "report.html"
    cli("report", path, "--score", "acc_quiz", "--target-score", "0.75", "--out", page)
    for words in ('data-name="score-compute"', 'data-name="score-loss"', "<b>75.0%</b>"):
        assert words in page.read_text()


def test_the_olmo_ladder_forecasts_its_7b_and_13b(shared_data):
    table = pd.read_csv(shared_data / "tasks/olmo_ladder.csv")
    tasks = pd.read_csv(shared_data / "tasks/chance.csv").query("table == 'olmo_ladder' and scored")
    table = table.rename(columns={"loss": "val_loss"})
    small, large = fit(table.query("split == 'train'"), draws=100), table.query("split == 'test'")
    found = pd.concat(
        small.scores(task).predict(large).assign(truth=large[f"acc_{task}"])
        for task in tasks["task"]
    )
    assert (found["score"] - found["truth"]).abs().mean() <= 0.03
    assert found["truth"].between(found["score_low"], found["score_high"]).mean() >= 0.8
