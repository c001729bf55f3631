"""What a profile's options become in the batch script."""

import pytest

from scaling.launch.submission import submit
from scaling_base.errors import UserError


@pytest.fixture
def script(sweep_file, profile_file, out):
    def write(**keys):
        sweep = sweep_file(command="train {tokens} {result}", data=None, resources={"gpus": 8})
        profile = profile_file(gpus_per_node=4, gpu_type="h100", **keys)
        return submit(sweep, out, profile, dry_run=True).scripts[0]

    return write


@pytest.mark.parametrize(
    ("keys", "present", "absent"),
    [
        ({"sbatch": {"nice": 0, "wait_all_nodes": 1}}, "--nice=0 --wait-all-nodes=1", ""),
        ({"sbatch": {"exclusive": 1, "contiguous": "no"}}, "--exclusive", "--contiguous"),
        (
            {"sbatch": {"exclusive": "user", "exclude": ["a", "b"]}},
            "--exclusive=user --exclude=a,b",
            "",
        ),
        ({"sbatch": {"mem": 0}, "memory_per_gpu": "8G"}, "--mem=0", "--mem=32G"),
        ({"sbatch": {"gres": "scratch:9G"}}, "--gres=gpu:h100:4,scratch:9G", ""),
        ({"sbatch": {"gres": False}}, "--gpus-per-node=h100:4", "--gres"),
        ({"sbatch": {"no-requeue": True}}, "--no-requeue", "--requeue"),
        (
            {"sbatch": {"cpus-per-task": False, "partition": False}},
            "",
            "--cpus-per-task --partition",
        ),
        ({"sbatch": {"cluster": "west"}}, "--clusters=west", ""),
        ({"gpu_option": "gpus"}, "--gpus=h100:8", "--gres"),
        ({"gpu_option": "none"}, "", "--gres --gpus"),
        (
            {"srun": {"container_image": "a.sqsh", "mpi": "pmix"}},
            "--container-image=a.sqsh python",
            "",
        ),
    ],
    ids=str,
)
def test_options(script, keys, present, absent):
    words = script(**keys).split()
    assert set(present.split()) <= set(words)
    assert not [word for word in words if word.startswith(tuple(absent.split()))]


@pytest.mark.parametrize(
    ("sbatch", "message"),
    [({"-M": "west"}, "long name"), ({"clusters": "a,b"}, "name one"), ({"time": 5}, "remove it")],
)
def test_options_that_cannot_work_are_refused(script, sbatch, message):
    with pytest.raises(UserError, match=message):
        script(sbatch=sbatch)
