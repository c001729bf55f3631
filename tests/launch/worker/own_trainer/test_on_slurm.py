"""The user's own trainer on a real SLURM."""

import os
import random
import shutil
from contextlib import suppress

import psutil
import pytest
import yaml

from scaling.launch.progress import status
from scaling.launch.submission import submit
from tests.conftest import ROOT
from tests.launch import watch
from tests.launch.watch import run

pytestmark = pytest.mark.usefixtures("slurm")

ONE_RUN = {"params": "10K", "tokens": "20K"}
KILLS = int(os.environ.get("STORM_KILLS", 5))
"""Each costs a start of transformers."""


def test_a_result_that_follows_slurms_own_signal_is_not_final(sweep_file, profile_file, out):
    script = """trap 'echo {\\"loss\\": 9} > $0; exit 0' TERM; echo started; sleep 100 & wait"""
    submit(sweep_file(command=["sh", "-c", script, "{result}"], grid=ONE_RUN), out, profile_file())
    watch.until(lambda: "started" in watch.log(out))
    run("scancel", watch.jobs(out)[0].id)
    assert watch.finish(out).counts == {"failed": 1}
    assert next(out.glob("runs/*/trainer/result.json")).read_text() == '{"loss": 9}\n'


ALL_REDUCE = """
import json, sys, torch, torch.distributed as dist
dist.init_process_group("gloo")
dist.all_reduce(total := torch.tensor(dist.get_rank() + 1.0))
if dist.get_rank() == 0:
    json.dump({"loss": total.item()}, open(sys.argv[1], "w"))
dist.destroy_process_group()
"""


def test_a_bare_torchrun_spans_two_nodes(on_loopback, sweep_file, profile_file, tmp_path, out):
    (tmp_path / "train.py").write_text(ALL_REDUCE)
    runs = [ONE_RUN | {"resources": {"gpus": 4, "nodes": 2}}]
    watch.train(
        sweep_file(command="torchrun train.py {result}", grid={}, runs=runs), out, profile_file()
    )
    assert list(watch.losses(out).values()) == [1 + 2 + 3 + 4]


def test_transformers_trainer_branches_exactly_through_a_storm_of_kills(
    on_loopback, corpus, profile_file, tmp_path, out
):
    example = ROOT / "sweeps/transformers-trainer"
    shutil.copy(example / "train.py", tmp_path)
    sweep = yaml.safe_load((example / "sweep.yaml").read_text())
    sweep["command"] += " --save-seconds 0.2 --report-steps 1 --validation-examples 32"
    sweep["data"] = {"path": str(corpus), "max_epochs": 100}
    budgets = [5_000 * KILLS, 25_000 * KILLS]
    for name, tokens in {"alone": budgets[1:], "branched": budgets}.items():
        sweep["grid"] = {"params": "10K", "tokens": tokens}
        (tmp_path / f"{name}.yaml").write_text(yaml.safe_dump(sweep))
    submit(tmp_path / "alone.yaml", tmp_path / "calm")
    submit(tmp_path / "branched.yaml", out, profile_file())

    def lineage():
        """The worker, its rank, torchrun and the trainer."""
        watch.hurry(out)
        with suppress(psutil.Error):
            for worker in watch.workers(out):
                if len(family := [worker, *worker.children(recursive=True)]) == 4:
                    return family
        return None

    def steps():
        return sum(path.read_text().count("\n") for path in out.glob("trunks/*/reports/*"))

    chance = random.Random(0)
    for kill in range(KILLS):
        if kill % 2:  # The others come while it starts.
            due = steps() + chance.randint(5, 50)
            watch.until(lambda: watch.hurry(out) or steps() > due)  # noqa: B023
        family = watch.until(lineage)
        with suppress(psutil.NoSuchProcess):
            family[0 if kill % 12 == 3 else chance.randint(1, 3)].kill()
        watch.until(lambda: not family[1].is_running() or family[1].status() == "zombie")  # noqa: B023
    assert status(out).active()
    watch.finish(out, also=lambda: watch.hurry(out))
    (calm,) = watch.finish(tmp_path / "calm").rows
    shorter, longer = status(out).rows
    assert shorter["loss"] > longer["loss"] == calm["loss"]
    assert (longer["run"], longer["loss_train"]) == (calm["run"], calm["loss_train"])
    alone = watch.curves(tmp_path / "calm")["loss"]
    assert watch.curves(out)["loss"][-len(alone) :] == alone
    assert any(out.glob("trunks/*/branch-points/*/model.safetensors"))
    last_reports = next(out.glob(f"trunks/*/reports/{longer['run']}.jsonl")).read_text()
    assert '"tokens": 256,' not in last_reports  # It never trained the trunk's first step.
