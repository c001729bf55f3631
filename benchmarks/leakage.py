"""How much validation text is found in training, by a plain search that shares no code with ours.

    python benchmarks/leakage.py [FOLDER]

Builds each case from the text files in FOLDER, or from Python's standard library. A span is
13 words, 50 characters or 50 tokens, from every position of the decoded validation text.
"""

import argparse
import json
import random
import tempfile
import textwrap
from pathlib import Path

import numpy as np
from tokenizers import Tokenizer

from scaling.data.prepare import prepare_data, standard_library_files

PAGE_CHARS, PAGES = 2000, 1000


def read_pages(files):
    """Whole lines, about a web page at a time."""
    pages, page = [], ""
    for file in files:
        for line in file.read_text(encoding="utf-8").splitlines(keepends=True):
            if len(page := page + line) >= PAGE_CHARS:
                pages.append(page)
                page = ""
    return random.Random(0).sample(pages, min(PAGES, len(pages)))


def edited(page, share, rng):
    return " ".join("edit" if word and rng.random() < share else word for word in page.split(" "))


def cases(pages):
    """For each: the documents or the one text to train on, and any given validation text."""
    rng = random.Random(0)

    def shuffled(items):
        return rng.sample(items, len(items))

    lines = "".join(pages).splitlines(keepends=True)
    footer = "\nWritten by the editors. No part of this page may be copied without their consent.\n"
    return {
        "no copies added": (pages, None),
        "a copy with another first line": (pages + [f"Mirror\n{page}" for page in pages], None),
        "a copy with 2% of words changed": (pages + [edited(p, 0.02, rng) for p in pages], None),
        "a copy with 10% of words changed": (pages + [edited(p, 0.1, rng) for p in pages], None),
        "a copy with its lines wrapped anew": (pages + [textwrap.fill(p, 60) for p in pages], None),
        "20 edited copies": ([edited(p, 0.02, rng) for p in pages[:100] * 20], None),
        "one footer on every page": ([page + footer for page in pages], None),
        "one file with each page twice": ("".join(shuffled(pages * 2)), None),
        "val.txt inside train.txt": ("".join(pages), "".join(pages[300:350])),
        "val.txt's lines all over train.txt": ("".join(lines), "".join(shuffled(lines)[:2000])),
    }


def spans(items, length):
    return (tuple(items[at : at + length]) for at in range(len(items) - length + 1))


def shares_found(token_set):
    tokenizer = Tokenizer.from_file(str(token_set / "tokenizer.json"))
    ids = [
        np.fromfile(token_set / name, "<u2").tolist() for name in ("validation.bin", "train.bin")
    ]
    texts = [tokenizer.decode(each) for each in ids]
    units = ([text.split() for text in texts], 13), (texts, 50), (ids, 50)
    shares = []
    for (validation, train), length in units:
        wanted = list(spans(validation, length))
        found = set(wanted).intersection(spans(train, length))
        shares.append(sum(span in found for span in wanted) / len(wanted))
    return shares


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path)
    folder = parser.parse_args().folder
    pages = read_pages(sorted(folder.rglob("*.txt")) if folder else standard_library_files())
    print(f"{'':36}{'with --keep-near-copies':>24}{'by default':>24}{'tokens kept':>13}")
    with tempfile.TemporaryDirectory() as scratch:
        tokenizer = None
        for name, (train, validation) in cases(pages).items():
            (here := Path(scratch, name)).mkdir()
            source = here / ("train.txt" if isinstance(train, str) else "train.jsonl")
            if not isinstance(train, str):
                train = "".join(json.dumps({"text": page}) + "\n" for page in train)
            source.write_text(train, encoding="utf-8")
            (here / "val.txt").write_text(validation or "", encoding="utf-8")
            options = {"validation": [here / "val.txt"] if validation else []}
            row, tokens = f"{name:36}", []
            for keep in (True, False):
                out = here / str(keep)
                made = prepare_data(source, out, None, tokenizer, keep_near_copies=keep, **options)
                tokenizer = out
                tokens.append(made.train_tokens)
                row += "".join(f"{share:8.1%}" for share in shares_found(out))
            print(f"{row}{tokens[1] / tokens[0]:13.1%}", flush=True)


if __name__ == "__main__":
    main()
