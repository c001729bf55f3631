"""Logs as transformers, Lightning and TensorBoard write them."""

import json
import math

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from scaling_base.errors import UserError
from scaling_laws import TableOptions, fit, read_table
from scaling_laws.tables.selection import reasons_to_leave_out
from tests.laws.synthetic import HOFFMANN, grid

RUNS = grid(sizes=(20e6, 124e6, 1e9), budgets=(1e9, 7e9, 50e9))
FIRST, SECOND = list(RUNS.itertuples())[:2]
STEPS = (25, 50, 75, 100)


def loss_at(run, step):
    return run.loss * (100 / step) ** 0.1


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def transformers_log(folder, run, steps=STEPS, counts_tokens=True, name="trainer_state.json"):
    history = []
    for step in steps:
        common = {"step": step, "epoch": step / 100}
        if counts_tokens:
            common["num_input_tokens_seen"] = run.tokens * step / 100
        history += [
            common | {"loss": 9.0, "learning_rate": 1e-3 * (1 - step / 100)},
            common | {"eval_loss": loss_at(run, step), "eval_runtime": 3.1},
        ]
    flops = 6 * run.params * run.tokens * step / 100
    history.append(common | {"train_loss": 9.5, "total_flos": flops})
    state = {"global_step": step, "log_history": history, "max_steps": 100, "total_flos": flops}
    state["num_input_tokens_seen"] = common.get("num_input_tokens_seen", 0)
    write(folder / name, json.dumps(state, indent=2))


def lightning_log(folder, run, steps=STEPS):
    rows = ["epoch,lr-AdamW,step,tokens,train_loss,val_loss"]
    for step in steps:
        rows += [
            f",{1e-3 * (1.1 - step / 100)},{step - 1},,,",
            f"0,,{step - 1},{run.tokens * step / 100},9.0,",
        ]
        rows += [f"0,,{step - 1},,,{loss_at(run, step)}"]
    write(folder / "metrics.csv", "\n".join(rows) + "\n")
    settings = f"betas: !!python/tuple\n- 0.9\n- 0.95\nsize: small\nn_params: {run.params:.0f}\n"
    write(folder / "hparams.yaml", settings)


def events(folder, points, suffix=""):
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.summary.writer.record_writer import RecordWriter

    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"events.out.tfevents.{1700000000 + len(list(folder.iterdir()))}.host{suffix}"
    with path.open("wb") as file:
        for tag, step, value in points:
            event = Event(step=step, summary={"value": [{"tag": tag, "simple_value": value}]})
            RecordWriter(file).write(event.SerializeToString())
    return path


def tensorboard_log(folder, run, steps=STEPS):
    points = [("model/num_params", 0, run.params)]
    for step in steps:
        tokens = run.tokens * step / 100
        points += [("train/tokens", step, tokens), ("train/loss", step, 9.0)]
        points += [("val/loss", step, loss_at(run, step)), ("loss vs tokens", int(tokens), 9.0)]
    return events(folder, points)


def finals(source, **options):
    """Params, tokens and loss of each run to fit, and why each other run's last row is not."""
    table = read_table(source, TableOptions(**options))
    rows = table.rows.assign(reason=reasons_to_leave_out(table.rows, table.loss_name, ()))
    return {
        row.run: row.reason or pytest.approx((row.params, row.tokens, row.loss), rel=1e-6)
        for row in rows.drop_duplicates("run", keep="last").itertuples()
    }


def end(run):
    return run.params, run.tokens, run.loss


each_trainer = pytest.mark.parametrize("log", [transformers_log, lightning_log, tensorboard_log])


@each_trainer
def test_a_folder_of_logs_gives_the_law_and_the_curves(tmp_path, log):
    for run in RUNS.itertuples():
        log(tmp_path / run.run, run)
    result = fit(tmp_path, draws=0)
    assert result.runs.run.tolist() == RUNS.run.tolist()
    assert result.laws["chinchilla"].constants == pytest.approx(HOFFMANN, rel=1e-3)
    assert len(result.curves) == 4 * len(RUNS)


@each_trainer
def test_one_log_is_one_runs_curve(tmp_path, log):
    log(tmp_path / "only", FIRST)
    file = max((tmp_path / "only").iterdir())
    for source in (file, file.parent):
        rows = read_table(source).rows
        assert rows.tokens.tolist() == pytest.approx([FIRST.tokens * step / 100 for step in STEPS])
        assert finals(source) == {"only": end(FIRST)}


@each_trainer
def test_a_run_whose_loss_ends_as_nan_diverged(tmp_path, log):
    log(tmp_path / "good", FIRST)
    log(tmp_path / "bad", SECOND._replace(loss=math.nan))
    assert finals(tmp_path) == {"bad": "diverged", "good": end(FIRST)}


def test_the_latest_checkpoint_stands_for_its_run(tmp_path):
    transformers_log(tmp_path / "done/checkpoint-75", FIRST, STEPS[:3])
    transformers_log(tmp_path / "done/checkpoint-100", FIRST)
    tensorboard_log(tmp_path / "done/runs/Jan04_14-39-48_host", FIRST)
    transformers_log(tmp_path / "crashed/checkpoint-50", SECOND, STEPS[:2])
    assert finals(tmp_path) == {
        "crashed": "not finished: stopped at 50% of its plan",
        "done": end(FIRST),
    }


def test_saved_weights_give_the_size_and_so_the_tokens(tmp_path):
    run = FIRST._replace(params=600)
    transformers_log(tmp_path / "run", run, counts_tokens=False)
    shapes = {"model.embed_tokens.weight": (50, 10), "lm_head.weight": (50, 10), "w": (10, 10)}
    weights = {name: np.zeros(shape) for name, shape in shapes.items()}
    save_file(weights, tmp_path / "run/model.safetensors", {"format": "pt"})
    write(tmp_path / "run/all_results.json", '{"eval_loss": 3.25, "train_loss": 4}')
    assert finals(tmp_path) == {"run": (600, run.tokens, 3.25)}
    assert finals(tmp_path, count="total") == {"run": (1100, run.tokens, 3.25)}


def test_files_side_by_side_are_runs(tmp_path):
    for run in (FIRST, SECOND):
        transformers_log(tmp_path / "states", run, name=f"{run.run}.json")
        tensorboard_log(tmp_path / "events", run)
    assert finals(tmp_path / "states") == {"r0": end(FIRST), "r1": end(SECOND)}
    assert list(finals(tmp_path / "events").values()) == [end(FIRST), end(SECOND)]


def test_a_resumed_run_is_one_run(tmp_path):
    lightning_log(tmp_path / "version_9", FIRST, range(10, 80, 10))
    lightning_log(tmp_path / "version_10", FIRST, range(60, 101, 10))
    lightning_log(tmp_path / "version_11", SECOND)
    tensorboard_log(tmp_path / "x", FIRST._replace(loss=9), range(10, 80, 10))
    tensorboard_log(tmp_path / "x", FIRST, range(60, 101, 10))
    options = {"loss_column": "val_loss", "tokens_column": "tokens", "params_column": "n_params"}
    found = finals(tmp_path, **options, where=["run!=x"])
    assert found == {"version_9": end(FIRST), "version_11": end(SECOND)}
    assert finals(tmp_path / "x") == {"x": end(FIRST)}


def test_a_run_that_ends_before_its_rate_decays_did_not_finish(tmp_path):
    for name, steps in {"a": STEPS, "b": STEPS, "c": STEPS[:3]}.items():
        lightning_log(tmp_path / name, FIRST, steps)
    assert finals(tmp_path)["c"] == "not finished: its learning rate had not decayed"


def test_an_event_file_that_is_cut_short_is_no_finished_run(tmp_path):
    tensorboard_log(tmp_path / "whole", FIRST)
    cut = tensorboard_log(tmp_path / "cut", SECOND)
    cut.write_bytes(cut.read_bytes()[:-200])
    assert finals(tmp_path)["cut"] == "not finished: its event file is cut short"


def test_events_as_pytorch_writes_them(tmp_path):
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(tmp_path / "run") as writer:
        for step in STEPS:
            writer.add_scalars("loss", {"train": 9, "val": loss_at(FIRST, step)}, step)
            writer.add_scalar("tokens", FIRST.tokens * step / 100, step, new_style=True)
            writer.add_histogram("weights", np.arange(9), step)
        writer.add_hparams({"n_params": FIRST.params}, {})
    assert finals(tmp_path) == {"run": end(FIRST)}


@pytest.mark.parametrize("sizes", [{"Small": "20M"}, "small=20M,large=1B", "sizes.csv", None])
def test_ways_to_give_each_runs_size(tmp_path, monkeypatch, sizes):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "sizes.csv", "Name;Params (M)\nsmall;20\n")
    name = "small/seed0" if sizes else "gpt-20M/seed0"
    events(tmp_path / name, [("loss", step, loss_at(FIRST, step)) for step in STEPS])
    assert finals(".", sizes=sizes, tokens_column="step*10M") == {name: end(FIRST)}


@pytest.mark.parametrize(
    ("make", "options", "message"),
    [
        (lambda path: write(path / "runs.csv", ""), {}, "holds no sweep, and no trainer_state"),
        (lambda path: write(path / "sweep.json", "{}"), {}, "give it to scaling.fit"),
        (lambda path: write(path / "a/trainer_state.json", "{"), {}, "a/trainer_state.json: cann"),
        (lambda path: write(path / "a/trainer_state.json", "{}"), {}, "lacks 'log_history'"),
        (lambda path: RUNS.assign(step=1).to_csv(path / "metrics.csv"), {}, "the file itself"),
        (lambda path: events(path / "a", [("loss", 1, 3)]), {}, "'a' does not give one.*--sizes"),
        (lambda path: events(path / "a", [("loss", 1, 3)]), {"sizes": "b=1M"}, "the runs are a"),
        (lambda path: events(path, [("val_loss", 3, 3), ("tokens", 900, 1e9)]), {}, "by epoch"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_cause(tmp_path, make, options, message):
    make(tmp_path)
    with pytest.raises(UserError, match=message):
        read_table(tmp_path, TableOptions(**options))


def test_the_commands_take_logs_and_say_what_they_derived(tmp_path, cli):
    for run in RUNS.itertuples():
        transformers_log(tmp_path / "logs" / run.run, run, counts_tokens=False)
    RUNS[["run", "params"]].to_csv(tmp_path / "sizes.csv")
    source = (tmp_path / "logs", "--sizes", tmp_path / "sizes.csv", "--json")
    done = cli("predict", *source, "--params", "124M", "--tokens", "7B")
    assert pd.DataFrame(json.loads(done.stdout)).loss[0] == pytest.approx(RUNS.loss[4], rel=0.01)
    assert "Derived tokens from params and flops" in done.stderr
