"""Text to a token set: streamed, in constant memory, and resumable."""

import fcntl
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic_core import to_json

from scaling.data.prepare.formats import Piece
from scaling.data.prepare.holdout import SIZE_OF_LARGE_CORPUS, Holdout, passages, text_hash
from scaling.data.prepare.sources import Source, find_aligned, find_sources, standard_library_files
from scaling.data.prepare.writer import SplitWriter, Written
from scaling.data.tokens.token_set import (
    MANIFEST,
    PROGRESS,
    TOKENIZER,
    VERSION,
    TokenSet,
    read_stored,
)
from scaling.data.tokens.tokenizer import (
    MAX_VOCAB,
    MIN_VOCAB,
    is_lossless,
    load_tokenizer,
    train_bpe,
)
from scaling.data.tokens.vocabulary import read_vocabulary
from scaling.spec.record import Record, digest
from scaling_base.errors import UserError
from scaling_base.files import replacing, user_path, write_atomically
from scaling_base.quantities import format_quantity

if TYPE_CHECKING:
    from tokenizers import Tokenizer

__all__ = ["prepare_data", "standard_library_files"]

FIRST_SAVE_SECONDS, LONGEST_SAVE_SECONDS = 1.0, 60.0
"""Progress is saved at intervals that double from one to the other."""
SMALL_CORPUS, LARGE_CORPUS = 100_000_000, 1_000_000_000
TOKENIZER_SAMPLE_CHARS = 100_000_000
MAX_GIVEN_VALIDATION_CHARS = 100_000_000


class Progress(Record):
    """Where an interrupted run goes on from."""

    version: int = VERSION
    request: str
    corpus_chars: int
    """Counted only as far as it decides anything."""
    source: int = 0
    pieces: int = 0
    """Those of that source which have been dealt with."""
    stamps: str = ""
    """A digest of the sources that have been read, wholly or in part."""
    written: Written = Written()
    duplicates: int = 0
    holdout: Holdout


def prepare_data(
    sources: Sequence[str | Path] | str | Path,
    out: str | Path,
    vocab: int | None = None,
    tokenizer: str | Path | None = None,
    *,
    validation: Sequence[str | Path] = (),
    pairs: bool = False,
    fields: Sequence[str] = (),
    report: Callable[[str], None] = lambda _: None,
) -> TokenSet:
    """Tokenise `sources` into the folder `out`. Calling it again resumes, or does nothing.

    `vocab` trains a BPE of that size, and `tokenizer` names an existing one. `validation` gives
    the validation text, which is otherwise split off. With `pairs`, files are aligned two at a
    time. `fields` names the text in records; two fields make pairs.
    """
    _check_options(vocab, tokenizer, fields)
    out = user_path(out).resolve()
    fields = list(fields or ["text"])
    names = [sources] if isinstance(sources, str | Path) else sources
    if pairs and len(fields) == 1:
        train, given = find_aligned(names), find_aligned(validation)
    else:
        train, skipped = find_sources(names, fields)
        given, _ = find_sources(validation, fields)
        if skipped:
            report(f"leaving out files with no documents ({len(skipped):,}), such as {skipped[0]}")
    if validation and not given:
        raise UserError("--validation holds no text")
    pairs = pairs or len(fields) == 2
    named = None if tokenizer is None else load_tokenizer(tokenizer)
    options = [vocab, named and named.to_str(), pairs, fields, _stamps(given)]
    request = digest([options, [source.name for source in train]])
    finished_request = digest([request, _stamps(train)])

    with _holding(out):
        if (out / MANIFEST).exists():
            finished = read_stored(out / MANIFEST, TokenSet)
            if finished.request != finished_request:
                raise UserError(
                    f"{out} already holds a token set from other text or options; "
                    "choose another --out, or delete it"
                )
            report(f"{out} is already complete")
            return finished
        progress = _resume(out, request, train, report) or _begin(
            out, request, train, vocab, named, report
        )
        token_set = _tokenise(out, train, given, pairs, progress, report)
        token_set = token_set.model_copy(update={"request": finished_request})
        write_atomically(out / MANIFEST, token_set.model_dump_json(indent=2))
        (out / PROGRESS).unlink()
        return token_set


def _check_options(vocab: int | None, tokenizer: object, fields: Sequence[str]) -> None:
    if vocab is not None and tokenizer is not None:
        raise UserError("--vocab trains a tokenizer and --tokenizer names one; give only one")
    if vocab is not None and not MIN_VOCAB <= vocab <= MAX_VOCAB:
        raise UserError(
            f"--vocab is {vocab:,}; it must be from {MIN_VOCAB} (the bytes and an end token) "
            f"to {MAX_VOCAB:,}"
        )
    if len(fields) > 2:
        raise UserError("give --field once for documents, or twice for sentence pairs")


def _stamps(sources: list[Source]) -> str:
    return digest([source.stamp() for source in sources])


@contextmanager
def _holding(out: Path) -> Iterator[None]:
    """Make `out`, and be its only writer."""
    if out.is_file():
        raise UserError(f"{out} is a file; --out names a folder")
    made = not out.exists()
    out.mkdir(parents=True, exist_ok=True)
    folder = os.open(out, os.O_RDONLY)
    try:
        try:
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            made = False
            raise UserError(f"another scaling data is writing {out}; wait for it") from None
        except OSError:
            pass  # Some cluster file systems have no locks.
        yield
    finally:
        os.close(folder)
        if made and not any(out.iterdir()):
            out.rmdir()


def _resume(
    out: Path, request: str, train: list[Source], report: Callable[[str], None]
) -> Progress | None:
    if not (out / PROGRESS).exists():
        if any(not path.name.startswith(".") for path in out.iterdir()):
            raise UserError(f"{out} holds other files; choose a new or empty folder as --out")
        return None
    progress = read_stored(out / PROGRESS, Progress)
    if not progress.stamps:
        return None
    if (progress.request, progress.stamps) != (request, _stamps(train[: progress.source + 1])):
        raise UserError(
            f"{out} holds an unfinished token set from other text or options; "
            "repeat that command to resume it, choose another --out, or delete it"
        )
    report(f"resuming after {format_quantity(progress.written.tokens)} tokens")
    return progress


def _begin(
    out: Path,
    request: str,
    train: list[Source],
    vocab: int | None,
    tokenizer: "Tokenizer | None",
    report: Callable[[str], None],
) -> Progress:
    text = chain.from_iterable(source.read() for source in train)
    limit = SIZE_OF_LARGE_CORPUS if tokenizer else SMALL_CORPUS
    chars = sum(piece.size for piece in _up_to(limit, text))
    if not chars:
        raise UserError("the sources hold no text")
    if tokenizer is None:
        vocab = vocab or _default_vocab(chars, train)
        report(f"training a tokenizer of {vocab:,} tokens")
        tokenizer = train_bpe(_tokenizer_sample(train, chars), vocab)
        if (size := tokenizer.get_vocab_size()) < vocab:
            report(f"the text has only enough for a vocabulary of {size:,}")
    progress = Progress(request=request, corpus_chars=chars, holdout=Holdout())
    write_atomically(out / PROGRESS, progress.model_dump_json())
    write_atomically(out / TOKENIZER, tokenizer.to_str())
    return progress


def _up_to(chars: float, pieces: Iterable[Piece]) -> Iterator[Piece]:
    for piece in pieces:
        yield piece
        if (chars := chars - piece.size) <= 0:
            return


def _default_vocab(chars: int, train: list[Source]) -> int:
    """Small text trains small models, whose parameters a usual vocabulary would use up."""
    if chars < SMALL_CORPUS:
        return 512
    on_disk = all(source.files for source in train)
    return 8192 if on_disk and sum(map(Source.disk_bytes, train)) < LARGE_CORPUS else 32_768


def _tokenizer_sample(train: list[Source], chars: int) -> Iterator[str]:
    """Training text from all over the corpus, and none that is held out."""
    pieces: Iterable[Piece] = chain.from_iterable(source.read() for source in train)
    if chars >= TOKENIZER_SAMPLE_CHARS:
        sizes = [source.disk_bytes() or LARGE_CORPUS for source in train]
        share = TOKENIZER_SAMPLE_CHARS / sum(sizes)
        # Ordered by a hash, so that a million small files are sampled from end to end.
        shuffled = sorted(range(len(train)), key=digest)
        heads = (_up_to(max(share * sizes[i], 1 << 20), train[i].read()) for i in shuffled)
        pieces = _up_to(TOKENIZER_SAMPLE_CHARS, chain.from_iterable(heads))
    holdout = Holdout()
    for piece in passages(pieces, chars):
        yield from (text for released in holdout.offer(piece) for text in released.texts)
    yield from (text for released in holdout.finish()[0] for text in released.texts)


def _given_validation(given: list[Source], corpus_chars: int) -> list[Piece]:
    text = chain.from_iterable(passages(source.read(), corpus_chars) for source in given)
    pieces = list(_up_to(MAX_GIVEN_VALIDATION_CHARS, text))
    if given and not 0 < sum(piece.size for piece in pieces) < MAX_GIVEN_VALIDATION_CHARS:
        raise UserError(
            f"--validation must hold some text, and under {MAX_GIVEN_VALIDATION_CHARS:,} characters"
        )
    return pieces


def _tokenise(
    out: Path,
    train: list[Source],
    given: list[Source],
    pairs: bool,
    progress: Progress,
    report: Callable[[str], None],
) -> TokenSet:
    tokenizer, vocabulary = load_tokenizer(out), read_vocabulary(out / TOKENIZER)
    validation = _given_validation(given, progress.corpus_chars)
    given_hashes = set(map(text_hash, validation))
    holdout, duplicates = progress.holdout, progress.duplicates

    with SplitWriter(out / "train", tokenizer, vocabulary, pairs, progress.written) as writer:
        saved_at, interval = time.monotonic(), FIRST_SAVE_SECONDS
        for index in range(progress.source, len(train)):
            skip = progress.pieces if index == progress.source else 0
            pieces = enumerate(passages(train[index].read(), progress.corpus_chars), 1)
            for count, piece in islice(pieces, skip, None):
                if not given:
                    writer.add(holdout.offer(piece))
                elif text_hash(piece) in given_hashes:
                    duplicates += 1
                else:
                    writer.add([piece])
                if time.monotonic() - saved_at >= interval:
                    reached = {"source": index, "pieces": count, "duplicates": duplicates}
                    _save(out, progress, train[: index + 1], writer.flush(), reached)
                    tokens = format_quantity(writer.written.tokens)
                    report(f"{tokens} tokens, in source {index + 1:,} of {len(train):,}")
                    saved_at, interval = time.monotonic(), min(2 * interval, LONGEST_SAVE_SECONDS)
        if not given:
            last, validation, duplicates = holdout.finish()
            writer.add(last)
        written = writer.flush()
    if not written.tokens:
        raise UserError("no text is left to train on once validation text is set aside; add more")

    with SplitWriter(out / "validation", tokenizer, vocabulary, pairs, Written()) as writer:
        # An end token comes first, so that the first token of text is predicted too.
        writer.add(validation if pairs else [Piece(("",)), *validation])
        validation_tokens = writer.flush().tokens
    predicted = [piece.texts[-1] for piece in validation]
    lost_by = None if is_lossless(tokenizer, predicted) else vocabulary.identity
    return TokenSet(
        name=out.name,
        kind="pairs" if pairs else "text",
        vocab_size=vocabulary.size,
        train_tokens=written.tokens,
        train_documents=written.documents,
        train_checksum=written.checksum,
        validation_tokens=validation_tokens,
        validation_documents=len(validation),
        validation_bytes=sum(len(text.encode()) for text in predicted),
        validation_digest=digest([validation, lost_by]),
        duplicates_removed=duplicates,
        request=progress.request,
    )


def _save(
    out: Path, progress: Progress, read: list[Source], written: Written, reached: dict[str, int]
) -> None:
    saved = progress.model_copy(update={"stamps": _stamps(read), "written": written, **reached})
    # As bytes: one wide character in the held text would make a str four times the size.
    with replacing(out / PROGRESS) as scratch:
        scratch.write_bytes(to_json(saved))
