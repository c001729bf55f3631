"""A trainer reads its files as they were submitted, however it finds them."""

import os
import sys

import pytest

from scaling.launch.worker.own_trainer.submitted import Command, as_submitted
from scaling.sweep.store.folder import SweepFolder
from tests import made_up

FILES = {
    "pkg/__init__.py": "",
    "pkg/value.py": "VALUE = 'submitted'",
    "pkg/train.py": "from pkg.value import VALUE\n"
    "open('made', 'w').write(VALUE + open('../data').read())",
    "run.sh": "python -m pkg.train",
    "read.sh": "cat conf/small.yaml ../data > made",
    "conf/small.yaml": "submitted",
}


@pytest.mark.parametrize(
    ("command", "code", "edited_after_the_start"),
    [
        ("python -m pkg.train", ["pkg"], False),
        ("python -m pkg.train", ["pkg"], True),
        ("python -m pkg.train", [], False),
        ("python -m pkg.train", ["."], False),
        ("sh run.sh", ["pkg"], False),
        ("sh read.sh", ["conf"], False),
        ("sh -c 'cat conf/small.yaml ../data > made'", [], False),
        ("sh -c 'cat ${0#*=} ../data > made' --config=HOME/conf/small.yaml", [], False),
    ],
)
def test_an_edit_does_not_reach_a_submitted_run(
    sweep_file, tmp_path, out, command, code, edited_after_the_start
):
    def edit():
        for name in ("pkg/value.py", "conf/small.yaml"):
            (home / name).write_text("VALUE = 'edited'")

    home = tmp_path / "project"
    for name, text in FILES.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    (tmp_path / "data").write_text(", with its data")
    command = f"{command.replace('HOME', str(home))} {{result}}"
    grid = {"params": "10K", "tokens": "20K"}
    (run,) = made_up.store(
        sweep_file("project/sweep.yaml", command=command, code=code, grid=grid, data=None), out
    )
    if not edited_after_the_start:
        edit()
    folder = SweepFolder(out)
    (pool,) = folder.queue().pools.values()
    environment = os.environ | {"PATH": f"{sys.prefix}/bin:{os.defpath}"}
    planned = Command(list(run.description.command.arguments), home, environment)
    with as_submitted(folder, run, pool, planned) as frozen:
        edit()
        assert frozen.start().wait() == 0
    assert (home / "made").read_text() == "submitted, with its data"
