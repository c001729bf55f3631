"""From a sweep file's `design` to its runs.

They follow from the file and its data alone, never from the cluster, a measured speed or a result,
so submitting again asks for the same ones. A folder keeps those that it was first given.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from scaling.spec.cost import speed
from scaling.spec.cost.hardware import find_gpu
from scaling.spec.record import digest
from scaling.sweep.file import DesignSettings, SweepFile
from scaling.sweep.grid import expand_points
from scaling.sweep.resolve import Resolver
from scaling.sweep.store.folder import read_record
from scaling.sweep.store.records import Design, Json, PlannedRun
from scaling.sweep.target import area_of, target_flops, target_of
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
from scaling_laws.design.gaussian_process import WIDEST_SIZE_FACTOR, Target
from scaling_laws.design.identifiability import shortfall

MOST_COPIES = 64
# A trunk that is spread over several GPUs starts up, and waits, on each of them.
_USABLE_HOURS = 0.97
# The least part of a model that is not its vocabulary matrix. Each of these yields to the next
# only if the budget cannot buy enough such models to pin the target.
SHARES_IN_BLOCKS = (0.5, 0.25, 0.1)
_FEWEST_STEPS, _NARROWEST = 100, 16
# No run takes more than this share of the budget, so that a sweep survives one that diverges.
_MOST_FOR_ONE_RUN = 0.4


class _Option(NamedTuple):
    entry: Json
    runs: list[PlannedRun]
    """One for each combination of the grid's axes."""
    candidate: Candidate
    """With the cost of them all."""


def designed_runs(sweep: SweepFile, resolver: Resolver) -> list[Json]:
    """The design's runs as entries of `runs`, which the grid's axes are crossed with."""
    design, folder = sweep.design, resolver.earlier.folder
    if folder and (kept := read_record(folder.design_file(design_fingerprint(sweep)), Design)):
        return kept.runs
    if design.isoflop:
        return list(_isoflop(design, sweep, resolver))
    if (target := target_flops(design)) and (design.gpu_hours or design.spend_flops):
        return _chosen(design, target, sweep, resolver)
    return []


def design_fingerprint(sweep: SweepFile) -> str:
    """Covers the settings from which the design's runs follow."""
    aside = {"name", "code", "resources", "max_gpu_hours", "wandb", "tasks"}
    settings = sweep.model_dump(mode="json", exclude=aside, exclude_defaults=True)
    for key in ("validation", "validation_tokens"):
        settings.get("data", {}).pop(key, None)
    return digest(settings)


def sizes_for(flops: float, tokens_per_param: float) -> list[float]:
    """The sizes worth considering when one run may take up to so many FLOPs."""
    top = round(math.log2(flops / 6 / tokens_per_param))
    return [rounded(2 ** (rung / 2)) for rung in range(top - 13, top + 2)]


def budgets_for(params: float, tokens_per_param: float, shipped: float = 0) -> list[float]:
    """Around the best ratio of tokens to parameters, and out to the `shipped` one."""
    reach = round(2 * math.log2(shipped / tokens_per_param)) if shipped else 0
    rungs = range(min(-4, reach - 1), max(9, reach + 2))
    return [rounded(params * tokens_per_param * 2 ** (rung / 2)) for rung in rungs]


def share_in_blocks(run: PlannedRun) -> float:
    return (run.row.params_nonembedding or run.row.params) / run.row.params


def is_typical(run: PlannedRun) -> bool:
    """Runs that are very short or narrow, nearly all vocabulary, or repeat data are off the law."""
    row = run.row
    fresh = not run.spec or row.tokens <= run.spec.data.epoch_tokens
    roomy = run.steps >= _FEWEST_STEPS and (row.width or _NARROWEST) >= _NARROWEST
    return fresh and roomy and share_in_blocks(run) >= SHARES_IN_BLOCKS[-1]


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


def _isoflop(design: DesignSettings, sweep: SweepFile, resolver: Resolver) -> Iterator[Json]:
    """Every budget takes its sizes from one ladder, so that neighbours share trunks."""
    step = design.size_step
    for flops in design.isoflop:
        size = math.sqrt(flops / 6 / design.tokens_per_param)
        for _ in range(2):
            point = next(expand_points(sweep, [{"params": rounded(size), "flops": flops}]))
            with errors_in(f"design.isoflop: at {flops:g} FLOPs"):
                size = math.sqrt(area_of(flops, resolver.resolve(point)) / design.tokens_per_param)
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

    def option(entry: Json) -> _Option:
        points = expand_points(sweep, [entry])
        runs = list({run.name: run for run in map(resolver.resolve, points)}.values())
        copies = [candidate_of(run, price(run)) for run in runs]
        together = copies[0]._replace(
            lead_cost=sum(copy.lead_cost for copy in copies),
            own_cost=sum(copy.own_cost for copy in copies),
        )
        return _Option(entry, runs, together)

    options, problems = [], []
    ratio, shipped = design.tokens_per_param, target_of(design, target).shipped
    for size in sizes_for(min(flops / copies, target), ratio):
        for tokens in budgets_for(size, ratio, shipped[1] / shipped[0] if shipped else 0):
            entry = {"params": size, "tokens": tokens}
            list(expand_points(sweep, [entry]))  # A fault of the grid is no fault of this size.
            try:
                options.append(option(entry))
            except UserError as problem:
                problems.append(problem)
    if not options:
        raise UserError(
            f"design.{spending}: none of the runs that suit this budget can be trained. Of the"
            f" smallest: {problems[0]}"
        )
    aim = target_of(design, target, options[-1].runs[0])
    taken = _best_of([each for each in options if each.runs[0].row.flops <= target], budget, aim)

    # Format 1 did not record its choice, which is known by the share of the budget that it took.
    held = []
    for entry in resolver.earlier.designed_in_format_1(ratio):
        with suppress(UserError):
            stored = option(entry)
            if all(resolver.earlier.is_of_format_1(run.name) for run in stored.runs):
                held.append(stored)
    if held and _cost(held) >= 0.6 * _cost(taken):
        taken = held
    if not taken:
        amount = format_quantity(getattr(design, spending))
        raise UserError(f"design.{spending}: {amount} does not buy one useful run; raise it")
    return [each.entry for each in taken]


def _best_of(options: list[_Option], budget: float, target: Target) -> list[_Option]:
    options = [
        each
        for each in options
        if all(map(is_typical, each.runs)) and _cost([each]) <= _MOST_FOR_ONE_RUN * budget
    ]
    for least in SHARES_IN_BLOCKS:
        allowed = [each for each in options if min(map(share_in_blocks, each.runs)) >= least]
        first = _at_the_shipped_ratio(allowed, budget, target)
        paid = {each.candidate.stretch: each.candidate.lead_cost for each in first}
        rest = [each for each in allowed if each.entry not in [it.entry for it in first]]
        candidates = [
            it._replace(lead_cost=max(0, it.lead_cost - paid.get(it.stretch, 0)))
            for it in (each.candidate for each in rest)
        ]
        chosen = choose(candidates, budget - _cost(first), target, *_points(first))
        taken = first + [rest[index] for index in sorted(chosen)]
        is_identified = taken and not shortfall(*_points(taken))
        if is_identified and target.precision(*_points(taken)).size_factor <= WIDEST_SIZE_FACTOR:
            break
    return taken


def _at_the_shipped_ratio(options: list[_Option], budget: float, target: Target) -> list[_Option]:
    """The two smallest sizes, each as near to that ratio as a quarter of the budget buys.

    A law alone would say that such costly runs are not needed, and they are there to test it.
    """
    if not target.shipped:
        return []
    ratio = target.shipped[1] / target.shipped[0]

    def distance(option: _Option) -> float:
        return abs(math.log(option.candidate.tokens / option.candidate.params / ratio))

    by_size: dict[float, list[_Option]] = {}
    for option in options:
        if _cost([option]) <= budget / 4:
            by_size.setdefault(option.candidate.params, []).append(option)
    return [min(by_size[size], key=distance) for size in sorted(by_size)[:2]]


def _points(options: list[_Option]) -> tuple[list[float], list[float]]:
    return [each.candidate.params for each in options], [each.candidate.tokens for each in options]


def _cost(options: list[_Option]) -> float:
    return sum(added_costs([each.candidate for each in options]))
