import json
import sys

import pytest

from scaling.launch.cancelling import cancel
from scaling.launch.planning.estimate import plan
from scaling.launch.submission import submit
from scaling.sweep.store.tables import curves_table
from scaling_base.errors import UserError
from tests.conftest import ROOT
from tests.launch import watch

ONE_RUN = {"params": "10K", "tokens": "20K"}


def reporting(result):
    return [
        sys.executable,
        "-c",
        "import sys; open(sys.argv[2], 'w').write(sys.argv[1])",
        json.dumps(result),
        "{result}",
    ]


def test_the_example_trains_and_fits(cli, out):
    watch.train(ROOT / "sweeps/own-trainer/sweep.yaml", out)
    losses = list(watch.losses(out).values())
    assert len(losses) == 12
    assert losses[-1] == min(losses)
    assert (
        json.loads(cli("fit", out, "--json").stdout)["laws"]["chinchilla"]["constants"]["beta"] > 0
    )


def test_what_the_trainer_reports_replaces_what_was_planned(sweep_file, out):
    result = {
        "loss": 2.5,
        "params": 9000,
        "tokens": 1000,
        "curve": [{"tokens": 500, "loss": 3}],
        "x": 1,
    }
    (row,) = watch.train(sweep_file(command=reporting(result), grid=ONE_RUN, data=None), out).rows
    assert (row["loss"], row["params"], row["tokens"]) == (2.5, 9000, 1000)
    assert row["flops"] == pytest.approx(6 * 9000 * 1000)
    assert curves_table(out)[["tokens", "loss"]].values.tolist() == [[500, 3]]


@pytest.mark.parametrize(
    ("command", "state", "cause"),
    [
        (reporting({"loss": float("nan")}), "diverged", "nan"),
        (reporting({"val_loss": 1}), "failed", "loss: is missing"),
        (["true", "{result}"], "failed", "left no JSON"),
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


def test_the_frozen_script_is_told_to_stop_and_keeps_its_folder(sweep_file, tmp_path, out):
    script = tmp_path / "train.sh"
    script.write_text(
        '[ -e "$1/saved" ] && echo \'{"loss": 1}\' > "$2" && exit\n'
        "trap 'touch \"$1/saved\"; exit 1' TERM; echo started; sleep 100 & wait\n"
    )
    sweep = sweep_file(command="sh train.sh {folder} {result}", grid=ONE_RUN)
    text = script.read_text()
    first = submit(sweep, out).runs
    script.write_text("exit 1")
    watch.until(lambda: "started" in watch.log(out))
    assert plan(sweep).runs.run.tolist() != first
    cancel(out)
    script.write_text(text)
    watch.train(sweep, out)
    assert watch.losses(out) == {first[0]: 1}


@pytest.mark.parametrize(
    ("command", "message"),
    [("train {parms} {result}", "did you mean params"), ("train {params}", "has no {result}")],
)
def test_a_wrong_template_is_refused(sweep_file, command, message):
    with pytest.raises(UserError, match=message):
        plan(sweep_file(command=command))
