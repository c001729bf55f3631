"""What makes two runs different variants, and not just different points of one law."""

import re
from collections.abc import Sequence
from pathlib import Path

from scaling.spec.data import DataSpec
from scaling.spec.model import ModelSettings, ModelSpec
from scaling.spec.record import digest
from scaling.spec.run import TRAINING_VERSION
from scaling.spec.training import Precision, TrainSettings, TrainSpec
from scaling.sweep.store.records import Json, PlannedRun

SIZES = {"width", "depth", "encoder_depth", "heads", "ff_width"}
_PROPORTIONS = {"aspect_ratio", "ff_ratio", "kv_heads"}
_SHAPE = {*SIZES, "kv_heads", "vocab_size"}
_TUNED = {"lr", "batch_tokens", "seed"}
_NEUTRAL = {
    name: field.default
    for name, field in (ModelSpec.model_fields | TrainSpec.model_fields).items()
    if not field.is_required() and name not in {*SIZES, "custom"}
}


def variant_of(
    settings: ModelSettings,
    model: ModelSpec | None,
    sized_by_params: bool,
    data: DataSpec | None,
    train: TrainSettings,
    precision: Precision,
) -> Json:
    variant: Json = {}
    if model:
        variant |= model.model_dump(exclude=SIZES | _PROPORTIONS | {"custom", "vocab_size"})
        if custom := model.custom:
            variant |= {"custom": custom.name, **custom.options, "custom_code": custom.fingerprint}
    # A size that is pinned while `params` varies is a choice of proportions.
    variant |= settings.model_dump(include=_PROPORTIONS | (SIZES if sized_by_params else set()))
    if data:
        variant |= {"objective": data.objective, "corpus": data.corpus, "measure": data.measure}
    variant |= train.model_dump(exclude=_TUNED) | {"precision": train.precision or precision}
    if (warmup := train.warmup_tokens) is not None:
        constant = not (warmup.params_exponent or warmup.tokens_exponent)
        variant["warmup_tokens"] = (
            warmup.coefficient if constant else digest(warmup.model_dump())[:6]
        )
    variant["training_version"] = TRAINING_VERSION
    return {key: value for key, value in variant.items() if value is not None}


def _variants(runs: Sequence[PlannedRun]) -> list[Json]:
    """With what is not stored: the mixture's weights, and the neutral value of each setting that
    came after a run."""
    weights, variants = mixture_weights(runs), []
    for run in runs:
        variant = weights.get(run.variant.get("corpus", ""), {}) | run.variant
        variants.append(
            variant | {key: value for key, value in _NEUTRAL.items() if key not in variant}
        )
    return variants


def mixture_weights(runs: Sequence[PlannedRun]) -> dict[str, Json]:
    """By corpus, the share of its tokens that each source gives; nothing if no run is a mixture."""
    corpora = {run.data.corpus: run.data.settings for run in runs if run.data}
    if not any(settings.mixture for settings in corpora.values()):
        return {}
    shares = {corpus: settings.shares for corpus, settings in corpora.items()}
    columns = _weight_columns({path for each in shares.values() for path in each})
    return {
        corpus: {column: round(each.get(path, 0), 12) for column, path in columns.items()}
        for corpus, each in shares.items()
    }


def _weight_columns(paths: set[Path]) -> dict[str, Path]:
    """A source is named by as much of the end of its path as tells it from the others."""

    def column(path: Path, depth: int) -> str:
        words = [part for part in path.parts[1:] if not re.search(r"[*?]", part)]
        return "_".join(["weight", *words[-depth:]])

    columns: dict[str, Path] = {}
    for path in sorted(paths):
        names = (column(path, depth) for depth in range(1, len(path.parts)))
        free = (
            name
            for depth, name in enumerate(names, 1)
            if name not in TrainSettings.model_fields
            and all(name != column(other, depth) for other in paths - {path})
        )
        columns[next(free, f"weight_{path}")] = path
    return columns


def setting_columns(runs: Sequence[PlannedRun]) -> list[Json]:
    """For each run, its mixture's weights and the settings in which the runs differ."""
    settings = [
        variant | (run.spec.model.model_dump(include=_SHAPE) if run.spec else {})
        for run, variant in zip(runs, _variants(runs), strict=True)
    ]
    distinct = list({repr(each): each for each in settings}.values())
    keys = dict.fromkeys(key for each in distinct for key in each)
    weights = next(iter(mixture_weights(runs).values()), {})
    shown = [
        key for key in keys if key in weights or len({repr(each.get(key)) for each in distinct}) > 1
    ]
    return [{key: each.get(key) for key in shown} for each in settings]


def group_labels(runs: Sequence[PlannedRun]) -> list[str]:
    """Names each run's variant by the settings that tell the sweep's variants apart.

    This is worked out from the stored runs, not from the grid, so that runs from before and
    after an edit of the sweep file are never pooled.
    """
    variants = _variants(runs)
    texts = [repr(variant) for variant in variants]
    distinct = dict(zip(texts, variants, strict=True))
    labels = dict.fromkeys(distinct, "")
    for key in dict.fromkeys(key for variant in distinct.values() for key in variant):
        longer = {
            text: f"{labels[text]},{key}={_plain(variant.get(key, 'default'))}".lstrip(",")
            for text, variant in distinct.items()
        }
        if len(set(longer.values())) > len(set(labels.values())):
            labels = longer
    return [labels[text] for text in texts]


def _plain(value: object) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
