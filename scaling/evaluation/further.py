"""A validation set that the user names after training: token files, a token set, or text."""

from pathlib import Path

import numpy as np

from scaling.data.describe import describe_data
from scaling.data.prepare.formats import batches
from scaling.data.prepare.sources import find_validation
from scaling.data.tokens.corpus import FOREIGN_VALIDATION_TOKENS
from scaling.data.tokens.foreign import NoTokens, find_token_files
from scaling.data.tokens.tokenizer import load_tokenizer
from scaling.spec.data import DataSpec, NamedValidation
from scaling.spec.evaluation import FurtherValidation
from scaling.spec.record import digest
from scaling.sweep.settings_file import validate
from scaling_base.errors import UserError
from scaling_base.files import replacing, user_path


def further_validation(
    name: str, source: str | Path, data: DataSpec, family: str, store: Path
) -> FurtherValidation:
    """As the sweep file's `data.validation` would describe it. Text is tokenised into `store`."""
    path = user_path(source).resolve()
    try:
        find_token_files(path)
    except NoTokens:
        path = _tokenised(source, data, store)
    changes = {
        "validation": (NamedValidation(name=name, path=path),),
        "tokenizer": data.settings.tokenizer or data.tokenizer,
    }
    settings = data.settings.model_copy(update=changes)
    described = describe_data(settings, family, data.objective, data.context)
    return validate(FurtherValidation, {"name": name, "data": described})


def _tokenised(source: str | Path, data: DataSpec, store: Path) -> Path:
    sources = find_validation([source], ["text"])
    if data.objective == "translation" or not data.tokenizer or data.end_of_text is None:
        raise UserError(
            f"{source} is text, which cannot be tokenised as {data.name} was; name a token set"
            " or token files"
        )
    tokenizer, ids = load_tokenizer(data.tokenizer), [data.end_of_text]
    for batch in batches(piece for each in sources for piece in each.read()):
        texts = [piece.texts[0] for piece in batch]
        encodings = tokenizer.encode_batch_fast(texts, add_special_tokens=False)
        for piece, encoding in zip(batch, encodings, strict=True):
            ids += [*encoding.ids, data.end_of_text] if piece.ends_document else encoding.ids
        if len(ids) > (data.settings.validation_tokens or FOREIGN_VALIDATION_TOKENS):
            break
    if len(ids) == 1:
        raise UserError(f"{source} holds no text")
    path = store / f"{digest(ids)}.npy"
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.save(file, np.array(ids, np.uint32))
    return path
