"""What makes two runs different recipes, and not just different points of one law."""

from scaling.spec.data import DataSpec
from scaling.spec.model import ModelSettings, ModelSpec
from scaling.spec.record import digest
from scaling.spec.run import TRAINING_VERSION
from scaling.spec.training import Precision, TrainSettings, TrainSpec
from scaling.sweep.folder import Json

SIZES = {"width", "depth", "encoder_depth", "heads", "ff_width"}
_PROPORTIONS = {"aspect_ratio", "ff_ratio", "kv_heads"}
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


def with_defaults(variants: list[Json]) -> list[Json]:
    """A run that was stored before a setting existed had that setting's neutral value."""
    return [
        variant | {key: value for key, value in _NEUTRAL.items() if key not in variant}
        for variant in variants
    ]


def varying_settings(variants: list[Json]) -> list[Json]:
    """For each run, its values of the settings in which the sweep's runs differ."""
    filled = with_defaults(variants)
    distinct = list({repr(variant): variant for variant in filled}.values())
    keys = dict.fromkeys(key for variant in distinct for key in variant)
    varying = [key for key in keys if len({repr(each.get(key)) for each in distinct}) > 1]
    return [{key: variant.get(key) for key in varying} for variant in filled]


def group_labels(variants: list[Json]) -> list[str]:
    """Names each run's recipe by the settings that tell the sweep's recipes apart.

    This is worked out from the stored runs, not from the grid, so that runs from before and
    after an edit of the sweep file are never pooled.
    """
    variants = with_defaults(variants)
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
