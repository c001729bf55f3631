"""The training loop, for every family, objective, device and launcher."""

import dataclasses
import platform
import shutil
import time
from collections import deque
from collections.abc import Callable
from importlib.metadata import version
from typing import NamedTuple, Protocol

import numpy as np
import torch

from scaling.data.batches import GlobalBatch, training_batches
from scaling.evaluation.curve import ValidationCurve
from scaling.evaluation.validation import score_validation
from scaling.spec.counts import training_flops
from scaling.spec.schedule import learning_rate
from scaling.sweep.store.folder import StoredRun, StoredTrunk
from scaling.sweep.store.queue import Task
from scaling.sweep.store.records import Json, Progress, Result
from scaling.train import checkpoints
from scaling.train.checkpoints import BackgroundWriter, Checkpoint, checkpoint_path, checkpoints_in
from scaling.train.counters import Counters, is_logged
from scaling.train.ranks import Ranks
from scaling.train.speed import Speedometer
from scaling.train.step import Trainer
from scaling_base.files import remove_half_written

STRETCH_SECONDS, STRETCH_STEPS = 0.25, 16
"""The most that a device works between two looks at the loss."""
REPORT_SECONDS, SLOWEST_REPORT_SECONDS = 2, 60
REPORT_SHARE = 0.01
"""Of the time. A shared file system can be slow, and every rank waits for the one that reports."""
PILOT_SECONDS, PILOT_STEPS = 20, 200
SHORTEST_GPU_PILOT_SECONDS = 8
"""The driver says how busy the GPU is about once a second, and is asked at each report."""


class Supervisor(Protocol):
    def beat(self) -> None: ...
    def note_saved(self) -> None: ...
    def wants_stop(self) -> bool: ...
    def gpu_share(self) -> float: ...


class Stretch(NamedTuple):
    """A few steps that the device has been given, and may still be working on."""

    end: int
    sizes: list[tuple[int, int, float]]
    """Each step's targets, tokens and FLOPs."""
    launched_at: float
    read: Callable[[], list[float]]
    """Each step's summed loss, and then the first rank's decisions."""


class Training:
    """One run, from the furthest checkpoint that it can use."""

    def __init__(
        self,
        run: StoredRun,
        trunk: StoredTrunk,
        task: Task,
        ranks: Ranks,
        supervisor: Supervisor,
        setup_seconds: float,
        validates: bool,
    ) -> None:
        self.run, self.trunk, self.task = run, trunk, task
        self.ranks, self.supervisor = ranks, supervisor
        self.spec, self.train = run.spec, run.spec.train
        self.saved_at = self.read_at = self.report_due = time.monotonic()
        self.counted_at = self.saved_at - setup_seconds
        self.batches = training_batches(self.spec.data, self.train.batch_tokens, self.train.seed)
        self.validation = (
            ValidationCurve.of(self.spec.data, self.train.batch_tokens) if validates else None
        )
        self.speed = Speedometer(ranks, setup_seconds)
        self.writer = BackgroundWriter()
        self.stretch_steps = 1
        self.unread: deque[Stretch] = deque()
        self.counted_lengths = b"", b""
        checkpoint = self._furthest_checkpoint()
        self.counters = Counters(**checkpoint.counters) if checkpoint else Counters()
        self.trainer = Trainer(self.spec, task.placement, ranks, checkpoint and checkpoint.tensors)
        if checkpoint:
            self.trainer.restore_moments(checkpoint.tensors, self.counters.step, self.batches.at(0))
        step, steps = self.counters.step, self.train.steps
        self._say(f"{run.name}: from step {step} of {steps}, with {task.placement}")

    def complete(self, once_compiled: Callable[[], None]) -> bool:
        """Trains to the end and records the result. False if it had to stop first."""
        self._report()
        while self.counters.step < self.train.steps:
            stop, checkpoint_due = self._train_stretch()
            if self.ranks.first and not self.speed.steps:
                once_compiled()
            if cause := self.counters.divergence():
                self._record(cause)
                return True
            if not self.unread and self._is_validated(self.counters.step):
                self._validate()
            # With a stretch unread, the weights are ahead of the counters.
            at_branch = self.counters.step == self.train.branch_step and not self.unread
            if at_branch and self.train.shares_trunk:
                self._save(as_branch_point=True)
            elif stop or checkpoint_due:
                self._save(as_branch_point=False)
            if stop:
                self.writer.wait()
                self._report()
                return False
            if time.monotonic() > self.report_due:
                self._report()
        self._record(self._save_final())
        return True

    def _train_stretch(self) -> tuple[bool, bool]:
        """Returns whether to stop, and whether to save.

        A GPU gets its next stretch before the last one's losses are read, so that it never runs
        dry. Before anything is saved or scored, all are read.
        """
        self.unread.append(stretch := self._launch_stretch())
        warm = self.speed.startup_seconds is not None
        pause = stretch.end in (self.train.branch_step, self.train.steps) or not warm
        pause = pause or self._is_validated(stretch.end)
        stop = save = False
        while self.unread and not self.counters.divergence():
            if self.ranks.on_gpu and len(self.unread) == 1 and not (pause or stop or save):
                break
            decisions = self._read_stretch(self.unread.popleft())
            stop, save = stop or decisions[0], save or decisions[1]
        self.supervisor.beat()
        return stop, save

    def _launch_stretch(self) -> Stretch:
        launched_at, branch = time.monotonic(), self.train.branch_step
        first = self.unread[-1].end if self.unread else self.counters.step
        end = min(first + self.stretch_steps, branch if first < branch else self.train.steps)
        if self.validation:
            end = min(end, self.validation.next_after(first))
        nats, sizes = [], []
        for step in range(first, end):
            batch = self.batches.at(step)
            nats.append(self.trainer.step(batch, step, learning_rate(self.train, step)))
            sizes.append((batch.target_tokens, batch.tokens, self._flops(batch)))
        # The first rank decides for all, in the same message that adds up the losses.
        (decisions,) = self.ranks.on_device(np.array(self._decisions(), np.float32))
        read = self.ranks.add_up_later(torch.cat([torch.stack(nats), decisions]))
        return Stretch(end, sizes, launched_at, read)

    def _read_stretch(self, stretch: Stretch) -> tuple[bool, bool]:
        *step_nats, stop, save, stretch_steps = stretch.read()
        self.stretch_steps = int(stretch_steps)
        began, self.read_at = max(stretch.launched_at, self.read_at), time.monotonic()
        _, tokens, flops = map(sum, zip(*stretch.sizes, strict=True))
        share = self.supervisor.gpu_share()
        self.speed.add(len(step_nats), tokens, flops, self.read_at - began, share)
        self._count_time()
        for total, size in zip(step_nats, stretch.sizes, strict=True):
            self.counters.add_step(total, *size)
            if self.counters.divergence():
                break
            if is_logged(self.counters.step) or self.counters.step == self.train.steps:
                lr = learning_rate(self.train, self.counters.step - 1)
                self.counters.log(lr, self.speed.tokens_per_second, self.speed.mfu)
        return bool(stop), bool(save)

    def _is_validated(self, step: int) -> bool:
        curve = self.validation
        return bool(curve and step in (curve.next_after(step - 1), self.train.steps))

    def _validate(self) -> None:
        assert self.validation
        began, sample = time.monotonic(), self.validation.sample
        self.counters.curve[-1].append(self.trainer.score(sample) / max(1, sample.target_tokens))
        self.speed.validation_seconds += time.monotonic() - began

    def _flops(self, batch: GlobalBatch) -> float:
        """Counted anew only when the lengths change, which for plain text is never."""
        lengths = batch.input_lengths.tobytes(), batch.source_lengths.tobytes()
        if lengths != self.counted_lengths:
            self.counted_lengths = lengths
            self.step_flops = training_flops(
                self.spec.model, batch.input_lengths, batch.source_lengths
            )
        return self.step_flops

    def _decisions(self) -> tuple[bool, bool, int]:
        """Whether to stop, whether to save, and the steps in the next stretch."""
        if not self.ranks.first:
            return False, False, 0
        overdue = time.monotonic() - self.saved_at > self.task.checkpoint_seconds
        checkpoint_due = not self.writer.is_busy() and overdue
        steps = self.speed.steps and int(STRETCH_SECONDS * self.speed.steps / self.speed.seconds)
        stop = self.supervisor.wants_stop() or self._pilot_is_over()
        return stop, checkpoint_due, min(max(1, steps), STRETCH_STEPS)

    def _pilot_is_over(self) -> bool:
        speed, least_seconds = self.speed, SHORTEST_GPU_PILOT_SECONDS * self.ranks.on_gpu
        enough = speed.steps > PILOT_STEPS and speed.seconds > least_seconds
        return self.task.pilot and (enough or speed.seconds > PILOT_SECONDS)

    def _furthest_checkpoint(self) -> Checkpoint | None:
        path, checkpoint = None, None
        if self.ranks.first:
            for folder in (self.run.path, self.run.checkpoints, self.trunk.branch_points):
                remove_half_written(folder)
            shared = checkpoints_in(self.trunk.branch_points)
            usable = [
                path for path in shared if checkpoints.step_of(path) <= self.train.branch_step
            ]
            path, checkpoint = checkpoints.newest_sound(
                usable + checkpoints_in(self.run.checkpoints)
            )
        path = self.ranks.from_first(path)
        if path and not (checkpoint := checkpoint or checkpoints.load_checkpoint(path)):
            raise OSError(f"{path} is whole on the first node but not on {platform.node()}")
        if checkpoint and checkpoint.counters.pop("run") != self.run.name:
            checkpoint.counters["gpu_seconds"] = 0
        return checkpoint

    def _save(self, as_branch_point: bool) -> None:
        """Training waits only for the copy to host memory."""
        began = time.monotonic()
        self.writer.wait()  # The host may have room for only one copy.
        tensors = self.trainer.weights() | self.trainer.moments()
        self._count_time()
        folder = self.trunk.branch_points if as_branch_point else self.run.checkpoints
        path = checkpoint_path(folder, self.counters.step)
        checkpoint = Checkpoint(
            tensors, {"run": self.run.name, **dataclasses.asdict(self.counters)}
        )

        def write() -> None:
            checkpoints.save_checkpoint(path, checkpoint)
            checkpoints.prune(self.run.checkpoints)
            self.supervisor.note_saved()

        if self.ranks.first:
            self.writer.start(write)
        self.saved_at = time.monotonic()
        self.speed.save_seconds = self.saved_at - began

    def _save_final(self) -> str | None:
        """Saves the weights and their scores. Returns the cause instead, if it has diverged."""
        began = time.monotonic()
        scores = dict(score_validation(self.spec.data, self.trainer.score, self.supervisor.beat))
        self.speed.score_seconds = time.monotonic() - began
        if self.counters.is_untrained(scores[self.spec.data.measure].loss):
            return "it ended worse than it began; lower train.lr"
        self.writer.wait()
        weights = self.trainer.weights()
        if self.ranks.first:
            shutil.rmtree(self.run.path / "scores", ignore_errors=True)  # Of an attempt before.
            checkpoints.save_tensors(self.run.weights, weights, {"format": "pt"})
            for measure, score in scores.items():
                self.run.save_score(measure, score)
        self._say(f"{self.run.name}: loss {scores[self.spec.data.measure].loss:.4f}")
        return None

    def _record(self, divergence: str | None) -> None:
        self.writer.wait()
        self._report()
        if self.ranks.first:
            self._count_time()
            result = Result(
                state="diverged" if divergence else "done",
                cause=divergence,
                tokens=self.counters.tokens,
                flops=self.counters.flops,
                gpu=self.speed.gpu,
                gpu_hours=self.counters.gpu_seconds / 3600,
                tokens_per_second=self.speed.tokens_per_second,
                mfu=self.speed.mfu,
                environment=self._environment(),
            )
            self.run.finish(result)
            shutil.rmtree(self.run.checkpoints, ignore_errors=True)
            self.supervisor.note_saved()
        self._say(f"{self.run.name}: {divergence or 'done'}")

    def _report(self) -> None:
        began = time.monotonic()
        if self.ranks.first:
            self._write_progress()
        pause = (time.monotonic() - began) / REPORT_SHARE
        self.report_due = began + min(max(REPORT_SECONDS, pause), SLOWEST_REPORT_SECONDS)

    def _write_progress(self) -> None:
        if self.unread:  # Otherwise the GPU has just stood still for us.
            self.speed.sample_busy(self.supervisor.gpu_share())
        self.run.write_curve(self.counters.curve)
        losses = {name: self.counters.latest(name) for name in ("loss", "validation_loss")}
        self.trunk.write(Progress(run=self.run.name, step=self.counters.step, **losses))
        if self.speed.steps:
            ended = self._pilot_is_over() or self.counters.step == self.train.steps
            self.trunk.write(
                self.speed.record(self.run.description.row.params, self.task.id if ended else None)
            )

    def _count_time(self) -> None:
        now = time.monotonic()
        gpus = self.ranks.count * self.supervisor.gpu_share()
        self.counters.gpu_seconds += (now - self.counted_at) * gpus
        self.counted_at = now

    def _environment(self) -> Json:
        return {
            "python": platform.python_version(),
            **{name: version(name) for name in ("torch", "deepspeed", "numpy")},
            "cuda": torch.version.cuda,
            "host": platform.node(),
            "machine": platform.machine(),
            "gpu": self.speed.gpu,
            "placement": self.task.placement.model_dump(),
            "pool": self.task.pool,
            "data_fingerprint": self.spec.data.fingerprint,
        }

    def _say(self, message: str) -> None:
        if self.ranks.first:
            print(time.strftime("%F %T"), message, flush=True)
