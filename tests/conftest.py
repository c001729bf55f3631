import fcntl
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml
from hypothesis import settings

from scaling.data.prepare import prepare_data, standard_library_files
from scaling.launch.cancelling import cancel
from scaling.sweep.store.folder import is_sweep_folder

os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", OMP_NUM_THREADS="1")
# Expected values are the CPU's, whatever else the machine has.
os.environ["CUDA_VISIBLE_DEVICES"] = ""

# A suite started in the background would hand an ignored Ctrl-C down to the commands it tests.
signal.signal(signal.SIGINT, signal.default_int_handler)

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

ROOT = Path(__file__).parent.parent
# `make test-cuda` runs these, on the null GPU.
collect_ignore = [] if "NULL_NCCL_DIR" in os.environ else ["cuda"]


@pytest.fixture(scope="session")
def shared_data():
    """Published tables and corpora, which are kept beside the checkout."""
    folder = ROOT.parent / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the published data is not in ../shared/data")
    return folder


def thorough(*values):
    """A case of a test that `make test` leaves to `make test-thorough`."""
    return pytest.param(*values, marks=pytest.mark.thorough)


@pytest.fixture(scope="session")
def cli():
    """Runs the real command. `ok=False` expects a refusal: a message, and no traceback."""

    def run(*arguments, ok=True, **options):
        command = [Path(sys.executable).with_name("scaling"), *map(str, arguments)]
        result = subprocess.run(command, capture_output=True, text=True, **options)
        assert (result.returncode == 0) == ok, result.stdout + result.stderr
        assert "Traceback" not in result.stderr, result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def corpus(tmp_path_factory):
    """Real text as a token set: about a megabyte of the standard library, vocabulary 300."""
    folder = tmp_path_factory.mktemp("data") / "corpus"
    prepare_data(standard_library_files()[::8], folder, vocab=300)
    return folder


@pytest.fixture(scope="session")
def sentence_pairs():
    rng = np.random.default_rng(0)
    words = {"one": "eins", "two": "zwei", "five": "fünf", "twelve": "zwölf", "thirty": "dreißig"}
    sentences = (rng.choice(list(words), rng.integers(1, 25)) for _ in range(3000))
    return [
        (f"{n} {' '.join(sentence)}", f"{n} {' '.join(map(words.get, sentence))}")
        for n, sentence in enumerate(sentences)
    ]


@pytest.fixture(scope="session")
def pair_set(tmp_path_factory, sentence_pairs):
    folder = tmp_path_factory.mktemp("pairs")
    for name, sentences in zip(("en", "de"), zip(*sentence_pairs, strict=True), strict=True):
        (folder / name).write_text("\n".join(sentences), encoding="utf-8")
    sides = [folder / "en", folder / "de"]
    prepare_data(sides, folder / "set", vocab=300, pairs=True, keep_near_copies=True)
    return folder / "set"


@pytest.fixture
def sweep_file(tmp_path, corpus):
    """Writes a sweep that trains in a second or two. Keywords replace its top-level keys."""

    def write(file="sweep.yaml", **keys):
        sweep = {
            "name": "tiny",
            "data": {"path": str(corpus), "validation_tokens": 2048},
            "model": {"context": 32},
            "train": {"batch_tokens": 256, "warmup_tokens": 2560},
            "grid": {"params": ["10K"], "tokens": [10_240, 20_480]},
        }
        (tmp_path / file).write_text(yaml.safe_dump(sweep | keys, sort_keys=False))
        return tmp_path / file

    return write


@pytest.fixture
def out(tmp_path):
    """A sweep folder that leaves no job behind, however the test ends."""
    folder = tmp_path / "out"
    yield folder
    if is_sweep_folder(folder):
        cancel(folder)


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "out"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=32m", "tmpfs", disk]).returncode:
        pytest.skip("filling a disk needs the right to mount one")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.fixture
def paced(sweep_file, tmp_path):
    """Writes a sweep of the model in launch/paced.py, with dropout, for a resume to get wrong."""
    shutil.copy(ROOT / "tests/launch/paced.py", tmp_path)

    def write(**keys):
        model = {"context": 32, "custom": "paced:Paced", "dropout": 0.1}
        grid = {"params": ["10K"], "tokens": [51_200, 102_400]}
        return sweep_file(
            **{"model": model, "grid": grid, "resources": {"checkpoint_every": "1s"}} | keys
        )

    return write


@pytest.fixture
def on_loopback(tmp_path_factory, monkeypatch):
    """torchrun's store would listen on every interface. This binds it to 127.0.0.1."""
    library = tmp_path_factory.mktemp("loopback") / "loopback.so"
    source = ROOT / "tests/launch/loopback.c"
    subprocess.run(["gcc", "-shared", "-fPIC", source, "-o", library], check=True)
    monkeypatch.setenv("LD_PRELOAD", str(library))


@pytest.fixture(scope="session")
def slurm():
    """The cluster of slurm/local-cluster.sh. Tests never submit to any other."""
    settings = Path(os.environ.get("SLURM_CONF", "/"))
    ours = settings.is_file() and "SlurmctldHost=localhost(127.0.0.1)" in settings.read_text()
    if not (
        ours and shutil.which("sinfo") and subprocess.run(["sinfo"], capture_output=True).stdout
    ):
        assert not (ours and os.environ.get("CI")), "the cluster that CI started does not answer"
        pytest.skip("no SLURM: start one with slurm/local-cluster.sh, and export its SLURM_CONF")


@pytest.fixture(autouse=True)
def _turn_on_the_cluster(request):
    """Tests share the cluster, but one that takes a node away has it to itself."""
    if "slurm" not in request.fixturenames:
        yield
        return
    alone = request.node.get_closest_marker("whole_cluster")
    with Path(os.environ["SLURM_CONF"]).open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX if alone else fcntl.LOCK_SH)
        yield


@pytest.fixture
def profile_file(tmp_path):
    """Writes a CPU profile for that cluster."""

    def write(**keys):
        profile = {"partition": "main", "gpus_per_node": 0, "time_limit": "10m"}
        profile["setup"] = "export GLOO_SOCKET_IFNAME=lo"
        (tmp_path / "cluster.yaml").write_text(yaml.safe_dump(profile | keys))
        return tmp_path / "cluster.yaml"

    return write
