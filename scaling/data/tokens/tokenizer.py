"""Training and loading tokenizers. Only text needs the library; planning does not."""

from collections.abc import Iterable
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING

from scaling.data.tokens.token_set import TOKENIZER
from scaling.data.tokens.vocabulary import END_OF_TEXT, find_end_of_text
from scaling.spec.data import is_hub_name
from scaling_base.errors import UserError, first_line, require
from scaling_base.files import user_path

if TYPE_CHECKING:
    from tokenizers import Tokenizer

MIN_VOCAB, MAX_VOCAB = 257, 1 << 20


def _library() -> ModuleType:
    require("train", "tokenizers")
    import tokenizers

    return tokenizers


def train_bpe(texts: Iterable[str], vocab_size: int) -> "Tokenizer":
    """Byte-level, as GPT-2's is, so that it can spell any text and gives it back exactly."""
    tokenizers = _library()
    byte_level = tokenizers.pre_tokenizers.ByteLevel
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
    tokenizer.pre_tokenizer = byte_level(add_prefix_space=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    trainer = tokenizers.trainers.BpeTrainer(
        vocab_size=vocab_size,
        special_tokens=[END_OF_TEXT],
        initial_alphabet=byte_level.alphabet(),
        show_progress=False,
    )
    # The trainer's time is quadratic in the length of a word, and some text has no spaces.
    chunks = (text[at : at + 4096] for text in texts for at in range(0, len(text), 4096))
    tokenizer.train_from_iterator(chunks, trainer)
    return tokenizer


def is_lossless(tokenizer: "Tokenizer", texts: list[str]) -> bool:
    """Whether it gives `texts` back, and does not fold their case or drop characters."""
    encodings = tokenizer.encode_batch_fast(texts, add_special_tokens=False)
    return tokenizer.decode_batch([encoding.ids for encoding in encodings]) == texts


def fetch_tokenizer(name: str) -> Path:
    """A hub model's tokenizer.json. A cached one is preferred, since nodes may have no network."""
    require("train", "huggingface_hub")
    import huggingface_hub

    try:
        if isinstance(cached := huggingface_hub.try_to_load_from_cache(name, TOKENIZER), str):
            return Path(cached).absolute()
        return Path(huggingface_hub.hf_hub_download(name, TOKENIZER)).absolute()
    except Exception as error:  # The libraries under it raise many kinds.
        raise UserError(
            f"the tokenizer {name} is no file, and the Hugging Face hub does not give it "
            f"({first_line(error)}); name a tokenizer.json, or a model such as "
            "openai-community/gpt2"
        ) from None


def load_tokenizer(name: str | Path) -> "Tokenizer":
    """From a tokenizer.json, a folder that holds one, or the Hugging Face hub."""
    library = _library()
    path = user_path(name)
    if path.is_dir():
        path /= TOKENIZER
    elif is_hub_name(path) and not path.exists():
        path = fetch_tokenizer(str(name))
    try:
        tokenizer = library.Tokenizer.from_file(str(path))
    except Exception as error:  # The library raises nothing narrower.
        raise UserError(
            f"the tokenizer {name} cannot be loaded ({first_line(error)}); name a "
            "tokenizer.json, a token set, or a hub model such as openai-community/gpt2"
        ) from None
    tokenizer.no_truncation()
    tokenizer.no_padding()
    if getattr(tokenizer.model, "dropout", None):
        tokenizer.model.dropout = None
    if find_end_of_text(tokenizer.get_vocab()) is None:
        tokenizer.add_special_tokens([END_OF_TEXT])
    # Text that spells a special token stays text.
    tokenizer.encode_special_tokens = True
    return tokenizer
