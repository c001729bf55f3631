"""`scaling doctor` on a real SLURM."""

import json
import re
import shutil
import signal
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from scaling.launch.doctor import doctor
from scaling.launch.doctor.node_checks import OLDEST_TORCH
from scaling.launch.doctor.site_rules import site_warnings
from scaling.launch.profile import ClusterProfile
from scaling.sweep.settings_file import read_settings
from tests.conftest import ROOT
from tests.launch import watch


@pytest.fixture
def place(slurm, tmp_path):
    """Where the doctor works. It must leave nothing there, nor in the queue."""
    folder = tmp_path / "it's $(a) place"
    folder.mkdir()
    yield folder
    assert not list(folder.iterdir())
    assert str(tmp_path) not in watch.run("squeue", "--noheader", "--format=%Z")


@pytest.fixture
def own_trainer(sweep_file):
    """A sweep that needs no torch, which makes a quick job."""
    return sweep_file(command="true {tokens} {result}")


def script(path, text):
    path.write_text(f"#!/bin/bash\n{text}\n")
    path.chmod(0o755)
    return str(path)


def failures(diagnosis):
    failed = {each.check: each for each in diagnosis.findings if each.state == "failed"}
    assert diagnosis.ok == (not failed)
    assert all(each.fix for each in failed.values())
    return {check: f"{each.found} | {each.fix}" for check, each in failed.items()}


def test_a_sound_cluster_passes_through_a_container(cli, profile_file, sweep_file, place, tmp_path):
    profile = profile_file(container=[script(tmp_path / "box", 'exec "$@"')], python=sys.executable)
    done = cli("doctor", "--cluster", profile, "--sweep", sweep_file(), "--json", cwd=place)
    report = json.loads(done.stdout)
    found = {each["check"]: each["found"] for each in report["checks"] if each["state"] == "ok"}
    assert report["ok"]
    assert list(found) == [
        *("partition", "job", "shared folder", "data", "environment", "bf16", "all-reduce"),
        *("compiler", "signal"),
    ]
    assert found["all-reduce"] == "2 ranks on 2 nodes"


def test_gpus_that_torch_cannot_see(cli, profile_file, place):
    import torch

    if torch.cuda.is_available():
        pytest.skip("this machine has a real GPU")
    profile = profile_file(gpus_per_node=1, max_nodes=1)
    printed = cli("doctor", "--cluster", profile, "--out", place / "new", ok=False).stdout
    assert re.findall(r"^failed +(\w+)", printed, re.MULTILINE) == ["gpus"]
    assert "sees no GPUs" in printed
    assert "gpus_per_node: 0" in printed


def test_a_wrong_network_and_a_missing_compiler(profile_file, place):
    profile = profile_file(setup="export GLOO_SOCKET_IFNAME=absent0 CXX=/absent/c++")
    failed = failures(doctor(profile, place))
    assert list(failed) == ["all-reduce", "compiler"]
    assert "absent0" in failed["all-reduce"]
    assert "module load gcc" in failed["compiler"]


def test_a_package_that_fails_or_crashes(profile_file, place, tmp_path):
    for node, code in {
        "n1": "raise ImportError('libcudnn.so')",
        "n2": "import os; os.abort()",
    }.items():
        (tmp_path / node / "torch").mkdir(parents=True)
        (tmp_path / node / "torch" / "__init__.py").write_text(code)
    python = f'PYTHONPATH+=:{tmp_path}/$SLURMD_NODENAME exec {sys.executable} "$@"'
    failed = failures(doctor(profile_file(python=script(tmp_path / "python", python)), place))
    assert list(failed) == ["environment"]
    assert "on n1, n2: ImportError: libcudnn.so" in failed["environment"]


def test_data_that_the_nodes_do_not_see(profile_file, sweep_file, corpus, place, tmp_path):
    copy = shutil.copytree(corpus, tmp_path / "corpus")
    sweep = sweep_file(command="true {tokens} {result}", data=str(copy))
    failed = failures(doctor(profile_file(setup=f"mv {copy} {copy}-gone"), place, sweep))
    assert list(failed) == ["data"]
    assert str(copy) in failed["data"]


def test_a_container_that_dies_of_the_signal(profile_file, own_trainer, place, tmp_path):
    box = script(tmp_path / "box", '"$@"\necho done')
    profile = profile_file(container=[box], python=sys.executable)
    assert list(failures(doctor(profile, place, own_trainer))) == ["signal"]


def test_a_container_that_holds_the_signal_back(profile_file, own_trainer, place, tmp_path):
    blocker = "import os, signal, sys; signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR2])"
    box = [sys.executable, "-c", f"{blocker}; os.execvp(sys.argv[1], sys.argv[1:])"]
    failed = failures(
        doctor(profile_file(container=box, python=sys.executable), place, own_trainer)
    )
    assert list(failed) == ["signal"]
    assert "never reached" in failed["signal"]


@pytest.mark.parametrize(
    ("settings", "check", "words"),
    [
        ({"partition": "mian"}, "partition", "did you mean main"),
        ({"gpus_per_node": 64}, "job", "PartitionConfig.*match gpus_per_node"),
        ({"constraint": "absent"}, "job", "refused.*`constraint`"),
        ({"sbatch": {"hold": True}}, "job", "JobHeldUser.*`sbatch`"),
        ({"sbatch": {"begin": "now+1hour"}}, "job", "pending.*--timeout"),
        ({"python": "/absent/python"}, "job", "ended early.*/absent/python.*`python`"),
        ({"container": "env -i", "python": sys.executable}, "job", "ended early.*SLURM_ variables"),
        ({"setup": "echo no such module; exit 1"}, "job", "ended early: no such module"),
        ({"setup": "rm ./*_log.out; exit"}, "job", "left no log.*every node mounts"),
    ],
)
def test_a_job_that_never_gets_to_its_checks(settings, check, words, profile_file, place):
    timeout = 1 if "begin" in settings.get("sbatch", {}) else 300
    failed = failures(doctor(profile_file(**settings), place, timeout_seconds=timeout))
    assert list(failed) == [check]
    assert re.search(words, failed[check])


def test_a_time_limit_that_the_partition_does_not_allow(profile_file, own_trainer, place):
    watch.run("scontrol", "create", "PartitionName=brief", "Nodes=n1", "MaxTime=30")
    try:
        diagnosis = doctor(profile_file(partition="brief", time_limit="4h"), place, own_trainer)
    finally:
        watch.run("scontrol", "delete", "PartitionName=brief")
    assert list(failures(diagnosis)) == ["partition"]
    assert "time_limit: 30m" in failures(diagnosis)["partition"]
    assert diagnosis.findings[1].found == "ran on n1"


def test_a_site_that_cancels_preempted_jobs_or_gives_whole_nodes(profile_file, own_trainer, place):
    rules = "PartitionName=strict", "Nodes=n1", "PreemptMode=CANCEL", "OverSubscribe=EXCLUSIVE"
    watch.run("scontrol", "create", *rules)
    try:
        profile = read_settings(profile_file(partition="strict", gpus_per_node=4), ClusterProfile)
        warnings = {each.check: each.found for each in site_warnings(profile)}
        watch.run("scontrol", "update", "PartitionName=strict", "OverSubscribe=NO")
        diagnosis = doctor(profile_file(partition="strict"), place, own_trainer)
    finally:
        watch.run("scontrol", "delete", "PartitionName=strict")
    assert "a run on one GPU holds 4" in warnings["whole nodes"]
    (warning,) = (each for each in diagnosis.findings if each.state == "warning")
    assert "is cancelled (PreemptMode=CANCEL), with about 5 s to save" in warning.found
    assert diagnosis.ok
    assert not site_warnings(read_settings(profile_file(gpus_per_node=4), ClusterProfile))


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_cancels_the_job(number, profile_file, place):
    command = [Path(sys.executable).with_name("scaling"), "doctor", "--cluster"]
    command += [profile_file(setup="sleep 600")]
    with subprocess.Popen(command, cwd=place, stderr=subprocess.PIPE, text=True) as running:
        assert any("running" in line for line in running.stderr)
        running.send_signal(number)
        assert "Traceback" not in running.communicate(timeout=120)[1]
    assert running.returncode


def test_the_oldest_torch_is_the_one_that_the_package_asks_for():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    needed = project["optional-dependencies"]["train"]
    assert any(each.startswith(f"torch>={OLDEST_TORCH},") for each in needed)
