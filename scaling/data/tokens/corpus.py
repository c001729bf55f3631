"""From a sweep's data settings to checked streams of training and validation tokens."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from scaling.data.tokens.foreign import (
    find_token_files,
    foreign_vocabulary,
    read_shards,
    split_by_name,
)
from scaling.data.tokens.padding import without_end_padding, without_padding
from scaling.data.tokens.shards import Shard, TokenStream, expect_size, narrowest_dtype
from scaling.data.tokens.token_set import (
    LENGTH_DTYPE,
    MANIFEST,
    PROGRESS,
    TOKENIZER,
    TokenSet,
    read_stored,
)
from scaling.data.tokens.vocabulary import Vocabulary, read_vocabulary
from scaling.spec.data import DataSettings
from scaling.spec.record import digest
from scaling_base.errors import UserError

FOREIGN_VALIDATION_TOKENS = 1 << 21
_HELD_OUT_SHARDS = 32


@dataclass(frozen=True)
class Split:
    """Training or validation tokens."""

    stream: TokenStream
    vocabulary: Vocabulary
    content: str
    """A digest of the tokens."""
    pair_lengths: np.ndarray | None = None
    """[pairs, 2], for sentence pairs."""
    text: str | None = None
    """A digest of the text, where these are the tokens of all of a known text."""
    text_bytes: int | None = None
    name: str = "tokens"
    """One that stays the same when its files are moved."""
    origin: Path = Path()
    """The path in the settings that it came from. A blend has none."""


@dataclass(frozen=True)
class Corpus:
    name: str
    vocabulary: Vocabulary
    train: list[Split]
    weights: list[float]
    validation: dict[str, Split]

    @property
    def is_pairs(self) -> bool:
        return self.train[0].pair_lengths is not None

    @property
    def label(self) -> str:
        names = "+".join(split.name for split in self.train)
        return f"{names}@{self.content[:6]}"

    @property
    def content(self) -> str:
        """A digest of the training tokens and their weights."""
        weights = [round(weight, 12) for weight in self.weights]
        return digest([[split.content for split in self.train], weights])


def open_corpus(settings: DataSettings) -> Corpus:
    entries = [(part.path, part.weight) for part in settings.mixture]
    if settings.path:
        entries = [(settings.path, 1.0)]
    paths = [path for path, _ in entries]
    if len(set(paths)) < len(paths):
        raise UserError("data.mixture: a path is named twice, so its tokens would repeat")

    with _blaming("data.validation"):
        named = {
            entry.path: replace(_open_validation(entry.path, settings), origin=entry.path)
            for entry in settings.validation
            if entry.path not in paths
        }
    scored_files = {file for split in named.values() for file in split.stream.paths}
    train, own = {}, {}
    with _blaming("data" if settings.path else "data.mixture"):
        for path in paths:
            scored = not settings.validation or any(e.path == path for e in settings.validation)
            splits = _open_source(path, settings, scored, scored_files)
            train[path], own[path] = (replace(split, origin=path) for split in splits)
        vocabulary = _shared_vocabulary(train | named)
        if settings.mixture and train[paths[0]].pair_lengths is not None:
            raise UserError("sentence pairs cannot be mixed; give scaling data all their files")
        files = [file for split in train.values() for file in split.stream.paths]
        if len(set(files)) < len(files):
            raise UserError("two of its paths name the same file, so its tokens would repeat")

    # Sorted by content, so that neither names nor the order of writing decide a loss.
    entries.sort(key=lambda entry: (train[entry[0]].content, entry[1]))
    weights = [weight / sum(weight for _, weight in entries) for _, weight in entries]
    if settings.validation:
        validation = {entry.name: (own | named)[entry.path] for entry in settings.validation}
    elif settings.mixture:
        validation = {"validation": _blend([own[path] for path, _ in entries], weights, settings)}
        for path in paths:
            validation[str(path) if path.name in validation else path.name] = own[path]
    else:
        validation = {"validation": own[paths[0]]}
    return Corpus(
        "+".join(path.name for path in paths),
        vocabulary,
        [train[path] for path, _ in entries],
        weights,
        {name: _first(split, settings.validation_tokens) for name, split in validation.items()},
    )


@contextmanager
def _blaming(field: str) -> Iterator[None]:
    try:
        yield
    except (UserError, OSError) as error:
        raise UserError(f"{field}: {error}") from None


def _is_token_set(path: Path) -> bool:
    if (path / MANIFEST).exists():
        return True
    if (path / PROGRESS).exists():
        raise UserError(f"{path} is unfinished; run the same scaling data command to resume it")
    return False


def _open_source(
    path: Path, settings: DataSettings, scored: bool, scored_files: set[Path]
) -> tuple[Split, Split]:
    if _is_token_set(path):
        own = _own_split(path, "train")
        size = own.vocabulary.size
        if settings.vocab_size not in (None, size):
            raise UserError(f"{path} has a vocabulary of {size:,}; remove vocab_size")
        return own, _own_split(path, "validation")
    files = find_token_files(path)
    vocabulary = foreign_vocabulary(files[0], settings)
    train_files, validation_files = split_by_name(files, settings.trim)
    train = _shards([f for f in train_files if f not in scored_files], vocabulary, settings)
    if not train:
        raise UserError(f"{path} holds only validation or test files, and nothing to train on")
    if settings.trim:
        train = without_end_padding(train)
    validation = _shards(validation_files, vocabulary, settings)
    # Even where they are not scored, so that naming a validation set changes no training.
    if not validation and (scored or (settings.hold_out and scored_files.isdisjoint(files))):
        train, validation = _hold_out_ends(train)
    return _checked(train, vocabulary), _foreign_validation(validation, vocabulary, settings)


def _open_validation(path: Path, settings: DataSettings) -> Split:
    if _is_token_set(path):
        return _own_split(path, "validation")
    files = find_token_files(path)
    vocabulary = foreign_vocabulary(files[0], settings)
    shards = _shards(split_by_name(files, settings.trim)[1] or files, vocabulary, settings)
    return _foreign_validation(shards, vocabulary, settings)


def _own_split(folder: Path, split: str) -> Split:
    manifest = read_stored(folder / MANIFEST, TokenSet)
    vocabulary = read_vocabulary(folder / TOKENIZER)
    if vocabulary.size != manifest.vocab_size:
        raise UserError(f"{folder / TOKENIZER} is not the tokenizer that made {folder}")
    tokens = getattr(manifest, f"{split}_tokens")
    shard = Shard(folder / f"{split}.bin", narrowest_dtype(vocabulary.size), 0, tokens)
    expect_size(shard.path, tokens * shard.dtype.itemsize, MANIFEST)
    opened = _checked([shard], vocabulary)
    if manifest.kind == "pairs":
        path = folder / f"{split}.lengths"
        expect_size(path, 8 * getattr(manifest, f"{split}_documents"), MANIFEST)
        lengths = np.fromfile(path, LENGTH_DTYPE).reshape(-1, 2)
        if lengths.sum() != tokens:
            raise UserError(f"{path} is damaged; make the token set again with scaling data")
        opened = replace(opened, pair_lengths=lengths)
    if split == "train":
        content = digest([opened.content, manifest.train_checksum])
        return replace(opened, content=content, name=manifest.name)
    return replace(opened, text=manifest.validation_digest, text_bytes=manifest.validation_bytes)


def _shards(files: list[Path], vocabulary: Vocabulary, settings: DataSettings) -> list[Shard]:
    return [shard for file in files for shard in read_shards(file, vocabulary.size, settings.dtype)]


def _checked(shards: list[Shard], vocabulary: Vocabulary) -> Split:
    stream = TokenStream(shards, vocabulary.size)
    return Split(stream, vocabulary, stream.check())


def _foreign_validation(
    shards: list[Shard], vocabulary: Vocabulary, settings: DataSettings
) -> Split:
    # One more than is scored, since the first token is only ever an input.
    wanted = (settings.validation_tokens or FOREIGN_VALIDATION_TOKENS) + 1
    # Padding is looked for in the same tokens, however few are wanted.
    searched = max(wanted, FOREIGN_VALIDATION_TOKENS + 1)
    head = TokenStream(without_end_padding(shards), vocabulary.size).head(searched)
    text = TokenStream(without_padding(head.shards, vocabulary), vocabulary.size)
    return _checked(list(text.head(wanted).shards), vocabulary)


def _hold_out_ends(shards: list[Shard]) -> tuple[list[Shard], list[Shard]]:
    """Validation tokens for files that come with none: the ends of shards, evenly spaced."""
    total = sum(shard.tokens for shard in shards)
    wanted = min(max(total // 200, 1 << 15), total // 20, FOREIGN_VALIDATION_TOKENS)
    chosen = range(0, len(shards), -(-len(shards) // _HELD_OUT_SHARDS))
    available = max(1, sum(shards[index].tokens for index in chosen))
    train, validation = list(shards), []
    for index in chosen:
        shard = shards[index]
        cut = shard.tokens - min(shard.tokens, shard.tokens * wanted // available)
        train[index] = shard.part(0, cut)
        validation.append(shard.part(cut, shard.tokens))
    return train, validation


def _shared_vocabulary(splits: dict[Path, Split]) -> Vocabulary:
    first_path, first = max(splits.items(), key=lambda item: bool(item[1].vocabulary.identity))
    for path, split in splits.items():
        if (split.pair_lengths is None) != (first.pair_lengths is None):
            raise UserError(f"of {first_path} and {path}, only one holds sentence pairs")
        ours, theirs = first.vocabulary, split.vocabulary
        if ours.size != theirs.size or theirs.identity not in (None, ours.identity):
            raise UserError(
                f"{first_path} and {path} have different tokenizers (of {ours.size:,} and "
                f"{theirs.size:,} tokens); make one with scaling data --tokenizer THE_OTHER"
            )
    return first.vocabulary


def _blend(splits: list[Split], weights: list[float], settings: DataSettings) -> Split:
    """As many validation tokens as there are in the mixture's own proportions."""
    parts = list(zip(splits, weights, strict=True))
    total = min(split.stream.tokens / weight for split, weight in parts)
    total = min(total, settings.validation_tokens or FOREIGN_VALIDATION_TOKENS)
    heads = [split.stream.head(round(total * weight)) for split, weight in parts]
    return _checked([shard for head in heads for shard in head.shards], splits[0].vocabulary)


def _first(split: Split, tokens: int | None) -> Split:
    if tokens is None or tokens + 1 >= split.stream.tokens:
        return split
    kept, lengths = tokens + 1, split.pair_lengths
    if lengths is not None:
        lengths = lengths[: max(1, np.searchsorted(lengths.sum(1).cumsum(), tokens, "right"))]
        kept = int(lengths.sum())
    stream = split.stream.head(kept)
    return Split(stream, split.vocabulary, stream.check(), lengths, origin=split.origin)
