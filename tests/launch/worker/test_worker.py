"""What a worker does when a run goes wrong, on this machine."""

import os
import re
import resource

import pytest

from scaling.launch.progress import status
from scaling.launch.submission import submit
from scaling.sweep.store.folder import SweepFolder
from tests.launch import watch

SHORT = {"params": "10K", "tokens": [10_240, 20_480]}


def test_out_of_memory_shrinks_the_micro_batch_and_not_the_batch(paced, tmp_path, out):
    sweep = paced(grid=SHORT, model={"context": 32, "custom": "paced:Paced"})
    watch.train(sweep, tmp_path / "roomy")
    (tmp_path / "small-memory").touch()
    watch.train(sweep, out)
    assert watch.losses(out) == pytest.approx(watch.losses(tmp_path / "roomy"), abs=1e-5)
    placement = SweepFolder(out).runs()[0].result().environment["placement"]
    assert placement["micro_batch"] == 2


@pytest.mark.thorough
def test_out_of_memory_at_one_example_raises_the_zero_stage(paced, tmp_path, out):
    same = {"grid": SHORT, "model": {"context": 32, "custom": "paced:Paced"}}
    watch.train(paced(**same), tmp_path / "roomy")
    (tmp_path / "tiny-memory").touch()
    watch.train(paced(**same, resources={"gpus": 2, "zero_stage": 2, "micro_batch": 2}), out)
    assert watch.losses(out) == pytest.approx(watch.losses(tmp_path / "roomy"), abs=1e-5)
    placement = SweepFolder(out).runs()[0].result().environment["placement"]
    assert (placement["zero_stage"], placement["micro_batch"]) == (3, 2)
    assert not placement["activation_checkpointing"]


def test_ranks_that_cannot_save_are_given_up_after_three_tries(cli, sweep_file, out):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    resources = {"gpus": 2, "checkpoint_every": "0.01s"}
    sweep = sweep_file(grid={"params": "20K", "tokens": "51.2K"}, resources=resources)
    refusal = cli("submit", sweep, "--out", out, "--wait", ok=False, preexec_fn=limit_files)
    assert "File too large" in refusal.stderr
    assert watch.starts(out) == 3


def test_training_goes_on_while_a_checkpoint_is_written(paced, tmp_path, out):
    sweep = paced(
        grid={"params": "10K", "tokens": 51_200},
        train={"batch_tokens": 256, "warmup_tokens": 2560, "schedule": "cosine"},
        resources={"checkpoint_every": "0.01s"},
    )
    watch.train(sweep, tmp_path / "calm")
    for switch in ("slow-disk", "slow"):
        (tmp_path / switch).touch()
    submit(sweep, out)
    (scratch,) = watch.until(lambda: list(out.glob("runs/*/checkpoints/.*step-*")))
    saved_step = int(scratch.stem[-9:])
    watch.until(lambda: watch.step(out) > saved_step + 5)
    (rank,) = watch.ranks(out)
    (tmp_path / "hang").touch()
    (tmp_path / "slow-disk").unlink()
    watch.until(lambda: list(out.glob("runs/*/checkpoints/step-*")))
    rank.kill()
    for switch in ("slow", "hang"):
        (tmp_path / switch).unlink()
    watch.finish(out)
    assert watch.starts(out) == 2
    assert watch.curves(out) == watch.curves(tmp_path / "calm")


def test_a_kill_during_a_save_leaves_no_scratch_file(paced, tmp_path, out):
    (tmp_path / "die-saving").touch()
    assert watch.train(paced(grid=SHORT, resources={}), out).counts == {"done": 2}
    assert "attempt ended (killed)" in watch.log(out)
    assert not list(out.glob("trunks/*/branch-points/.*"))


def test_a_weight_that_some_steps_leave_idle_branches_exactly(paced, tmp_path, out):
    model = {"context": 32, "custom": "paced:Idle"}
    watch.train(paced(grid=SHORT | {"tokens": 20_480}, model=model), tmp_path / "alone")
    watch.train(paced(grid=SHORT, model=model), out)
    assert watch.losses(tmp_path / "alone").items() < watch.losses(out).items()


def test_wrong_bf16_gradients_stop_a_trunk_before_it_trains(paced, tmp_path, out):
    (tmp_path / "wrong-in-bf16").touch()
    same = {"grid": SHORT, "train": {"batch_tokens": 256, "precision": "bf16"}}
    same["train"]["warmup_tokens"] = 2560
    cause = watch.train(paced(**same), out).rows[0]["cause"]
    assert re.search(r"bf16 disagrees with plain fp32 \(the gradient of .* off by \d+%", cause)
    assert watch.starts(out) == 0
    assert watch.train(paced(**same, resources={"self_check": False}), out).counts == {"done": 2}


def test_a_hung_run_is_restarted(paced, tmp_path, out):
    (tmp_path / "hang").touch()
    submit(paced(grid=SHORT, resources={"hang_timeout": "8s"}), out)
    watch.until(lambda: "attempt ended (hung)" in watch.log(out))
    (tmp_path / "hang").unlink()
    assert watch.finish(out).counts == {"done": 2}


def test_a_fault_is_reported_in_a_line_and_submitting_again_retries(cli, paced, tmp_path, out):
    (tmp_path / "bug").touch()
    sweep = paced(grid=SHORT)
    assert (
        "KeyError: 'a fault in the model'"
        in cli("submit", sweep, "--out", out, "--wait", ok=False).stderr
    )
    assert watch.starts(out) == 3
    (tmp_path / "bug").unlink()
    assert watch.train(sweep, out).counts == {"done": 2}


def test_a_broken_gpu_ends_its_worker_and_fails_no_trunk_for_the_others(paced, tmp_path, out):
    (tmp_path / "broken-gpu").touch()
    assert "uncorrectable ECC" in watch.train(paced(grid=SHORT), out).rows[0]["cause"]
    folder = SweepFolder(out)
    ((name, task),) = folder.queue().tasks.items()
    assert folder.has_work(folder.trunk(name), task)
    assert not folder.trunk(name).holder()


@pytest.mark.parametrize("lr", [30, 1e30])
def test_a_diverged_run_stops_at_once_and_is_not_retried(sweep_file, out, lr):
    sweep = sweep_file(
        train={"lr": lr, "batch_tokens": 256}, grid={"params": "10K", "tokens": "256K"}
    )
    (row,) = watch.train(sweep, out).rows
    assert row["state"] == "diverged"
    assert "loss" not in row
    assert row["tokens"] < 256 * 60
    assert submit(sweep, out).jobs == 0


def test_a_dead_worker_shows_in_status_and_its_trunk_resumes(paced, tmp_path, out):
    sweep = paced()
    watch.train(sweep, tmp_path / "calm")
    (tmp_path / "slow").touch()
    submit(sweep, out)
    watch.until(lambda: len(list(out.glob("runs/*/checkpoints/step-*"))) == 2)
    watch.workers(out)[0].kill()
    watch.until(lambda: not watch.processes(out) and not status(out).jobs)
    assert {row["cause"] for row in status(out).rows} == {
        "its job ended early (killed or cancelled); submit again"
    }
    *_, older, newest = sorted(out.glob("runs/*/checkpoints/step-*"))
    with newest.open("r+b") as file:
        file.seek(-100, os.SEEK_END)
        file.write(b"rot")
    (tmp_path / "slow").unlink()
    watch.train(sweep, out)
    assert f"from step {int(older.stem[5:])} of" in watch.log(out)
    assert watch.losses(out) == watch.losses(tmp_path / "calm")
    assert watch.curves(out) == watch.curves(tmp_path / "calm")
    assert not list(out.glob("runs/*/checkpoints"))
