"""The folder that `scaling data` makes."""

import json
from pathlib import Path
from typing import Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ValidationError

from scaling.spec.record import Record
from scaling_base.errors import UserError, unknown_version

VERSION = 2
MANIFEST = "tokenset.json"
PROGRESS = "unfinished.json"
TOKENIZER = "tokenizer.json"
SPANS = "train.spans"
LENGTH_DTYPE = "<u4"
"""Of `train.lengths` and `validation.lengths`: each pair's two token counts."""

Stored = TypeVar("Stored", bound=BaseModel)


class Removed(NamedTuple):
    """Training text that was left out because it repeats validation text."""

    copies: int = 0
    near_copies: int = 0
    """Documents that were mostly validation text."""
    passages: int = 0
    """Cut out of documents that stayed."""
    characters: int = 0
    """Of the near copies and passages."""

    def plus(self, other: "Removed") -> "Removed":
        return Removed(*(ours + theirs for ours, theirs in zip(self, other, strict=True)))


class TokenSet(Record):
    """The manifest. It is written last, so a folder that has one is complete."""

    version: int = VERSION
    name: str = "tokens"
    """What its folder was first called."""
    kind: Literal["text", "pairs"]
    vocab_size: int
    train_tokens: int
    train_documents: int
    """Documents, or sentence pairs."""
    train_checksum: int
    """The CRC-32 of `train.bin`."""
    validation_tokens: int
    validation_documents: int
    validation_bytes: int
    """Of the text that is predicted: for pairs, the second of each."""
    validation_digest: str
    """Of the validation text, and of the tokenizer only if that loses some of it."""
    duplicates_removed: int
    """Exact copies of validation documents."""
    near_copies_removed: int = 0
    passages_removed: int = 0
    characters_removed: int = 0
    """Of the near copies and passages. Version 1 removed neither."""
    request: str
    """A digest of the sources and options, by which the same command knows its own result."""


def read_stored(path: Path, record: type[Stored]) -> Stored:
    damaged = UserError(f"{path} is damaged; make the token set again with scaling data")
    try:
        content = json.loads(path.read_bytes())
        newer = content["version"] > VERSION
    except (ValueError, KeyError, TypeError):
        raise damaged from None
    if newer:
        raise unknown_version(path, content["version"], VERSION)
    try:
        return record.model_validate(content)
    except ValidationError:
        raise damaged from None
