"""The real wandb client: its offline files, and what it sends to a stand-in on loopback."""

import csv
import json
import os
import platform
import shutil
import signal
import struct
import subprocess
import sys
from pathlib import Path

import pytest

from scaling.launch.cancelling import cancel
from scaling.launch.submission import submit
from scaling.sweep.store.folder import CURVE_COLUMNS, SweepFolder, write_record
from scaling.sweep.store.records import Result
from scaling.sweep.store.tables import runs_table
from scaling.tracking import mirror as wandb_mirror
from scaling_base.errors import UserError
from scaling_laws import read_table
from tests.launch import watch
from tests.tracking.wandb_server import WandbServer

KEY = "5ec2e7" * 6 + "abcd"
NAME = "it's $(a) sweep"


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    """Every test points the client here, and gives it a home of its own."""
    import wandb

    server = WandbServer()
    monkeypatch.setenv("WANDB_BASE_URL", server.url)
    monkeypatch.setenv("WANDB_API_KEY", KEY)
    monkeypatch.setenv("WANDB__FILE_STREAM_TRANSMIT_INTERVAL", "0.2")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))
    yield server
    wandb.teardown()
    server.shutdown()
    server.server_close()


@pytest.fixture
def online(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "online")


@pytest.fixture(scope="module")
def trained(tmp_path_factory, corpus):
    """Two budgets on one trunk, trained without W&B."""
    place = tmp_path_factory.mktemp("trained")
    sweep = {
        "name": NAME,
        "data": {"path": str(corpus), "validation_tokens": 2048},
        "model": {"context": 32},
        "train": {"batch_tokens": 256, "warmup_tokens": 2560},
        "grid": {"params": "10K", "tokens": [10_240, 20_480]},
    }
    (place / "sweep.yaml").write_text(json.dumps(sweep))
    watch.train(place / "sweep.yaml", place / "out")
    return place / "out"


@pytest.fixture
def folder(trained, tmp_path):
    return SweepFolder(shutil.copytree(trained, tmp_path / "out"))


@pytest.fixture
def start_mirror(folder):
    """As a worker does."""
    started = []

    def start(**settings):
        command = [sys.executable, "-P", "-m", wandb_mirror.__name__, folder.path]
        command += [json.dumps({"project": "laws"} | settings), *folder.names_in("runs")]
        started.append(subprocess.Popen(command, stdin=subprocess.PIPE))
        return started[-1]

    yield start
    for mirror in started:
        mirror.kill()
        mirror.communicate()


def release(mirror):
    mirror.stdin.close()
    mirror.stdin = None
    assert mirror.wait(90) == 0


def curve(run):
    return list(csv.DictReader(run.curve.read_text().splitlines()))


def steps(run):
    return [int(row["step"]) for row in curve(run)]


class Replay:
    """Takes a finished run back to an earlier point of its training, and forward again."""

    def __init__(self, run):
        self.run, self.rows, self.result = run, curve(run), run.result()
        (run.path / "result.json").unlink()
        run.curve.unlink()

    def to(self, points):
        self.run.write_curve([row[key] for key in CURVE_COLUMNS] for row in self.rows[:points])

    def end(self):
        self.to(None)
        self.run.finish(self.result)


def records(path):
    """A .wandb file is a LevelDB log of protobuf records, after a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    block, header, whole, last = 32768, 7, 1, 4
    data, at, pieces = path.read_bytes(), header, b""
    while at < len(data):
        if block - at % block < header:
            at += block - at % block
        _, size, kind = struct.unpack_from("<IHB", data, at)
        pieces += data[at + header : at + header + size]
        at += header + size
        if kind in (whole, last):
            yield Record.FromString(pieces)
            pieces = b""


def values(items):
    return {item.key or ".".join(item.nested_key): json.loads(item.value_json) for item in items}


def offline_runs(out):
    """Each file's run record, history and summary, by the run's name."""
    found = {}
    for path in out.glob("wandb/*/*.wandb"):
        read = list(records(path))
        (run,) = [record.run for record in read if record.HasField("run")]
        assert run.display_name not in found
        history = [values(record.history.item) for record in read if record.HasField("history")]
        summary = values(item for record in read for item in record.summary.update)
        found[run.display_name] = run, history, summary
    return found


def assert_mirrored(run, history, summary):
    assert [point["_step"] for point in history] == steps(run)
    assert steps(run)[0] == 1
    for logged, column in {"tokens": "tokens", "flops": "flops", "train/loss": "loss"}.items():
        assert [point[logged] for point in history] == [float(row[column]) for row in curve(run)]
    assert history[-1]["throughput/tokens_per_second"] > 0
    assert (summary["state"], summary["loss"]) == ("done", run.outcome()["loss"])


def assert_on_server(folder, server):
    assert len(server.runs) == len(folder.runs())
    for run in folder.runs():
        held = server.named(run.name)
        history = [json.loads(line) for line in held["history"]]
        assert_mirrored(run, history, json.loads(held["summaryMetrics"]))
        assert (held["groupName"], held["state"]) == (NAME, "finished")


def test_offline_files_hold_each_step_once_after_kills_and_resumes(sweep_file, server, tmp_path):
    out = tmp_path / "out"
    shutil.copy(Path(watch.__file__).with_name("paced.py"), tmp_path)
    sweep = sweep_file(
        model={"context": 32, "custom": "paced:Paced"},
        grid={"params": "10K", "tokens": [5120, 51_200]},
        resources={"checkpoint_every": "2s"},
        wandb={"project": "laws"},
    )
    (tmp_path / "slow").touch()
    try:
        submit(sweep, out)
        watch.until(lambda: offline_runs(out) and watch.step(out) > 30)
        (worker,) = watch.workers(out)
        for process in [worker, *worker.children(recursive=True)]:
            process.kill()
        assert watch.finish(out).counts == {"done": 1, "failed": 1}
        (tmp_path / "slow").unlink()
        assert watch.train(sweep, out).counts == {"done": 2}
    finally:
        cancel(out)

    found = offline_runs(out)
    assert watch.starts(out) == 3
    for run in SweepFolder(out).runs():
        record, history, summary = found[run.name]
        assert_mirrored(run, history, summary)
        assert (record.project, record.run_group) == ("laws", "tiny")
        assert values(record.config.update)["params"] == run.description.row.params
    assert not server.bodies
    assert not any(KEY.encode() in path.read_bytes() for path in out.rglob("*") if path.is_file())
    for path in out.glob("wandb/*/*.wandb"):
        for private in (platform.node(), str(tmp_path), sys.executable):
            assert private.encode() not in path.read_bytes()


def test_a_live_run_resumes_at_the_servers_step(folder, start_mirror, server, online):
    short, long = folder.runs()
    replay = Replay(long)
    replay.to(30)
    first = start_mirror()
    watch.until(lambda: server.steps(long.name))
    first.send_signal(signal.SIGUSR2)
    assert wandb_mirror.sync(folder.path).live == [long.name]
    replay.to(50)
    release(first)
    assert server.steps(long.name) == steps(long)
    assert server.named(long.name)["state"] == "preempted"

    server.bodies.clear()
    replay.to(40)
    second = start_mirror()
    watch.until(lambda: server.named(long.name)["state"] == "running")
    replay.end()
    assert second.wait(90) == 0
    assert_on_server(folder, server)
    assert not any(short.name.encode() in body for body in server.bodies)
    assert not offline_runs(folder.path)


@pytest.mark.parametrize("why", ["asked", "no login", "no server"])
def test_it_goes_offline(why, folder, start_mirror, server, online, monkeypatch):
    if why == "no login":
        monkeypatch.delenv("WANDB_API_KEY")
    if why == "no server":
        monkeypatch.setenv("WANDB_HTTP_TIMEOUT", "1")
        server.shutdown()
        server.server_close()
    release(start_mirror(mode="offline" if why == "asked" else "online"))
    found = offline_runs(folder.path)
    for run in folder.runs():
        assert_mirrored(run, *found[run.name][1:])
    assert not server.bodies


def test_sync_sends_everything_once(cli, folder, start_mirror, server, tmp_path):
    short, long = folder.runs()
    replay = Replay(long)
    replay.to(30)
    release(start_mirror(entity="lab"))
    assert list(offline_runs(folder.path)) == [short.name]
    assert wandb_mirror.sync(folder.path).sent == [short.name, long.name]
    assert server.steps(long.name) == steps(long)

    replay.end()
    report = json.loads(cli("sync", folder.path, "--json").stdout)
    assert (report["project"], report["sent"], report["up_to_date"]) == ("lab/laws", [long.name], 1)
    server.named(long.name)["state"] = "crashed"  # As when a mirror is killed at the very end.
    assert wandb_mirror.sync(folder.path).sent == [long.name]
    assert wandb_mirror.sync(folder.path).up_to_date == 2
    wandb_sync(folder)
    assert_on_server(folder, server)
    sent = b"".join(server.bodies)
    for private in (KEY, platform.node(), str(tmp_path), sys.executable):
        assert private.encode() not in sent


def wandb_sync(folder):
    command = [sys.executable, "-m", "wandb", "sync", folder.path / "wandb"]
    online = os.environ | {"WANDB_MODE": "online"}
    subprocess.run(command, env=online, cwd=folder.path.parent, check=True, timeout=90)


def test_the_clients_own_sync_takes_the_offline_files(folder, start_mirror, server):
    release(start_mirror())
    wandb_sync(folder)
    assert_on_server(folder, server)
    assert wandb_mirror.sync(folder.path).up_to_date == 2


def test_sync_says_when_an_upload_was_rejected(folder, server, monkeypatch):
    monkeypatch.setattr(wandb_mirror, "CONFIRM_SECONDS", 0)
    server.rejects_uploads = True
    report = wandb_mirror.sync(folder.path, "lab/laws")
    assert (report.sent, set(report.failed)) == ([], set(folder.names_in("runs")))
    server.rejects_uploads = False
    assert len(wandb_mirror.sync(folder.path, "lab/laws").sent) == 2
    assert_on_server(folder, server)


def test_a_mirrored_sweep_reads_back_as_its_own_table(folder, server):
    long = folder.runs()[1]
    wandb_mirror.sync(folder.path, "lab/laws")
    mirrored, own = read_table("wandb:lab/laws").rows, runs_table(folder.path)
    for column in ("run", "params", "params_total", "tokens", "flops", "loss", "lr", "held_out"):
        assert mirrored[column].tolist() == own[column].tolist()
    assert mirrored["group"].nunique() == 1

    server.runs.clear()
    long.description.variant["weight_decay"] = 0.5
    write_record(long.path / "run.json", long.description)
    wandb_mirror.sync(folder.path, "lab/laws")
    assert read_table("wandb:lab/laws").rows["group"].nunique() == 2


def test_a_diverged_run_is_failed_and_has_no_loss(folder, server):
    run = folder.runs()[0]
    run.finish(Result(state="diverged", cause="the loss was not finite"))
    run.write_curve([[1, 256, 1e6, 5.0], [2, 512, 2e6, float("nan")]])
    assert run.name in wandb_mirror.sync(folder.path, "laws").sent
    summary = json.loads(server.named(run.name)["summaryMetrics"])
    assert (server.named(run.name)["state"], summary["state"]) == ("failed", "diverged")
    assert "loss" not in summary


def test_sync_names_what_is_missing(cli, folder, monkeypatch):
    with pytest.raises(UserError, match="--project ENTITY/PROJECT"):
        wandb_mirror.sync(folder.path)
    for project in ("a/b/c", "lab/", "la:ws"):
        with pytest.raises(UserError, match="--project"):
            wandb_mirror.sync(folder.path, project)
    monkeypatch.delenv("WANDB_API_KEY")
    refusal = cli("sync", folder.path, "--project", "laws", ok=False, stdin=subprocess.DEVNULL)
    assert "wandb login" in refusal.stderr


def test_a_broken_client_does_not_stop_training(sweep_file, tmp_path, monkeypatch):
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken" / "wandb.py").write_text(
        "import sys\nif 'mirror.py' in sys.argv[0]: raise SystemExit('broken client')\n"
        "raise ImportError"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "broken"))
    out = tmp_path / "out"
    assert watch.train(sweep_file(wandb={"project": "laws"}), out).counts == {"done": 2}
    assert "broken client" in next(out.glob("trunks/*/wandb.log")).read_text()


@pytest.mark.thorough
def test_a_requeued_job_continues_its_run(
    slurm, sweep_file, profile_file, server, online, tmp_path
):
    out = tmp_path / "out"
    shutil.copy(Path(watch.__file__).with_name("paced.py"), tmp_path)
    sweep = sweep_file(
        name=NAME,
        model={"context": 32, "custom": "paced:Paced"},
        grid={"params": "10K", "tokens": 102_400},
        wandb={"project": "laws"},
    )
    (tmp_path / "slow").touch()
    try:
        (name,) = submit(sweep, out, profile_file()).runs
        watch.until(lambda: server.steps(name))
        watch.run("scancel", "--signal=USR2", watch.jobs(out)[0].id)
        watch.until(lambda: server.named(name)["state"] == "preempted")
        (tmp_path / "slow").unlink()
        watch.finish(out, also=lambda: watch.hurry(out))
        watch.until(lambda: not watch.jobs(out))
    finally:
        cancel(out)
    assert watch.starts(out) == 2
    assert "WARNING" not in next(out.glob("trunks/*/wandb.log")).read_text()
    assert_on_server(SweepFolder(out), server)
    assert not any(KEY.encode() in path.read_bytes() for path in out.rglob("*") if path.is_file())
