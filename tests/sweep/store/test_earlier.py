"""Folders that the commit of format 1 writes, here and now, with its own code."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest

import scaling
from scaling.data.prepare import standard_library_files
from scaling.sweep.store.folder import SweepFolder
from scaling_base.errors import UserError
from tests import made_up
from tests.conftest import ROOT
from tests.launch import watch

FORMAT_1 = "25eb4a7"


@pytest.fixture(scope="module")
def earlier(tmp_path_factory):
    """Runs Python with that commit's packages."""
    home = tmp_path_factory.mktemp("earlier")
    archive = subprocess.run(["git", "archive", FORMAT_1], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"this checkout lacks commit {FORMAT_1}")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=home, check=True)
    environment = os.environ | {"PYTHONPATH": f"{home}{os.pathsep}{home / 'analysis'}"}

    def run(script, *arguments):
        command = [sys.executable, "-c", f"import scaling, sys; {script}", *map(str, arguments)]
        subprocess.run(command, cwd=home, env=environment, check=True)

    return run


@pytest.fixture(scope="module")
def corpus(earlier, tmp_path_factory):
    """A token set of version 1."""
    folder = tmp_path_factory.mktemp("data") / "corpus"
    script = "import scaling.data.prepare as p; p.prepare_data(sys.argv[2:], sys.argv[1], 300)"
    earlier(script, folder, *standard_library_files()[::8])
    return folder


SUBMIT = "scaling.submit(*sys.argv[1:])"
STORE_ONLY = (
    "import scaling.launch.submission as s, unittest.mock as m;"
    "s.Staffing = m.MagicMock(); s.submit(*sys.argv[1:])"
)


def names(sweep, out):
    return set(scaling.plan(sweep, out=out).runs["run"])


def test_a_sweep_goes_on_while_its_earlier_jobs_run(earlier, paced, corpus, out, tmp_path):
    (tmp_path / "helper.py").write_text("GAIN = 1\n")
    validation = {"own": str(corpus), "again": str(shutil.copytree(corpus, tmp_path / "copy"))}
    data = {"path": str(corpus), "validation": validation, "validation_tokens": 1024}

    def sweep(*tokens, data=data):
        return paced(data=data, code=["helper.py"], grid={"params": "10K", "tokens": list(tokens)})

    (tmp_path / "slow").touch()
    earlier(SUBMIT, sweep(5_120, 256_000), out)
    watch.until(lambda: scaling.status(out).counts == {"done": 1, "running": 1})
    files = {path: path.read_bytes() for path in out.glob("runs/*/run.json")}
    again = scaling.submit(sweep(5_120, 256_000), out)
    assert (again.finished, again.submitted, again.to_score, again.jobs) == (1, [], [], 0)
    assert files == {path: path.read_bytes() for path in out.glob("runs/*/run.json")}
    (tmp_path / "slow").unlink()
    first = watch.finish(out).runs
    assert watch.starts(out) == 2
    assert first["loss_again"].tolist() == first["loss"].tolist()

    assert len(scaling.submit(sweep(5_120, 256_000, 262_400), out).submitted) == 1
    widened = watch.finish(out).runs
    assert "from step 800 of 1025" in watch.log(out)
    assert (set(widened["group"]), set(widened["state"])) == ({""}, {"done"})
    assert SweepFolder.open(out).marker.format == 2

    more = data | {"validation": {"own": str(corpus), "third": str(tmp_path / "copy")}}
    assert len(scaling.submit(sweep(5_120, 256_000, 262_400, data=more), out).to_score) == 2
    rescored = watch.finish(out).runs
    assert rescored["loss"].tolist() == widened["loss"].tolist()
    assert rescored["loss_third"].tolist() == pytest.approx(widened["loss"].tolist())

    (tmp_path / "helper.py").write_text("GAIN = 2\n")
    assert names(sweep(5_120), out).isdisjoint(widened["run"])


@pytest.mark.parametrize(
    "keys",
    [
        {"data": {"path": "ids.bin", "vocab_size": 300, "validation": "other.bin"}},
        {"data": {"mixture": {"ids.bin": 3, "other.bin": 1}, "vocab_size": 300}},
        {"data": {"path": "padded.bin", "vocab_size": 300}},
        {"data": {"path": "padded.bin", "vocab_size": 300, "validation": "ids.bin"}},
        {"data": {"mixture": {"ids.bin": 1, "copy.bin": 1}, "vocab_size": 300}},
        {"command": "python train.py {lr} {data} {result}"},
        {"grid": {}, "design": {"target_flops": "1e13", "spend_flops": "3e11"}},
    ],
    ids=["token-files", "mixture", "padded", "padded-and-named", "leaky", "own-trainer", "design"],
)
def test_runs_keep_their_names(earlier, sweep_file, tmp_path, keys):
    for seed, name in enumerate(("ids.bin", "other.bin")):
        np.random.default_rng(seed).integers(300, size=10**5, dtype="u2").tofile(tmp_path / name)
    (tmp_path / "padded.bin").write_bytes((tmp_path / "other.bin").read_bytes() + bytes(200))
    np.roll(np.fromfile(tmp_path / "ids.bin", "u2"), 50_000).tofile(tmp_path / "copy.bin")
    (tmp_path / "train.py").touch()
    earlier(STORE_ONLY, sweep := sweep_file(**keys), tmp_path / "out")
    assert names(sweep, tmp_path / "out") == set(SweepFolder(tmp_path / "out").names_in("runs"))


def test_an_own_trainer_keeps_its_runs_until_a_file_is_edited(earlier, sweep_file, tmp_path):
    home = tmp_path / "project"
    (home / "pkg").mkdir(parents=True)
    for name in ("train.py", "pkg/train.py", "config.json"):
        (home / name).write_text("{}")
    styles = {
        "config.json": {"command": "python train.py --config=config.json {tokens} {result}"},
        "pkg/train.py": {"command": "python -m pkg.train {tokens} {result}", "code": "."},
        "train.py": {
            "command": "python train.py {gpus} {result}",
            "runs": [{"params": "10K", "tokens": "20K", "gpus": 1}],
            "grid": {"seed": [0, 1]},
        },
    }
    sweeps = [sweep_file(f"project/{n}.yaml", **keys) for n, keys in enumerate(styles.values())]
    each = "[s.submit(sweep, sweep[:-5]) for sweep in sys.argv[1:]]"
    earlier(STORE_ONLY.replace("s.submit(*sys.argv[1:])", each), *sweeps)
    (home / "report.html").write_text("made since")
    for sweep, edited in zip(sweeps, styles, strict=True):
        out = sweep.with_suffix("")
        before = set(SweepFolder(out).names_in("runs"))
        assert names(sweep, out) == before
        status = (home / edited).stat()
        (home / edited).write_text("[]")
        if edited == "train.py":  # New runs are held to today's rules.
            with pytest.raises(UserError, match="never receives"):
                names(sweep, out)
        else:
            assert names(sweep, out).isdisjoint(before)
        (home / edited).write_text("{}")
        os.utime(home / edited, ns=(status.st_atime_ns, status.st_mtime_ns))
        assert {run.name for run in made_up.store(sweep, out)} == before
        (home / edited).touch()  # From now on its content counts, and not its time.
        assert names(sweep, out) == before


def test_a_file_that_its_runs_wrote_is_no_edit(earlier, sweep_file, tmp_path, out):
    script = """echo '{"loss": 1}' | tee $0 > $1"""
    sweep = sweep_file(command=["sh", "-c", script, "last.json", "{result}", "{tokens}"], data=None)
    earlier(f"{SUBMIT}; scaling.wait(sys.argv[2])", sweep, out)
    for text in ("written", "by later runs"):
        assert not scaling.submit(sweep, out).submitted
        (tmp_path / "last.json").write_text(text)
