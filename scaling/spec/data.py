"""What a run reads: the data as a user names it, and as planning resolves it."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, model_validator

from scaling.spec.record import Count, Quantity, Record
from scaling_base.files import user_path

Objective = Literal["next-token", "span-corruption", "prefix-lm", "translation", "masked-lm"]

EPOCHS_WHEN_REPEATING = 10_000


def is_hub_name(name: Path | None) -> bool:
    """Whether it has the form of `gpt2` or `openai-community/gpt2`."""
    return bool(re.fullmatch(r"(\w[\w.-]*/)?\w[\w.-]*(?<!\.json)", str(name or "")))


class MixturePart(Record):
    path: Path
    weight: Quantity
    """Its share of the tokens, relative to the other weights."""


class NamedValidation(Record):
    name: str
    path: Path


class DataSettings(Record):
    """The sweep file's `data`. A bare path stands for `{path: ...}`."""

    path: Path | None = None
    """A folder from `scaling data`, or token files: a file, a folder or a pattern."""
    mixture: tuple[MixturePart, ...] = ()
    """In place of `path`: several, written `{path: weight, ...}`."""
    validation: tuple[NamedValidation, ...] = ()
    """What to score on in place of the data's own, written `{name: path, ...}`. The first is
    the run's loss."""
    max_epochs: Quantity = 1
    """The most passes over the data that a budget may take. `unique_tokens` lifts the default."""
    unique_tokens: Count | None = None
    """Train on only so many tokens, repeated as often as the budget needs."""
    validation_tokens: Count | None = None
    """Score on only the first so many validation tokens."""
    hold_out: bool = True
    """For token files that come with no validation files: keep their ends out of training."""
    trim: bool = True
    """For token files: keep the padding at their ends, and files named `eval`, out of training."""
    max_overlap: Annotated[float, Field(ge=0, le=1)] = 0.05
    """The share of a validation set that planning may find in training without refusing it."""
    tokenizer: Path | None = None
    """For token files from other tools: the `tokenizer.json` that made them, or a hub model."""
    vocab_size: Count | None = None
    """For token files from other tools: their vocabulary, where there is no `tokenizer`."""
    dtype: Literal["uint8", "uint16", "int16", "uint32", "int32", "uint64", "int64"] | None = None
    """For token files with no header: their width, if not the narrowest that fits."""

    @model_validator(mode="before")
    @classmethod
    def _from_short_forms(cls, value: Any) -> Any:
        if isinstance(value, str | Path):
            return {"path": value}
        if not isinstance(value, dict):
            return value
        value = dict(value)
        if isinstance(mixture := value.get("mixture"), dict):
            value["mixture"] = [{"path": path, "weight": share} for path, share in mixture.items()]
        if isinstance(value.get("validation"), str | Path):
            value["validation"] = {"validation": value["validation"]}
        if isinstance(sets := value.get("validation"), dict):
            value["validation"] = [{"name": name, "path": path} for name, path in sets.items()]
        if value.get("unique_tokens") is not None:
            value.setdefault("max_epochs", EPOCHS_WHEN_REPEATING)
        return value

    @model_validator(mode="after")
    def _names_its_data_once(self) -> "DataSettings":
        if (self.path is None) == (not self.mixture):
            raise ValueError("give either path or mixture")
        if len({entry.name for entry in self.validation}) < len(self.validation):
            raise ValueError("two validation sets have the same name")
        if not (self.hold_out or self.validation):
            raise ValueError("hold_out: false leaves nothing to score on; add validation")
        return self

    @property
    def shares(self) -> dict[Path, float]:
        """The part of the training tokens that each path gives."""
        total = sum(part.weight for part in self.mixture)
        return (
            {self.path: 1}
            if self.path
            else {part.path: part.weight / total for part in self.mixture}
        )

    def relative_to(self, folder: Path) -> "DataSettings":
        """The same settings with every path made absolute. A hub model's name stays as it is."""

        def absolute(path: Path | None) -> Path | None:
            return path and (folder / user_path(path)).resolve()

        def moved(entries: tuple[MixturePart | NamedValidation, ...]) -> tuple[Record, ...]:
            return tuple(each.model_copy(update={"path": absolute(each.path)}) for each in entries)

        tokenizer = absolute(self.tokenizer)
        if tokenizer and not tokenizer.exists() and is_hub_name(self.tokenizer):
            tokenizer = self.tokenizer
        return self.model_copy(
            update={
                "path": absolute(self.path),
                "tokenizer": tokenizer,
                "mixture": moved(self.mixture),
                "validation": moved(self.validation),
            }
        )


class ExpectedData(Record):
    """Lets `plan` work while `data` does not exist yet."""

    vocab_size: Count
    tokens: Count


class DataSpec(Record):
    """Data under one objective and context. Only `fingerprint` enters a run's identity."""

    settings: DataSettings
    name: str
    """A short label for messages and tables."""
    corpus: str
    """Like `web@3fa2b1`: the same for the same training tokens and weights, however they are
    used and wherever they are moved."""
    objective: Objective
    context: int
    fingerprint: str
    """Covers everything here that decides a run's weights, and no path."""
    batches_version: int = 1
    scored_fingerprint: str | None = None
    """Covers the validation sets too. In format 1 that was the only `fingerprint`."""
    measure: str
    """Equal only where losses per token are one quantity: objective, tokenizer, validation text."""
    other_measures: tuple[tuple[str, str], ...] = ()
    """The name and measure of each further validation set."""
    byte_measure: str
    """Equal only where bits per byte are one quantity: `measure` without the tokenizer."""
    tokenizer: Path | None
    """The `tokenizer.json`, where one is known."""
    vocab_size: int
    """The model's vocabulary, with the objective's special tokens."""
    text_vocab_size: int
    """The ids that text uses. The objective's special tokens come after them."""
    end_of_text: int | None
    """The id that ends a document or a sentence, where it is known."""
    epoch_tokens: int
    """The budget that one pass over the training data supplies."""
    max_tokens: int
    """The largest budget that these settings allow."""
    unique_tokens: int | None
    """Set where the data is cut short on purpose, to be repeated."""
    validation_tokens: int
    example_tokens: float
    """Tokens of the budget that one example consumes (the mean, for sentence pairs)."""
    input_length: float
    """Positions that the decoder, or the only stack, sees in an example (likewise)."""
    source_length: float
    """Positions that an encoder-decoder's encoder sees in an example (likewise); otherwise 0."""

    @property
    def measures(self) -> dict[str, str]:
        """The fingerprint of each validation set's score, by the suffix of its columns."""
        return {"": self.measure} | {f"_{name}": measure for name, measure in self.other_measures}

    def trains_like(self, other: "DataSpec") -> bool:
        """Whether a seed gives the same batches from both."""
        same = ("batches_version", "objective", "context", "epoch_tokens")
        return self.corpus.rpartition("@")[2] == other.corpus.rpartition("@")[2] and all(
            getattr(self, name) == getattr(other, name) for name in same
        )

    def is_scored_like(self, other: "DataSpec") -> bool:
        if self.scored_fingerprint:
            return self.measures == other.measures
        return self.fingerprint == (other.scored_fingerprint or other.fingerprint)
