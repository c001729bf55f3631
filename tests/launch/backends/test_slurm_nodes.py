"""One run on two nodes of a real SLURM."""

import os

import pytest

from scaling.launch.cancelling import cancel
from scaling.launch.submission import submit
from scaling.sweep.store.folder import SweepFolder
from tests.launch import watch

pytestmark = pytest.mark.usefixtures("slurm")

# Nine examples a step, in micro-batches of two: neither ranks nor pieces divide them evenly.
TRAIN = {"batch_tokens": 288, "warmup_tokens": 2880}
MODEL = {"context": 32, "tied_embeddings": True}


def test_two_nodes_match_one_process_under_each_zero_stage(sweep_file, profile_file, tmp_path):
    watch.train(sweep_file(train=TRAIN, model=MODEL), tmp_path / "one")
    for stage in range(4):
        resources = {"nodes": 2, "zero_stage": stage, "micro_batch": 2}
        sweep = sweep_file(train=TRAIN, model=MODEL, resources=resources)
        submit(sweep, tmp_path / f"zero{stage}", profile_file())
    for stage in range(4):
        out = tmp_path / f"zero{stage}"
        watch.finish(out)
        assert watch.losses(out) == pytest.approx(watch.losses(tmp_path / "one"), abs=1e-4)
        placement = SweepFolder(out).runs()[0].result().environment["placement"]
        assert (placement["nodes"], placement["zero_stage"]) == (2, stage)
        assert "attempt ended" not in watch.log(out)


def test_nothing_needs_flock(sweep_file, profile_file, cli, tmp_path, out):
    """As on a Lustre that is mounted without it."""
    source = tmp_path / "no_flock.c"
    source.write_text("#include <errno.h>\nint flock() { errno = ENOSYS; return -1; }")
    watch.run("gcc", "-shared", "-fPIC", source, "-o", tmp_path / "no_flock.so")
    environment = os.environ | {"LD_PRELOAD": str(tmp_path / "no_flock.so")}
    sweep = sweep_file(resources={"nodes": 2}, wandb={"project": "tiny", "mode": "offline"})
    cli("submit", sweep, "--out", out, "--cluster", profile_file(), "--wait", env=environment)
    assert len(watch.losses(out)) == 2
    watch.until(lambda: len(list(out.glob("wandb/offline-run-*"))) == 2)


def test_a_run_survives_a_killed_rank_and_moves_from_two_ranks_to_one(
    paced, profile_file, tmp_path, out
):
    same = {
        "model": {"context": 32, "custom": "paced:Paced"},
        "grid": {"params": "10K", "tokens": 51_200},
    }
    watch.train(paced(**same), tmp_path / "one")
    (tmp_path / "slow").touch()
    submit(
        paced(**same, resources={"nodes": 2, "zero_stage": 2, "checkpoint_every": "1s"}),
        out,
        profile_file(),
    )
    watch.until(lambda: watch.step(out))
    next(rank for rank in watch.ranks(out) if rank.environ()["SLURM_NODEID"] == "1").kill()
    watch.until(lambda: watch.starts(out) == 2)
    assert "attempt ended (killed)" in watch.log(out)
    cancel(out)
    assert not watch.jobs(out)
    (tmp_path / "slow").unlink()
    watch.train(paced(**same), out, profile_file())
    assert watch.log(out).count("from step 0 ") == 1
    assert "nodes=1" in watch.log(out)
    assert watch.losses(out) == pytest.approx(watch.losses(tmp_path / "one"), abs=1e-4)
