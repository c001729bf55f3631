import json
import sys

import psutil
import pytest

from scaling.launch.cancelling import cancel
from scaling.launch.planning.estimate import plan
from scaling.launch.progress import status
from scaling.launch.submission import submit
from scaling.sweep.store.tables import curves_table
from tests.conftest import ROOT
from tests.launch import watch

ONE_RUN = {"params": "10K", "tokens": "20K"}
NAN_FOR_EVER = (
    """for n in 1 2 3 4 5; do echo '{"loss": NaN, "tokens": '$n'}' >> $0; done; sleep 500"""
)


def reporting(result):
    return [
        sys.executable,
        "-c",
        "import sys; open(sys.argv[2], 'w').write(sys.argv[1])",
        json.dumps(result),
        "{result}",
    ]


@pytest.mark.thorough
def test_the_example_trains_and_fits(cli, out):
    watch.train(ROOT / "sweeps/own-trainer/sweep.yaml", out)
    losses = list(watch.losses(out).values())
    assert len(losses) == 12
    assert losses[-1] == min(losses)
    assert (
        json.loads(cli("fit", out, "--json").stdout)["laws"]["chinchilla"]["constants"]["beta"] > 0
    )


@pytest.mark.parametrize(
    ("command", "state", "cause"),
    [
        (["sh", "-c", NAN_FOR_EVER, "{progress}", "{result}"], "diverged", "stayed at NaN"),
        (reporting({"val_loss": 1}), "failed", "loss: is missing"),
        (["no-such-trainer", "{result}"], "failed", "cannot be run"),
        (["sh", "-c", "echo no licence; exit 3", "{result}"], "failed", "status 3: no licence"),
    ],
)
def test_a_bad_ending_has_its_cause(sweep_file, out, command, state, cause):
    (row,) = watch.train(sweep_file(command=command, grid=ONE_RUN), out).rows
    assert row["state"] == state
    assert cause in row["cause"]


def test_its_jobs_get_the_whole_time_limit(sweep_file, profile_file):
    sweep = sweep_file(command=reporting({"loss": 1}), grid=ONE_RUN)
    assert plan(sweep, profile_file(time_limit="4h")).runs.time_limit_seconds[0] == 4 * 3600


def test_a_result_that_follows_a_stop_is_not_final(sweep_file, tmp_path, out):
    """The wrapper dies at once, and the trainer under it takes its time to save."""
    (tmp_path / "wrapper.sh").write_text('setsid sleep 0.5 & sh train.sh "$@"; exit 0')
    (tmp_path / "train.sh").write_text(
        '[ -e "$1/saved" ] && echo \'{"loss": 1}\' > "$2" && exit\n'
        'stop() { echo \'{"loss": 9}\' > "$2"; sleep 0.5; touch "$1/saved"; exit 0; }\n'
        "trap 'stop \"$@\"' TERM; echo started; sleep 100 & wait\n"
    )
    sweep = sweep_file(command="sh wrapper.sh {folder} {result}", code="train.sh", grid=ONE_RUN)
    submit(sweep, out)
    watch.until(lambda: "started" in watch.log(out))
    cancel(out)
    assert status(out).counts == {"cancelled": 1}
    watch.train(sweep, out)
    assert list(watch.losses(out).values()) == [1]


BRANCHING = """
import json, os, pathlib, sys, time
steps, branch_step, batch, start, branch_to, progress, result = sys.argv[1:]
step = int(pathlib.Path(start, "step").read_text()) if start else 0
print("begins at", step)
while step < int(steps):
    step += 1
    if step == int(branch_step):
        pathlib.Path(branch_to, "step").write_text(str(step))
    with open(progress, "a") as file:
        loss = 2 if step <= int(branch_step) else 1
        print(json.dumps({"tokens": step * int(batch), "loss": loss}), file=file)
    while step == 10 and os.path.exists("pause"):
        time.sleep(0.1)
json.dump({"loss": 1, "scores": {"loss_wiki": 3, "acc_arc": 0.25}}, open(result, "w"))
"""


def test_progress_named_scores_and_branches(sweep_file, tmp_path, out):
    (tmp_path / "train.py").write_text(BRANCHING)
    command = "python train.py {steps} {branch_step} {batch_tokens} {branch_from} {branch_to}"

    def sweep(*steps):
        grid = {"params": "10K", "tokens": [256 * count for count in steps]}
        return sweep_file(command=f"{command} {{progress}} {{result}}", grid=grid)

    (tmp_path / "pause").touch()
    assert plan(sweep(40, 80)).trunks[0].trunk.steps == 80 + 8
    submit(sweep(40, 80), out)
    watch.until(lambda: status(out).rows[0].get("progress") == 10 / 40)
    assert status(out).rows[0]["training_loss"] == 2
    (tmp_path / "pause").unlink()
    watch.finish(out)
    table = watch.train(sweep(20, 40, 60, 80, 100), out).runs
    starts = [int(line.split()[-1]) for line in watch.log(out).splitlines()]
    assert starts == [0, 32, 0, 32, 64]
    assert table[["loss_wiki", "acc_arc"]].values.tolist() == [[3, 0.25]] * 5
    for _, curve in curves_table(out).groupby("run"):
        assert curve.loss.tolist() == [2] * (len(curve) * 4 // 5) + [1] * (len(curve) // 5)
        assert curve.step.tolist() == list(range(1, len(curve) + 1))


def test_a_killed_trainer_is_restarted_and_leaves_no_process(sweep_file, out):
    script = (
        'echo >> "$0/starts"; [ $(wc -l < "$0/starts") = 5 ] &&'
        'echo \'{"loss": 1}\' > "$1" && exit;'
        "setsid sleep 500 & echo $!; kill -9 $$"
    )
    watch.train(sweep_file(command=["sh", "-c", script, "{folder}", "{result}"], grid=ONE_RUN), out)
    assert watch.log(out).count("attempt ended (killed)") == 4
    assert len(watch.losses(out)) == 1
    orphans = {int(line) for line in watch.log(out).splitlines() if line.isdigit()}
    running = psutil.process_iter(["status"])
    assert not [each for each in running if each.pid in orphans and each.info["status"] != "zombie"]


def test_the_exit_status_tells_of_divergence_and_failure(cli, sweep_file, out):
    sweep = sweep_file(command=reporting({"loss": float("nan")}), grid=ONE_RUN)
    ended = cli("submit", sweep, "--out", out, "--wait", "--json", ok=False)
    assert "has diverged" in ended.stderr
    assert json.loads(ended.stdout)["counts"] == {"diverged": 1}
    command = ["sh", "-c", """[ $0 = 0 ] && echo '{"loss": 1}' > $1""", "{seed}", "{result}"]
    watch.train(sweep_file(command=command, grid=ONE_RUN), out)
    cli("status", out, "--watch")
    submit(sweep_file(command=command, grid=ONE_RUN | {"seed": 1}), out)
    assert "1 run failed" in cli("status", out, "--watch", ok=False).stderr
