import numpy as np
import pytest

import scaling
from scaling.data.batches import training_batches, validation_sets
from scaling.data.prepare import standard_library_files

VOCAB = 512


def text(tokens, seed=0):
    """Random ids, none of which is used as padding here."""
    return np.random.default_rng(seed).integers(2, VOCAB - 1, tokens)


def ids_of(batch):
    targets = batch.rows(0, batch.examples).targets
    return targets[targets >= 0]


@pytest.mark.parametrize("pad", [0, VOCAB - 1, 65_535])
@pytest.mark.parametrize("padding", [10, 5000, 300_000])
def test_the_padding_that_ends_a_shard_is_neither_scored_nor_trained_on(
    tmp_path, describe, pad, padding
):
    for name in ("plain", "padded"):
        (tmp_path / name).mkdir()
    for seed in range(3):
        text(9000, seed).astype("<u2").tofile(tmp_path / f"plain/{seed}.bin")
        padded = np.r_[text(9000, seed), [pad] * padding]
        padded.astype("<u2").tofile(tmp_path / f"padded/{seed}.bin")
    np.full(999, pad, "<u2").tofile(tmp_path / "padded/3.bin")
    plain, padded = (describe(tmp_path / name, vocab_size=VOCAB) for name in ("plain", "padded"))
    assert (padded.fingerprint, padded.measure) == (plain.fingerprint, plain.measure)
    assert pad not in ids_of(training_batches(padded, padded.epoch_tokens, 0).at(0))


@pytest.mark.parametrize(
    ("row", "least", "most", "side"),
    [(128, 2, 120, "right"), (64, 2, 3, "right"), (32, 2, 20, "left"), (None, 2, 9, "right")],
)
def test_padding_between_documents_is_not_scored(tmp_path, describe, row, least, most, side):
    rng, documents, rows = np.random.default_rng(0), [], []
    for seed, padding in enumerate(rng.integers(least, most + 1, 200)):
        documents.append(text(row - padding if row else rng.integers(9, 200), seed))
        rows.append(np.pad(documents[-1], (0, padding) if side == "right" else (padding, 0)))
    np.save(tmp_path / "train", text(999))
    np.save(tmp_path / "val", np.concatenate(rows))
    scored = validation_sets(describe(tmp_path, vocab_size=VOCAB))["validation"]
    assert ids_of(scored).tolist() == np.concatenate(documents)[1:].tolist()


def test_an_end_token_that_pads_is_scored_once_and_empty_documents_not_at_all(tmp_path, describe):
    first, second, third = (text(50, seed) for seed in range(3))
    text(999).astype("<u2").tofile(tmp_path / "train.bin")
    ids = np.r_[first, [50_256] * 90, second, [1, 2] * 200, third]
    ids.astype("<u2").tofile(tmp_path / "val.bin")
    scored = validation_sets(describe(tmp_path))["validation"]
    assert ids_of(scored).tolist() == [*first[1:], 50_256, *second, *third]


def test_the_runs_of_ordinary_text_are_scored(tmp_path, describe):
    code = b"".join(file.read_bytes() for file in standard_library_files()[:12])
    assert b" " * 24 in code
    for name in ("train", "val"):
        np.save(tmp_path / name, np.frombuffer(code, "u1"))
    scored = validation_sets(describe(tmp_path, vocab_size=256))["validation"]
    assert bytes(ids_of(scored).tolist()) == code[1:]


def test_random_ids_in_padded_shards_train_to_no_less_than_their_entropy(tmp_path, sweep_file, out):
    for seed in range(2):
        np.pad(text(30_000, seed), (0, 9000)).astype("<u2").tofile(tmp_path / f"{seed}.bin")
    data = {"path": "*.bin", "vocab_size": VOCAB}
    scaling.submit(sweep_file(data=data, grid={"params": "20K", "tokens": 20_480}), out)
    assert scaling.wait(out).runs["loss"].item() == pytest.approx(np.log(VOCAB) + 0.02, abs=0.025)
