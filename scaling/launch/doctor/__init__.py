"""Sends one short job, built as real jobs are, and says what stands between it and training."""

import secrets
import shlex
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from scaling.launch.backends import slurm
from scaling.launch.doctor.job_faults import LOG_LINES, NEVER_STARTS, early_death, fix_for
from scaling.launch.doctor.node_checks import FIXES, Checkup, Finding, NodeReport, examine, failure
from scaling.launch.doctor.site_rules import site_warnings
from scaling.launch.freeze import freeze_code
from scaling.launch.log_files import job_logs, tail
from scaling.launch.planning.estimate import plan
from scaling.launch.profile import ClusterProfile
from scaling.spec.record import parse_duration
from scaling.sweep.settings_file import read_settings
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.queue import Pool
from scaling_base.errors import UserError, require, suggest

JOB_SECONDS = 900
LEAVE_SECONDS = 45


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]
    log: list[str]
    """The end of the job's output, if something failed."""

    @property
    def ok(self) -> bool:
        return all(finding.state != "failed" for finding in self.findings)


def doctor(
    cluster: Path | str,
    out: Path | str = ".",
    sweep: Path | str | None = None,
    timeout_seconds: float = 1800,
    on_update: Callable[[str], None] = lambda _: None,
) -> Diagnosis:
    """`out` is where sweep folders will go. With a `sweep` file, its data is checked too."""
    profile = read_settings(Path(cluster), ClusterProfile)
    require("slurm", "submitit")
    hardware = profile.hardware()
    runs = plan(sweep, cluster).plan.runs if sweep else ()
    partition, nodes = _partition(profile)
    if not nodes:
        return Diagnosis([partition], [])
    place = Path(out).resolve()
    place = next(folder for folder in (place, *place.parents) if folder.is_dir())
    with TemporaryDirectory(prefix=".scaling-doctor-", dir=place, ignore_cleanup_errors=True) as at:
        folder, pool = SweepFolder(Path(at)), _pool(profile, nodes)
        freeze_code(folder, pool.code, [])
        checkup = Checkup(
            jobs=folder.pool("doctor"),
            pool=pool,
            gpu=hardware.gpu,
            gpu_bytes=hardware.gpu_bytes,
            own_trainer=any(run.command for run in runs),
            data=tuple(
                {run.spec.data.scored_fingerprint: run.spec for run in runs if run.spec}.values()
            ),
        )
        findings = _Visit(profile, folder, checkup, on_update).make(timeout_seconds)
        lines = [line for file in job_logs(folder) for line in tail(file, LOG_LINES)]
    log = [line for line in lines if not line.startswith("submitit INFO")]
    failed = any(finding.state == "failed" for finding in findings)
    return Diagnosis([partition, *site_warnings(profile), *findings], log if failed else [])


def _partition(profile: ClusterProfile) -> tuple[Finding, int]:
    """Also the number of nodes to ask for. sbatch takes jobs that a partition will never start."""
    listing = slurm.run("sinfo", "-ahN", "--format=%R|%N|%l|%s", cluster=profile.cluster)
    rows = [line.split("|") for line in listing.splitlines() if "|" in line]
    ours = [row for row in rows if row[0] in profile.partition.split(",")]
    if not ours:
        fix = suggest(profile.partition, dict.fromkeys(row[0] for row in rows))
        return failure("partition", f"there is no partition {profile.partition}", fix), 0
    names, largest = {row[1] for row in ours}, ours[0][3].rpartition("-")[2]
    nodes = min(
        2, len(names), profile.hardware().max_nodes or 2, int(largest) if largest.isdigit() else 2
    )
    limits = {_seconds(row[2]): row[2] for row in ours}
    if profile.time_limit > max(limits):
        found = (
            f"{profile.partition} allows {limits[max(limits)]}, so longer jobs would never start"
        )
        return failure("partition", found, f"set time_limit: {max(limits) // 60:.0f}m"), nodes
    return Finding("partition", "ok", f"{profile.partition} allows the time limit"), nodes


def _seconds(limit: str) -> float:
    """From sinfo's `infinite`, `30:00` or `2-00:00:00`."""
    if ":" not in limit:
        return float("inf")
    return parse_duration(limit if limit.count(":") == 2 else f"0:{limit:0>5}")


def _pool(profile: ClusterProfile, nodes: int) -> Pool:
    hardware = profile.hardware()
    return Pool(
        job_name=f"scaling-doctor-{secrets.token_hex(4)}",
        host=None,
        code="doctor",
        nodes=nodes,
        ranks_per_node=max(1, hardware.gpus_per_node),
        on_gpu=profile.gpus_per_node > 0,
        threads=hardware.threads,
        stop_within_seconds=slurm.warning_seconds(profile),
    )


class _Visit:
    """The job, from sbatch until it has left the queue."""

    def __init__(
        self,
        profile: ClusterProfile,
        folder: SweepFolder,
        checkup: Checkup,
        on_update: Callable[[str], None],
    ) -> None:
        self.profile, self.folder, self.checkup = profile, folder, checkup
        self.on_update = on_update
        self.exit_status, self.scontrol = checkup.jobs / "status", checkup.jobs / "scontrol"

    def make(self, timeout_seconds: float) -> list[Finding]:
        try:
            if refusal := self._submit():
                return [refusal]
            stopped = self._watch(timeout_seconds)
            return self._diagnose(stopped)
        finally:
            self._cancel()

    def _submit(self) -> Finding | None:
        jobs, pool = self.checkup.jobs, self.checkup.pool
        seconds = min(self.profile.time_limit, JOB_SECONDS + slurm.warning_seconds(self.profile))
        options = slurm.job_options(self.profile, pool, jobs, seconds)
        if options["additional_parameters"].pop("requeue", None):
            options["additional_parameters"]["no-requeue"] = True
        options["teardown"] = [
            f"echo $? > {shlex.quote(str(self.exit_status))}",
            f"command -v scontrol > {shlex.quote(str(self.scontrol))}",
        ]
        script = slurm.batch_script(self.profile, options, self.folder.code(pool.code), jobs)
        try:
            slurm.submit_script(self.profile, script, jobs, examine, self.checkup)
        except UserError as error:
            found, _, fix = str(error).rpartition("; ")
            return failure(
                "job", found, fix if fix in slurm.FIXES.values() else fix_for(found, fix)
            )
        return None

    def _queued(self) -> list[list[str]]:
        return slurm.queued_jobs([self.checkup.pool.job_name], self.profile.cluster)

    def _watch(self, timeout_seconds: float) -> Finding | None:
        """Until the job ends by itself, or else why it has to be stopped."""
        began, said = time.monotonic(), None
        while queued := self._queued():
            _, job, state, reason, _ = queued[0]
            waited, reports = time.monotonic() - began, self.checkup.reports()
            at = [report.at for report in reports]
            if state == "PENDING":
                doing = f"job {job} is pending ({reason})"
                if NEVER_STARTS.search(reason):
                    return failure("job", f"{doing} for good", fix_for(reason, "see squeue"))
                busy = "the partition is busy or its nodes are down (sinfo); raise --timeout"
                fix = fix_for(reason, busy) if reason.startswith("Partition") else busy
            else:
                doing = f"job {job} is {f'checking: {at[0]}' if at[0] else state.lower()}"
                fix = "raise --timeout, and see that no `setup` line or container waits for input"
            if waited > timeout_seconds:
                return failure("job", f"after {timeout_seconds:g} s, {doing}", fix)
            if doing != said:
                self.on_update(said := doing)
            if set(at) == {"signal"} and not self.checkup.signal_sent.exists():
                slurm.run("scancel", "--quiet", "--signal=USR2", job, cluster=self.profile.cluster)
                self.checkup.signal_sent.touch()
            time.sleep(min(10, 0.5 + waited / 30))
        return None

    def _diagnose(self, stopped: Finding | None) -> list[Finding]:
        reports = self.checkup.reports()
        found = _merge(reports)
        status = self.exit_status.read_text().strip() if self.exit_status.exists() else None
        if stopped:
            job = stopped
        elif status == "0" and all(report.host and not report.at for report in reports):
            job = self._ran(reports)
        elif self.checkup.signal_sent.exists():
            job = self._ran(reports)
            found["signal"] = failure("signal", "USR2 killed the job before runs could have saved")
        else:
            job = early_death(self.folder)
        left_out = {"gpus": not self.checkup.pool.on_gpu, "data": not self.checkup.data}
        why = "the sweep has its own trainer" if self.checkup.own_trainer else "see above"
        return [job] + [
            found.get(check, Finding(check, "skipped", "" if job.fix else why))
            for check in FIXES
            if not left_out.get(check)
        ]

    def _ran(self, reports: list[NodeReport]) -> Finding:
        if self.scontrol.exists() and not self.scontrol.read_text():
            found = "the batch script has no scontrol, so a job could not requeue itself"
            return failure("job", found, "keep SLURM's commands on the PATH in `setup`")
        return Finding("job", "ok", f"ran on {', '.join(report.host for report in reports)}")

    def _cancel(self) -> None:
        """By its name, which is known even if sbatch was interrupted."""
        deadline = time.monotonic() + LEAVE_SECONDS
        with suppress(UserError):
            if queued := self._queued():
                slurm.cancel_jobs([job for _, job, *_ in queued], self.profile.cluster)
                while self._queued() and time.monotonic() < deadline:
                    time.sleep(0.5)


def _merge(reports: list[NodeReport]) -> dict[str, Finding]:
    """One finding for each check: a failure, with its nodes, or else what every node found."""
    by_check: dict[str, dict[str, Finding]] = {}
    for report in reports:
        for finding in report.findings:
            by_check.setdefault(finding.check, {})[report.host] = finding
    merged = {}
    for check, by_host in by_check.items():
        if failed := {host: each for host, each in by_host.items() if each.state == "failed"}:
            first = next(iter(failed.values()))
            merged[check] = first._replace(found=f"on {', '.join(failed)}: {first.found}")
        elif len(by_host) == len(reports):
            texts = dict.fromkeys(finding.found for finding in by_host.values())
            merged[check] = next(iter(by_host.values()))._replace(found="; ".join(texts))
    return merged
