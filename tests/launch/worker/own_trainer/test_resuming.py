import subprocess

import pytest

from scaling.launch.worker.own_trainer.resuming import SavedState


@pytest.mark.parametrize(
    ("trainer", "resumes"),
    [
        ("cat step.txt; echo 1 >> step.txt", True),
        ("cat last/weights; mkdir -p last; date +%N > new; mv new last/weights", True),
        ("cat weights; date +%N > weights; echo 1 >> train.log", True),
        ("cat train.log; echo 1 >> train.log", False),
        ("echo 1 >> losses.csv", False),
        ("date +%N > status.json", False),
        ("date +%N > arguments.json; cat arguments.json", False),
        ("echo 1 > events.out.tfevents.$$", False),
        ("mkdir run-$$; echo weights that are never read > run-$$/checkpoint", False),
        ("cat config || echo 1 > config", False),
    ],
)
def test_only_a_trainer_that_reads_what_it_saved_has_got_further(tmp_path, trainer, resumes):
    for _ in range(2):
        state = SavedState(tmp_path)
        subprocess.run(["sh", "-c", trainer], cwd=tmp_path, capture_output=True)
    assert state.has_grown() == resumes
