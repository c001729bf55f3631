"""From a sweep file to the runs that it asks for, and the trunks that they share."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from scaling.spec.cost.placement import ResourceSettings
from scaling.spec.data import DataSpec
from scaling.spec.training import Precision
from scaling.sweep.command import require_axes_passed
from scaling.sweep.design import designed_runs
from scaling.sweep.file import RecipeFile, SweepFile
from scaling.sweep.grid import expand_points
from scaling.sweep.outlook import Outlook, outlook, require_target_met
from scaling.sweep.resolve import DescribeData, Resolver
from scaling.sweep.settings_file import read_settings
from scaling.sweep.store.earlier import EarlierRuns
from scaling.sweep.store.folder import SweepFolder
from scaling.sweep.store.records import Design, PlannedRun, TrainerFiles
from scaling_base.errors import UserError, errors_in
from scaling_base.files import user_path


@dataclass(frozen=True)
class Trunk:
    name: str
    runs: tuple[PlannedRun, ...]

    def resources(self, shared: ResourceSettings) -> ResourceSettings:
        """What its runs set, the longest last, over the sweep's. A run that sets its GPUs or its
        nodes leaves the other to follow."""
        for run in self.runs:
            if run.resources:
                own = ResourceSettings.model_validate(run.resources)
                changes = own.model_dump(exclude_unset=True)
                if changes.keys() & {"gpus", "nodes"}:
                    changes = {"gpus": None, "nodes": None} | changes
                shared = shared.model_copy(update=changes)
        return shared

    @property
    def steps(self) -> int:
        return steps_to_train([(run.branch_step, run.steps) for run in self.runs])

    @property
    def flops_per_step(self) -> float:
        return self.runs[0].row.flops / self.runs[0].steps

    @property
    def flops(self) -> float:
        return self.steps * self.flops_per_step


def steps_to_train(branches: list[tuple[int, int]], reached: int = 0) -> int:
    """For runs given as (branch step, last step), on a trunk that has `reached` a step."""
    shared = max(0, max(branch for branch, _ in branches) - reached)
    return shared + sum(last - branch for branch, last in branches)


@dataclass(frozen=True)
class Plan:
    file: Path
    sweep: SweepFile
    runs: tuple[PlannedRun, ...]
    design: Design
    before_data: bool = False
    """Made on the file's `expected_data`, so it can be read but not trained."""
    trainers: tuple[TrainerFiles, ...] = ()

    @cached_property
    def outlook(self) -> Outlook:
        return outlook(self.sweep.design, self.runs)

    @cached_property
    def trunks(self) -> list[Trunk]:
        by_trunk: dict[str, list[PlannedRun]] = {}
        for run in sorted(self.runs, key=lambda run: run.branch_step):
            by_trunk.setdefault(run.trunk, []).append(run)
        return [Trunk(name, tuple(runs)) for name, runs in by_trunk.items()]

    @property
    def flops(self) -> float:
        return sum(trunk.flops for trunk in self.trunks)

    @property
    def flops_if_branched(self) -> float:
        """The cost if each model's budgets shared a trunk, as under the default schedule."""
        models: dict[tuple[object, ...], list[float]] = {}
        for run in self.runs:
            row, settings = run.row, repr((run.variant, run.settings.train))
            model = settings, row.params, row.seed, row.unique_tokens
            models.setdefault(model, []).append(row.flops)
        cooldown = self.sweep.train.cooldown
        return sum((1 - cooldown) * max(costs) + cooldown * sum(costs) for costs in models.values())

    @property
    def flops_unbranched(self) -> float:
        """The cost of training every run alone."""
        return sum(run.row.flops for run in self.runs)


def plan_sweep(
    file: Path,
    describe_data: DescribeData,
    precision: Precision,
    describe_expected: Callable[..., DataSpec] | None = None,
    out: SweepFolder | None = None,
) -> Plan:
    """`describe_data` comes from the data layer, and `precision` is the hardware's own.

    `describe_expected` stands in for it while the data is missing, given `expected_data` first.
    The runs that the folder `out` holds keep their names.
    """
    sweep, folder = read_settings(file, SweepFile), file.resolve().parent
    before_data = False
    if describe_expected and sweep.expected_data and _lacks_data(sweep, folder):
        describe_data, before_data = partial(describe_expected, sweep.expected_data), True
    with errors_in(file):
        sweep = _with_recipe(sweep, folder)
        resolver = Resolver(sweep, folder, describe_data, precision, EarlierRuns(out))
        design = Design(runs=designed_runs(sweep, resolver))
        runs: dict[str, PlannedRun] = {}
        resolved = [(point, resolver.resolve(point)) for point in expand_points(sweep, design.runs)]
        if sweep.command and not all(run.name in resolver.earlier.runs for _, run in resolved):
            require_axes_passed(resolved)
        for point, run in resolved:
            if run.name in runs and runs[run.name].resources != run.resources:
                raise UserError(
                    f"{point.place}: some runs differ only in their resources, which do not "
                    "change a run; give each run one value"
                )
            if run.name in runs and runs[run.name].measures != run.measures:
                raise UserError(
                    "grid: some runs differ only in what they are scored on; name each "
                    "validation set under data.validation, and every run is scored on them all"
                )
            runs[run.name] = run
        trainers = tuple(resolver.trainer.found.values())
        plan = Plan(file.resolve(), sweep, tuple(runs.values()), design, before_data, trainers)
        if sweep.design.has_target:
            require_target_met(sweep.design, plan.outlook)
    return plan


def _lacks_data(sweep: SweepFile, folder: Path) -> bool:
    if not sweep.data:
        return False
    return not all(
        path.exists() or any(Path(path.anchor).glob(str(path.relative_to(path.anchor))))
        for path in sweep.data.relative_to(folder).shares
    )


def _with_recipe(sweep: SweepFile, folder: Path) -> SweepFile:
    if not sweep.recipe:
        return sweep
    with errors_in("recipe"):
        recipe = read_settings(folder / user_path(sweep.recipe), RecipeFile)
    rules = {
        name: rule
        for name in ("lr", "batch_tokens")
        if (rule := getattr(recipe, name)) and not getattr(sweep.train, name)
    }
    return sweep.model_copy(update={"train": sweep.train.model_copy(update=rules)})
