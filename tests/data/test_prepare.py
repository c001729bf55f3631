import gzip
import json
import shutil
import subprocess
import sys
from collections import Counter

import numpy as np
import pyarrow
import pyarrow.feather
import pyarrow.parquet
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers

from scaling.data import prepare
from scaling.data.prepare import formats, holdout, prepare_data, progress, standard_library_files
from scaling.data.prepare.formats import Piece
from scaling.spec.record import digest
from scaling_base.errors import UserError
from tests.conftest import ROOT
from tests.data.conftest import LFS_POINTER, decoded

EXACT = {"keep_near_copies": True}


def contents(folder):
    files = (path for path in folder.iterdir() if path.suffix in (".bin", ".lengths"))
    return {path.name: path.read_bytes() for path in files}


def test_every_document_is_in_training_or_else_gives_validation_text(tmp_path, text_set, documents):
    prepare_data(text_set.parent / "documents.jsonl", tmp_path, None, text_set, **EXACT)
    train = decoded(tmp_path, "train")[:-1]
    held = set(documents) - set(train)
    assert train == [document for document in documents if document not in held]
    assert 15 <= len(held) <= 30
    validation = "".join(decoded(text_set, "validation"))
    assert all(document[len(document) // 2 :][:20] in validation for document in held)
    manifest = json.loads((text_set / "tokenset.json").read_text())
    assert manifest["validation_bytes"] == len(validation.encode())
    assert manifest["vocab_size"] == 512


def test_copies_of_validation_documents_are_dropped_and_other_copies_stay(
    tmp_path, documents, text_set, write_jsonl
):
    source = write_jsonl(tmp_path / "thrice.jsonl", documents * 3)
    made = prepare_data(source, tmp_path / "set", tokenizer=text_set, **EXACT)
    train = Counter(decoded(tmp_path / "set", "train")[:-1])
    assert set(train.values()) == {3}
    assert len(documents) - len(train) == made.validation_documents == made.duplicates_removed / 2


def test_given_validation_is_kept_whole_and_out_of_training(
    tmp_path, documents, text_set, write_jsonl
):
    source = write_jsonl(tmp_path / "all.jsonl", documents)
    given = write_jsonl(tmp_path / "val.jsonl", [text.strip() for text in documents[:5]])
    made = prepare_data(source, tmp_path / "set", tokenizer=text_set, validation=given, **EXACT)
    assert decoded(tmp_path / "set", "train")[:-1] == documents[5:]
    assert decoded(tmp_path / "set", "validation")[1:-1] == [d.strip() for d in documents[:5]]
    assert made.duplicates_removed == 5


def test_holding_out_keeps_a_bounded_amount_and_ignores_the_order(monkeypatch):
    monkeypatch.setattr(holdout, "MAX_CHARS", 5000)
    pieces = [Piece((f"document {n:05}",)) for n in range(10_000)]
    chosen = []
    for stream in (pieces * 2, pieces[::-1] * 2):
        split = holdout.Holdout(trim_at_chars=10_000)
        for piece in stream:
            split.offer(piece)
            assert len(split.candidates) * piece.size < 10_100
        chosen.append(split.finish())
    assert len(set(chosen[0])) == len(chosen[0]) > 256
    assert chosen[0] == chosen[1]


@pytest.mark.parametrize("files", [1, 3])
def test_a_few_files_give_validation_text_from_all_over(tmp_path, text_set, files):
    lines = [f"This is line {n} of a long story.\n" for n in range(9000)]
    (tmp_path / "in").mkdir()
    for index, part in enumerate(np.array_split(lines, files)):
        (tmp_path / "in" / f"{index}.txt").write_text("".join(part))
    prepare_data(tmp_path / "in", tmp_path / "set", tokenizer=text_set)
    train, validation = (decoded(tmp_path / "set", split) for split in ("train", "validation"))
    assert len(train) <= files + 1
    held = set("".join(validation).splitlines(keepends=True))
    assert "".join(train) == "".join(line for line in lines if line not in held)
    assert 0.04 < len(held) / len(lines) < 0.06
    assert len({int(line.split()[3]) // 900 for line in held}) >= 8


def test_text_longer_than_a_block_comes_through_unchanged(tmp_path, text_set, monkeypatch):
    monkeypatch.setattr("scaling.data.prepare.formats._BLOCK_CHARS", 100)
    stories = [f"Story {n}.\n" + "It goes on.\n" * n + "x" * 7 * n for n in range(60)]
    (tmp_path / "in.txt").write_text("\n<|endoftext|> \n".join(stories) + "\n<|endoftext|>")
    (tmp_path / "val.txt").write_text("Another.")
    given = [tmp_path / "val.txt"]
    prepare_data(tmp_path / "in.txt", tmp_path / "set", tokenizer=text_set, validation=given)
    assert decoded(tmp_path / "set", "train")[:-1] == stories


def write_as(form, folder, documents):
    lines = "".join(json.dumps({"id": 1, "text": text}) + "\n" for text in documents)
    if form == "folder":
        for number, text in enumerate(documents):
            (folder / f"{number:03}.txt").write_text(text, encoding="utf-8-sig", newline="\r\n")
        (folder / "logo.png").write_bytes(b"\x89PNG\0\0")
        (folder / "dataset_info.json").write_text('{\n"name": "x"}')
        (folder / ".hidden").write_text("not part of it")
        return folder
    path = folder / form
    if form.endswith("gz"):
        middle = len(lines) // 2
        path.write_bytes(
            b"".join(gzip.compress(p.encode()) for p in (lines[:middle], lines[middle:]))
        )
    elif form.endswith("zst"):
        path.write_bytes(pyarrow.compress(lines.encode(), "zstd", asbytes=True))
    elif form in ("array.json", "indented.json", "wrapped.json"):
        records = [{"score": 0.5, "text": text} for text in documents]
        content = {"version": 1, "data": records} if form == "wrapped.json" else records
        indent = None if form == "array.json" else 2
        path.write_text(json.dumps(content, indent=indent), encoding="utf-8-sig", newline="\r\n")
        (folder / "labels.json").write_text('["spam", "ham"]')
    elif form == "strings.json":
        path.write_text(json.dumps(documents))
        return path
    elif form == "a.arrow":
        pyarrow.feather.write_feather(pyarrow.table({"text": documents}), path)
    elif form == "save_to_disk":
        datasets = pytest.importorskip("datasets")
        datasets.Dataset.from_dict({"text": documents}).save_to_disk(path, num_shards=3)
        datasets.load_from_disk(path).map(lambda row: {"text": row["text"].upper()})
    elif form.endswith("parquet"):
        table = pyarrow.table({"text": [*documents, None, ""]})
        pyarrow.parquet.write_table(table, path, row_group_size=64)
    else:
        path.write_text(lines + "\n\n", encoding="utf-8-sig", newline="\r\n")
    return folder


@pytest.mark.parametrize(
    "form",
    [
        *("folder", "a.json.gz", "a.jsonl.zst", "a.parquet", "A.JSON", "a.arrow", "save_to_disk"),
        *("array.json", "indented.json", "wrapped.json", "strings.json"),
    ],
)
def test_every_format_gives_the_same_tokens(tmp_path, documents, text_set, form):
    prepare_data(write_as(form, tmp_path, documents), tmp_path / "set", tokenizer=text_set)
    assert contents(tmp_path / "set") == contents(text_set)


def test_a_hugging_face_data_set_is_streamed_by_shard(tmp_path, documents, text_set, monkeypatch):
    monkeypatch.setenv("HF_DATASETS_OFFLINE", "1")
    monkeypatch.setenv("HF_DATASETS_CACHE", str(tmp_path / "cache"))
    pytest.importorskip("datasets")
    (repository := tmp_path / "repository").mkdir()
    for index in range(4):
        table = pyarrow.table({"text": documents[100 * index :][:100]})
        pyarrow.parquet.write_table(table, repository / f"train-0000{index}-of-00004.parquet")
    prepare_data(f"hf:{repository}", tmp_path / "set", tokenizer=text_set)
    assert contents(tmp_path / "set") == contents(text_set)
    with pytest.raises(UserError, match=r"cannot be read.*dev"):
        prepare_data(f"hf:{repository}::dev", tmp_path / "other")


def test_pairs_in_records_equal_aligned_files(tmp_path, sentence_pairs, pair_set):
    records = (json.dumps({"translation": {"de": de, "en": en}}) for en, de in sentence_pairs)
    (tmp_path / "pairs.jsonl").write_text("\n".join(records))
    fields = ["translation.en", "translation.de"]
    prepare_data(tmp_path / "pairs.jsonl", tmp_path / "set", vocab=300, fields=fields, **EXACT)
    assert contents(tmp_path / "set") == contents(pair_set)


def test_text_that_spells_the_end_token_stays_text(tmp_path, text_set, write_jsonl):
    source = write_jsonl(tmp_path / "a.jsonl", [f"{n} <|endoftext|> x" for n in range(50)])
    made = prepare_data(source, tmp_path / "set", tokenizer=text_set)
    assert (np.fromfile(tmp_path / "set/train.bin", "<u2") == 0).sum() == made.train_documents


def test_a_wide_tokenizer_that_truncates_and_has_no_end_token(tmp_path, write_jsonl, describe):
    tokenizer = Tokenizer(models.WordLevel({f"w{n}": n for n in range(70_000)}, "w0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.enable_truncation(1)
    tokenizer.save(str(tmp_path / "wide.json"))
    source = write_jsonl(tmp_path / "a.jsonl", [f"w{n} w69999" for n in range(100)])
    prepare_data(source, tmp_path / "set", tokenizer=tmp_path / "wide.json")
    ids = np.fromfile(tmp_path / "set/train.bin", "<u4").reshape(-1, 3)
    assert (ids[:, 1:] == [69_999, 70_000]).all()
    assert describe(tmp_path / "set").vocab_size == 70_001


@pytest.mark.parametrize(
    ("kind", "stage"), [("text", "choosing"), ("text", "tokenising"), ("pairs", "tokenising")]
)
def test_an_interrupted_run_resumes_to_the_same_bytes(
    tmp_path, monkeypatch, documents, write_jsonl, text_set, pair_set, describe, kind, stage
):
    monkeypatch.setattr(progress, "FIRST_SAVE_SECONDS", 0)
    monkeypatch.setattr(formats, "BATCH_CHARS", 3000)
    if kind == "pairs":
        (tmp_path / "en").write_text("one")
        (tmp_path / "de").write_text("eins")
        sources = [pair_set.parent / "en", pair_set.parent / "de"]
        validation = [tmp_path / "en", tmp_path / "de"]
        options = {"tokenizer": pair_set, "pairs": True, "validation": validation}
    else:
        texts = [copy for text in documents[:60] for copy in (text, f"Mirror: {text}")]
        sources = [write_jsonl(tmp_path / f"{n}.jsonl", texts[n::3]) for n in range(3)]
        options = {"tokenizer": text_set}
    messages, out = [], tmp_path / "set"

    def interrupt(message):
        messages.append(message)
        if sum(each.startswith(stage) for each in messages) == 10:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        prepare_data(sources, out, report=interrupt, **options)
    with pytest.raises(UserError, match="unfinished; run the same"):
        describe(out)
    if stage == "tokenising":
        with (out / "train.bin").open("ab") as file:
            assert file.tell() > 0
            file.write(b"half a write")
        with pytest.raises(UserError, match="other text or options"):
            prepare_data(sources, out, vocab=300, pairs=kind == "pairs")

    messages.clear()
    monkeypatch.setattr(progress, "FIRST_SAVE_SECONDS", 60)
    resumed = prepare_data(sources, out, report=messages.append, **options)
    assert messages[0].startswith("resuming after")
    assert resumed == prepare_data(sources, tmp_path / "whole/set", **options)
    assert contents(out) == contents(tmp_path / "whole/set")


def test_nothing_is_overwritten(tmp_path, text_set):
    source, before = text_set.parent / "documents.jsonl", (text_set / "train.bin").stat()
    prepare_data(source, text_set)
    with pytest.raises(UserError, match="already holds a token set"):
        prepare_data(source, text_set, vocab=300)
    assert (text_set / "train.bin").stat().st_mtime_ns == before.st_mtime_ns
    (tmp_path / "train.bin").write_text("mine")
    with pytest.raises(UserError, match="holds other files"):
        prepare_data(source, tmp_path)
    assert (tmp_path / "train.bin").read_text() == "mine"


def test_a_second_writer_is_refused(tmp_path, text_set):
    source = text_set.parent / "documents.jsonl"
    with pytest.raises(UserError, match="another scaling data"):
        prepare_data(source, tmp_path, report=lambda _: prepare_data(source, tmp_path))


@pytest.mark.parametrize(
    ("files", "options", "message"),
    [
        ({"a.jsonl": b'{"text": "a"}\n{"text": '}, {}, r"a.jsonl, line 2 is not JSON"),
        ({"a.jsonl": b'{"Text": "a"}'}, {}, r"line 1: no field 'text'.*--field.*Text"),
        ({"a.jsonl": b'{"text": 3}'}, {}, "holds int, not text"),
        ({"a.jsonl": b"[" * 100_000}, {}, "is not JSON"),
        ({"a.json": b'[{"text": "a"}, {"te'}, {}, "a.json is not JSON after 1 records"),
        ({"a.json": b'[["a"]]'}, {}, "record 1: found list"),
        ({"a.jsonl": b'{"input_ids": [1]}'}, {}, "but token ids"),
        ({"a.parquet": b""}, {}, "a.parquet is empty"),
        ({"a.arrow": b"ARROW1"}, {}, "cannot be read as Arrow"),
        *(({name: LFS_POINTER}, {}, "Git LFS pointer") for name in ("a.txt", "a.json.gz")),
        ({"a.txt": "größe".encode("latin-1")}, {}, "a.txt is not UTF-8"),
        ({"a.txt": b" \n"}, {}, "no text"),
        ({"a.txt": b"Too short."}, {}, "no text is left to train on"),
        ({"a.txt.gz": gzip.compress(b"some text " * 999)[:-20]}, {}, "a.txt.gz cannot be read"),
        ({"a.parquet": b"PAR1"}, {}, "cannot be read as Parquet"),
        ({"a.csv": b"text\na"}, {}, "convert it"),
        ({"en": b"a\nb\n", "de": b"a\n"}, {"pairs": True}, "de ends before line 2"),
        ({"en": b"a\n"}, {"pairs": True}, "two at a time"),
        ({"a.txt": b"a"}, {"vocab": 100}, "from 257"),
        ({"a.txt": b"a"}, {"vocab": 300, "tokenizer": "x.json"}, "only one"),
        ({"a.txt": b"a"}, {"tokenizer": "missing.json"}, "missing.json cannot be loaded"),
    ],
)
def test_bad_input_is_named(tmp_path, files, options, message):
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        prepare_data([tmp_path / name for name in files], tmp_path / "set", **options)
    assert not (tmp_path / "set/tokenset.json").exists()


def test_a_large_corpus_gets_a_larger_vocabulary_from_all_its_files(
    tmp_path, monkeypatch, documents, write_jsonl
):
    monkeypatch.setattr(prepare, "SMALL_CORPUS", 100_000)
    monkeypatch.setattr(prepare, "TOKENIZER_SAMPLE_CHARS", 100_000)
    for index in range(40):
        texts = documents[10 * index :][:10]
        write_jsonl(tmp_path / f"{index:02}.jsonl", [t + " zyzzyva" * (index > 25) for t in texts])
    assert prepare_data(tmp_path, tmp_path / "set").vocab_size > 2000
    assert "Ġzyzzyva" in Tokenizer.from_file(str(tmp_path / "set/tokenizer.json")).get_vocab()


def test_a_fault_that_the_tokenizers_sample_meets_first_is_named(
    tmp_path, monkeypatch, documents, write_jsonl
):
    monkeypatch.setattr(prepare, "SMALL_CORPUS", 1000)
    with write_jsonl(tmp_path / "a.jsonl", documents).open("a") as file:
        file.write("{")
    with pytest.raises(UserError, match="line 401 is not JSON"):
        prepare_data(tmp_path / "a.jsonl", tmp_path / "set")
    assert not (tmp_path / "set").exists()


def test_what_the_first_version_made_or_began_is_recognised(tmp_path, text_set):
    """Its digests are spelled out as it computed them, over every file of the folder."""
    files = [tmp_path / "in" / name for name in ("README.md", "test.txt", "train.txt")]
    files[0].parent.mkdir()
    for file in files:
        file.write_text("".join(f"{file.name} {number}\n" for number in range(2000)))
    command = digest([[300, None, False, ["text"], digest([])], list(map(str, files))])
    stamps = [[str(file), file.stat().st_size, [file.stat().st_mtime_ns]] for file in files]
    out = shutil.copytree(ROOT / "tests/stored/tokens", tmp_path / "set")
    manifest = json.loads((out / "tokenset.json").read_text())
    manifest["request"] = digest([command, digest(stamps)])
    (out / "tokenset.json").write_text(json.dumps(manifest))
    before = {path: path.read_bytes() for path in out.iterdir()}
    assert prepare_data(tmp_path / "in", out, 300).train_tokens == manifest["train_tokens"]
    assert {path: path.read_bytes() for path in out.iterdir()} == before

    (out / "tokenset.json").unlink()
    (out / "unfinished.json").write_text(json.dumps({"version": 1, "request": command}))
    with pytest.raises(UserError, match="other text or options"):
        prepare_data(tmp_path / "in", out, 301)
    prepare_data(tmp_path / "in", out, 300)
    prepare_data(tmp_path / "in", tmp_path / "afresh", 300)
    assert contents(out) == contents(tmp_path / "afresh")


def test_the_standard_library_comes_without_its_tests():
    files = standard_library_files()
    assert {"argparse.py", "decoder.py"} <= {file.name for file in files}
    assert not any(file.name in ("test_argparse.py", "pip") for file in files)
    assert not any("site-packages" in file.parts for file in files)


def test_the_command(cli, tmp_path, text_set):
    source = text_set.parent / "documents.jsonl"
    made = json.loads(
        cli("data", source, "--out", tmp_path / "a", "--vocab", "1K", "--json").stdout
    )
    assert made["vocab_size"] == 1000
    assert (tmp_path / "a/train.bin").stat().st_size == 2 * made["train_tokens"]
    assert "does not exist" in cli("data", "nowhere", "--out", tmp_path / "b", ok=False).stderr


def test_planning_needs_neither_tokenizers_nor_torch(text_set):
    script = f"""
import sys
sys.modules.update(tokenizers=None, torch=None, pyarrow=None)
from scaling.data.describe import describe_data
from scaling.spec.data import DataSettings
print(describe_data(DataSettings(path={str(text_set)!r}), "decoder", None, 16).vocab_size)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "512\n"
