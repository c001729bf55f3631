import json
import random

import numpy as np
import pytest

import scaling
from scaling.data import prepare
from scaling.data.prepare import prepare_data
from scaling.data.tokens import overlap
from scaling.data.vetting import vet_data
from scaling.spec.data import DataSettings
from scaling_base.errors import UserError

IDS, OTHER = np.random.default_rng(0).integers(1, 512, (2, 100_000), dtype="u2")


@pytest.fixture
def vet(tmp_path):
    def run(files, **settings):
        for name, ids in files.items():
            np.asarray(ids, "<u2").tofile(tmp_path / f"{name}.bin")
        return vet_data([DataSettings(path=tmp_path, vocab_size=512, **settings)])

    return run


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"train": IDS, "val": [0] * 9000}, "nearly all the id 0"),
        ({"train": [7] * 90_000}, "nearly all the id 7"),
        ({"train": IDS, "val": [*OTHER[:9], *[0] * 9000]}, "only 9, without padding"),
        ({"train": IDS, "val": [1, 2] * 9000}, "repeat themselves"),
        ({"train": IDS, "val": np.tile(OTHER[:500], 20)}, "repeat themselves"),
        ({"train": IDS, "val": IDS[50_000:55_000]}, "100% of the validation text"),
        ({"train": IDS, "val": [*IDS[:1063], *OTHER[:9000]]}, "10% of the validation text"),
        ({"train": np.tile(IDS[:500], 200)}, "% of the validation text"),
        ({"a": IDS, "b": np.roll(IDS, 30_000)}, "9[0-9]% of the validation text"),
    ],
)
def test_a_validation_set_that_measures_nothing_is_refused(vet, files, message):
    with pytest.raises(UserError, match=message):
        vet(files)


def test_a_little_overlap_passes_and_more_can_be_accepted(vet):
    assert vet({"train": IDS, "val": [*IDS[:400], *OTHER[:9000]]}) == ()
    assert vet({"train": IDS, "val": [*IDS[:1063], *OTHER[:9000]]}, max_overlap=0.11) == ()


def test_the_overlaps_of_a_mixtures_sets_add_up(tmp_path):
    OTHER[:10_000].tofile(tmp_path / "val.bin")
    for part in range(3):
        np.r_[IDS[part::3], OTHER[400 * part :][:400]].tofile(tmp_path / f"{part}.bin")
    mixture = {tmp_path / f"{part}.bin": 1 for part in range(3)}
    given = {"validation": tmp_path / "val.bin", "hold_out": False}
    with pytest.raises(UserError, match=r"10% of the validation text.*and other sets"):
        vet_data([DataSettings(mixture=mixture, vocab_size=512, **given)])


def test_a_copy_is_followed_beyond_the_sample_of_large_files(vet, monkeypatch):
    monkeypatch.setattr(overlap, "_BLOCK_TOKENS", 200)
    monkeypatch.setattr(overlap, "SCANNED_TOKENS", 2000)
    with pytest.raises(UserError, match="100% of the validation text"):
        vet({"train": IDS, "val": IDS[42_000:55_000]})


def test_padded_rows_in_training_are_pointed_out(vet):
    rows = np.pad(IDS.reshape(-1, 50), [(0, 0), (0, 50)])
    (warning,) = vet({"train": rows, "val": OTHER})
    assert "About 50%" in warning


@pytest.mark.parametrize("indexed", [False, True])
def test_a_set_mixed_with_its_own_subset_is_refused_until_it_is_made_as_advised(
    tmp_path, text_set, write_jsonl, sweep_file, monkeypatch, indexed
):
    if indexed:
        monkeypatch.setattr(prepare, "SCANNED_TOKENS", 0)
    rng = random.Random(0)
    pages = [" ".join(f"w{rng.randrange(9999)}" for _ in range(80)) for _ in range(900)]

    def make(name, texts, **options):
        source = write_jsonl(tmp_path / f"{name}.jsonl", texts)
        prepare_data(source, tmp_path / name, None, text_set, **options)

    def plan(*names, **settings):
        return scaling.plan(sweep_file(data={"mixture": dict.fromkeys(names, 1), **settings}))

    make("all", pages[:600])
    make("best", best := [f"Rated 5: {page}" for page in pages[:300]])
    make("other", pages[600:])
    assert (tmp_path / "all/train.spans").exists() == indexed
    assert plan("all", "other").warnings == ()
    with pytest.raises(UserError, match=r"make (all|best) again with scaling data --validation"):
        plan("all", "best")
    with pytest.raises(UserError, match=r"text of \S*all is in the training text of \S*best"):
        plan("best", "other", validation={"first": "other", "second": "all"})
    make("mended", best, validation=tmp_path / "all")
    assert plan("all", "mended").warnings == ()


def test_a_leaky_set_of_version_1_still_plans_with_a_warning(
    tmp_path, text_set, documents, write_jsonl, sweep_file, cli
):
    source = write_jsonl(tmp_path / "a.jsonl", [*documents, *(f"Copy: {d}" for d in documents)])
    prepare_data(source, tmp_path / "set", None, text_set, keep_near_copies=True)
    manifest = tmp_path / "set/tokenset.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"version": 1}))
    assert "is in the training text of that set" in cli("plan", sweep_file(data="set")).stdout


def test_the_hashes_that_token_sets_store_do_not_change():
    assert overlap.ngram_hashes(np.arange(65), 64).tolist() == [
        12033976070194032560,
        8098761184178215005,
    ]
