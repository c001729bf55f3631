import pickle
import struct

import numpy as np
import pytest

from scaling.data.batches import training_batches, validation_sets
from scaling.data.tokens import shards
from scaling_base.errors import UserError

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
        (lambda stem, ids: bare(stem, ids[:0]), {}, "truncated"),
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
