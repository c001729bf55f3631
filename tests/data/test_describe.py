import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from pydantic import ValidationError
from tokenizers import Tokenizer, models, pre_tokenizers

from scaling.data.batches import validation_sets
from scaling.data.prepare import prepare_data
from scaling.spec.data import DataSettings, DataSpec
from scaling_base.errors import UserError


@pytest.fixture
def copy(tmp_path, text_set):
    return shutil.copytree(text_set, tmp_path / "copy")


@pytest.fixture(scope="module")
def other_tokenizer(tmp_path_factory, text_set):
    folder = tmp_path_factory.mktemp("other")
    prepare_data(text_set.parent / "documents.jsonl", folder, vocab=300)
    return folder


def test_the_fingerprint_follows_what_decides_the_weights(describe, text_set, copy):
    original = describe(text_set).fingerprint
    assert describe(copy, max_epochs=4, validation_tokens=100).fingerprint == original
    others = [
        describe(copy, context=32),
        describe(copy, "encoder"),
        describe(copy, unique_tokens="10K"),
    ]
    assert {other.corpus for other in others} == {describe(text_set).corpus}
    assert others[0].corpus.startswith("set@")
    ids = np.fromfile(copy / "train.bin", "<u2")
    ids[54_321] ^= 1
    ids.tofile(copy / "train.bin")
    assert len({original, describe(copy).fingerprint, *(o.fingerprint for o in others)}) == 5
    assert describe(copy).corpus != others[0].corpus


def test_measures_are_equal_only_where_losses_compare(describe, text_set, other_tokenizer):
    ours, theirs = describe(text_set), describe(other_tokenizer)
    assert ours.measure == describe(text_set, "lstm", context=64, unique_tokens=640).measure
    assert ours.measure != theirs.measure
    assert ours.byte_measure == theirs.byte_measure
    different = [
        describe(path, **options)
        for path in (text_set, other_tokenizer)
        for options in (
            {"validation_tokens": 100},
            {"family": "encoder"},
            {"family": "encoder-decoder"},
            {"family": "encoder-decoder", "objective": "prefix-lm"},
        )
    ]
    assert len({spec.byte_measure for spec in [ours, *different]}) == 9


def test_a_tokenizer_that_loses_text_has_its_own_byte_measure(describe, text_set, tmp_path):
    tokenizer = Tokenizer(models.WordPiece({"[UNK]": 0, "def": 1, "##s": 2}))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    prepare_data(text_set.parent / "documents.jsonl", tmp_path / "set", tokenizer=tmp_path)
    assert describe(tmp_path / "set").byte_measure != describe(text_set).byte_measure
    assert validation_sets(describe(tmp_path / "set", "encoder"))["validation"].target_bytes is None


def test_named_validation_sets_replace_the_datas_own(describe, counting):
    a, b = counting("a", 0, 4000), counting("b", 10_000, 4000)
    spec = describe(a, validation={"theirs": b, "own": a})
    sets = validation_sets(DataSpec.model_validate_json(spec.model_dump_json()))
    starts = [(name, scored.rows(0, 1).inputs[0, 0]) for name, scored in sets.items()]
    assert starts == [("theirs", 14_000), ("own", 4000)]
    assert spec.measure == describe(b).measure


def test_settings_take_short_forms_and_make_every_path_absolute():
    written = {"mixture": {"a": 1, "b": 3}, "validation": "c", "tokenizer": "t.json"}
    settings = DataSettings.model_validate(written).relative_to(Path("/sweeps"))
    paths = [entry.path for entry in (*settings.mixture, *settings.validation)]
    assert [*paths, settings.tokenizer] == [Path("/sweeps", n) for n in ("a", "b", "c", "t.json")]
    for wrong in ({}, {"path": "a", "mixture": {"b": 1}}, {"mixture": {"a": 0}}):
        with pytest.raises(ValidationError):
            DataSettings.model_validate(wrong)


def test_mistakes_name_their_field(describe, text_set, pair_set, other_tokenizer, tmp_path):
    for options, message in [
        ({"path": tmp_path / "x"}, "data: .*x does not exist; make it with scaling data"),
        ({"path": text_set.parent / "documents.jsonl"}, "data: .*if it is text, run scaling data"),
        ({"path": text_set, "objective": "masked-lm"}, "objective: .*choose next-token"),
        ({"path": text_set, "family": "encoder-decoder", "objective": "translation"}, "objective:"),
        ({"path": pair_set}, "data: set holds sentence pairs"),
        ({"path": pair_set, "family": "encoder-decoder", "context": 1}, "data: no training"),
        ({"path": text_set, "context": 10**7}, "data: no training example"),
        ({"path": text_set, "family": "encoder-decoder", "context": 2}, "model.context:"),
        ({"path": text_set, "family": "encoder", "context": 50_000}, "data: the validation set"),
        ({"path": text_set, "unique_tokens": "1B"}, "data.unique_tokens: 1B is more"),
        ({"path": text_set, "unique_tokens": 3}, "data.unique_tokens: 3 is less"),
        ({"path": text_set, "vocab_size": 1000}, "data: .*remove vocab_size"),
        ({"path": text_set, "validation": tmp_path / "x"}, "data.validation: "),
        ({"mixture": {text_set: 1, other_tokenizer: 1}}, "data.mixture: .*different tokenizers"),
    ]:
        with pytest.raises(UserError, match=f"^{message}"):
            describe(**options)


@pytest.mark.parametrize(
    ("name", "damage", "message"),
    [
        ("train.bin", lambda old: old[:-2], "train.bin is truncated"),
        ("train.bin", lambda old: old[:9000] + b"\0\2" + old[9002:], "token id 512, beyond"),
        ("validation.bin", lambda old: old * 2, "another width"),
        ("tokenset.json", lambda old: old[:50], "damaged"),
        ("tokenset.json", lambda _: json.dumps({"version": 3}).encode(), "version 3.*upgrade"),
        ("tokenizer.json", lambda _: b"{}", "not a tokenizer.json"),
    ],
)
def test_a_damaged_token_set_is_refused(describe, copy, name, damage, message):
    describe(copy)
    (copy / name).write_bytes(damage((copy / name).read_bytes()))
    with pytest.raises(UserError, match=message):
        describe(copy)
