import gzip
import inspect
import pickle
import shutil
import struct

import numpy as np
import pytest

from scaling.data.batches import training_batches, validation_sets
from scaling.data.describe import describe_data
from scaling.data.tokens import shards
from scaling.spec.data import DataSettings
from scaling_base.errors import UserError
from tests.data.conftest import LFS_POINTER

IDS = np.arange(10, 8010)


def bare(stem, ids, dtype="<u2", suffix=".bin"):
    ids.astype(dtype).tofile(f"{stem}{suffix}")


def llmc(stem, ids, magic=20240520, version=1, dtype="<u2"):
    header = np.zeros(256, "<i4")
    header[:3] = magic, version, len(ids)
    stem.with_suffix(".bin").write_bytes(header.tobytes() + ids.astype(dtype).tobytes())


def megatron(stem, ids, code=8, dtype="<u2"):
    lengths = np.array([len(part) for part in np.array_split(ids, 7)])
    offsets = (lengths.cumsum() - lengths) * np.dtype(dtype).itemsize
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, code, 7, 8)
    arrays = lengths.astype("<i4"), offsets.astype("<i8"), np.arange(8, dtype="<i8")
    stem.with_suffix(".idx").write_bytes(header + b"".join(array.tobytes() for array in arrays))
    bare(stem, ids, dtype)


FORMATS = {
    "nanogpt": (bare, {}, 50_257),
    "llm.c": (llmc, {}, 50_257),
    "llm.c wide": (lambda *at: llmc(*at, 20240801, 7, "<u4"), {}, 128_256),
    "megatron": (megatron, {"vocab_size": 9000}, 9000),
    "megatron wide": (lambda *at: megatron(*at, 4, "<i4"), {"vocab_size": 9000}, 9000),
    "olmo": (lambda *at: bare(*at, "<u2", ".npy"), {"vocab_size": 50_280}, 50_280),
    "olmo wide": (lambda *at: bare(*at, "<u4", ".npy"), {"vocab_size": 100_278}, 100_278),
    "numpy": (np.save, {"vocab_size": 9000}, 9000),
}


def targets(spec):
    """Of one pass over the training data, and of the validation set."""
    step = training_batches(spec, spec.epoch_tokens, 0).at(0)
    sets = step, validation_sets(spec)["validation"]
    arrays = (each.rows(0, each.examples).targets for each in sets)
    return [sorted(array[array >= 0].tolist()) for array in arrays]


@pytest.mark.parametrize("name", FORMATS)
def test_shards_are_read_end_to_end_and_truncation_is_caught(tmp_path, describe, name):
    write, settings, vocab_size = FORMATS[name]
    for index, part in enumerate(np.split(IDS[:6401], [1000, 1003])):
        write(tmp_path / f"web_train_{index}", part)
    write(tmp_path / "web_val_0", IDS[6401:7000])
    write(tmp_path / "web_test_0", IDS[7000:])
    spec = describe(tmp_path, **settings)
    assert spec.vocab_size == vocab_size
    assert targets(spec) == [IDS[1:6401].tolist(), IDS[6402:7000].tolist()]
    assert validation_sets(spec)["validation"].target_bytes is None

    (last,) = (path for path in tmp_path.glob("*train_2*") if path.suffix != ".idx")
    has_header = not name.startswith(("nanogpt", "olmo"))
    last.write_bytes(last.read_bytes()[: -8 if has_header else -1])
    with pytest.raises(UserError, match=r"train_2\.\w+ is truncated"):
        describe(tmp_path, **settings)


@pytest.mark.parametrize("path", ["web", "web.idx", "web.bin", "w*.bin", "."])
def test_files_without_validation_have_some_held_out(tmp_path, describe, path):
    megatron(tmp_path / "web", IDS)
    train, validation = targets(describe(tmp_path / path, vocab_size=9000))
    assert validation == IDS[-399:].tolist()
    assert max(train) < IDS[-400]


def test_a_file_named_for_validation_leaves_training(tmp_path, describe):
    bare(tmp_path / "a", IDS[:4001])
    bare(tmp_path / "b", IDS[4001:])
    spec = describe(tmp_path, validation=tmp_path / "b.bin")
    assert targets(spec) == [IDS[1:4001].tolist(), IDS[4002:].tolist()]


def test_the_vocabulary_comes_from_meta_pkl_without_running_it(tmp_path, describe):
    class Unloadable:
        def __reduce__(self):
            return int, ("loading this would fail",)

    bare(tmp_path / "train", IDS % 65)
    (tmp_path / "meta.pkl").write_bytes(pickle.dumps({"itos": Unloadable(), "vocab_size": 65}))
    assert describe(tmp_path).vocab_size == 65


def test_a_tokenizer_gives_the_vocabulary_and_the_bytes(tmp_path, describe, text_set):
    (tmp_path / "train.bin").symlink_to(text_set / "train.bin")
    (tmp_path / "val.bin").symlink_to(text_set / "validation.bin")
    theirs, ours = describe(tmp_path, tokenizer=text_set / "tokenizer.json"), describe(text_set)
    assert (theirs.vocab_size, theirs.end_of_text, theirs.measure) == (512, 0, ours.measure)
    assert len({validation_sets(spec)["validation"].target_bytes for spec in (ours, theirs)}) == 1


@pytest.mark.parametrize(
    ("write", "settings", "message"),
    [
        (bare, {"vocab_size": 8009}, "token id 8,009, beyond the vocabulary of 8,009"),
        (lambda *at: bare(*at, "<u4"), {}, "wrong width.*dtype: uint32"),
        (bare, {"dtype": "uint32"}, "read as uint32.*width"),
        (llmc, {"dtype": "uint32"}, "says its width is uint16"),
        (lambda *at: llmc(*at, dtype="<u4"), {}, "another width"),
        (lambda *at: llmc(*at, version=2), {}, "version other than"),
        (lambda stem, ids: megatron(stem, -ids, 4, "<i4"), {"vocab_size": 9000}, "token id -"),
        (lambda *at: megatron(*at, code=7), {"vocab_size": 9000}, "integer tokens"),
        (megatron, {}, "does not say what its vocabulary is"),
        (lambda stem, ids: bare(stem, ids[:0]), {}, "train.bin is empty"),
    ],
)
def test_wrong_files_are_refused(tmp_path, describe, write, settings, message):
    write(tmp_path / "train", IDS)
    with pytest.raises(UserError, match=message):
        describe(tmp_path, **settings)


def test_a_bad_id_that_sampling_misses_never_reaches_the_model(tmp_path, describe, monkeypatch):
    monkeypatch.setattr(shards, "CHECKED_WHOLE_BYTES", 0)
    monkeypatch.setattr(shards, "_SAMPLES", 1)
    bare(tmp_path / "train", np.where(IDS == 4000, 60_000, IDS))
    spec = describe(tmp_path)
    with pytest.raises(UserError, match=r"train\.bin.*60,000"):
        targets(spec)


def test_a_trillion_tokens_in_more_shards_than_may_be_open(tmp_path, describe):
    for index in range(500):
        with (tmp_path / f"train_{index}.bin").open("wb") as file:
            file.truncate(4 * 10**9)
    spec = describe(tmp_path, context=1024)
    assert spec.epoch_tokens == pytest.approx(1e12, rel=1e-5)
    last = training_batches(spec, 1 << 20, 0).at(spec.max_tokens // (1 << 20) - 1)
    assert last.rows(0, last.examples).inputs.shape == (1024, 1024)


RANDOM = np.random.default_rng(0).integers(1, 512, 60_000)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int32", "int64"])
@pytest.mark.parametrize("vocab", [3, 65, 512, 50_257, 128_256])
def test_bare_ids_are_read_at_their_own_width_or_not_at_all(tmp_path, describe, dtype, vocab):
    ids = np.random.default_rng(0).integers(min(vocab, np.iinfo(dtype).max + 1), size=4001)
    bare(tmp_path / "train", ids, dtype)
    bare(tmp_path / "val", ids[:800], dtype)
    right = [sorted(ids[1:].tolist()), sorted(ids[1:800].tolist())]
    assert targets(describe(tmp_path, dtype=dtype, vocab_size=vocab)) == right
    for wrong in {"uint8", "uint16", "int32", "int64"} - {dtype}:
        if not (dtype == "uint16" and wrong == "uint8" and vocab > 512):
            with pytest.raises(UserError, match=r"wrong width|beyond the vocabulary|another width"):
                describe(tmp_path, dtype=wrong, vocab_size=min(vocab, 50_257))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (RANDOM.astype("<i8").tobytes(), "set dtype: int64"),
        (np.r_[np.zeros(9000, int), RANDOM].astype("<i4").tobytes(), "set dtype: uint32"),
        ((RANDOM % 256).astype("<f4").tobytes(), "wrong width"),
        ((RANDOM % 65).astype("u1").tobytes(), "dtype: uint8"),
        (inspect.getsource(pickle).encode(), "if it is text"),
        (LFS_POINTER, "Git LFS pointer"),
        (b"LITPKDS" + struct.pack("<QBQ", 1, 8, 512) + IDS[:512].astype("<u2").tobytes(), "litgpt"),
        (gzip.compress(IDS.tobytes(), mtime=0), "compressed"),
        (pickle.dumps(IDS, protocol=4), "a pickle"),
        (b"<!DOCTYPE html><title>Not found</title>.", "failed download"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_things_named_bin_are_refused_by_name(tmp_path, describe, content, message):
    (tmp_path / "train.bin").write_bytes(content)
    with pytest.raises(UserError, match=rf"train\.bin.*{message}"):
        describe(tmp_path)


@pytest.mark.parametrize("dtype", ["<u2", "<u4"])
@pytest.mark.parametrize("kept", [("index",), ("metadata",), ("index", "metadata")])
def test_datatrove_gives_its_width(tmp_path, describe, dtype, kept):
    bare(tmp_path / "00000_shuffled", IDS, dtype, ".ds")
    beside = {
        "index": np.array([3000, 8000], "<u8").tobytes(),
        "metadata": f"gpt2|{dtype[-1]}\n8000\n8.00 kT".encode(),
    }
    for name in kept:
        (tmp_path / f"00000_shuffled.ds.{name}").write_bytes(beside[name])
    settings = {} if "metadata" in kept else {"vocab_size": 50_257}
    spec = describe(tmp_path, **settings)
    assert (spec.vocab_size, targets(spec)[1]) == (50_257, IDS[-399:].tolist())
    bare(tmp_path / "00000_shuffled", IDS[:-8], dtype, ".ds")
    with pytest.raises(UserError, match="truncated"):
        describe(tmp_path, **settings)


def test_a_folder_from_save_to_disk_is_read_in_place(tmp_path, describe):
    datasets = pytest.importorskip("datasets")
    parts = {"train": IDS[:6401], "validation": IDS[6401:7000], "test": IDS[7000:]}
    splits = {
        name: datasets.Dataset.from_dict({"input_ids": np.array_split(ids, len(ids) // 3)})
        for name, ids in parts.items()
    }
    datasets.DatasetDict(splits).save_to_disk(tmp_path)
    datasets.load_from_disk(tmp_path).map(lambda row: row)
    spec = describe(tmp_path, vocab_size=9000)
    assert targets(spec) == [IDS[1:6401].tolist(), IDS[6402:7000].tolist()]


def test_a_hub_tokenizer_is_fetched_once_and_workers_get_its_file(tmp_path, text_set, monkeypatch):
    repository = tmp_path / "hub/models--gpt2"
    (repository / "refs").mkdir(parents=True)
    (repository / "refs/main").write_text(commit := "0" * 40)
    shutil.copytree(text_set, repository / "snapshots" / commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    bare(tmp_path / "train", RANDOM)

    def described(tokenizer):
        settings = DataSettings(path="train.bin", tokenizer=tokenizer).relative_to(tmp_path)
        return describe_data(settings, "decoder", None, 16)

    spec = described("gpt2")
    assert spec.vocab_size == 512
    assert spec.settings.tokenizer == repository / "snapshots" / commit / "tokenizer.json"
    with pytest.raises(UserError, match="nobody/nothing is no file, and the Hugging Face hub"):
        described("nobody/nothing")
