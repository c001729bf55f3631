import json

import pytest

from scaling.launch.worker.own_trainer.reports import ProgressFile, record_result
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.records import Speed
from scaling.sweep.store.tables import curves_table, runs_table
from scaling_base.errors import UserError
from tests import made_up


@pytest.fixture
def run(sweep_file, out):
    grid = {"params": "10K", "tokens": 25_600}
    return made_up.store(sweep_file(command="train {result}", grid=grid, data=None), out)[0]


def report(run, result):
    (file := run.path / "reported.json").write_text(json.dumps(result), encoding="utf-8-sig")
    record_result(file, run, gpu_hours=1)
    return runs_table(run.sweep).iloc[0]


def test_what_the_trainer_reports_replaces_what_was_planned(run):
    points = [(500, 3), (0, 6), (100, None), (200, "4"), (None, 1)]
    curve = [{"tokens": tokens, "loss": loss} for tokens, loss in points]
    row = report(run, {"loss": 2.5, "params": 9000, "tokens": 1000, "curve": curve, "x": 1})
    assert (row.state, row.loss, row.params, row.tokens) == ("done", 2.5, 9000, 1000)
    assert row.flops == pytest.approx(6 * 9000 * 1000)
    assert curves_table(run.sweep)[["tokens", "loss"]].values.tolist() == [[200, 4], [500, 3]]


def test_a_named_score_never_replaces_a_column_or_costs_the_run(run):
    row = report(run, {"loss": 2, "scores": {"bleu": 31, "loss": 7, "seed": 5, "notes": [1]}})
    assert (row.loss, row.seed, row.bleu, row.score_loss, row.score_seed) == (2, 0, 31, 7, 5)
    assert "notes" not in row


@pytest.mark.parametrize("loss", [-1, 0, True, False, None, "n/a", [2.5]])
def test_what_is_no_loss_is_refused(run, loss):
    with pytest.raises(UserError, match="loss: found"):
        report(run, {"loss": loss})
    assert not run.result()


def test_a_missing_result_is_named(run):
    with pytest.raises(UserError, match="left no JSON"):
        record_result(run.path / "absent.json", run, gpu_hours=1)


def test_a_diverged_run_need_report_nothing_else_well(run):
    assert report(run, {"loss": float("inf"), "bits_per_byte": float("inf")}).state == "diverged"


def test_progress_drops_what_a_restart_went_back_over(run, monkeypatch):
    clock = [0]
    monkeypatch.setattr("time.monotonic", lambda: clock[0])

    def append(*points, end=""):
        with progress.path.open("a") as file:
            file.writelines(
                f'{{"tokens": {256 * step}, "loss": {loss}}}\n' for step, loss in points
            )
            file.write(end)
        progress.update(at_once=True)

    (pool,) = SweepFolder(run.sweep).queue().pools.values()
    trunk = SweepFolder(run.sweep).trunk(run.description.trunk)
    progress = ProgressFile(run, trunk, pool)
    progress.begin()
    append((0, 9), (10, 5), (20, 4), (30, 3), end='{"tokens": 10')
    progress.begin()
    append((15, 8), (20, 4.5), (30, 3.5))
    assert not progress.has_advanced
    clock[0] += 30
    append((40, 2))
    assert progress.has_advanced
    curve = curves_table(run.sweep)[["step", "loss"]].values.tolist()
    assert curve == [[10, 5], [20, 4.5], [30, 3.5], [40, 2]]
    assert trunk.read(Speed).seconds_per_step == pytest.approx(30 / 10)
    monkeypatch.undo()
