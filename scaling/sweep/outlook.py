"""What a plan's runs will be able to tell, and the refusal of those that miss their target."""

from collections.abc import Sequence
from typing import NamedTuple

from scaling.sweep.file import DesignSettings
from scaling.sweep.store.records import Json, PlannedRun
from scaling.sweep.store.variant import group_labels
from scaling.sweep.target import target_flops, target_of
from scaling_base.errors import UserError
from scaling_base.quantities import format_quantity
from scaling_laws.design.gaussian_process import USUAL_EXTRAPOLATION, WIDEST_SIZE_FACTOR, HalfWidths
from scaling_laws.design.identifiability import shortfall


class Outlook(NamedTuple):
    """What the runs will tell, for the variant of a plan that they serve least well."""

    target_flops: float
    reach: float
    """The extrapolation factor, which is the target's FLOPs over the largest run's."""
    group: str
    precision: HalfWidths | None
    shortfall: str | None
    """Why there is no precision to give."""
    shipped: tuple[float, float] | None = None
    """The params and tokens of the target's run, where its limits move it from the best size."""

    def describe(self) -> str:
        runs = f"the runs of {self.group}" if self.group else "these runs"
        if not self.precision:
            return f"{runs} cannot tell the best size for a budget: {self.shortfall}"
        target = f"{self.target_flops:.3g}".replace("e+", "e")
        precision = self.precision.describe()
        if self.shipped:
            params, tokens = map(format_quantity, self.shipped)
            precision = self.precision.describe(f"the loss of {params} on {tokens} tokens")
        reach = f"{format_quantity(self.reach)} times the largest run"
        return f"at {target} FLOPs, {reach}, {runs} should give {precision}"

    def summary(self) -> Json:
        unknown = dict.fromkeys(HalfWidths._fields)
        fields = self._asdict()
        return fields | (precision._asdict() if (precision := fields.pop("precision")) else unknown)


def outlook(design: DesignSettings, runs: Sequence[PlannedRun]) -> Outlook:
    """Judges at the design's target, or else at `USUAL_EXTRAPOLATION` times the largest run."""
    largest = max(runs, key=lambda run: run.row.flops)
    target = target_flops(design) or USUAL_EXTRAPOLATION * largest.row.flops
    optimum = target_of(design, target, largest)
    groups: dict[str, set[tuple[float, ...]]] = {}
    for run, group in zip(runs, group_labels(runs), strict=True):
        row, fitted = run.row, groups.setdefault(group, set())
        if not row.held_out and row.tokens <= (row.unique_tokens or row.tokens):
            fitted.add((row.params, row.tokens, row.seed, row.flops))

    def judge(points: frozenset[tuple[float, ...]], group: str) -> Outlook:
        if not points:
            return Outlook(target, 1, group, None, "every run is held out or repeats data")
        params, tokens, _, flops = zip(*sorted(points), strict=True)
        lacking = shortfall(params, tokens)
        precision = None if lacking else optimum.precision(params, tokens)
        return Outlook(target, target / max(flops), group, precision, lacking, optimum.shipped)

    distinct = {frozenset(points): group for group, points in groups.items()}
    outlooks = (
        judge(points, group if len(distinct) > 1 else "") for points, group in distinct.items()
    )
    return max(outlooks, key=lambda each: (not each.precision, each.precision))


def require_target_met(design: DesignSettings, found: Outlook) -> None:
    if found.precision and found.precision.size_factor <= WIDEST_SIZE_FACTOR:
        return
    if design.gpu_hours or design.spend_flops:
        fix = f"raise {'gpu_hours' if design.gpu_hours else 'spend_flops'}, add data if it is short"
    elif design.isoflop:
        fix = "add budgets, larger ones above all"
    else:
        fix = "give the largest sizes both fewer and more tokens per parameter, add larger runs"
    key = "target_flops" if design.target_flops else "target"
    limit = f", where {WIDEST_SIZE_FACTOR:g} is the most that helps" if found.precision else ""
    raise UserError(f"design.{key}: {found.describe()}{limit}; {fix}, or lower the target")
