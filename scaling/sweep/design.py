"""From a sweep file's `design` to its runs.

They follow from the file and its data alone, never from the cluster, a measured speed or a result,
so submitting again asks for the same ones.
"""

import math
from collections.abc import Iterator, Sequence

from scaling.spec.hardware import LARGE_MODEL_MFU, find_gpu
from scaling.sweep import speed
from scaling.sweep.file import DesignSettings, SweepFile
from scaling.sweep.folder import Json
from scaling.sweep.grid import expand_points
from scaling.sweep.resolve import PlannedRun, Resolver
from scaling_base.errors import UserError, errors_in
from scaling_base.quantities import format_quantity
from scaling_laws.design.choosing import Candidate, Price, choose, priced_candidate, rounded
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
    design = sweep.design
    if design.isoflop:
        return list(_isoflop(design, sweep, resolver))
    if design.target_flops and (design.gpu_hours or design.spend_flops):
        return _chosen(design, design.target_flops, sweep, resolver)
    return []


def sizes_for(flops: float, tokens_per_param: float) -> list[float]:
    """The sizes worth considering when one run may take up to so many FLOPs."""
    top = round(math.log2(flops / 6 / tokens_per_param))
    return [rounded(2 ** (rung / 2)) for rung in range(top - 13, top + 2)]


def budgets_for(params: float, tokens_per_param: float) -> list[float]:
    return [rounded(params * tokens_per_param * 2 ** (rung / 2)) for rung in range(-4, 9)]


def is_typical(run: PlannedRun) -> bool:
    """Runs that are very short or narrow, nearly all vocabulary, or repeat data are off the law."""
    row = run.row
    in_blocks = row.get("params_nonembedding", row["params"]) / row["params"]
    fresh = not run.spec or row["tokens"] <= run.spec.data.epoch_tokens
    roomy = run.steps >= _FEWEST_STEPS and row.get("width", _NARROWEST) >= _NARROWEST
    return fresh and roomy and in_blocks >= _LEAST_SHARE_IN_BLOCKS


def candidate_of(run: PlannedRun, price: Price, saved: Sequence[float] = ()) -> Candidate:
    cooldown = 1 - run.branch_step / run.steps
    return priced_candidate(run.row["params"], run.row["tokens"], run.trunk, cooldown, price, saved)


def price_in_flops(run: PlannedRun) -> Price:
    return Price(run.row["flops"] / run.row["tokens"])


def price_in_hours(run: PlannedRun, gpu: str) -> Price:
    flops_per_hour = 3600 * speed.assumed_flops_per_second(run, find_gpu(gpu))
    overhead_hours = run.steps * speed.STEP_OVERHEAD_SECONDS / 3600
    return Price(
        (run.row["flops"] / flops_per_hour + overhead_hours) / run.row["tokens"],
        (speed.START_SECONDS + speed.COMPILE_SECONDS) / 3600,
        speed.scoring_flops(run) / flops_per_hour,
    )


def target_of(design: DesignSettings, flops: float, run: PlannedRun) -> Target:
    """`run` shows what a token costs for each parameter."""
    cost = run.row["flops"] / run.row["tokens"] / run.row["params"]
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
        flops = budget * 3600 * find_gpu(design.gpu).peak_flops * LARGE_MODEL_MFU

    def price(run: PlannedRun) -> Price:
        return price_in_hours(run, design.gpu) if design.gpu_hours else price_in_flops(run)

    entries, candidates, problems = [], [], []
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
            if modest and all(map(is_typical, runs)) and largest.row["flops"] <= target:
                entries.append(entry)
                candidates.append(bought)
    if not largest:
        raise UserError(
            f"design.{spending}: none of the runs that suit this budget can be trained. Of the"
            f" smallest: {problems[0]}"
        )
    if not (taken := choose(candidates, budget, target_of(design, target, largest))):
        amount = format_quantity(getattr(design, spending))
        raise UserError(f"design.{spending}: {amount} does not buy one useful run; raise it")
    return [entries[index] for index in sorted(taken)]


def _together(copies: list[Candidate]) -> Candidate:
    return copies[0]._replace(
        lead_cost=sum(copy.lead_cost for copy in copies),
        own_cost=sum(copy.own_cost for copy in copies),
    )
