"""Sweep folders that are too large to train: submitted as usual, with made-up losses."""

from unittest.mock import patch

from scaling.launch.backends.local import LocalBackend
from scaling.launch.submission import submit
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.records import Result, Score


def finish(sweep, out, outcome):
    """`outcome` gives a run's loss and any columns of its result, from its row."""
    with patch.object(LocalBackend, "start"):
        names = submit(sweep, out).submitted
    for run in map(SweepFolder.open(out).run, names):
        columns = {"state": "done"} | outcome(dict(run.description.row))
        score = Score(loss=columns.pop("loss"), bits_per_byte=columns.pop("bits_per_byte", None))
        if columns["state"] == "done":
            run.save_score(run.description.measures[""], score)
        run.finish(Result(**columns))
    return out
