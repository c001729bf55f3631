"""Token files that other tools wrote: nanoGPT, llm.c, Megatron, OLMo, datatrove and others."""

import glob
import os
import pickletools
import re
import struct
from pathlib import Path
from tokenize import TokenError
from typing import BinaryIO

import numpy as np

from scaling.data.tokens.arrow import arrow_shards, is_cache
from scaling.data.tokens.bare import bare_shard, refuse_lfs_pointer
from scaling.data.tokens.shards import Shard, expect_size, narrowest_dtype
from scaling.data.tokens.token_set import TOKENIZER
from scaling.data.tokens.tokenizer import fetch_tokenizer
from scaling.data.tokens.vocabulary import Vocabulary, read_vocabulary
from scaling.spec.data import DataSettings, is_hub_name
from scaling_base.errors import UserError

_SUFFIXES = ((".bin", ".npy"), (".ds",), (".arrow",))
"""Of a folder, only the first kind that it holds is read."""
_GPT2 = Vocabulary(50_257, end_of_text=50_256)
_LLAMA3 = Vocabulary(128_256)
_LLMC_HEADER_BYTES = 1024
_LLMC_FORMATS = {
    struct.pack("<2i", 20240520, 1): ("<u2", _GPT2),
    struct.pack("<2i", 20240801, 7): ("<u4", _LLAMA3),
}
_MEGATRON_HEADER = struct.Struct("<9sQBQQ")
_MEGATRON_DTYPES = {1: "u1", 2: "i1", 3: "<i2", 4: "<i4", 5: "<i8", 8: "<u2"}


class NoTokens(UserError):
    """A path names no token files."""


def find_token_files(path: Path) -> list[Path]:
    """The files that a file, folder, pattern or Megatron prefix names, in a fixed order."""
    if path.suffix == ".idx":
        path = path.with_suffix(".bin")
    if path.is_dir():
        names = glob.glob(f"{glob.escape(str(path))}/**", recursive=True)  # noqa: PTH207
    elif path.exists():
        names = [str(path)]
    else:
        names = glob.glob(str(path), recursive=True) or glob.glob(f"{path}.bin")  # noqa: PTH207
    for suffixes in _SUFFIXES:
        files = [Path(name) for name in sorted(names) if name.endswith(suffixes)]
        if files := [file for file in files if not is_cache(file)]:
            return files
    if path.exists():
        raise NoTokens(
            f"{path} holds no tokens (a token set, or .bin, .npy, .ds or .arrow files); "
            f"if it is text, run scaling data {path} --out DIR and name DIR here"
        )
    raise NoTokens(f"{path} does not exist; make it with scaling data SOURCE... --out {path}")


def split_by_name(files: list[Path], trim: bool) -> tuple[list[Path], list[Path]]:
    """Training and validation files. Those named as a test split are in neither."""
    shared = len(os.path.commonpath([file.parent for file in files]))
    words = [set(re.split("[^a-z]+", str(file)[shared:].lower())) for file in files]
    tests = {"test", "eval"} if trim else {"test"}
    train, validation = [], []
    for file, named in zip(files, words, strict=True):
        if "train" not in named and named & {"val", "valid", "validation", "dev"}:
            validation.append(file)
        elif "train" in named or not named & tests or len(files) == 1:
            train.append(file)
    return train, validation


def foreign_vocabulary(file: Path, settings: DataSettings) -> Vocabulary:
    """As the settings give it, or else as the tool that wrote `file` would take it."""
    tokenizer = settings.tokenizer or file.parent
    if tokenizer.is_dir():
        tokenizer /= TOKENIZER
    elif is_hub_name(tokenizer) and not tokenizer.exists():
        tokenizer = fetch_tokenizer(str(tokenizer))
    if settings.tokenizer or tokenizer.exists():
        known = read_vocabulary(tokenizer)
        if settings.vocab_size and settings.vocab_size < known.size:
            raise UserError(f"vocab_size is below the {known.size:,} of {tokenizer}; remove it")
        return known._replace(size=settings.vocab_size or known.size)
    if settings.vocab_size:
        return Vocabulary(settings.vocab_size)
    if file.suffix == ".arrow":
        arrow_shards(file)  # It may hold text, which needs no vocabulary.
    made_by = _datatrove_metadata(file)[0]
    if made_by.rpartition("/")[2] == "gpt2":
        return _GPT2
    if file.suffix != ".bin" or file.with_suffix(".idx").exists():
        raise UserError(
            f"{file} does not say what its vocabulary is; write data: "
            f"{{path: ..., tokenizer: {made_by or 'FILE_OR_HUB_MODEL'}}}, or give vocab_size there"
        )
    with file.open("rb") as opened:
        if llmc := _LLMC_FORMATS.get(opened.read(8)):
            return llmc[1]
    meta = file.with_name("meta.pkl")
    return Vocabulary(_nanogpt_vocab_size(meta)) if meta.exists() else _GPT2


def _nanogpt_vocab_size(meta: Path) -> int:
    """Loading a pickle would run its code, so only its opcodes are listed."""
    try:
        opcodes = pickletools.genops(meta.read_bytes())
        values = [value for opcode, value, _ in opcodes if not re.search("PUT|MEMO", opcode.name)]
        return int(values[values.index("vocab_size") + 1] or "")
    except (ValueError, IndexError):
        raise UserError(f"{meta} gives no vocab_size; set vocab_size") from None


def read_shards(path: Path, vocab_size: int, dtype: str | None) -> list[Shard]:
    with path.open("rb", buffering=0) as file:
        if not (size := os.fstat(file.fileno()).st_size):
            raise UserError(f"{path} is empty; copy it again, or delete it")
        refuse_lfs_pointer(path)
        if path.suffix == ".arrow":
            return arrow_shards(path)
        shard = next(filter(None, (read(path, file) for read in _HEADERS)), None)
    if shard is None:
        return [bare_shard(path, np.dtype(dtype) if dtype else narrowest_dtype(vocab_size))]
    if dtype and np.dtype(dtype).itemsize != shard.dtype.itemsize:
        raise UserError(f"{path} says its width is {shard.dtype.name}, not {dtype}; remove dtype")
    if size != (expected := shard.offset + shard.tokens * shard.dtype.itemsize):
        expect_size(path, expected, "its header or index")
    return [shard]


def _megatron(path: Path, _: BinaryIO) -> Shard | None:
    index = path.with_suffix(".idx")
    if not index.exists():
        return None
    with index.open("rb") as file:
        header = file.read(_MEGATRON_HEADER.size).ljust(_MEGATRON_HEADER.size, b"\xff")
        magic, version, code, sequences, documents = _MEGATRON_HEADER.unpack(header)
        if magic != b"MMIDIDX\0\0" or version != 1 or code not in _MEGATRON_DTYPES:
            raise UserError(f"{index} is not a version 1 Megatron index of integer tokens")
        # After the header: an int32 length and then an int64 byte offset for each sequence.
        lengths_end = _MEGATRON_HEADER.size + 4 * sequences
        offsets_end = lengths_end + 8 * sequences
        if index.stat().st_size < offsets_end + 8 * documents:
            expect_size(index, offsets_end + 8 * documents, "its header")
        dtype = np.dtype(_MEGATRON_DTYPES[code])
        if not sequences:
            return Shard(path, dtype, 0, 0)
        (last_length,) = struct.unpack("<i", os.pread(file.fileno(), 4, lengths_end - 4))
        (last_offset,) = struct.unpack("<q", os.pread(file.fileno(), 8, offsets_end - 8))
    return Shard(path, dtype, 0, last_offset // dtype.itemsize + last_length)


def _llmc(path: Path, file: BinaryIO) -> Shard | None:
    header = os.pread(file.fileno(), 12, 0)
    if header[:4] not in (known[:4] for known in _LLMC_FORMATS):
        return None
    if header[:8] not in _LLMC_FORMATS:
        raise UserError(f"{path} is an llm.c file of a version other than 1 and 7")
    tokens = int.from_bytes(header[8:], "little")
    return Shard(path, np.dtype(_LLMC_FORMATS[header[:8]][0]), _LLMC_HEADER_BYTES, tokens)


def _numpy(path: Path, file: BinaryIO) -> Shard | None:
    if os.pread(file.fileno(), 6, 0) != b"\x93NUMPY":
        return None
    try:
        array = np.load(path, mmap_mode="r")
    except (ValueError, EOFError, SyntaxError, TokenError) as error:
        raise UserError(f"{path} is truncated or damaged ({error}); copy it again") from None
    if array.dtype.kind not in "ui" or not array.dtype.isnative or not array.flags.c_contiguous:
        raise UserError(f"{path} holds {array.dtype}; tokens are native integers in row order")
    return Shard(path, array.dtype, array.offset, array.size)


def _datatrove(path: Path, file: BinaryIO) -> Shard | None:
    """Its index holds the end of each document, in tokens, as uint64."""
    index, size = Path(f"{path}.index"), os.fstat(file.fileno()).st_size
    _, width, tokens = _datatrove_metadata(path)
    if path.suffix == ".ds" and index.exists() and (documents := index.stat().st_size // 8):
        tokens = tokens or int(np.fromfile(index, "<u8", 1, offset=8 * (documents - 1))[0])
    if not tokens:
        return None
    return Shard(path, np.dtype(f"<u{width or (4 if size > 2 * tokens else 2)}"), 0, tokens)


def _datatrove_metadata(path: Path) -> tuple[str, int, int]:
    """The tokenizer, the bytes of a token and the number of tokens, as far as they are given."""
    metadata = Path(f"{path}.metadata")
    text = metadata.read_text("utf-8-sig", "replace") if metadata.exists() else ""
    found = re.match(r"([^|\n]*)(?:\|([24]))*\n(\d+)", text)
    return (found[1], int(found[2] or 0), int(found[3])) if found else ("", 0, 0)


_HEADERS = (_llmc, _numpy, _megatron, _datatrove)
"""Each recognises one format. A file that none does is bare ids, as nanoGPT's and OLMo's are."""
