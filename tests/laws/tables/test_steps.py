import numpy as np
import pandas as pd
import pytest

from scaling_base.errors import UserError
from scaling_laws import TableOptions, fit, read_table
from tests.laws.synthetic import HOFFMANN, grid

RUNS = grid(budgets=2**20 * np.array([1000, 2500, 7000, 20_000, 50_000]))
STEPS = RUNS.assign(steps=RUNS.tokens / 2**20).drop(columns="tokens")


@pytest.mark.parametrize(
    "columns",
    [
        {"batch_size": 512, "seq_len": 2048},
        {"batch_tokens": 2**20},
        {"Batch Size": 64, "block_size": 2048, "gradient_accumulation_steps": 8},
        {"global_batch_size": 512, "context": 2048, "grad_accum": 8, "world_size": 4},
        {"micro_batch_size": 8, "max_seq_len": 2048, "grad_accum": 4, "world_size": 16},
        {"batch": 512, "seq_len": 2048, "tokens": RUNS.tokens.drop([3, 8])},
    ],
)
def test_tokens_are_the_product_of_steps_and_batch(columns):
    table = read_table(STEPS.assign(**columns))
    np.testing.assert_array_equal(table.rows.tokens, RUNS.tokens)
    assert "steps × " in table.notes[0]


@pytest.mark.parametrize(
    ("columns", "doubt", "product"),
    [
        ({"batch_size": 64, "gpus": 8}, "one device", "steps*batch_size*seq_len*gpus"),
        ({"device_batch_size": 64}, "devices", "steps*device_batch_size*seq_len*8"),
        ({"total_batch_size": 2**20}, "may count tokens", "steps*total_batch_size"),
    ],
)
def test_an_unclear_batch_is_asked_about(columns, doubt, product):
    runs = STEPS.assign(seq_len=2048, **columns)
    with pytest.raises(UserError, match=doubt) as refusal:
        read_table(runs)
    assert f'--tokens-column "{product}"' in str(refusal.value)
    rows = read_table(runs, TableOptions(tokens_column=product)).rows
    np.testing.assert_array_equal(rows.tokens, RUNS.tokens)


def test_a_product_that_the_flops_speak_against_is_not_taken():
    runs = STEPS.assign(batch_size=64, seq_len=2048, flops=6 * RUNS.params * RUNS.tokens)
    np.testing.assert_allclose(read_table(runs).rows.tokens, RUNS.tokens)


def test_a_gpus_throughput_is_no_count_of_flops():
    runs = STEPS.assign(consumed_samples=RUNS.tokens / 512, seq_len=512, tflops=range(300, 325))
    rows = read_table(runs).rows
    np.testing.assert_allclose(rows.flops, 6 * RUNS.params * RUNS.tokens)


def test_the_step_of_wandb_is_no_training_step():
    with pytest.raises(UserError, match="no column for tokens"):
        read_table(STEPS.rename(columns={"steps": "_step"}).assign(batch_tokens=2**20))


def lightning_rows():
    """Training and validation have rows of their own, and the last validation comes later."""
    for run in RUNS.itertuples():
        for step in (29, 59, 89):
            share = (step + 1) / 100
            yield {"run": run.run, "step": step, "tokens": share * run.tokens, "train_loss": 9}
        yield {"run": run.run, "step": 89, "val_loss": 1.1 * run.loss, "params": run.params}
        yield {"run": run.run, "step": 99, "val_loss": run.loss}


@pytest.mark.parametrize(
    "layout",
    [
        lambda rows: rows,
        lambda rows: rows.sample(frac=1, random_state=0),
        lambda rows: rows.drop(columns="run"),
    ],
    ids=["in order", "shuffled", "nameless"],
)
def test_a_loss_in_a_row_of_its_own_gets_its_runs_amounts(layout):
    result = fit(layout(pd.DataFrame(lightning_rows())), loss_column="val_loss", draws=0)
    assert len(result.runs) == len(result.left_out) == 25
    assert result.laws["chinchilla"].constants == pytest.approx(HOFFMANN, rel=1e-5)


def test_nameless_checkpoints_are_not_fitted_in_silence():
    logs = RUNS.drop(columns="run").merge(pd.DataFrame({"step": range(100, 1001, 100)}), "cross")
    logs = logs.assign(tokens=logs.tokens * logs.step / 1000)
    assert any("look like mid-run" in text for text in fit(logs, draws=0).warnings)
    with_training_rows = pd.concat([logs.assign(loss=np.nan), logs]).sort_index(kind="stable")
    assert len(fit(with_training_rows, draws=0).runs) == 25


@pytest.mark.parametrize("last", [np.nan, np.inf])
def test_a_run_without_a_final_loss_is_named_and_its_checkpoint_is_not_fitted(last):
    rows = pd.DataFrame(lightning_rows())
    rows.loc[4, "val_loss"] = last
    result = fit(rows, loss_column="val_loss", draws=0)
    assert len(result.runs) == 24
    assert any(text.startswith("Left out 1 run") and "r0" in text for text in result.warnings)


@pytest.mark.parametrize("planned", ["tokens", "flops"])
def test_an_amount_that_stands_still_in_a_curve_is_that_of_its_end(planned):
    ends = RUNS.assign(flops=7 * RUNS.params * RUNS.tokens)
    moving = {"tokens": "flops", "flops": "tokens"}[planned]
    curves = pd.concat(
        ends.assign(step=100 * share, loss=ends.loss / share, **{moving: ends[moving] * share})
        for share in (0.25, 0.5, 1)
    )
    rows = read_table(curves).rows
    np.testing.assert_allclose(rows.tokens, np.outer([0.25, 0.5, 1], RUNS.tokens).ravel())
    np.testing.assert_allclose(rows.flops, 7 * rows.params * rows.tokens)
