"""A table is checked against itself, and what is missing is derived at its own cost."""

import numpy as np
import pandas as pd
import pytest

from scaling_laws import Cost, TableOptions, fit, read_table
from scaling_laws.tables.amounts import with_cost
from tests.conftest import ROOT
from tests.laws.synthetic import HOFFMANN, SIZES, grid, runs_at

RATIOS = {
    "6ND": lambda size: 6 + 0 * size,
    "attention": lambda size: 6 + 900 * size ** (-1 / 3),
    "uncounted vocabulary": lambda size: 6 + 6e5 * size ** (-2 / 3),
    "counted embeddings": lambda size: 1 / (1 / 6 + 120 * size ** (-1 / 3)),
}
SOME = np.array([1] * 22 + [3] * 3)
each_cost = pytest.mark.parametrize("ratio", RATIOS.values(), ids=RATIOS)


def costed(ratio, runs=None):
    runs = grid() if runs is None else runs
    return runs.assign(flops=ratio(runs.params) * runs.params * runs.tokens)


def checked(frame, **options):
    return with_cost(read_table(frame, TableOptions(**options)).rows, None)


def disagreeing(frame, **options):
    rows = checked(frame, **options)[0]
    return rows.disagreement[rows.disagreement != 1].to_dict()


@each_cost
@pytest.mark.parametrize("blank", [np.nan, 0])
def test_a_missing_amount_is_derived_at_the_tables_own_cost(ratio, blank):
    whole = costed(ratio)
    holed = whole.copy()
    holed.loc[10:14, "params"], holed.loc[3, "tokens"], holed.loc[24, "flops"] = [blank] * 3
    rows, cost, notes = checked(holed)
    amounts = ["params", "tokens", "flops"]
    np.testing.assert_allclose(rows[amounts], whole[amounts], rtol=0.002)
    assert cost.per_token(1e11) == pytest.approx(ratio(1e11) * 1e11, rel=0.002)
    assert [note.rpartition(": ")[2] for note in notes] == [
        "r10; r11; r12; r13; r14.",
        "r3.",
        "r24.",
    ]


def test_a_blank_cost_in_a_sweeps_export_changes_no_answer():
    whole = pd.read_csv(ROOT / "docs/examples/runs.csv")
    rows, cost, notes = checked(whole.assign(flops=whole.flops.drop(5)))
    np.testing.assert_allclose(rows.flops, whole.flops)
    assert cost.per_token(1e7) == pytest.approx(checked(whole)[1].per_token(1e7), rel=0.002)
    assert whole.run[5] in notes[0]


def test_a_trainer_that_logs_no_tokens_gets_them_from_its_flops():
    runs = costed(RATIOS["6ND"]).rename(columns={"flops": "total_flos", "loss": "eval_loss"})
    result = fit(runs.drop(columns="tokens").assign(num_input_tokens_seen=0), draws=0)
    np.testing.assert_allclose(result.runs.tokens, runs.tokens)
    assert "non-embedding" in result.warnings[0]
    assert "Derived tokens from params and flops, at 6 × params × tokens" in result.warnings[1]


@each_cost
@pytest.mark.parametrize(
    ("wrong", "factor"),
    [
        *[([7], 1.3), ([0, 1, 2], 0.5), ([4, 9, 14, 19], 1000)],
        *[(range(5), 8), (range(10, 15), 0.5), (range(20, 25), 2), (range(15, 25), 0.5)],
    ],
)
def test_rows_that_disagree_with_their_flops_are_found(ratio, wrong, factor):
    runs = costed(ratio)
    runs.loc[list(wrong), "tokens"] *= factor
    assert disagreeing(runs) == pytest.approx(dict.fromkeys(wrong, 1 / factor), rel=0.02)


def test_rows_that_disagree_are_named_and_do_not_bend_the_fit():
    runs = costed(RATIOS["attention"])
    runs.loc[[3, 20, 21, 22, 23, 24], "tokens"] /= 2
    result = fit(runs, draws=0)
    assert result.laws["chinchilla"].constants == pytest.approx(HOFFMANN, rel=1e-4)
    assert result.cost.per_token(1e9) == pytest.approx(6.9e9, rel=1e-3)
    assert any("disagree by 2×" in text and "r3" in text for text in result.warnings)
    assert not disagreeing(runs, flops_column="none")


def test_a_slip_is_found_where_each_run_has_its_own_size():
    sizes = np.geomspace(1e7, 1e9, 30)
    runs = costed(RATIOS["attention"], runs_at([(size, 20 * size) for size in sizes]))
    runs.loc[12, "params"] *= 10
    assert list(disagreeing(runs)) == [12]


@pytest.mark.parametrize(
    "change",
    [
        lambda runs: runs.assign(flops=runs.flops.map("{:.0e}".format)),
        lambda runs: runs.assign(context=[2048] * 22 + [32768] * 3, flops=runs.flops * SOME),
        lambda runs: runs.assign(n_experts=[1] * 22 + [8] * 3, flops=runs.flops / SOME),
        lambda runs: runs.assign(active_params=runs.params / SOME, flops=runs.flops / SOME),
        lambda runs: runs.assign(state=["done"] * 22 + ["crashed"] * 3, flops=runs.flops * SOME),
        lambda runs: runs.assign(depth=[4] * 22 + [1] * 3, flops=runs.flops * SOME),
        lambda runs: runs.assign(flops=runs.flops * np.repeat([30, 14, 15, 16, 60], 5)),
    ],
    ids=["rounded", "context", "experts", "active", "crashed", "shape", "images"],
)
def test_a_cost_that_differs_for_a_reason_is_no_fault(change):
    assert not disagreeing(change(costed(RATIOS["6ND"])))


def test_no_public_table_disagrees_with_itself(shared_data):
    for name, loss in [("epoch", "loss"), ("porian", "loss"), ("openclip", "error")]:
        rows = read_table(shared_data / f"tables/{name}.csv", TableOptions(loss_column=loss)).rows
        for _, group in rows.groupby("group"):
            assert (with_cost(group, None)[0].disagreement == 1).all()


def test_a_mixture_of_experts_costs_what_its_active_parameters_do():
    runs = grid()
    rows, cost, notes = checked(runs.assign(active_params=runs.params / 4))
    np.testing.assert_allclose(rows.flops, 1.5 * runs.params * runs.tokens)
    np.testing.assert_allclose(cost.per_token(SIZES), 1.5 * np.array(SIZES))
    assert "active parameters" in notes[0]


def test_examples_that_cost_many_tokens_keep_their_cost():
    _, cost, notes = checked(costed(lambda size: 1200))
    assert cost.per_token(1e8) == pytest.approx(1200e8)
    assert "a whole example" in notes[0]


def test_a_given_cost_turns_flops_into_params():
    runs = costed(lambda size: 3)
    rows = with_cost(read_table(runs.drop(columns="params")).rows, Cost((1e8,), (3e8,)))[0]
    np.testing.assert_allclose(rows.params, runs.params)
