import json

import numpy as np
import pytest
from tokenizers import Tokenizer

from scaling.data.describe import describe_data
from scaling.data.prepare import prepare_data, standard_library_files
from scaling.spec.data import DataSettings

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 1234\n" % (
    b"0" * 64
)


def decoded(folder, split):
    """A split's documents, by the tokenizers library alone."""
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    ids = np.fromfile(folder / f"{split}.bin", "<u2").tolist()
    return tokenizer.decode(ids, skip_special_tokens=False).split("<|endoftext|>")


@pytest.fixture(scope="session")
def documents():
    """400 different stretches of real text, some of it outside ASCII."""
    text = "".join(file.read_text(encoding="utf-8") for file in standard_library_files()[:40])
    return [f"№{n} größe\n{text[n * 700 : n * 700 + 400 + n]}\n" for n in range(400)]


@pytest.fixture(scope="session")
def write_jsonl():
    def write(path, texts):
        path.write_text("".join(json.dumps({"text": text}) + "\n" for text in texts))
        return path

    return write


@pytest.fixture(scope="session")
def text_set(tmp_path_factory, documents, write_jsonl):
    folder = tmp_path_factory.mktemp("text")
    prepare_data(write_jsonl(folder / "documents.jsonl", documents), folder / "set")
    return folder / "set"


@pytest.fixture(scope="session")
def describe():
    def run(path=None, family="decoder", objective=None, context=16, **settings):
        return describe_data(DataSettings(path=path, **settings), family, objective, context)

    return run


@pytest.fixture
def counting(tmp_path):
    """Makes token files in which each id is its own position, so that a batch shows its origin."""

    def write(name, start, tokens):
        folder = tmp_path / name
        folder.mkdir()
        np.arange(start, start + tokens, dtype="<u2").tofile(folder / "train.bin")
        np.arange(start + tokens, start + tokens + 500, dtype="<u2").tofile(folder / "val.bin")
        return folder

    return write
