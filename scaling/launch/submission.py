"""Submits what a sweep folder is missing."""

import platform
import re
import secrets
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from scaling.launch.backends.base import Backend, Job, JobRequest, OverLimit
from scaling.launch.backends.jobs import end_jobs, live_jobs, will_look_for_work
from scaling.launch.backends.local import LocalBackend
from scaling.launch.backends.slurm import SlurmBackend, warning_seconds
from scaling.launch.freeze import code_name, freeze_code, freeze_trainer, provenance
from scaling.launch.job_submission import JobSubmission
from scaling.launch.planning.estimate import THREADED_ABOVE_PARAMS, Estimate, plan
from scaling.launch.planning.placed_trunk import PlacedTrunk
from scaling.launch.requirements import fetch_benchmarks, require_packages
from scaling.launch.usage import spent_gpu_hours
from scaling.spec.record import digest
from scaling.sweep.design import design_fingerprint
from scaling.sweep.plan import Trunk, steps_to_train
from scaling.sweep.store.folder import StoredRun, SweepFolder, write_record
from scaling.sweep.store.queue import Pool, Queue, Site, Task, WorkerOptions
from scaling.sweep.store.records import Description, PlannedRun, Progress, Provenance
from scaling_base.errors import UserError
from scaling_base.files import replacing

PILOT_TRUNKS = 6
LOCAL_STOP_SECONDS = 300
_NOT_IN_JOBS = {"max_jobs", "max_nodes", "price_per_gpu_hour", "gpu", "gpu_memory"}


@dataclass
class Submission:
    folder: Path
    runs: list[str]
    """All that the sweep file asks for."""
    submitted: list[str] = field(default_factory=list)
    """Those that were missing, and not already in the queue."""
    to_score: list[str] = field(default_factory=list)
    """Those that are trained, and were submitted only for a validation set that they lack."""
    left_running: list[str] = field(default_factory=list)
    """Those whose trunks go on training under an earlier profile or earlier `resources`."""
    finished: int = 0
    jobs: int = 0
    scripts: list[str] = field(default_factory=list)
    """In a dry run on a cluster, the batch scripts."""
    warnings: tuple[str, ...] = ()


def submit(
    sweep: Path | str,
    out: Path | str,
    cluster: Path | str | None = None,
    *,
    pilot: bool = False,
    dry_run: bool = False,
) -> Submission:
    """Starts the missing runs, and returns at once.

    A pilot trains a few sizes just long enough to measure their speed, and keeps what it trained.
    """
    estimate = plan(sweep, cluster, out, needs_data=True)
    require_packages(estimate)
    fetch_benchmarks(SweepFolder(Path(out).resolve()), estimate.plan.runs)
    if dry_run:
        return Submitter(SweepFolder(Path(out).resolve()), estimate, pilot).rehearse()
    folder = SweepFolder.create(Path(out), estimate.plan.sweep.name)
    with folder.locked():
        return Submitter(folder, estimate, pilot).submit()


class Submitter:
    def __init__(
        self,
        folder: SweepFolder,
        estimate: Estimate,
        pilot: bool = False,
        code: list[Path] | None = None,
    ) -> None:
        """`code` stands in for the files that the runs name."""
        self.folder, self.estimate, self.pilot = folder, estimate, pilot
        self.sweep, self.profile = estimate.plan.sweep, estimate.profile
        self.user_code = (
            code
            if code is not None
            else list(dict.fromkeys(path for run in estimate.plan.runs for path in run.code))
        )
        self.code = code_name(self.user_code)
        self.old = folder.queue()
        self.cap = self.sweep.max_gpu_hours or self.old.max_gpu_hours
        self.jobs = live_jobs(folder, self.old)
        self.pools, self.tasks = dict(self.old.pools), dict(self.old.tasks)
        self.requests: dict[str, JobRequest] = {}
        """For each pool that this submission may send workers to."""
        self.backend: Backend = LocalBackend(folder, estimate.hardware)
        self.sent_to = digest(platform.node())
        if profile := self.profile:
            self.backend = SlurmBackend(folder, profile)
            settings = profile.model_dump(exclude=_NOT_IN_JOBS, exclude_defaults=True)
            self.sent_to = digest([settings, profile.cluster])
        self.outdated: set[str] = set()
        """The pools that lose tasks to others, as when the profile has changed."""
        self.result = Submission(folder.path, [run.name for run in estimate.plan.runs])
        self.result.warnings = estimate.warnings
        self.assigned: set[str] = set()
        """The runs of the tasks that this submission makes."""
        self._write_tasks()

    def rehearse(self) -> Submission:
        jobs = JobSubmission(self.folder, self._new_queue(), self.backend, self.requests, self.jobs)
        self.result.jobs, self.result.scripts = sum(jobs.wanted.values()), jobs.scripts()
        return self.result

    def submit(self) -> Submission:
        if self.requests:
            freeze_code(self.folder, self.code, self.user_code)
        if self.assigned and not self.jobs:
            self.folder.upgrade()
        plan = self.estimate.plan
        if plan.design.runs:
            write_record(self.folder.design_file(design_fingerprint(self.sweep)), plan.design)
        for files in plan.trainers:
            freeze_trainer(self.folder, files, plan.file.parent)
        submitted = provenance(plan.file)
        for run in plan.runs:
            self._store(run, submitted)
        for pool, request in self.requests.items():
            self.folder.save_site(pool, self._site(request.options))
        self._release_dead_claims()
        self.folder.save_queue(queue := self._new_queue())
        if waiting := self._jobs_to_replace():
            # They keep their places until SLURM has shown that it takes the new profile.
            with suppress(OverLimit):
                self._start_jobs(queue)
            end_jobs(self.folder, queue, waiting)
            self.folder.save_queue(queue)
        self._start_jobs(queue)
        return self.result

    def _start_jobs(self, queue: Queue) -> None:
        # Asked again now that the tasks are saved, for the workers that were just leaving.
        jobs = live_jobs(self.folder, queue) if self.jobs else []
        job_submission = JobSubmission(self.folder, queue, self.backend, self.requests, jobs)
        try:
            job_submission.start()
        except (UserError, KeyboardInterrupt):
            if not (job_submission.started or self.result.jobs):
                self.folder.save_queue(self.old)
            raise
        self.result.jobs += job_submission.started

    def _jobs_to_replace(self) -> list[Job]:
        """Those that wait in an outdated pool, in which no trunk waits for them."""
        emptied = self.outdated - {
            task.pool
            for name, task in self.tasks.items()
            if task.pool in self.outdated
            and self.folder.has_work(self.folder.trunk(name), task)
            and not self._is_training(name)
        }
        return [job for job in self.jobs if job.pool in emptied and job.state == "PENDING"]

    def _is_training(self, trunk: str) -> bool:
        holder = self.folder.trunk(trunk).holder()
        return any(job.worker == holder and job.state != "PENDING" for job in self.jobs)

    def _site(self, options: WorkerOptions) -> Site:
        cluster = self.profile.cluster if self.profile else None
        return Site(fingerprint=self.sent_to, cluster=cluster, options=options)

    def _is_outdated(self, old: Task, new: Task, options: WorkerOptions) -> bool:
        """A newer release of our code is no reason to replace a job."""
        if site := self.folder.site(old.pool):
            settings = {"placement", "checkpoint_seconds", "hang_seconds", "wandb"}
            same = old.model_dump(include=settings) == new.model_dump(include=settings)
            return site != self._site(options) or not same
        pool = self.old.pools[old.pool]
        sent_to = self.profile.as_in_format_1() if self.profile else platform.node()
        made_of = [str(self.folder.path), sent_to, pool.code, pool.nodes, pool.ranks, pool.threads]
        return old.pool != digest(made_of)[:10]

    def _write_tasks(self) -> None:
        live_pools = {job.pool for job in self.jobs if will_look_for_work(self.folder, job)}
        gpu_hours = 0.0
        piloted = _spread_over_sizes(self.estimate.trunks) if self.pilot else None
        for placed in self.estimate.trunks:
            trunk = self.folder.trunk(placed.trunk.name)
            missing = [
                run for run in placed.trunk.runs if not self.folder.run(run.name).is_complete(run)
            ]
            self.result.finished += len(placed.trunk.runs) - len(missing)
            untrained = [run for run in missing if not _can_be_scored(self.folder.run(run.name))]
            if not missing or (piloted and not (untrained and trunk.name in piloted)):
                continue
            if untrained:
                gpu_hours += placed.gpu_hours * self._share_left(placed.trunk, untrained)
            options = WorkerOptions(
                trunks_per_gpu=1 if self.pilot else placed.trunks_per_gpu,
                self_check=placed.resources.self_check,
                validation_curve=placed.resources.validation_curve,
            )
            pool = self._pool_for(placed, options)
            old = self.old.tasks.get(trunk.name)
            in_hand = (
                old.runs
                if old and old.pool in live_pools and not old.pilot and not trunk.failure(old)
                else ()
            )
            new = [run for run in missing if run.name not in in_hand or self._is_rescored(run)]
            if (
                old
                and in_hand
                and self._is_outdated(old, self._task(placed, pool, in_hand), options)
            ):
                if new or not self._is_training(trunk.name):
                    new = missing
                else:
                    self.result.left_running += [run.name for run in missing]
            if new:
                if old and old.pool != pool:
                    self.outdated.add(old.pool)
                for run in new:
                    (self.result.submitted if run in untrained else self.result.to_score).append(
                        run.name
                    )
                runs = tuple(dict.fromkeys((*in_hand, *(run.name for run in new))))
                self.tasks[trunk.name] = self._task(placed, pool, runs)
                self.assigned.update(runs)
            # A pool's longest trunk comes first, and sets its time limit.
            if self.tasks[trunk.name].pool == pool and pool not in self.requests:
                limit = placed.time_limit(self.estimate.hardware)
                self.requests[pool] = JobRequest(pool, self.pools[pool], options, limit)
        if self.result.submitted:
            self._check_cap(0 if self.pilot else gpu_hours)

    def _share_left(self, trunk: Trunk, missing: list[PlannedRun]) -> float:
        progress = self.folder.trunk(trunk.name).read(Progress)
        branches = [(run.branch_step, run.steps) for run in missing]
        return steps_to_train(branches, progress.step if progress else 0) / trunk.steps

    def _is_rescored(self, run: PlannedRun) -> bool:
        """Whether the folder has the run with other validation sets."""
        old = self.folder.run(run.name).stored_description
        return old is not None and not old.is_scored_like(run)

    def _store(self, run: PlannedRun, submitted: Provenance) -> None:
        stored = self.folder.run(run.name)
        old, file = stored.stored_description, stored.path / "run.json"
        # A forecast stays as it was first frozen, and a run that was held out stays so.
        forecast = (old and old.forecast) or run.forecast
        held_out = run.row.held_out or bool(old and old.row.held_out and stored.result())
        if old and run.name not in self.assigned and old.is_scored_like(run):
            # A job of an earlier release may still read it, so it gains no keys.
            if held_out != old.row.held_out or not (forecast == old.forecast or stored.result()):
                row = old.row.model_copy(update={"held_out": held_out})
                new = old.model_copy(update={"row": row, "forecast": forecast})
                write_record(file, new, exclude_unset=True)
            return
        if old and (result := stored.result()):
            # Format 1 tells what its loss measures only through the description.
            if score := stored.scores(result).get(""):
                stored.save_score(old.measures[""], score)
            forecast = old.forecast
        tokenizer = None
        if run.data and (original := run.data.tokenizer):
            tokenizer = f"{run.data.measure}.json"
            if not (copy := self.folder.path / "tokenizers" / tokenizer).exists():
                with replacing(copy) as scratch:
                    shutil.copyfile(original, scratch)
        kept = {"row": run.row.model_copy(update={"held_out": held_out}), "forecast": forecast}
        description = Description(
            **dict(run) | kept,
            tokenizer=tokenizer,
            frozen_code=self.code,
            submitted=old.submitted if old else submitted,
        )
        write_record(file, description)

    def _check_cap(self, gpu_hours: float) -> None:
        cap, spent = self.cap, spent_gpu_hours(self.folder)
        if cap is not None and spent + gpu_hours > cap:
            raise UserError(
                f"{self.estimate.plan.file.name}: max_gpu_hours: {spent:.3g} spent and about "
                f"{gpu_hours:.3g} to go is over {cap:g}; raise it, shrink the grid, or measure "
                "the real speed with --pilot"
            )

    def _pool_for(self, placed: PlacedTrunk, options: WorkerOptions) -> str:
        hardware, placement = self.estimate.hardware, placed.placement
        threads = hardware.threads
        if not self.profile:
            threads = max(
                1,
                threads // (hardware.gpus_per_node or len(self.estimate.trunks) * placement.ranks),
            )
        if (
            not hardware.gpus_per_node
            and not self.sweep.command
            and placed.trunk.runs[0].row.params < THREADED_ABOVE_PARAMS
        ):
            threads = 1
        site, allocation = self.sent_to, (placement.nodes, placement.ranks, threads)
        name = digest([str(self.folder.path), site, self.code, allocation, dict(options)])[:10]
        if name not in self.pools:
            self.pools[name] = Pool(
                job_name="-".join([*re.findall(r"[A-Za-z0-9]+", self.sweep.name[:40]), name]),
                host=None if self.profile else platform.node(),
                code=self.code,
                nodes=placement.nodes,
                ranks_per_node=placement.ranks_per_node,
                on_gpu=hardware.gpus_per_node > 0,
                threads=threads,
                stop_within_seconds=0.8 * warning_seconds(self.profile)
                if self.profile
                else LOCAL_STOP_SECONDS,
            )
        return name

    def _task(self, placed: PlacedTrunk, pool: str, runs: tuple[str, ...]) -> Task:
        return Task(
            id=secrets.token_hex(6),
            pool=pool,
            runs=runs,
            placement=placed.placement,
            estimated_seconds_per_step=placed.seconds / placed.trunk.steps,
            checkpoint_seconds=placed.resources.checkpoint_every,
            hang_seconds=placed.resources.hang_timeout,
            wandb=self.sweep.wandb,
            pilot=self.pilot,
            working_folder=self.estimate.plan.file.parent,
        )

    def _new_queue(self) -> Queue:
        needed = {task.pool for task in self.tasks.values()} | {job.pool for job in self.jobs}
        pools = {name: pool for name, pool in self.pools.items() if name in needed}
        return Queue(max_gpu_hours=self.cap, pools=pools, tasks=self.tasks)

    def _release_dead_claims(self) -> None:
        # Holders are read before the jobs are, so that a job that starts meanwhile keeps its claim.
        trunks = map(self.folder.trunk, self.tasks)
        held = [(trunk, holder) for trunk in trunks if (holder := trunk.holder())]
        if held:
            running = {
                job.worker for job in live_jobs(self.folder, self.old) if job.state != "PENDING"
            }
            for trunk, holder in held:
                if holder not in running:
                    trunk.release(holder)


def _spread_over_sizes(trunks: list[PlacedTrunk]) -> set[str]:
    if trunks[0].trunk.runs[0].command:
        raise UserError("--pilot times our own training loop, and this sweep has a `command`")
    by_size = {placed.trunk.runs[0].row.params: placed.trunk.name for placed in reversed(trunks)}
    names = [by_size[params] for params in sorted(by_size)]
    return {names[round(i * (len(names) - 1) / (PILOT_TRUNKS - 1))] for i in range(PILOT_TRUNKS)}


def _can_be_scored(run: StoredRun) -> bool:
    """Whether it is trained."""
    if not run.result():
        return False
    if not run.weights.exists():
        raise UserError(
            f"{run.weights} is gone, so that run cannot be given another score; "
            "restore the file, ask for no new score, or delete the run's folder to retrain it"
        )
    return True
