"""Copies a sweep folder to Weights & Biases: beside the training, or later.

A worker runs this module in a process of its own for each trunk that it claims, and closes its
standard input when it lets the trunk go. It only reads what training writes.
"""

import os
import re
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scaling.sweep.file import WandbSettings
from scaling.sweep.store.folder import StoredRun, SweepFolder, read_record, write_record
from scaling.tracking.project import POLL_SECONDS, Project
from scaling_base.errors import UserError

DESTINATION = "wandb/destination.json"
CONFIRM_SECONDS = 30


def mirror(
    folder: SweepFolder, settings: WandbSettings, names: Sequence[str], released: threading.Event
) -> None:
    """Follows one trunk's runs, in the order in which they train, until it is `released`."""
    write_record(folder.path / DESTINATION, settings)
    project = Project(folder, settings)
    mode = project.wandb.setup().settings.mode
    if mode == "disabled":
        return
    runs = sorted(map(folder.run, names), key=lambda run: run.description.branch_step)
    if settings.mode == "online" and mode == "online":
        try:
            _follow_online(project, runs, released)
            return
        except Exception as error:
            print(f"W&B: {error}; going on offline, for `scaling sync`", flush=True)
    for run in runs:
        if _await(run, StoredRun.is_complete, released):
            project.save_offline(run)


def _follow_online(project: Project, runs: list[StoredRun], released: threading.Event) -> None:
    behind = project.behind(runs)
    for run in runs:
        if (run in behind or not run.is_complete()) and _await(run, _has_begun, released):
            project.send(run, lambda: not released.is_set())


def _has_begun(run: StoredRun) -> bool:
    return run.curve.exists() or bool(run.result())


def _await(
    run: StoredRun, condition: Callable[[StoredRun], object], released: threading.Event
) -> bool:
    while not condition(run) and not released.wait(POLL_SECONDS):
        pass
    return bool(condition(run))


@dataclass
class Synced:
    project: str
    sent: list[str] = field(default_factory=list)
    up_to_date: int = 0
    live: list[str] = field(default_factory=list)
    """Left to the jobs that are sending them now."""
    failed: dict[str, str] = field(default_factory=dict)
    """The cause, by run."""


def sync(
    sweep_folder: Path | str,
    project: str | None = None,
    on_send: Callable[[str], None] = lambda _: None,
) -> Synced:
    """Sends what the server lacks, to the sweep's own project or to `ENTITY/PROJECT`."""
    folder = SweepFolder.open(sweep_folder)
    remote = Project(folder, _destination(folder, project))
    begun = [run for run in folder.runs() if _has_begun(run)]
    report = Synced(remote.address, live=[run.name for run in begun if remote.is_followed(run)])
    runs = [run for run in begun if run.name not in report.live]
    behind = _ask(remote, runs)
    report.up_to_date = len(runs) - len(behind)
    for run in behind:
        on_send(run.name)
        try:
            remote.send(run)
        except (remote.wandb.Error, TimeoutError) as error:
            report.failed[run.name] = str(error)
            _ask(remote, [])  # If the server has gone, each further run would wait for it.
    ended = [run for run in behind if run.result() and run.name not in report.failed]
    report.failed |= {run.name: "it did not arrive" for run in _unconfirmed(remote, ended)}
    report.sent = [run.name for run in behind if run.name not in report.failed]
    for run in runs:
        if run.result() and run.name not in report.failed:
            remote.mark_synced(run)
    return report


def _unconfirmed(remote: Project, waiting: list[StoredRun]) -> list[StoredRun]:
    """The client does not raise when an upload is rejected, so the server is asked."""
    deadline = time.monotonic() + CONFIRM_SECONDS
    while waiting and (waiting := _ask(remote, waiting)) and time.monotonic() < deadline:
        time.sleep(3 * POLL_SECONDS)
    return waiting


def _ask(remote: Project, runs: list[StoredRun]) -> list[StoredRun]:
    try:
        return remote.behind(runs)
    except remote.wandb.Error as error:
        raise UserError(
            f"W&B did not answer for {remote.address} ({error}); "
            "sync from a machine that reaches it, after `wandb login`"
        ) from None


def _destination(folder: SweepFolder, project: str | None) -> WandbSettings:
    if project is not None:
        if not (parts := re.fullmatch(r"(?:wandb:)?(?:([^/]+)/)?([^/\\#?%:]{1,128})", project)):
            raise UserError(f"--project {project}: write it as ENTITY/PROJECT, or PROJECT")
        return WandbSettings(entity=parts[1], project=parts[2])
    if not (saved := read_record(folder.path / DESTINATION, WandbSettings)):
        raise UserError(
            f"no run in {folder.path} has trained with `wandb` in its sweep file; "
            "say where to send them with --project ENTITY/PROJECT"
        )
    return saved


def _main(sweep: str, settings: str, *names: str) -> None:
    # SLURM signals every process of a job. The worker says when it is time to go.
    for number in (signal.SIGUSR2, signal.SIGTERM, signal.SIGINT):
        signal.signal(number, signal.SIG_IGN)
    released = threading.Event()

    def await_release() -> None:
        os.read(sys.stdin.fileno(), 1)
        released.set()

    threading.Thread(target=await_release, daemon=True).start()
    mirror(SweepFolder.open(sweep), WandbSettings.model_validate_json(settings), names, released)


if __name__ == "__main__":
    _main(*sys.argv[1:])
