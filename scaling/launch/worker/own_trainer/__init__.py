"""Runs the user's own trainer for one run, on one node."""

import os
import re
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

from scaling.data.describe import require_unchanged
from scaling.launch.log_files import tail
from scaling.launch.worker.failures import CommandKilled
from scaling.launch.worker.heartbeat import Heartbeat
from scaling.launch.worker.own_trainer.reports import ProgressFile, record_result
from scaling.launch.worker.own_trainer.resuming import SavedState
from scaling.launch.worker.own_trainer.submitted import Command, as_submitted
from scaling.spec.record import Record
from scaling.sweep.command import fill
from scaling.sweep.store.folder import StoredRun, SweepFolder
from scaling.sweep.store.queue import Pool, Task
from scaling.sweep.store.records import Result

POLL_SECONDS = 0.2
SIGNAL_SECONDS = 10
"""For the worker to pass on a stop that has reached the trainer directly."""


class Launch(Record):
    """What the first node decides for all."""

    run: str
    address: str
    port: int

    @classmethod
    def of_next_run(cls, folder: SweepFolder, task: Task, pool: Pool) -> "Launch":
        """A trunk's runs train in the order of their branches."""
        runs = map(folder.run, task.runs)
        run = min(runs, key=lambda run: (run.is_complete(), run.description.branch_step))
        address = "127.0.0.1"
        if pool.nodes > 1:
            address = os.environ.get("SCALING_FIRST_NODE") or socket.gethostname()
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            return cls(run=run.name, address=address, port=free.getsockname()[1])


class OwnTrainer:
    """Only the first node's reports are read."""

    def __init__(
        self, folder: SweepFolder, task: Task, pool: Pool, node: int, launch: Launch, token: str
    ) -> None:
        self.folder, self.task, self.pool, self.node, self.launch = folder, task, pool, node, launch
        self.run = folder.run(launch.run)
        self.trunk = folder.trunk(self.run.description.trunk)
        self.log = self.trunk.log(node * pool.ranks_per_node)
        self.own_folder = self.run.path / "trainer"
        self.result_file = self.own_folder / "result.json"
        self.mark = f"{token}.{node}"
        self.signalled = False

    def train(self, heartbeat: Heartbeat, rendezvous: Path) -> None:
        """Call this in a process that leads a group of its own."""
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "signalled", True))
        self._check_data()
        self.own_folder.mkdir(exist_ok=True)
        progress, began = ProgressFile(self.run, self.trunk, self.pool), time.monotonic()
        log_start = self.log.stat().st_size
        with as_submitted(self.folder, self.run, self.pool, self._command(progress)) as command:
            if self.node == 0:
                self.result_file.unlink(missing_ok=True)
                progress.begin()
                state = SavedState(self.own_folder)
                self._follow(trainer := command.start(), heartbeat, progress, state)
            else:
                for _ in self._watch(trainer := command.start(), heartbeat):
                    pass
        rendezvous.mkdir(exist_ok=True)
        (rendezvous / str(self.node)).touch()
        if heartbeat.wants_stop():  # Whatever it has reported is of a run that was cut short.
            # The first node's leaving ends the job, and the others may be saving still.
            while self.node == 0 and len(list(rendezvous.glob("*"))) < self.pool.nodes:
                time.sleep(POLL_SECONDS)
        elif progress.has_diverged:
            self.run.finish(Result(state="diverged", cause="its training loss stayed at NaN"))
        elif trainer.returncode:
            raise _failure(trainer.returncode, tail(self.log, 200, log_start))
        elif self.node == 0:
            gpu_hours = (time.monotonic() - began) * self.pool.ranks / 3600
            record_result(self.result_file, self.run, gpu_hours)
            heartbeat.note_saved()

    def processes(self) -> list[psutil.Process]:
        """Those that the command has started, even in sessions of their own, as torchrun does."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("SCALING_ATTEMPT") == self.mark:
                    found.append(process)
        return found

    def kill(self) -> None:
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()

    def _check_data(self) -> None:
        spec, command = self.run.description.spec, self.run.description.command
        if spec and command and "data" in command.values:
            require_unchanged(spec.data, spec.model.family)

    def _command(self, progress: ProgressFile) -> Command:
        spec, pool, run = self.run.description.command, self.pool, self.run
        assert spec
        from_setup: Mapping[str, str] = {} if pool.host else os.environ
        address = from_setup.get("MASTER_ADDR") or self.launch.address
        port = str(from_setup.get("MASTER_PORT") or self.launch.port)
        values = {
            "run": run.name,
            "folder": self.own_folder,
            "result": self.result_file,
            "progress": progress.path,
            "master_addr": address,
            "master_port": port,
        }
        if spec.branches:
            values |= {"branch_from": self._branch_from(), "branch_to": self._branch_point(run)}
            self._branch_point(run).mkdir(parents=True, exist_ok=True)
        values |= spec.values
        values |= {"gpus": pool.ranks_per_node, "nodes": pool.nodes, "node_rank": self.node}
        place = {
            "MASTER_ADDR": address,
            "MASTER_PORT": port,
            "NNODES": pool.nodes,
            "NODE_RANK": self.node,
            "NPROC_PER_NODE": pool.ranks_per_node,
        }
        # torchrun takes the default of each option from its PET_ variable.
        defaults = place | {f"PET_{name}": value for name, value in place.items()}
        if pool.ranks == pool.nodes > 1:  # The command itself can then be a rank.
            defaults |= {"WORLD_SIZE": pool.nodes, "RANK": self.node, "LOCAL_RANK": 0}
        defaults |= {
            "OMP_NUM_THREADS": pool.threads,
            "PYTHONUNBUFFERED": 1,
            "TORCH_ELASTIC_SHUTDOWN_TIMEOUT": round(pool.stop_within_seconds),
        }
        environment = {name: str(value) for name, value in defaults.items()} | dict(os.environ)
        # `python` means the job's own interpreter, whether or not its environment was activated.
        path = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
        environment |= {"PATH": path, "SCALING_ATTEMPT": self.mark}
        environment |= {"MASTER_ADDR": address, "MASTER_PORT": port}
        return Command(fill(spec.arguments, values), self.task.working_folder, environment)

    def _branch_point(self, run: StoredRun) -> Path:
        return self.trunk.branch_points / run.name

    def _branch_from(self) -> Path | str:
        """The nearest branch point at or before this run's. Only a finished run's is known to be
        whole."""
        steps = {}
        for run in map(self.folder.run, self.folder.names_in(self.trunk.branch_points)):
            result = run.result()
            if result and result.state == "done" and any(self._branch_point(run).iterdir()):
                steps[run.description.branch_step] = self._branch_point(run)
        usable = [step for step in steps if step <= self.run.description.branch_step]
        return steps[max(usable)] if usable else ""

    def _follow(
        self,
        trainer: subprocess.Popen[bytes],
        heartbeat: Heartbeat,
        progress: ProgressFile,
        state: SavedState,
    ) -> None:
        def note_saving() -> None:
            # Without reports, a trainer that saves and then fails could be going round in circles.
            gained = progress.has_advanced if progress.is_used else heartbeat.wants_stop()
            if gained and not heartbeat.saved.value and state.has_grown():
                heartbeat.note_saved()

        changed = 0.0
        for _ in self._watch(trainer, heartbeat):
            signs = (path for path in (self.log, self.own_folder, progress.path) if path.exists())
            if (latest := max(path.stat().st_mtime for path in signs)) > changed:
                changed = latest
                heartbeat.beat()
            if progress.update() or heartbeat.wants_stop():
                note_saving()
            if progress.has_diverged:
                trainer.kill()
        progress.update(at_once=True)
        note_saving()

    def _watch(self, trainer: subprocess.Popen[bytes], heartbeat: Heartbeat) -> Iterator[None]:
        """Yields now and then until the command has ended, and passes a stop on to it."""
        while trainer.poll() is None and not heartbeat.wants_stop():
            yield
            with suppress(subprocess.TimeoutExpired):
                trainer.wait(POLL_SECONDS)
        # SLURM signals a job's processes one by one, and the trainer may have been the first.
        time.sleep(POLL_SECONDS / 2)
        deadline = time.monotonic() + SIGNAL_SECONDS
        while self.signalled and not heartbeat.wants_stop() and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS / 2)
        if heartbeat.wants_stop():
            os.killpg(0, signal.SIGTERM)
            told: set[psutil.Process] = set()
            # A wrapper script ends at once, while the trainer under it is still saving.
            while (left := set(self.processes())) or trainer.poll() is None:
                for process in left - told if trainer.poll() is not None else ():
                    told.add(process)
                    with suppress(psutil.Error, ProcessLookupError):
                        if os.getpgid(process.pid) != os.getpid():
                            process.terminate()
                yield
                time.sleep(POLL_SECONDS)


def _failure(status: int, output: list[str]) -> ChildProcessError:
    """A launcher ends with a summary of its own, in which torchrun gives its ranks' statuses."""
    statuses = {status, *map(int, re.findall(r"exitcode *: (-?\d+) \(pid", "\n".join(output))[-1:])}
    if statuses & {-signal.SIGKILL, 128 + signal.SIGKILL}:
        return CommandKilled()
    last_words = "".join(output[-1:])
    if not re.search(r"\w", last_words):
        errors = [line for line in output if re.search(r"\w(Error|Exception): *\S", line)]
        last_words = "".join(errors[:1])
    return ChildProcessError(f"the command ended with status {status}: {last_words}")
