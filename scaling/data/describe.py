"""Checks a sweep's data, and works out what planning needs to know of it."""

from typing import Any

from scaling.data.examples import Pairs, Windows, tokens_in, training_mixture
from scaling.data.objectives import TEXT_OBJECTIVES
from scaling.data.tokens.corpus import Corpus, Split, open_corpus
from scaling.spec.data import DataSettings, DataSpec, Objective, is_hub_name
from scaling.spec.record import digest
from scaling_base.errors import UserError, suggest

BATCHES_VERSION = 1
"""Rises when the same data and seed come to give other batches."""

FAMILY_OBJECTIVES: dict[str, tuple[Objective, ...]] = {
    "decoder": ("next-token",),
    "lstm": ("next-token",),
    "encoder": ("masked-lm",),
    "encoder-decoder": ("span-corruption", "prefix-lm", "translation"),
}


def describe_data(
    settings: DataSettings, family: str, objective: Objective | None, context: int
) -> DataSpec:
    """`objective` None is the family's default for this data."""
    corpus = open_corpus(settings)
    objective = _choose_objective(corpus, family, objective)
    vocabulary = corpus.vocabulary
    if is_hub_name(settings.tokenizer):  # Workers read the file that was fetched here.
        settings = settings.model_copy(update={"tokenizer": vocabulary.path})
    sources: list[Windows] | list[Pairs]
    if corpus.is_pairs:
        pairs = Pairs(corpus.train[0], context)
        sources, special_tokens = [pairs], 1
        input_length = int(pairs.target_lengths.sum()) / max(1, pairs.count)
        source_length = int(pairs.source_lengths.sum()) / max(1, pairs.count)
    else:
        text = TEXT_OBJECTIVES[objective](context, vocabulary.size)
        if context < text.min_context:
            raise UserError(f"model.context: {objective} needs {text.min_context} or more")
        sources = [Windows(split, text) for split in corpus.train]
        special_tokens = text.special_tokens
        input_length, source_length = text.input_length, text.source_length
    mixture = training_mixture(corpus, sources, settings.unique_tokens)

    scored = {
        name: _scored(name, split, objective, context) for name, split in corpus.validation.items()
    }
    validation_tokens, measure, byte_measure = scored.pop(next(iter(scored)))
    others = {name: other for name, (_, other, _) in scored.items()}
    training: dict[str, Any] = {
        "version": BATCHES_VERSION,
        "objective": objective,
        "context": context,
    }
    training |= {"train": corpus.content, "in_use": mixture.in_use}
    epoch_tokens = tokens_in(mixture.capacity(1), sources)
    return DataSpec(
        settings=settings,
        name=corpus.name,
        corpus=corpus.label,
        objective=objective,
        context=context,
        fingerprint=digest(training),
        batches_version=BATCHES_VERSION,
        scored_fingerprint=digest(training | {"validation": [measure, sorted(others.values())]}),
        other_measures=tuple(others.items()),
        measure=measure,
        byte_measure=byte_measure,
        tokenizer=vocabulary.path,
        vocab_size=vocabulary.size + special_tokens,
        text_vocab_size=vocabulary.size,
        end_of_text=vocabulary.end_of_text,
        epoch_tokens=epoch_tokens,
        max_tokens=tokens_in(mixture.capacity(settings.max_epochs), sources),
        unique_tokens=settings.unique_tokens and epoch_tokens,
        validation_tokens=validation_tokens,
        example_tokens=sources[0].tokens / sources[0].count,
        input_length=input_length,
        source_length=source_length,
    )


def has_changed(data: DataSpec, family: str) -> bool:
    """Whether the files, as seen from here and now, are not those that were described."""
    now = describe_data(data.settings, family, data.objective, data.context)
    return not (data.trains_like(now) and data.is_scored_like(now))


def require_unchanged(data: DataSpec, family: str) -> None:
    if has_changed(data, family):
        raise UserError(
            f"the data ({data.name}) has changed since this run was submitted; "
            "put it back, or submit again to train on the new data"
        )


def _choose_objective(corpus: Corpus, family: str, objective: Objective | None) -> Objective:
    if family not in FAMILY_OBJECTIVES:
        raise UserError(f"model.family: {family} is unknown; {suggest(family, FAMILY_OBJECTIVES)}")
    suitable = FAMILY_OBJECTIVES[family]
    if objective and objective not in suitable:
        raise UserError(
            f"objective: {objective} does not suit the {family} family; "
            f"choose {' or '.join(suitable)}, or another model.family"
        )
    if corpus.is_pairs:
        if "translation" not in suitable or objective not in (None, "translation"):
            raise UserError(
                f"data: {corpus.name} holds sentence pairs, which only the encoder-decoder "
                "family's translation objective reads; choose those, or plain text"
            )
        return "translation"
    if objective == "translation":
        raise UserError(
            f"objective: translation needs sentence pairs, and {corpus.name} is plain text; "
            "make them with scaling data SOURCE TARGET --pairs --out DIR"
        )
    return objective or suitable[0]


def _scored(name: str, split: Split, objective: Objective, context: int) -> tuple[int, str, str]:
    """The tokens of a validation set that are read, its measure, and its byte measure."""
    task: list[Any] = [objective]
    if objective == "translation":
        tokens = Pairs(split, context).tokens
        whole = tokens == split.stream.tokens
    elif objective == "next-token":
        tokens, whole = split.stream.tokens - 1, True
    else:
        # The context decides which tokens are predicted, and the tokenizer how hard they are.
        tokens, whole = split.stream.tokens // context * context, False
        task.append(context)
    if tokens < 1:
        raise UserError(
            f"data: the validation set {name!r} ({split.stream.tokens:,} tokens) has no example "
            f"at a context of {context}; change model.context, or give more validation text"
        )
    measure = digest([task, split.vocabulary.size, split.content, tokens])
    return tokens, measure, digest([task, split.text]) if whole and split.text else measure
