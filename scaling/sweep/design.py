"""From a sweep file's `design` to its runs.

They follow from the file and its data alone, never from the cluster, a measured speed or a result,
so submitting again asks for the same ones. A folder keeps those that it was first given.
"""

import math
from collections.abc import Iterator, Sequence

from scaling.spec.cost import speed
from scaling.spec.cost.hardware import find_gpu
from scaling.spec.record import digest
from scaling.sweep.file import DesignSettings, SweepFile
from scaling.sweep.grid import expand_points
from scaling.sweep.resolve import Resolver
from scaling.sweep.store.folder import read_record
from scaling.sweep.store.records import Design, Json, PlannedRun
from scaling_base.errors import UserError, errors_in
from scaling_base.quantities import format_quantity
from scaling_laws.design.choosing import (
    Candidate,
    Price,
    added_costs,
    choose,
    priced_candidate,
    rounded,
)
from scaling_laws.design.gaussian_process import Target

MOST_COPIES = 64
# A trunk that is spread over several GPUs starts up, and waits, on each of them.
_USABLE_HOURS = 0.97
_LEAST_SHARE_IN_BLOCKS = 0.1
_FEWEST_STEPS, _NARROWEST = 100, 16
# No run takes more than this share of the budget, so that a sweep survives one that diverges.
_MOST_FOR_ONE_RUN = 0.4


def designed_runs(sweep: SweepFile, resolver: Resolver) -> list[Json]:
    """The design's runs as entries of `runs`, which the grid's axes are crossed with."""
    design, folder = sweep.design, resolver.earlier.folder
    if folder and (kept := read_record(folder.design_file(design_fingerprint(sweep)), Design)):
        return kept.runs
    if design.isoflop:
        return list(_isoflop(design, sweep, resolver))
    if design.target_flops and (design.gpu_hours or design.spend_flops):
        return _chosen(design, design.target_flops, sweep, resolver)
    return []


def design_fingerprint(sweep: SweepFile) -> str:
    """Covers the settings from which the design's runs follow."""
    aside = {"name", "code", "resources", "max_gpu_hours", "wandb"}
    settings = sweep.model_dump(mode="json", exclude=aside, exclude_defaults=True)
    for key in ("validation", "validation_tokens"):
        settings.get("data", {}).pop(key, None)
    return digest(settings)


def sizes_for(flops: float, tokens_per_param: float) -> list[float]:
    """The sizes worth considering when one run may take up to so many FLOPs."""
    top = round(math.log2(flops / 6 / tokens_per_param))
    return [rounded(2 ** (rung / 2)) for rung in range(top - 13, top + 2)]


def budgets_for(params: float, tokens_per_param: float) -> list[float]:
    return [rounded(params * tokens_per_param * 2 ** (rung / 2)) for rung in range(-4, 9)]


def is_typical(run: PlannedRun) -> bool:
    """Runs that are very short or narrow, nearly all vocabulary, or repeat data are off the law."""
    row = run.row
    in_blocks = (row.params_nonembedding or row.params) / row.params
    fresh = not run.spec or row.tokens <= run.spec.data.epoch_tokens
    roomy = run.steps >= _FEWEST_STEPS and (row.width or _NARROWEST) >= _NARROWEST
    return fresh and roomy and in_blocks >= _LEAST_SHARE_IN_BLOCKS


def candidate_of(run: PlannedRun, price: Price, saved: Sequence[float] = ()) -> Candidate:
    cooldown = 1 - run.branch_step / run.steps
    return priced_candidate(run.row.params, run.row.tokens, run.trunk, cooldown, price, saved)


def price_in_flops(run: PlannedRun) -> Price:
    return Price(run.row.flops / run.row.tokens)


def price_in_hours(run: PlannedRun, gpu: str) -> Price:
    row = run.row
    flops_per_second = speed.device_flops(find_gpu(gpu), row.params, row.width)
    step_seconds = speed.step_seconds(row.flops / run.steps, flops_per_second)
    return Price(
        step_seconds / row.batch_tokens / 3600,
        speed.startup_seconds(compiled=True) / 3600,
        run.scoring_flops / flops_per_second / 3600,
    )


def target_of(design: DesignSettings, flops: float, run: PlannedRun) -> Target:
    """`run` shows what a token costs for each parameter."""
    cost = run.row.flops / run.row.tokens / run.row.params
    params = math.sqrt(flops / cost / design.tokens_per_param)
    return Target(params, params * design.tokens_per_param)


def _isoflop(design: DesignSettings, sweep: SweepFile, resolver: Resolver) -> Iterator[Json]:
    """Every budget takes its sizes from one ladder, so that neighbours share trunks."""
    step = design.size_step
    for flops in design.isoflop:
        size = math.sqrt(flops / 6 / design.tokens_per_param)
        for _ in range(2):
            point = next(expand_points(sweep, [{"params": rounded(size), "flops": flops}]))
            with errors_in(f"design.isoflop: at {flops:g} FLOPs"):
                size = target_of(design, flops, resolver.resolve(point)).params
        lowest = round(math.log(size / 1e6, step) - (design.sizes - 1) / 2)
        for rung in range(lowest, lowest + design.sizes):
            yield {"params": rounded(1e6 * step**rung), "flops": flops}


def _chosen(
    design: DesignSettings, target: float, sweep: SweepFile, resolver: Resolver
) -> list[Json]:
    spending = "gpu_hours" if design.gpu_hours else "spend_flops"
    if sweep.runs:
        raise UserError(f"runs: design.{spending} chooses the runs; move these to another file")
    if (copies := math.prod(map(len, sweep.grid.values()))) > MOST_COPIES:
        raise UserError(
            f"grid: makes {copies:,} copies of the design, over the limit of {MOST_COPIES};"
            " split the sweep"
        )
    budget = flops = design.spend_flops or 0
    if design.gpu_hours:
        budget = _USABLE_HOURS * design.gpu_hours
        flops = budget * 3600 * find_gpu(design.gpu).peak_flops * speed.LARGE_MODEL_MFU

    def price(run: PlannedRun) -> Price:
        return price_in_hours(run, design.gpu) if design.gpu_hours else price_in_flops(run)

    entries: list[Json] = []
    candidates, problems = [], []
    held: list[int] = []
    ratio, largest = design.tokens_per_param, None
    for size in sizes_for(min(flops / copies, target), ratio):
        for tokens in budgets_for(size, ratio):
            entry = {"params": size, "tokens": tokens}
            points = list(expand_points(sweep, [entry]))
            try:
                runs = list({run.name: run for run in map(resolver.resolve, points)}.values())
            except UserError as problem:
                problems.append(problem)
                continue
            largest, bought = runs[0], _together([candidate_of(run, price(run)) for run in runs])
            modest = bought.lead_cost + bought.own_cost <= _MOST_FOR_ONE_RUN * budget
            if modest and all(map(is_typical, runs)) and largest.row.flops <= target:
                if all(resolver.earlier.is_of_format_1(run.name) for run in runs):
                    held.append(len(entries))
                entries.append(entry)
                candidates.append(bought)
    if not largest:
        raise UserError(
            f"design.{spending}: none of the runs that suit this budget can be trained. Of the"
            f" smallest: {problems[0]}"
        )
    # Format 1 did not record its choice, which is known by the share of the budget that it took.
    if 0.6 * budget <= sum(added_costs([candidates[index] for index in held])) <= 1.01 * budget:
        return [entries[index] for index in held]
    if not (taken := choose(candidates, budget, target_of(design, target, largest))):
        amount = format_quantity(getattr(design, spending))
        raise UserError(f"design.{spending}: {amount} does not buy one useful run; raise it")
    return [entries[index] for index in sorted(taken)]


def _together(copies: list[Candidate]) -> Candidate:
    return copies[0]._replace(
        lead_cost=sum(copy.lead_cost for copy in copies),
        own_cost=sum(copy.own_cost for copy in copies),
    )
