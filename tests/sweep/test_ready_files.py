import re
import shutil

import pytest
import yaml

from scaling.advise.extending import next_runs
from scaling.advise.recipes import tune
from scaling.advise.sources import fit
from scaling.data.prepare import prepare_data
from scaling.launch.planning.estimate import plan
from scaling.launch.progress import wait
from scaling.launch.submission import submit
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.tables import runs_table
from tests.conftest import ROOT

FILES = sorted(str(file.relative_to(ROOT / "sweeps")) for file in ROOT.glob("sweeps/**/*.yaml"))
# What each design's numbers become, to train in seconds.
TINY = {
    "kaplan": {"grid": {"params": ["5K", "8K"], "tokens": ["4K", "8K"]}},
    "isoflop": {"design": {"isoflop": ["3e8", "6e8"], "sizes": 3, "tokens_per_param": 1}},
    "overtraining": {"grid": {"params": "5K", "tokens_per_param": [1, 4]}},
    "encoder-decoder-vs-decoder": {"grid": {"params": "9K", "tokens_per_param": [0.5, 1]}},
    "lr-tuning": {
        "grid": {"params": "5K", "tokens_per_param": 2, "lr": [1e-5, 0.01, 3], "batch_tokens": 256}
    },
    "repeated-data": {"grid": {"params": "5K", "tokens": "8K", "unique_tokens": ["2K", "16K"]}},
    "one-line": {"design": {"target_flops": "3e10", "spend_flops": "5e9", "tokens_per_param": 1}},
}


@pytest.fixture(scope="module")
def sweeps(tmp_path_factory, corpus):
    """A copy of sweeps/, with the small token sets that some of its files name."""
    root = tmp_path_factory.mktemp("ready")
    shutil.copytree(ROOT / "sweeps", root / "sweeps")
    shutil.copytree(corpus, root / "runs" / "python")
    for side, word in (("en", "number"), ("de", "Zahl")):
        (root / side).write_text("".join(f"{word} {n * 7919} " * 6 + "\n" for n in range(9000)))
    prepare_data([root / "en", root / "de"], root / "runs" / "pairs", vocab=300, pairs=True)
    return root / "sweeps"


@pytest.mark.parametrize("name", FILES)
def test_every_file_plans_and_costs_what_it_says(sweeps, name):
    text = (sweeps / name).read_text()
    if "../runs/" in text:  # The tests' token sets are smaller than the real ones.
        text = re.sub(r"(?m)^data: (.*)", r"data: {path: \1, max_epochs: 100}", text)
        (sweeps / name).write_text(text)
    estimate = plan(sweeps / name, ROOT / "slurm" / "h100.yaml")
    assert len(estimate.plan.runs) >= 9
    if "fineweb-edu" in text:
        assert name.removesuffix(".yaml") in TINY
        stated = float(re.search(r"Cost: (\d+) H100-hours", text)[1])
        assert estimate.gpu_hours == pytest.approx(stated, rel=0.02)


def shrunk(name, sweep_file):
    sweep = yaml.safe_load((ROOT / "sweeps" / f"{name}.yaml").read_text())
    kept = {key: sweep[key] for key in sweep.keys() - {"data", "model"}}
    assert TINY[name].keys() == kept.keys() & {"grid", "design"}
    assert TINY[name].get("grid", {}).keys() == kept.get("grid", {}).keys()
    short = {"grid": {}, "train": {"batch_tokens": 64, "warmup_tokens": 512}}
    return sweep_file(f"{name}.yaml", **short | kept | TINY[name])


@pytest.mark.thorough
def test_each_fixed_design_trains(sweep_file, tmp_path):
    out = tmp_path / "out"
    names = {name: submit(shrunk(name, sweep_file), out).runs for name in list(TINY)[:-1]}
    wait(out)
    table = runs_table(out).set_index("run", drop=False)
    tuning = table.loc[names.pop("lr-tuning")]
    assert 1e-4 < tune(tuning.reset_index(drop=True)).optima.best.item() < 0.1
    for runs in names.values():
        assert (table.loc[runs].state == "done").all()
        assert table.loc[runs].loss.between(2, 5.7).all()


def test_one_line_trains_and_next_goes_on_from_its_trunks(sweep_file, tmp_path):
    file, out = shrunk("one-line", sweep_file), tmp_path / "out"
    wait(submit(file, out).folder)
    assert not submit(file, out).submitted
    before = fit(out)
    assert before.refusal is None

    more = next_runs(out, "3e10", spend_flops="2e9")
    written, old_trunks = (
        more.write(tmp_path / "more.yaml"),
        SweepFolder.open(out).names_in("trunks"),
    )
    assert more.runs.on_old_trunk.any()
    assert list(plan(written).runs.trunk.isin(old_trunks)) == list(more.runs.on_old_trunk)
    wait(submit(written, out).folder)
    assert len(fit(out).runs) == len(before.runs) + len(more.runs)
    assert next_runs(out, "3e10", gpu_hours=0.01).unit == "CPU-hours"
