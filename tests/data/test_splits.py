import json
from pathlib import Path

import pytest

from scaling.data.prepare import prepare_data
from scaling.data.prepare.splits import roles_of
from scaling_base.errors import UserError
from tests.data.conftest import decoded

LAYOUTS = {
    "hub": {
        "data/train-00000-of-00002.parquet": "train",
        "data/train-00001-of-00002.parquet": "train",
        "data/validation-00000-of-00001.parquet": "validation",
        "data/test-00000-of-00001.parquet": "test",
        "data/unsupervised-00000-of-00001.parquet": "other",
        "README.md": "other",
        "corpus.py": "other",
    },
    "wikitext": {
        "wiki.train.raw": "train",
        "wiki.valid.raw": "validation",
        "wiki.test.raw": "test",
    },
    "tinystories": {"TinyStories-train.txt": "train", "TinyStories-valid.txt": "validation"},
    "c4": {
        "en/c4-train.00000-of-01024.json.gz": "train",
        "en/c4-validation.00000-of-00008.json.gz": "validation",
        "LICENSE": "other",
    },
    "pile": {"train/00.jsonl.zst": "train", "val.jsonl.zst": "validation", "test.jsonl": "test"},
    "folders": {"Train/a/1.txt": "train", "dev/a/1.txt": "validation", "eval/1.txt": "test"},
    "code in splits": {"train/a.py": "train", "test/a.py": "test"},
    "unnamed train": {"00.jsonl": None, "val.jsonl": "validation", "README.md": "other"},
    "among other text": {"wiki/train.txt": "train", "wiki/test.txt": "test", "books/a.txt": None},
    "only one split": {"test-0.jsonl": None, "test-1.jsonl": None},
    "a program": dict.fromkeys(["train.py", "test.py", "model.py", "README.md", "test/a.py"]),
    "prose": dict.fromkeys(
        ["the train robbery.txt", "a test of time.txt", "contest.txt", "dev/tools.txt", "README"]
    ),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_splits_are_known_by_their_names(layout):
    top = Path("/test/corpus")
    roles = roles_of([top / name for name in LAYOUTS[layout]], top)
    assert {name: roles.get(top / name) for name in LAYOUTS[layout]} == LAYOUTS[layout]


SPLITS = {split: [f"{split} {n}" for n in range(30)] for split in ("train", "validation", "test")}


@pytest.fixture
def download(tmp_path):
    (folder := tmp_path / "download").mkdir()
    (folder / "README.md").write_text("# A data set")
    for split, texts in SPLITS.items():
        (folder / f"{split}.json").write_text(json.dumps([{"text": text} for text in texts]))
    return folder


@pytest.mark.parametrize(
    "form", ["folder", "pattern", "shell", "save_to_disk", "named as validation"]
)
def test_only_the_train_split_is_trained_on(tmp_path, text_set, download, form):
    source, messages = download / "*" if form == "pattern" else download, []
    if form == "shell":
        source = sorted(download.iterdir())
    if form == "save_to_disk":
        datasets = pytest.importorskip("datasets")
        splits = {name: datasets.Dataset.from_dict({"text": each}) for name, each in SPLITS.items()}
        datasets.DatasetDict(splits).save_to_disk(source := tmp_path / "saved")
    given = [download] if form == "named as validation" else []
    prepare_data(source, tmp_path / "set", None, text_set, validation=given, report=messages.append)
    assert decoded(tmp_path / "set", "train")[:-1] == SPLITS["train"]
    assert decoded(tmp_path / "set", "validation")[1:-1] == SPLITS["validation"]
    assert any("test files (1)" in message for message in messages)


def test_a_file_that_is_named_is_read_and_other_text_is_validated_too(tmp_path, text_set, download):
    prepare_data([download, download / "test.json"], tmp_path / "set", None, text_set)
    train, validation = (set(decoded(tmp_path / "set", name)) for name in ("train", "validation"))
    assert (train | validation) - {""} == {*SPLITS["train"], *SPLITS["test"]}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [("train.csv", "text\na", "convert it"), ("train.json", '[{"body": "a"}]', "--field.*body")],
)
def test_a_readme_does_not_stand_in_for_data_that_is_not_read(tmp_path, name, content, message):
    (tmp_path / "README.md").write_text("A data set.\n" * 999)
    (tmp_path / name).write_text(content)
    with pytest.raises(UserError, match=message):
        prepare_data(tmp_path, tmp_path / "set")
