"""How fast text is tokenised and tokens are loaded, and in how much memory.

    python benchmarks/data_speed.py [--megabytes 100]

Tokenises that much text and then ten times as much, which takes nearly all of the time.
"""

import argparse
import json
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from scaling.data.batches import training_batches
from scaling.data.describe import describe_data
from scaling.data.prepare import prepare_data, standard_library_files
from scaling.data.tokens.tokenizer import load_tokenizer
from scaling.spec.data import DataSettings

DOCUMENT_PHRASES = 140


def peak_megabytes():
    """Unlike getrusage's figure, this one does not start from the parent's."""
    status = Path("/proc/self/status").read_text()
    return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def write_corpus(path, megabytes):
    """The standard library's phrases in a random order, since copies would be left out."""
    text = "".join(file.read_text(encoding="utf-8") for file in standard_library_files())
    words, rng = np.array(re.findall(r"\s*\S+", text), object), np.random.default_rng(0)
    chars = 0
    with path.open("w") as file:
        while chars < megabytes * 1e6:
            starts = rng.integers(len(words) - 3, size=DOCUMENT_PHRASES)
            document = "".join(words[(starts[:, None] + np.arange(3)).ravel()])
            print(json.dumps({"text": document}), file=file)
            chars += len(document)


def library_seconds(corpus, tokenizer):
    """The library's fastest call, on text that is already in memory, with the ids left unread."""
    texts = [json.loads(line)["text"] for line in corpus.read_text().splitlines()]
    encode = load_tokenizer(tokenizer).encode_batch_fast
    start = time.perf_counter()
    for first in range(0, len(texts), 1000):
        encode(texts[first : first + 1000], add_special_tokens=False)
    return time.perf_counter() - start


def prepare_seconds_and_memory(corpus, tokenizer, out):
    start = time.perf_counter()
    prepare_data(corpus, out, tokenizer=tokenizer)
    return time.perf_counter() - start, peak_megabytes()


def loader_speed(path, family, context, batch_tokens):
    spec = describe_data(DataSettings(path=path, max_epochs=1000), family, None, context)
    batches = training_batches(spec, batch_tokens, seed=0)
    start, steps = time.perf_counter(), 0
    while (seconds := time.perf_counter() - start) < 0.5:
        batch = batches.at(steps)
        batch.rows(0, batch.examples)
        steps += 1
    return steps * batch_tokens / seconds


def open_seconds_and_memory(folder):
    """From the settings to the last batch of a pass."""
    start = time.perf_counter()
    spec = describe_data(DataSettings(path=folder), "decoder", None, 2048)
    batch = training_batches(spec, 1 << 19, seed=0).at(spec.max_tokens // (1 << 19) - 1)
    batch.rows(0, batch.examples)
    return time.perf_counter() - start, peak_megabytes()


def write_trillion_tokens(folder, shards):
    folder.mkdir()
    tokens = 10**12 // shards
    header = np.zeros(256, "<i4")
    header[:3] = 20240520, 1, tokens
    end = np.arange(64, dtype="<u2")  # Zeros there would be padding.
    for index in range(shards):
        with (folder / f"train_{index:06}.bin").open("wb") as file:
            file.write(header.tobytes())
            file.seek(header.nbytes + 2 * tokens - end.nbytes)
            file.write(end.tobytes())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=float, default=100)
    megabytes = parser.parse_args().megabytes
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        corpus, tokenizer = folder / "corpus.jsonl", folder / "tokenizer"
        prepare_data("builtin:python", tokenizer, vocab=8192)

        for shards in (1000, 10_000):
            write_trillion_tokens(folder / f"{shards}-shards", shards)
            seconds, memory = in_new_process(open_seconds_and_memory, folder / f"{shards}-shards")
            print(f"open 1T tokens in {shards:,} shards: {seconds:.2f} s, {memory:.0f} MB")

        for family in ("decoder", "encoder", "encoder-decoder"):
            for context, batch_tokens in ((64, 1024), (2048, 1 << 19)):
                speed = loader_speed(tokenizer, family, context, batch_tokens)
                print(f"load for {family}, context {context}: {speed / 1e6:.0f}M tokens/s")

        write_corpus(corpus, megabytes)
        library = megabytes / in_new_process(library_seconds, corpus, tokenizer)
        print(f"the library alone: {library:.1f} MB/s")
        for size in (megabytes, 10 * megabytes):
            write_corpus(corpus, size)
            out = folder / f"{size}-megabytes"
            seconds, memory = in_new_process(prepare_seconds_and_memory, corpus, tokenizer, out)
            print(
                f"tokenise {size:.0f} MB: {size / seconds:.1f} MB/s, "
                f"{size / seconds / library:.0%} of the library's speed, in {memory:.0f} MB"
            )


if __name__ == "__main__":
    main()
