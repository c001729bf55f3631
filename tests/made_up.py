"""Sweep folders that are too large to train: submitted as usual, with made-up losses."""

from unittest.mock import patch

from scaling.launch.backends.local import LocalBackend
from scaling.launch.submission import submit
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.records import Result, Score


def store(sweep, out):
    """Submits, but starts no worker. Returns the runs that would train."""
    with patch.object(LocalBackend, "start"):
        return [SweepFolder.open(out).run(name) for name in submit(sweep, out).submitted]


def finish(sweep, out, outcome):
    """`outcome` gives a run's loss and any columns of its result, from its row."""
    for run in store(sweep, out):
        columns = {"state": "done"} | outcome(dict(run.description.row))
        score = Score(loss=columns.pop("loss"), bits_per_byte=columns.pop("bits_per_byte", None))
        if columns["state"] == "done":
            run.save_score(run.description.measures[""], score)
        run.finish(Result(**columns))
    return out
