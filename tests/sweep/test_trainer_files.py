"""Which edits make new runs of the user's own trainer."""

import sys

import pytest

from scaling.sweep.store.tables import runs_table
from tests import made_up

GRID = {"params": 10_000, "tokens": ["20K"]}


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def submit(sweep, out):
    """The number of runs that it trains."""
    before = len(list(out.glob("runs/*")))
    made_up.finish(sweep, out, lambda _: {"loss": 1})
    return len(list(out.glob("runs/*"))) - before


@pytest.mark.parametrize(
    ("arguments", "file", "keys"),
    [
        ("--config config.json", "config.json", {}),
        ("'--config=my configs/a.toml'", "my configs/a.toml", {}),
        ("@arguments.txt", "arguments.txt", {}),
        ("-c 'train --config a.yaml && true'", "a.yaml", {}),
        ("configs/{params}.json", "configs/10000.json", {}),
        ("{optimizer_file}", "adam.gin", {"grid": GRID | {"optimizer_file": "adam.gin"}}),
        ("-m pkg.train", "pkg/layers.py", {}),
        ("", "lib/weights.bin", {"code": "lib"}),
        ("", "conf/model/small.yaml", {"code": "."}),
        ("", "vocabulary.txt", {"code": "."}),
    ],
)
def test_an_edit_makes_new_runs_in_a_new_group(sweep_file, tmp_path, out, arguments, file, keys):
    write(tmp_path, {file: "1", "train.py": "open('vocabulary.txt')"})
    command = f"launch {arguments} train.py {{result}}"
    sweep = sweep_file(**{"command": command, "data": None, "grid": GRID} | keys)
    assert submit(sweep, out) == 1
    write(tmp_path, {file: "2"})
    assert submit(sweep, out) == 1
    assert runs_table(out).group.nunique() == 2
    write(tmp_path, {file: "1"})
    assert submit(sweep, out) == 0


def test_results_and_a_wider_grid_beside_the_code_retrain_nothing(
    sweep_file, profile_file, tmp_path, out
):
    def sweep(*sizes):
        command = f"{sys.executable} train.py configs/{{params}}.json calls.txt a.json {{result}}"
        return sweep_file(command=command, code=".", data=None, grid=GRID | {"params": list(sizes)})

    def results(text):
        names = "runs.csv", "report.html", "fit.json", "nohup.out", "wandb/run-1/config.yaml"
        names += "venv/pyvenv.cfg", "venv/lib/site.py"
        write(tmp_path, dict.fromkeys(names, text))
        profile_file(account=text)

    write(tmp_path, {"train.py": "open('metrics.json', 'w')", "configs/10000.json": "1"})
    results("1")
    assert submit(sweep(10_000), out) == 1
    results("2")
    write(
        tmp_path, dict.fromkeys(("configs/20000.json", "calls.txt", "a.json", "metrics.json"), "2")
    )
    assert submit(sweep(10_000, 20_000), out) == 1
    write(tmp_path, dict.fromkeys(("calls.txt", "a.json", "metrics.json"), "3"))
    assert submit(sweep(10_000, 20_000), out) == 0
    assert runs_table(out).group.nunique() == 1
    write(tmp_path, {"configs/20000.json": "3"})
    assert submit(sweep(10_000, 20_000), out) == 2
    write(tmp_path, dict.fromkeys(("calls.txt", "a.json", "metrics.json"), "4"))
    assert submit(sweep(10_000, 20_000), out) == 0


@pytest.mark.parametrize(
    "arguments",
    ["--out a.json", "--metrics-file=a.json", "trainer.save_path=a.json", "-c 'train >> a.json'"],
)
def test_an_output_that_is_already_there_is_no_input(sweep_file, tmp_path, out, arguments):
    sweep = sweep_file(command=f"train {arguments} {{result}}", data=None, grid=GRID)
    for text, trained in (("1", 1), ("2", 0)):
        write(tmp_path, {"a.json": text})
        assert submit(sweep, out) == trained


def test_a_file_that_was_missing_at_first_counts_once_it_is_there(sweep_file, tmp_path, out):
    sweep = sweep_file(command="train config.yaml {result}", data=None, grid=GRID)
    made_up.store(sweep, out)
    for layers, trained in ((1, 0), (2, 1)):
        write(tmp_path, {"config.yaml": f"name: mine\ndata: x\ngrid: 3\nlayers: {layers}"})
        assert submit(sweep, out) == trained
