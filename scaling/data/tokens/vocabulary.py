"""What planning needs from a `tokenizer.json`, read without the tokenizers library."""

import json
import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scaling.spec.record import digest
from scaling_base.errors import UserError

END_OF_TEXT = "<|endoftext|>"
_END_NAMES = (END_OF_TEXT, "<|end_of_text|>", "</s>", "<eos>", "[EOS]", "[SEP]")


class Vocabulary(NamedTuple):
    size: int
    end_of_text: int | None = None
    path: Path | None = None
    identity: str | None = None
    """Equal where ids mean the same."""
    token_bytes: np.ndarray | None = None
    """The UTF-8 bytes that each id stands for, where tokens spell out their spaces."""


def find_end_of_text(ids: dict[str, int]) -> int | None:
    return next((ids[name] for name in _END_NAMES if name in ids), None)


def read_vocabulary(path: Path) -> Vocabulary:
    try:
        return _parse(path, path.read_bytes())
    except FileNotFoundError:
        raise UserError(f"the tokenizer {path} does not exist") from None
    except (ValueError, KeyError, TypeError):
        raise UserError(f"{path} is not a tokenizer.json of the tokenizers library") from None


@lru_cache(maxsize=8)
def _parse(path: Path, text: bytes) -> Vocabulary:
    content = json.loads(text)
    ids = content["model"]["vocab"]
    if isinstance(ids, list):  # A unigram model lists tokens with their scores.
        ids = {token: index for index, (token, _) in enumerate(ids)}
    added = content.get("added_tokens") or []
    every = ids | {token["content"]: token["id"] for token in added}
    size = max(every.values()) + 1

    spelling = json.dumps([content.get("pre_tokenizer"), content.get("decoder")])
    token_bytes = None
    if "ByteLevel" in spelling or "\\u2581" in spelling:
        count = len if "ByteLevel" in spelling else _piece_bytes
        token_bytes = np.zeros(size, np.int64)
        token_bytes[list(ids.values())] = list(map(count, ids))
        for token in added:
            token_bytes[token["id"]] = 0 if token["special"] else len(token["content"].encode())
    return Vocabulary(size, find_end_of_text(every), path, digest(every), token_bytes)


def _piece_bytes(piece: str) -> int:
    """SentencePiece writes a space as U+2581, and a lone byte as <0x0A>."""
    return 1 if re.fullmatch("<0x[0-9A-F]{2}>", piece) else len(piece.replace("▁", " ").encode())
