"""From the target that a sweep file describes to the sizes that its runs must tell about."""

import math

from scaling.spec.cost.hardware import find_gpu
from scaling.spec.cost.speed import device_flops
from scaling.sweep.file import DesignSettings
from scaling.sweep.store.records import PlannedRun
from scaling_laws.design.gaussian_process import HARMLESS_EPOCHS, Target


def target_flops(design: DesignSettings) -> float | None:
    target = design.target
    if target.gpus and target.days:
        gpu, seconds, params = find_gpu(design.gpu), 86_400 * target.gpus * target.days, 1e9
        for _ in range(3):  # The budget decides the size, and the size the speed.
            flops = seconds * device_flops(gpu, params)
            params = _shipped_params(design, flops / 6)
        return flops
    if target.max_params and target.tokens_per_param and not design.target_flops:
        return 6 * target.max_params**2 * target.tokens_per_param
    return design.target_flops


def area_of(flops: float, run: PlannedRun | None) -> float:
    """The params times tokens that so many FLOPs buy. `run` shows what each pair costs."""
    return flops / (run.row.flops / run.row.tokens / run.row.params if run else 6)


def target_of(design: DesignSettings, flops: float, run: PlannedRun | None = None) -> Target:
    is_given_as_a_size = design.has_target and not (design.target_flops or design.target.gpus)
    area = area_of(flops, None if is_given_as_a_size else run)
    best, shipped = math.sqrt(area / design.tokens_per_param), _shipped_params(design, area)
    return Target(best, area / best, None if shipped == best else (shipped, area / shipped))


def _shipped_params(design: DesignSettings, area: float) -> float:
    """The size that will be trained, where `area` is its params times its tokens."""
    target = design.target
    params = math.sqrt(area / (target.tokens_per_param or design.tokens_per_param))
    if target.unique_tokens:
        params = max(params, area / (HARMLESS_EPOCHS * target.unique_tokens))
    return min(params, target.max_params or math.inf)
