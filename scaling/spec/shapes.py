"""From settings and a target size to a model that can be built.

Shapes come from one ladder, on which width and depth only ever rise. The nearest rung is taken,
and its feed-forward width moves no further from the usual ratio than the target needs.
"""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from scaling.spec.counts import count_params
from scaling.spec.custom import describe_class, with_counts, with_flops
from scaling.spec.model import CustomSpec, Family, ModelSettings, ModelSpec
from scaling.spec.presets import PRESETS
from scaling_base.errors import UserError, suggest
from scaling_base.quantities import format_quantity

T = TypeVar("T")

NEAR = 0.025
"""A shape this close to its target is left alone."""
TOO_FAR = 0.15
SPLIT_FROM_PARAMS = 2.5e9
TENSOR_PARALLEL, PIPELINE_STAGES, LARGE_HEAD_SIZE = 8, 4, 128

# From 128 up, every head size is a multiple of 8, which the fused attention kernels want.
_HEADS_AT_WIDTH = {
    **dict.fromkeys(range(4, 20, 2), 1),
    **dict.fromkeys([*range(20, 64, 4), *range(64, 128, 8), 128, 144, 160, 176], 2),
    192: 3,
    224: 4,
    256: 4,
    288: 4,
    320: 5,
    360: 5,
    384: 6,
    432: 6,
    **{width: width // 64 for width in range(448, 2048, 64)},
    **{width: width // 128 for width in [*range(2048, 8192, 128), *range(8192, 2**17, 512)]},
}
_LSTM_WIDTHS = [step * n for step in (2**k for k in range(16)) for n in range(32, 64)]
_LSTM_DEPTH = 2
_LSTM_FIELDS = {"preset", "family", "context", "width", "depth", "aspect_ratio", "norm"}
_LSTM_FIELDS |= {"tied_embeddings", "dropout", "custom", "custom_options"}
_NO_ATTENTION = {"heads": 0, "kv_heads": 0, "ff_width": 0, "positions": "none", "qk_norm": False}


class NoSuchSize(UserError):
    """No shape comes near enough to the parameters that were asked for."""


def resolve_model(
    settings: ModelSettings, vocab_size: int, params: float | None, folder: Path | None = None
) -> ModelSpec:
    """The model nearest to `params`, or without it the one that the settings spell out.

    `folder` is searched first for a custom class's module.
    """
    custom = describe_class(settings, folder).model_dump_json() if settings.custom else None
    return _resolve(settings.model_dump_json(), vocab_size, params, custom)


def family_and_context(settings: ModelSettings) -> tuple[Family, int]:
    """What the data must know before there is a vocabulary to size the model with."""
    options = _options(_with_preset(settings, keep_size=False))
    return options["family"], options["context"]


@lru_cache(maxsize=4096)
def _resolve(settings: str, vocab_size: int, params: float | None, custom: str | None) -> ModelSpec:
    ladder = _Ladder(
        _with_preset(ModelSettings.model_validate_json(settings), keep_size=params is None),
        vocab_size,
        CustomSpec.model_validate_json(custom) if custom else None,
    )
    spec = ladder.spelt_out() if params is None else ladder.nearest(params)
    if params and params >= SPLIT_FROM_PARAMS and ladder.settings.splittable:
        spec = ladder.splittable_near(spec).nearest(params)
    return with_flops(spec) if custom else spec


def _with_preset(settings: ModelSettings, keep_size: bool) -> ModelSettings:
    name = settings.preset.lower()
    if name not in PRESETS:
        raise UserError(f"model.preset: there is no {name!r}; {suggest(name, PRESETS)}")
    preset = dict(PRESETS[name])
    if not keep_size:
        preset.pop("width", None)
    if not keep_size or settings.aspect_ratio:
        preset.pop("depth", None)
    given = settings.model_dump(exclude_none=True)
    if settings.family == "lstm":
        # The Transformer's options are ignored, so that `family` can be a sweep axis.
        preset = PRESETS["default"] | {k: v for k, v in preset.items() if k in _LSTM_FIELDS}
        given = {key: value for key, value in given.items() if key in _LSTM_FIELDS}
    for first, second in (("depth", "aspect_ratio"), ("ff_width", "ff_ratio")):
        if first in given and second in given:
            raise UserError(f"model.{second}: {first} is given too; remove one of them")
    if settings.custom_options and not settings.custom:
        raise UserError("model.custom_options: there is no class to take them; set model.custom")
    return ModelSettings.model_validate(preset | given)


class _Ladder:
    """The shapes that one set of settings leaves open."""

    def __init__(
        self,
        settings: ModelSettings,
        vocab_size: int,
        custom: CustomSpec | None,
        depth_step: int = 1,
    ) -> None:
        self.settings, self.depth_step = settings, depth_step
        self.lstm = settings.family == "lstm"
        self.options = _options(settings) | {"vocab_size": vocab_size, "custom": custom}

    def spelt_out(self) -> ModelSpec:
        width = self.settings.width
        if width is None:
            raise UserError(
                "model: it has no size; give grid.params, or model.width and model.depth, "
                "or a preset such as gpt2-small"
            )
        return self.build(width, self.depth_at(width))

    def nearest(self, params: float) -> ModelSpec:
        def miss(spec: ModelSpec) -> float:
            return count_params(spec).params / params - 1

        spec = _closest(list(self.rungs()), lambda rung: self.build(*rung), miss)
        if abs(miss(spec)) > NEAR and not (
            self.lstm or self.settings.ff_width or self.settings.ff_ratio
        ):
            spec = self.adjust_feed_forward(spec, miss)
        if abs(miss(spec)) > TOO_FAR:
            raise NoSuchSize(self.explain_miss(spec, params))
        return spec

    def splittable_near(self, spec: ModelSpec) -> "_Ladder":
        """The shapes at the nearest width whose heads tensor parallelism can divide."""
        settings, pinned = self.settings, {"width": spec.width}
        if not (settings.width or settings.heads):
            step = math.lcm(TENSOR_PARALLEL, settings.kv_heads or 1)
            heads = _round_to(
                1.05 * spec.width / LARGE_HEAD_SIZE, step
            )  # Wide is faster than deep.
            pinned = {"width": heads * LARGE_HEAD_SIZE, "heads": heads}
        settings = settings.model_copy(update=pinned)
        return _Ladder(settings, spec.vocab_size, spec.custom, PIPELINE_STAGES)

    def rungs(self) -> Iterator[tuple[int, int]]:
        settings = self.settings
        if settings.width:
            pinned = settings.depth or settings.aspect_ratio
            every = range(self.depth_step, 1025, self.depth_step)
            depths = [self.depth_at(settings.width)] if pinned else every
            yield from ((settings.width, depth) for depth in depths)
            return
        widths = [*range(4, 32), *_LSTM_WIDTHS] if self.lstm else list(_HEADS_AT_WIDTH)
        if settings.heads or settings.kv_heads:
            widths = sorted({self.divisible(width) for width in widths})
        reached = self.depth_at(widths[0])
        for width in widths:
            depth = self.depth_at(width)
            yield from ((width, layers) for layers in range(reached, depth + 1))
            reached = depth

    def divisible(self, width: int) -> int:
        """The nearest width that the pinned heads divide into heads of a friendly size."""
        heads = self.settings.heads or _round_to(_HEADS_AT_WIDTH[width], self.settings.kv_heads)
        return _round_to(width, heads * (8 if width >= 32 * heads and width >= 128 else 2))

    def depth_at(self, width: int) -> int:
        if self.settings.depth:
            return self.settings.depth
        if self.settings.aspect_ratio:
            return _round_to(width / self.settings.aspect_ratio, self.depth_step)
        # Through GPT-2 small (768 by 12) and GPT-3 XL (2,048 by 24).
        return _LSTM_DEPTH if self.lstm else max(2, round(12 * (width / 768) ** 0.7))

    def heads_at(self, width: int) -> int:
        settings = self.settings
        size_step = 2 if settings.positions == "rotary" else 1
        usual = _HEADS_AT_WIDTH.get(width, max(2, width / (64 if width < 2048 else 128)))
        group = settings.kv_heads or 1
        if settings.heads and settings.heads % group:
            raise UserError(
                f"model.kv_heads: {group} does not divide {settings.heads} heads; "
                "make heads a multiple of kv_heads"
            )
        choices = [settings.heads] if settings.heads else range(group, 4 * int(usual) * group + 1)
        valid = [n for n in choices if n % group == 0 and width % (n * size_step) == 0]
        if not valid:
            step = (settings.heads or group) * size_step
            raise UserError(
                f"model.width: {width} cannot be split into {settings.heads or group} heads"
                f"{' of even size, which rotary positions need' if size_step == 2 else ''}; "
                f"use a multiple of {step}, such as {_round_to(width, step)}"
            )
        return min(valid, key=lambda heads: abs(math.log(heads / usual)))

    def build(self, width: int, depth: int, ff_width: int | None = None) -> ModelSpec:
        settings = self.settings
        shape: dict[str, Any] = {"width": width, "depth": depth}
        if self.lstm:
            shape |= _NO_ATTENTION
        else:
            heads = self.heads_at(width)
            shape |= {"heads": heads, "kv_heads": settings.kv_heads or heads}
            shape["ff_width"] = ff_width or self.ff_width_at(width)
        if settings.family == "encoder-decoder":
            shape["encoder_depth"] = settings.encoder_depth or depth
        spec = ModelSpec(**self.options | shape)
        return with_counts(spec) if spec.custom else spec

    def ff_width_at(self, width: int) -> int:
        settings = self.settings
        if settings.ff_ratio:
            return max(1, round(settings.ff_ratio * width))
        usual = _round_to(width * 8 / 3, _ff_step(width))
        return settings.ff_width or (usual if settings.activation == "swiglu" else 4 * width)

    def adjust_feed_forward(self, spec: ModelSpec, miss: Callable[[ModelSpec], float]) -> ModelSpec:
        step = _ff_step(spec.width)
        sizes = range(_round_to(spec.ff_width / 2, step), 2 * spec.ff_width + 1, step)
        edge = math.copysign(NEAR, miss(spec))
        adjusted = _closest(
            sizes, lambda size: self.build(spec.width, spec.depth, size), lambda s: miss(s) - edge
        )
        return min(spec, adjusted, key=lambda candidate: abs(miss(candidate)))

    def explain_miss(self, spec: ModelSpec, params: float) -> str:
        found = count_params(spec).params
        shape = ("width", "depth", "encoder_depth", "aspect_ratio", "heads", "kv_heads", "ff_width")
        pinned = [f"model.{name}" for name in shape if getattr(self.settings, name)]
        fixes = [f"ask for {format_quantity(found)}"]
        if pinned:
            fixes.append(f"leave out {' or '.join(pinned)}")
        if spec.vocab_size * spec.width > found / 2:
            fixes.append("use a smaller vocabulary (scaling data --vocab)")
        return (
            f"grid.params: no {spec.family} with a vocabulary of {spec.vocab_size:,} has about "
            f"{format_quantity(params)} parameters (the nearest is {spec.width} wide and "
            f"{spec.depth} deep); {', or '.join(fixes)}"
        )


def _options(settings: ModelSettings) -> dict[str, Any]:
    """The spec's fields other than its shape, with those that have no effect made neutral."""
    options = settings.model_dump(include=set(PRESETS["default"]))
    if settings.attention in ("sliding-window", "block-sparse"):
        options["window"] = settings.window or max(1, options["context"] // 4)
    elif settings.family in ("decoder", "lstm"):
        options["attention"] = "causal"
    if settings.attention == "block-sparse":
        options["global_tokens"] = 1 if settings.global_tokens is None else settings.global_tokens
    return options


def _closest(
    rising: Sequence[T], build: Callable[[T], ModelSpec], miss: Callable[[ModelSpec], float]
) -> ModelSpec:
    above = bisect_left(rising, 0.0, key=lambda choice: miss(build(choice)))
    return min(map(build, rising[max(above - 1, 0) : above + 1]), key=lambda s: abs(miss(s)))


def _ff_step(width: int) -> int:
    """A power of two near a twelfth of the width."""
    return min(256, 1 << max(0, width.bit_length() - 4))


def _round_to(value: float, step: int | None) -> int:
    step = step or 1
    return max(1, round(value / step)) * step
