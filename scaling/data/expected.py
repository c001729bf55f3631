"""Data that does not exist yet, described well enough to plan on."""

from scaling.data.describe import FAMILY_OBJECTIVES
from scaling.data.objectives import TEXT_OBJECTIVES
from scaling.spec.data import DataSettings, DataSpec, ExpectedData, Objective
from scaling.spec.model import Family
from scaling_base.errors import UserError

VALIDATION_TOKENS = 2_000_000


def describe_expected(
    expected: ExpectedData,
    settings: DataSettings,
    family: Family,
    objective: Objective | None,
    context: int,
) -> DataSpec:
    suitable = [name for name in FAMILY_OBJECTIVES[family] if name in TEXT_OBJECTIVES]
    objective = objective or suitable[0]
    if objective not in suitable:
        raise UserError(
            f"objective: expected_data stands for plain text, on which the {family} family"
            f" learns {' or '.join(suitable)}; choose that, or prepare the data first"
        )
    text = TEXT_OBJECTIVES[objective](context, expected.vocab_size)
    name = settings.path.name if settings.path else "the mixture"
    epoch_tokens = min(expected.tokens, settings.unique_tokens or expected.tokens)
    return DataSpec(
        settings=settings,
        name=name,
        corpus=name,
        objective=objective,
        context=context,
        fingerprint=f"expected {name} {objective} {context} {epoch_tokens}",
        measure=objective,
        byte_measure=objective,
        tokenizer=None,
        vocab_size=expected.vocab_size + text.special_tokens,
        text_vocab_size=expected.vocab_size,
        end_of_text=None,
        epoch_tokens=epoch_tokens,
        max_tokens=int(epoch_tokens * settings.max_epochs),
        unique_tokens=settings.unique_tokens and epoch_tokens,
        validation_tokens=settings.validation_tokens or VALIDATION_TOKENS,
        example_tokens=context,
        input_length=text.input_length,
        source_length=text.source_length,
    )
