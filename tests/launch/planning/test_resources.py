"""GPUs for the user's own trainer, and resources for one run."""

import pytest

from scaling.launch.planning.estimate import plan
from scaling.sweep.store.folder import SweepFolder
from scaling_base.errors import UserError
from tests import made_up
from tests.conftest import ROOT

H100 = ROOT / "slurm/h100.yaml"
LARGE = {
    "data": "absent",
    "expected_data": {"vocab_size": 50_000, "tokens": "1T"},
    "model": {"context": 2048},
    "train": {},
    "grid": {"params": ["100M", "1B", "3B", "13B"], "tokens_per_param": 20},
}
OWN = {"command": "train {params} {tokens} {result}"}


def test_an_own_trainer_gets_the_gpus_that_ours_would(sweep_file):
    ours = plan(sweep_file(**LARGE), H100).runs.gpus.tolist()
    assert 1 == ours[0] < ours[1] < 8 < ours[2] < ours[3]
    assert plan(sweep_file(**LARGE, **OWN), H100).runs.gpus.tolist() == ours
    unseen = LARGE | OWN | {"data": None, "expected_data": None}
    assert plan(sweep_file(**unseen), H100).runs.gpus.tolist() == ours
    brief = unseen | {
        "grid": {"params": "13B", "tokens": "20B"},
        "resources": {"finish_within": "99d"},
    }
    assert plan(sweep_file(**brief), H100).runs.gpus.item() == 4  # 16 bytes a parameter need 3.


@pytest.mark.parametrize("trainer", [{}, OWN], ids=["ours", "own"])
@pytest.mark.parametrize("own", [{"resources": {"gpus": 16}}, {"gpus": 16}, {"resources.nodes": 2}])
def test_a_run_sets_its_own_gpus_and_keeps_its_name(sweep_file, trainer, own):
    def planned(more):
        runs = [{"params": "100M", "tokens": "2B"}, {"params": "1B", "tokens": "20B"} | more]
        keys = LARGE | trainer | {"grid": {}, "runs": runs, "resources": {"gpus": 2}}
        return plan(sweep_file(**keys), H100).runs

    assert planned(own).gpus.tolist() == [2, 16]
    assert planned(own)[["run", "group"]].equals(planned({})[["run", "group"]])


def test_a_trunk_takes_what_its_runs_set_with_the_longest_last(sweep_file, out):
    runs = [
        {"tokens": "40K", "resources": {"micro_batch": 2}},
        {"tokens": "20K", "resources": {"micro_batch": 4, "hang_timeout": "2h"}},
    ]
    made_up.store(sweep_file(grid={"params": "10K"}, runs=runs), out)
    (task,) = SweepFolder(out).queue().tasks.values()
    assert (task.placement.micro_batch, task.hang_seconds) == (2, 7200)


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        ({"gpus": [1, 2]}, "differ only in their resources"),
        ({"resources.gpu": 1}, "did you mean gpus"),
        ({"gpus": 0}, "grid.resources.gpus: found 0"),
        ({"resources": {"gpus": 2}}, "or for one run"),
    ],
)
def test_wrong_resources_are_refused(sweep_file, axes, message):
    with pytest.raises(UserError, match=message):
        plan(sweep_file(grid={"params": "10K", "tokens": "20K"} | axes))
