"""Text to a token set: streamed, in constant memory, and resumable."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

from scaling.data.prepare.decontamination import Decontaminator
from scaling.data.prepare.formats import Piece, batches, up_to
from scaling.data.prepare.holdout import (
    CORPUS_PER_VALIDATION,
    MAX_CHARS,
    SIZE_OF_LARGE_CORPUS,
    Holdout,
    passages,
    text_hash,
)
from scaling.data.prepare.progress import Journal, Progress, holding
from scaling.data.prepare.sources import (
    Source,
    find_aligned,
    find_sources,
    find_validation,
    standard_library_files,
)
from scaling.data.prepare.writer import Cleaner, SplitWriter, Written
from scaling.data.tokens.overlap import SCANNED_TOKENS, write_span_index
from scaling.data.tokens.shards import Shard, TokenStream, narrowest_dtype
from scaling.data.tokens.token_set import (
    MANIFEST,
    PROGRESS,
    SPANS,
    TOKENIZER,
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
from scaling.spec.record import digest
from scaling_base.errors import UserError
from scaling_base.files import user_path, write_atomically

if TYPE_CHECKING:
    from tokenizers import Tokenizer

__all__ = ["prepare_data", "standard_library_files"]

SMALL_CORPUS, LARGE_CORPUS = 100_000_000, 1_000_000_000
TOKENIZER_SAMPLE_CHARS = 100_000_000
MAX_GIVEN_VALIDATION_CHARS = 100_000_000
HUB_SAMPLE_CHARS = CORPUS_PER_VALIDATION * MAX_CHARS
"""Validation text is chosen from so much of a hub's data set, which is not fetched twice."""


def prepare_data(
    sources: Sequence[str | Path] | str | Path,
    out: str | Path,
    vocab: int | None = None,
    tokenizer: str | Path | None = None,
    *,
    validation: Sequence[str | Path] | str | Path = (),
    pairs: bool = False,
    fields: Sequence[str] = (),
    keep_near_copies: bool = False,
    report: Callable[[str], None] = lambda _: None,
) -> TokenSet:
    """Tokenise `sources` into the folder `out`. Calling it again resumes, or does nothing.

    `vocab` trains a BPE of that size, and `tokenizer` names an existing one. `validation` gives
    the validation text, which is otherwise split off. With `pairs`, files are aligned two at a
    time. `fields` names the text in records; two fields make pairs. With `keep_near_copies`,
    only exact copies of validation documents are kept out of training.
    """
    _check_options(vocab, tokenizer, fields)
    out = user_path(out).resolve()
    fields = list(fields or ["text"])
    sources, validation = _listed(sources), _listed(validation)
    if pairs and len(fields) == 1:
        found, given = find_aligned(sources), find_aligned(validation)
    else:
        found, skipped = find_sources(sources, fields)
        given = find_validation(validation, fields)
        _report_left_out("files with no documents", skipped, report)
    if validation and not given:
        raise UserError("--validation holds no text")
    pairs = pairs or len(fields) == 2
    named = None if tokenizer is None else load_tokenizer(tokenizer)
    # Existing sets hold this digest, so an option enters it only when it is turned on.
    options = [vocab, named and named.to_str(), pairs, fields, _stamps(given)]
    if keep_near_copies:
        options.append("keep near copies")
    command = digest([options, [source.name for source in found]])
    request = digest([command, _stamps(found)])

    with holding(out):
        if (out / MANIFEST).exists():
            return _finished(out, request, report)
        train, own_validation = _by_split(found, report)
        journal = Journal(out, report)
        progress = journal.resume(request, command) or Progress(
            request=request, corpus_chars=_count_chars(train, named), holdout=Holdout()
        )
        held = _given_validation(given, own_validation, progress.corpus_chars, report)
        if is_split_off := not held:
            held = _hold_out(train, progress, journal)
        hashes = set(progress.holdout.candidates if is_split_off else map(text_hash, held))
        clean = Decontaminator(held, hashes, exact=keep_near_copies).clean

        if progress.stage != "tokenising":
            named = named or _train_tokenizer(train, progress.corpus_chars, vocab, clean, report)
            journal.save(progress)  # Marks the folder as ours before anything else is in it.
            write_atomically(out / TOKENIZER, named.to_str())
            progress.stage, progress.source, progress.pieces = "tokenising", 0, 0
            journal.save(progress)
        token_set = _tokenise(out, train, held, pairs, clean, progress, journal)
        if is_split_off:  # The held-out documents themselves are not copies.
            copies = token_set.duplicates_removed - len(held)
            token_set = token_set.model_copy(update={"duplicates_removed": copies})
        write_atomically(out / MANIFEST, token_set.model_dump_json(indent=2))
        (out / PROGRESS).unlink()
        return token_set


def _listed(names: Sequence[str | Path] | str | Path) -> Sequence[str | Path]:
    return [names] if isinstance(names, str | Path) else names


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


def _report_left_out(what: str, files: Sequence[object], report: Callable[[str], None]) -> None:
    if files:
        report(f"leaving out {what} ({len(files):,}), such as {files[0]}")


def _finished(out: Path, request: str, report: Callable[[str], None]) -> TokenSet:
    finished = read_stored(out / MANIFEST, TokenSet)
    if finished.request != request:
        raise UserError(
            f"{out} already holds a token set from other text or options; "
            "choose another --out, or delete it"
        )
    report(f"{out} is already complete")
    if finished.version == 1:
        report(
            "an earlier version made it, which trained on near copies of validation text and on "
            "every split of a data set; for new runs, make it again with another --out"
        )
    return finished


def _by_split(
    found: list[Source], report: Callable[[str], None]
) -> tuple[list[Source], list[Source]]:
    """The sources to train on, and the validation split if all of them are a train split."""
    train = [source for source in found if source.role in ("text", "train")]
    for role in ("validation", "test", "other"):
        names = [source.name for source in found if source.role == role]
        _report_left_out(f"of training the data set's {role} files", names, report)
    empty = [source.name for source in train if source.files and not source.disk_bytes()]
    _report_left_out("empty files", empty, report)
    if any(source.role == "text" for source in train):
        return train, []
    return train, [source for source in found if source.role == "validation"]


def _count_chars(train: list[Source], tokenizer: "Tokenizer | None") -> int:
    text = chain.from_iterable(source.read() for source in train)
    limit = SIZE_OF_LARGE_CORPUS if tokenizer else SMALL_CORPUS
    if not (chars := sum(piece.size for piece in up_to(limit, text))):
        raise UserError("the sources hold no text")
    return chars


def _given_validation(
    given: list[Source], own: list[Source], corpus_chars: int, report: Callable[[str], None]
) -> list[Piece]:
    """All of what the user gave, or else the start of the data set's own validation split."""
    if not given:
        heads = (up_to(MAX_CHARS / len(own), passages(each.read(), corpus_chars)) for each in own)
        if pieces := list(chain.from_iterable(heads)):
            report("taking the validation text from the data set's validation files")
        return pieces
    given = [source for source in given if source.role in ("text", "validation")]
    text = chain.from_iterable(passages(source.read(), corpus_chars) for source in given)
    pieces = list(up_to(MAX_GIVEN_VALIDATION_CHARS, text))
    if not 0 < sum(piece.size for piece in pieces) < MAX_GIVEN_VALIDATION_CHARS:
        raise UserError(
            "--validation must hold some text that is no train or test split, "
            f"and under {MAX_GIVEN_VALIDATION_CHARS:,} characters"
        )
    return pieces


def _pieces_left(
    train: list[Source], progress: Progress, hub_chars: float = math.inf
) -> Iterator[Piece]:
    """Goes on from `progress`, and moves it along."""
    for index in range(progress.source, len(train)):
        source, skip = train[index], progress.pieces if index == progress.source else 0
        pieces = passages(source.read(), progress.corpus_chars)
        if not source.files:
            pieces = up_to(hub_chars, pieces)
        for count, piece in enumerate(islice(pieces, skip, None), skip + 1):
            progress.source, progress.pieces = index, count
            yield piece


def _hold_out(train: list[Source], progress: Progress, journal: Journal) -> list[Piece]:
    if progress.stage != "tokenising":
        hub_shards = max(1, sum(not source.files for source in train))
        for piece in _pieces_left(train, progress, HUB_SAMPLE_CHARS / hub_shards):
            progress.holdout.offer(piece)
            if journal.is_due():
                journal.save_and_report(progress, len(train))
    return progress.holdout.finish()


def _train_tokenizer(
    train: list[Source],
    chars: int,
    vocab: int | None,
    clean: Cleaner,
    report: Callable[[str], None],
) -> "Tokenizer":
    vocab = vocab or _default_vocab(chars, train)
    report(f"training a tokenizer of {vocab:,} tokens")
    sample = batches(passages(_tokenizer_sample(train, chars), chars))
    texts = (text for batch in sample for piece in clean(batch)[0] for text in piece.texts)
    tokenizer = train_bpe(texts, vocab)
    if (size := tokenizer.get_vocab_size()) < vocab:
        report(f"the text has only enough for a vocabulary of {size:,}")
    return tokenizer


def _default_vocab(chars: int, train: list[Source]) -> int:
    """Small text trains small models, whose parameters a usual vocabulary would use up."""
    if chars < SMALL_CORPUS:
        return 512
    on_disk = all(source.files for source in train)
    return 8192 if on_disk and sum(map(Source.disk_bytes, train)) < LARGE_CORPUS else 32_768


def _tokenizer_sample(train: list[Source], chars: int) -> Iterator[Piece]:
    """Text from all over the corpus."""
    if chars < TOKENIZER_SAMPLE_CHARS:
        return chain.from_iterable(source.read() for source in train)
    sizes = [source.disk_bytes() if source.files else LARGE_CORPUS for source in train]
    share = TOKENIZER_SAMPLE_CHARS / sum(sizes)
    # Ordered by a hash, so that a million small files are sampled from end to end.
    shuffled = sorted(range(len(train)), key=digest)
    heads = (up_to(max(share * sizes[i], 1 << 20), train[i].read()) for i in shuffled)
    return up_to(TOKENIZER_SAMPLE_CHARS, chain.from_iterable(heads))


def _tokenise(
    out: Path,
    train: list[Source],
    validation: list[Piece],
    pairs: bool,
    clean: Cleaner,
    progress: Progress,
    journal: Journal,
) -> TokenSet:
    tokenizer, vocabulary = load_tokenizer(out), read_vocabulary(out / TOKENIZER)
    with SplitWriter(
        out / "train", tokenizer, vocabulary, pairs, progress.written, clean
    ) as writer:
        for batch in batches(_pieces_left(train, progress)):
            writer.add(batch)
            if journal.is_due():
                progress.written = writer.flush()
                journal.save_and_report(progress, len(train))
        written = writer.flush()
    if not written.tokens:
        raise UserError(
            "no text is left to train on once validation text is set aside; add more"
            + (", or give --keep-near-copies" if written.removed.characters else "")
        )
    if written.tokens > SCANNED_TOKENS:
        shard = Shard(out / "train.bin", narrowest_dtype(vocabulary.size), 0, written.tokens)
        write_span_index(TokenStream([shard], vocabulary.size), out / SPANS)

    with SplitWriter(out / "validation", tokenizer, vocabulary, pairs, Written()) as writer:
        # An end token comes first, so that the first token of text is predicted too.
        for batch in batches(validation if pairs else [Piece(("",)), *validation]):
            writer.add(batch)
        validation_tokens = writer.flush().tokens
    predicted = ([piece.texts[-1] for piece in batch] for batch in batches(validation))
    lossless = all(is_lossless(tokenizer, texts) for texts in predicted)
    return TokenSet(
        name=out.name,
        kind="pairs" if pairs else "text",
        vocab_size=vocabulary.size,
        train_tokens=written.tokens,
        train_documents=written.documents,
        train_checksum=written.checksum,
        validation_tokens=validation_tokens,
        validation_documents=len(validation),
        validation_bytes=sum(len(piece.texts[-1].encode()) for piece in validation),
        validation_digest=digest([validation, None if lossless else vocabulary.identity]),
        duplicates_removed=written.removed.copies,
        near_copies_removed=written.removed.near_copies,
        passages_removed=written.removed.passages,
        characters_removed=written.removed.characters,
        request=progress.request,
    )
