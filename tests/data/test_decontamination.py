"""Leaks are measured by searching the decoded training text, which shares nothing with the cure."""

import random
import re
import textwrap
from pydoc_data.topics import topics

import pytest

from scaling.data.prepare import prepare_data
from scaling_base.errors import UserError
from tests.data.conftest import decoded


@pytest.fixture(scope="module")
def pages():
    """Real prose, from Python's manual, with no paragraph twice."""
    paragraphs = dict.fromkeys(part for text in topics.values() for part in text.split("\n\n"))
    prose = [part for part in paragraphs if len(part) > 150 and re.match("[A-Z]", part)]
    return ["\n\n".join(prose[at : at + 3]) + "\n" for at in range(0, 360, 3)]


@pytest.fixture
def make(tmp_path, text_set, write_jsonl):
    """From a list of documents, or from the text of one file."""

    def write(name, content):
        if isinstance(content, list):
            return write_jsonl(tmp_path / f"{name}.jsonl", content)
        (tmp_path / f"{name}.txt").write_text(content, encoding="utf-8")
        return tmp_path / f"{name}.txt"

    def run(train, validation=None, out="set", **options):
        given = [write("val", validation)] if validation else []
        source = write("train", train)
        return prepare_data(source, tmp_path / out, None, text_set, validation=given, **options)

    return run


def leaked(folder):
    """The share of the validation text's spans of 8 words that are in training."""
    validation, train = (
        re.findall(r"\w+", " ".join(decoded(folder, split)).lower())
        for split in ("validation", "train")
    )
    seen = {tuple(train[at : at + 8]) for at in range(len(train))}
    spans = [tuple(validation[at : at + 8]) for at in range(len(validation) - 7)]
    return sum(span in seen for span in spans) / len(spans)


def edited(page, seed):
    rng = random.Random(seed)
    return " ".join("changed" if rng.random() < 0.08 else word for word in page.split(" "))


def shuffled(items):
    return random.Random(0).sample(items, len(items))


LEAKS = {
    "another heading": lambda pages: (pages + [f"Mirror\n{page}" for page in pages], None),
    "edits": lambda pages: ([edited(page, n) for n, page in enumerate(pages * 3)], None),
    "case and wrapping": lambda pages: (pages + [textwrap.fill(p.upper()) for p in pages], None),
    "quoted": lambda pages: (pages + ["".join(pages[n::15]) for n in range(15)], None),
    "each page twice": lambda pages: ("".join(shuffled(pages * 2)), None),
    "val.txt inside": lambda pages: ("".join(pages), "".join(pages[40:50])),
    "val.jsonl inside": lambda pages: ("".join(pages), pages[::12]),
    "val.txt as short documents": lambda pages: (
        textwrap.wrap("".join(pages[:30]), 25),
        "".join(pages[10:15]),
    ),
}


@pytest.mark.parametrize("case", LEAKS)
def test_validation_text_is_not_found_in_training(tmp_path, pages, make, case):
    leaky = make(*LEAKS[case](pages), out="leaky", keep_near_copies=True)
    made = make(*LEAKS[case](pages))
    assert leaked(tmp_path / "leaky") > 0.25
    assert leaked(tmp_path / "set") < 0.05
    assert made.validation_digest == leaky.validation_digest
    assert made.train_tokens > 0.8 * leaky.train_tokens
    assert made.near_copies_removed + made.passages_removed > 0 == leaky.characters_removed


def test_lines_that_were_drawn_from_the_training_file_leave_it(tmp_path, make):
    rng = random.Random(0)
    lines = [" ".join(f"w{rng.randrange(999):03}" for _ in range(7)) + "\n" for _ in range(500)]
    held = rng.sample(lines, 50)
    made = make("".join(lines), "".join(held))
    left = decoded(tmp_path / "set", "train")[0]
    assert set(left.splitlines(keepends=True)) <= set(lines) - set(held)
    assert made.characters_removed == len("".join(lines)) - len(left) < 1.05 * len("".join(held))


def test_a_passage_without_spaces_is_cut_and_the_rest_stays(tmp_path, make):
    rng = random.Random(0)
    texts = ["".join(chr(rng.randrange(0x4E00, 0x5600)) for _ in range(400)) for _ in range(20)]
    made = make(texts, [texts[3][150:230]])
    train = decoded(tmp_path / "set", "train")[:-1]
    assert train[:3] + train[4:] == texts[:3] + texts[4:]
    assert re.fullmatch(f"{texts[3][:120]}.{{,20}}{texts[3][-140:]}", train[3])
    assert (made.passages_removed, made.near_copies_removed) == (1, 0)


def test_a_stock_phrase_stays_and_a_long_footer_goes(tmp_path, make):
    rng = random.Random(0)
    stories = [" ".join(f"w{rng.randrange(9999)}" for _ in range(500)) for _ in range(30)]
    opening = "Once upon a time, there was a little girl who lived by the sea with her dog. "
    make([opening + story for story in stories[:20]], [opening + s for s in stories[20:]])
    assert decoded(tmp_path / "set", "train")[:-1] == [opening + story for story in stories[:20]]

    footer = "\n" + stories[0][:600]
    make([story + footer for story in stories[1:20]], [s + footer for s in stories[20:]], "footed")
    assert stories[0][100:150] not in "".join(decoded(tmp_path / "footed", "train"))
    assert all(
        story[:-30] in "".join(decoded(tmp_path / "footed", "train")) for story in stories[1:20]
    )


def test_a_pair_goes_if_either_side_is_in_validation(tmp_path, text_set):
    validation = ("A brown dog runs along the beach.", "Ein brauner Hund rennt am Strand entlang.")
    train = [
        ("a brown dog runs along the beach", "Am Strand läuft ein brauner Hund."),
        ("A brown dog runs through the snow.", "Ein brauner Hund rennt durch den Schnee."),
        ("Along the beach, a brown dog runs.", "Ein brauner Hund rennt am Strand entlang!"),
    ]
    files = [tmp_path / name for name in ("train.en", "train.de", "val.en", "val.de")]
    for file, text in zip(
        files, [*map("\n".join, zip(*train, strict=True)), *validation], strict=True
    ):
        file.write_text(text, encoding="utf-8")
    made = prepare_data(
        files[:2], tmp_path / "set", None, text_set, validation=files[2:], pairs=True
    )
    assert tuple(decoded(tmp_path / "set", "train")[:-1]) == train[1]
    assert made.near_copies_removed == 2


def test_text_that_is_all_copies_names_the_way_out(make, pages):
    with pytest.raises(UserError, match=r"no text is left.*--keep-near-copies"):
        make([f"{n} {pages[0]}" for n in range(50)])


def test_the_command_says_what_it_removed(cli, tmp_path, text_set, pages, write_jsonl):
    source = write_jsonl(tmp_path / "a.jsonl", [pages[0], f"Mirror\n{pages[0]}", *pages[50:60]])
    given = write_jsonl(tmp_path / "b.jsonl", pages[:1])
    options = "--validation", given, "--tokenizer", text_set, "--out", tmp_path / "set"
    said = cli("data", source, *options).stdout
    assert "Copies of validation text kept out of training: 1" in said
    assert f"1 whole documents and 0 passages, of {len(pages[0]) + 7:,} characters" in said
