"""Runs the user's own trainer, and reads the result file that it writes."""

import json
import math
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, Field

from scaling.launch.log_files import tail
from scaling.launch.worker.heartbeat import Heartbeat
from scaling.spec.record import Quantity
from scaling.sweep.command import fill
from scaling.sweep.settings_file import validate
from scaling.sweep.store.folder import StoredRun, StoredTrunk, SweepFolder
from scaling.sweep.store.queue import Pool, Task
from scaling.sweep.store.records import Progress, Result, Score
from scaling_base.errors import UserError, errors_in


class CurvePoint(BaseModel):
    tokens: Quantity
    loss: float


class Report(BaseModel):
    """The result file. Other keys are ignored."""

    loss: float
    """NaN or infinity marks the run as diverged."""
    params: Quantity | None = None
    tokens: Quantity | None = None
    flops: Quantity | None = None
    bits_per_byte: Quantity | None = None
    curve: list[CurvePoint] = Field(default_factory=list)


def run_command(
    folder: SweepFolder,
    trunk: StoredTrunk,
    task: Task,
    pool: Pool,
    node: int,
    heartbeat: Heartbeat,
) -> None:
    """Once on each node. Only the first node's result file is read."""
    run = folder.run(task.runs[0])
    command = run.description.command
    assert command
    own_folder = run.path / "trainer"
    own_folder.mkdir(exist_ok=True)
    result_file = own_folder / "result.json"
    if node == 0:
        result_file.unlink(missing_ok=True)
        trunk.write(Progress(run=run.name, step=0, loss=None))
    values = command.values | {"run": run.name, "folder": own_folder, "result": result_file}
    values |= {"gpus": pool.ranks_per_node, "nodes": pool.nodes, "node_rank": node}
    frozen = [_frozen(word, run, task, folder.code(pool.code)) for word in command.arguments]
    # `python` means the job's own interpreter, whether or not its environment was activated.
    path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    environment = {"OMP_NUM_THREADS": str(pool.threads), **os.environ, "PATH": path}
    began, saved_before = time.monotonic(), _last_change(own_folder)
    try:
        trainer = subprocess.Popen(fill(frozen, values), cwd=task.working_folder, env=environment)
    except (FileNotFoundError, PermissionError) as error:
        raise UserError(f"command: {error.filename} cannot be run ({error.strerror})") from None
    log = trunk.log(node * pool.ranks_per_node)

    def note_saving() -> None:
        if _last_change(own_folder) != saved_before:
            heartbeat.note_saved()

    _watch(trainer, [log, own_folder], heartbeat, before_stopping=note_saving)
    if heartbeat.wants_stop() and (trainer.returncode or not result_file.exists()):
        note_saving()
        return
    if trainer.returncode:
        last_words = "".join(tail(log, 1))
        raise ChildProcessError(f"the command ended with status {trainer.returncode}: {last_words}")
    if node == 0:
        gpu_hours = (time.monotonic() - began) * task.placement.ranks / 3600
        run.finish(_record(_read_report(result_file), run, gpu_hours))
        heartbeat.note_saved()


def _last_change(folder: Path) -> float:
    latest = folder.stat().st_mtime
    with suppress(FileNotFoundError):  # The trainer may be replacing a checkpoint right now.
        for path in folder.rglob("*"):
            latest = max(latest, path.lstat().st_mtime)
    return latest


def _frozen(word: str, run: StoredRun, task: Task, code: Path) -> str:
    """An argument that names submitted code is pointed at the frozen copy."""
    path = Path(os.path.normpath(task.working_folder / word))
    for original in run.description.code:
        if (
            path.is_relative_to(original)
            and (copy := code / path.relative_to(original.parent)).is_file()
        ):
            return str(copy)
    return word


def _watch(
    trainer: subprocess.Popen[bytes],
    signs_of_life: list[Path],
    heartbeat: Heartbeat,
    before_stopping: Callable[[], None],
) -> None:
    changed, told = 0.0, False
    while trainer.poll() is None:
        if (latest := max(path.stat().st_mtime for path in signs_of_life)) > changed:
            changed = latest
            heartbeat.beat()
        if heartbeat.wants_stop() and not told:
            before_stopping()
            os.killpg(0, signal.SIGTERM)  # This process has a handler for it, and carries on.
            told = True
        with suppress(subprocess.TimeoutExpired):
            trainer.wait(0.2)


def _read_report(path: Path) -> Report:
    with errors_in(path):
        try:
            return validate(Report, json.loads(path.read_bytes()))
        except FileNotFoundError:
            raise UserError(
                'the command left no JSON here; have it write {"loss": ...} to {result}'
            ) from None
        except (json.JSONDecodeError, UnicodeDecodeError) as error:
            raise UserError(f"is not JSON ({error}); write it with json.dump") from None


def _record(report: Report, run: StoredRun, gpu_hours: float) -> Result:
    """Stores the score and the curve, and returns the result."""
    if not math.isfinite(report.loss):
        cause = f"the trainer reported a loss of {report.loss}"
        return Result(state="diverged", cause=cause, gpu_hours=gpu_hours)
    run.save_score(run.description.measures[""], Score(**dict(report)))
    planned = run.description.row
    params, tokens = report.params or planned.params, report.tokens or planned.tokens
    flops = report.flops or planned.flops * params / planned.params * tokens / planned.tokens
    if report.curve:
        run.write_curve(
            [step, point.tokens, flops * point.tokens / tokens, point.loss]
            for step, point in enumerate(report.curve, 1)
        )
    return Result(state="done", params=params, tokens=tokens, flops=flops, gpu_hours=gpu_hours)
