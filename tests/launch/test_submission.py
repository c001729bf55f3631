"""Submitting on this machine, with the real DeepSpeed."""

import io
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

from scaling.launch.cancelling import cancel
from scaling.launch.planning.estimate import plan
from scaling.launch.progress import status
from scaling.launch.submission import submit
from scaling.launch.usage import spent_gpu_hours
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.records import Speed
from scaling_base.errors import UserError
from tests.launch import watch

SCALING = Path(sys.executable).with_name("scaling")


def grid(params, tokens):
    return {"params": params, "tokens": tokens}


@pytest.mark.parametrize(
    "train", [{}, {"optimizer": "muon", "precision": "bf16"}, {"schedule": "inverse-sqrt"}], ids=str
)
def test_a_branch_equals_the_run_trained_alone(sweep_file, tmp_path, train):
    train = {"batch_tokens": 256, "warmup_tokens": 2560} | train
    branched, alone = tmp_path / "branched", tmp_path / "alone"
    submit(sweep_file(train=train, grid=grid("10K", [7680, 15_360, 20_480])), branched)
    watch.train(sweep_file(train=train, grid=grid("10K", 20_480)), alone)
    watch.finish(branched)
    assert watch.losses(alone).items() < watch.losses(branched).items()
    assert watch.log(branched).count("from step 0 ") == 1
    length = len(watch.curves(alone)["step"])
    assert watch.curves(alone) == {k: v[-length:] for k, v in watch.curves(branched).items()}


def test_only_what_is_new_trains(sweep_file, out):
    watch.train(sweep_file(), out)
    before, log = watch.losses(out), watch.log(out)

    again = submit(sweep_file(), out)
    assert (again.submitted, again.jobs, again.finished) == ([], 0, 2)
    assert watch.log(out) == log

    wider = submit(sweep_file(grid=grid(["10K", "14K"], [10_240, 15_360, 20_480])), out)
    watch.finish(out)
    assert len(wider.submitted) == 4
    assert before.items() < watch.losses(out).items()
    assert watch.starts(out) == 6
    # The new budget of the old model leaves from the branch point of the one below it.
    assert watch.log(out).count("from step 32 of 60") == 2
    assert watch.log(out).count("from step 0 ") == 2


def test_the_commands_report_a_sweep(cli, sweep_file, out):
    sweep = sweep_file()
    planned = json.loads(cli("plan", sweep, "--json").stdout)
    assert not out.exists()
    assert json.loads(cli("submit", sweep, "--out", out, "--wait", "--json").stdout)["counts"] == {
        "done": 2
    }
    table = pd.read_csv(io.StringIO(cli("export", out).stdout))
    assert list(table.columns[:8]) == [
        *(
            "run",
            "state",
            "params",
            "params_nonembedding",
            "params_total",
            "tokens",
            "flops",
            "loss",
        )
    ]
    assert table.tokens.tolist() == [10_240, 20_480]
    assert table.flops.tolist() == pytest.approx([run["flops"] for run in planned["runs"]])
    assert table.loss[1] < table.loss[0]
    curves = pd.read_csv(io.StringIO(cli("export", out, "--curves").stdout))
    assert curves.groupby("run").step.agg(["min", "max"]).loc[table.run].values.tolist() == [
        [1, 40],
        [1, 80],
    ]
    assert "2 done" in cli("status", out).stdout
    assert "from step 32" in cli("logs", out, table.run[0][-6:]).stdout
    assert not watch.processes(out)
    run = SweepFolder.open(out).run(table.run[0])
    assert run.result().environment["data_fingerprint"] == run.spec.data.fingerprint
    assert run.description.submitted.scaling


def test_two_submits_at_once_train_each_run_once(sweep_file, out):
    command = [
        SCALING,
        "submit",
        sweep_file(grid=grid(["10K", "14K"], 10_240)),
        "--out",
        out,
        "--wait",
    ]
    both = [subprocess.Popen(command) for _ in range(2)]
    assert [process.wait() for process in both] == [0, 0]
    assert len(watch.losses(out)) == watch.starts(out) == 2


def test_ctrl_c_leaves_no_process_and_a_sweep_that_resumes(paced, tmp_path, out):
    sweep = paced(resources={})
    watch.train(sweep, tmp_path / "calm")
    (tmp_path / "slow").touch()
    waiting = subprocess.Popen([SCALING, "submit", sweep, "--out", out, "--wait"])
    watch.until(lambda: watch.step(out))
    now = status(out)
    assert now.counts == {"running": 1, "queued": 1}
    assert now.seconds_left == pytest.approx(0.1 * (440 - watch.step(out)), rel=0.9)
    waiting.send_signal(signal.SIGINT)
    assert waiting.wait() == 130
    assert not watch.processes(out)
    assert status(out).counts == {"cancelled": 2}
    reached = watch.step(out)
    (tmp_path / "slow").unlink()
    watch.train(sweep, out)
    assert f"from step {reached} of" in watch.log(out)
    assert watch.losses(out) == watch.losses(tmp_path / "calm")


def test_a_running_trunk_takes_a_new_budget_and_drops_a_cancelled_one(paced, tmp_path, out):
    (tmp_path / "slow").touch()
    first, second = submit(paced(), out).runs
    watch.until(lambda: watch.step(out))
    added = submit(paced(grid=grid("10K", 76_800)), out)
    assert (len(added.submitted), added.jobs) == (1, 0)
    assert cancel(out, [second]) == [second]
    (tmp_path / "slow").unlink()
    states = {row["run"]: row["state"] for row in watch.finish(out).rows}
    assert states == {first: "done", added.runs[0]: "done", second: "cancelled"}


def test_jobs_run_the_code_and_data_that_were_submitted(paced, corpus, tmp_path, out):
    shutil.copytree(corpus, tmp_path / "data")
    sweep = paced(data={"path": "data", "validation_tokens": 2048})
    (tmp_path / "slow").touch()
    submit(sweep, out)
    (tmp_path / "paced.py").write_text("raise SystemExit")
    sweep.write_text("gone")
    watch.until(lambda: watch.step(out))
    shutil.rmtree(tmp_path / "data")
    (tmp_path / "slow").unlink()
    first, second = watch.finish(out).rows
    assert "Traceback" not in watch.log(out).partition(first["run"])[0]
    assert second["state"] == "failed"
    assert "does not exist" in second["cause"]


def test_a_pilot_measures_speed_and_wastes_nothing(sweep_file, out):
    sweep = sweep_file(grid=grid("10K", 256_000))
    submit(sweep, out, pilot=True)
    assert watch.finish(out).counts == {"planned": 1}
    assert not plan(sweep).measured
    (placed,) = plan(sweep, out=out).trunks
    speed = SweepFolder(out).trunk(placed.trunk.name).read(Speed)
    assert placed.flops_per_second == speed.flops_per_second
    reached = watch.step(out)
    watch.train(sweep, out)
    assert f"from step {reached} of 1000" in watch.log(out)


def test_the_cap_refuses_a_plan_and_stops_a_sweep(paced, tmp_path, out):
    with pytest.raises(UserError, match="max_gpu_hours"):
        submit(paced(max_gpu_hours=1e-5), out)
    (tmp_path / "slow").touch()
    cap = 12 / 3600
    rows = watch.train(paced(max_gpu_hours=cap), out).rows
    assert {row["state"] for row in rows} == {"failed"}
    assert "max_gpu_hours" in rows[0]["cause"]
    assert cap <= spent_gpu_hours(SweepFolder(out)) < 2 * cap
    with pytest.raises(UserError, match="max_gpu_hours"):
        submit(paced(), out)  # The folder keeps its cap.


def test_a_folder_of_other_files_is_left_alone(sweep_file, tmp_path):
    sweep = sweep_file()
    with pytest.raises(UserError, match="holds other files"):
        submit(sweep, tmp_path)
    assert os.listdir(tmp_path) == [sweep.name]  # noqa: PTH208
