"""Has a sweep's finished runs scored on further validation sets and on benchmark tasks."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from scaling.data.vetting import vet_data
from scaling.evaluation.further import further_validation
from scaling.launch import progress
from scaling.launch.planning.estimate import Estimate, place_trunk, site_of
from scaling.launch.requirements import fetch_benchmarks, require_packages
from scaling.launch.submission import Submission, Submitter
from scaling.spec.data import DataSpec
from scaling.spec.evaluation import Evaluation, FurtherValidation, TaskSettings, joined
from scaling.sweep.file import SweepFile
from scaling.sweep.plan import Plan
from scaling.sweep.settings_file import validate
from scaling.sweep.store.earlier import EarlierRuns
from scaling.sweep.store.folder import StoredRun, SweepFolder
from scaling.sweep.store.records import Design, PlannedRun
from scaling_base.errors import UserError, errors_in

# Scoring is short, so it takes the fewest GPUs that hold the model and compiles nothing.
_RESOURCES = {"compile": False, "finish_within": "10000d"}


@dataclass
class Scoring(Submission):
    """Its `runs` are the finished ones, and `finished` counts those that had every score."""

    still_training: list[str] = field(default_factory=list)
    """The runs that were passed over, because their trunks have jobs."""


def evaluate(
    sweep_folder: Path | str,
    validation: Mapping[str, str | Path] | None = None,
    tasks: str | Sequence[str] = (),
    *,
    task_folder: Path | str | None = None,
    fewshot: int | None = None,
    limit: int | None = None,
    cluster: Path | str | None = None,
    trust_code: bool = False,
) -> Scoring:
    """Starts the jobs that score stored weights, and returns at once. Nothing is trained.

    `validation` maps a name to a token set, token files or text. `tasks` are names from
    lm-evaluation-harness, or from the task files in `task_folder`.
    """
    given = {"names": tasks, "folder": task_folder, "fewshot": fewshot, "limit": limit}
    benchmarks = validate(TaskSettings, given, "tasks").benchmarks(Path.cwd())
    if not (validation or benchmarks):
        raise UserError("give something to score on: --validation NAME=DATA, or --tasks A,B")
    if both := {each.name for each in benchmarks} & {*(validation or ())}:
        raise UserError(f"{min(both)} names both a task and a validation set; rename the set")
    folder, (profile, hardware) = SweepFolder.open(sweep_folder), site_of(cluster)
    ready, busy = _finished_runs(folder)
    for run in ready:
        run.require_trust(trust_code)

    @cache
    def wanted(data: DataSpec, family: str) -> list[Evaluation]:
        sets = []
        for name, source in (validation or {}).items():
            with errors_in(f"validation set {name}"):
                sets.append(further_validation(name, source, data, family, folder.validation))
        return [*sets, *benchmarks]

    by_code = _planned(ready, EarlierRuns(folder), wanted)
    planned = [run for runs in by_code.values() for run in runs]
    new = [
        each.data.settings
        for run in planned
        for each in run.evaluations
        if isinstance(each, FurtherValidation)
        and each.measure in folder.run(run.name).missing_measures(run)
    ]
    scoring = Scoring(folder.path, [run.name for run in planned], still_training=busy)
    scoring.warnings = vet_data(dict.fromkeys(new))
    fetch_benchmarks(folder, planned)
    sweep = validate(SweepFile, {"name": folder.name, "resources": _RESOURCES})
    for code, runs in by_code.items():
        plan = Plan(Path.cwd() / "evaluate", sweep, tuple(runs), Design(runs=[]))
        trunks = [place_trunk(trunk, plan, hardware) for trunk in plan.trunks]
        require_packages(estimate := Estimate(plan, profile, hardware, trunks, measured=False))
        with folder.locked():
            done = Submitter(folder, estimate, code=list(code)).submit()
        scoring.to_score += done.to_score
        scoring.finished += done.finished
        scoring.jobs += done.jobs
    return scoring


def _finished_runs(folder: SweepFolder) -> tuple[list[StoredRun], list[str]]:
    """Those that can be scored now, and the names of those whose trunks are still training."""
    states = {row["run"]: row["state"] for row in progress.status(folder.path).rows}
    runs = [run for run in folder.runs() if run.name in states]
    ours = [run for run in runs if run.description.our_spec]
    if runs and not ours:
        raise UserError(
            f"{folder.path} was trained by your own command, whose weights we cannot load; have it"
            " report its `scores`"
        )
    training = {
        run.description.trunk
        for run in ours
        if states[run.name] in progress.ACTIVE and not run.result()
    }
    busy = [run.name for run in ours if run.description.trunk in training]
    done = [run for run in ours if (result := run.result()) and result.state == "done"]
    if not (ready := [run for run in done if run.description.trunk not in training]):
        raise UserError(f"no trunk has finished; see `scaling status {folder.path}`")
    return ready, busy


def _planned(
    runs: list[StoredRun], earlier: EarlierRuns, wanted: Callable[[DataSpec, str], list[Evaluation]]
) -> dict[tuple[Path, ...], list[PlannedRun]]:
    """With their new evaluations, by the user's code that builds them."""
    by_code: dict[tuple[Path, ...], list[PlannedRun]] = {}
    for run in runs:
        spec, fields = run.spec, dict(run.description)
        new = wanted(spec.data, spec.model.family)
        fields["evaluations"] = joined(spec.data, earlier.evaluations(run.name), new)
        code = tuple(run.custom_code()) if spec.model.custom else ()
        by_code.setdefault(code, []).append(PlannedRun(**fields))
    return by_code
