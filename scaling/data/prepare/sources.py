"""Where text comes from: files, folders, Hugging Face data sets and Python's own source."""

import glob
import os
import sysconfig
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from scaling.data.prepare.formats import (
    Piece,
    holds_documents,
    pick_fields,
    read_aligned,
    read_file,
)
from scaling.data.prepare.splits import Role, is_card, roles_of
from scaling.data.tokens.shards import narrowest_dtype
from scaling.data.tokens.token_set import MANIFEST, PROGRESS, TOKENIZER, TokenSet, read_stored
from scaling.data.tokens.tokenizer import load_tokenizer
from scaling.data.tokens.vocabulary import read_vocabulary
from scaling_base.errors import UserError, require
from scaling_base.files import user_path

BUILTIN = "builtin:python"
HUB_PREFIX = "hf:"


@dataclass(frozen=True)
class Source:
    name: str
    read: Callable[[], Iterator[Piece]]
    files: tuple[Path, ...] = ()
    role: Role = "text"

    def disk_bytes(self) -> int:
        return sum(file.stat().st_size for file in self.files)

    def stamp(self) -> list[Any]:
        """Changes when its files do."""
        return [self.name, self.disk_bytes(), [file.stat().st_mtime_ns for file in self.files]]


def standard_library_files() -> list[Path]:
    """The running Python's own source, without its tests: real text that needs no download."""
    skipped = {"test", "tests", "idle_test", "site-packages", "dist-packages", "__pycache__"}
    files = []
    for folder, folders, names in os.walk(sysconfig.get_path("stdlib")):
        folders[:] = set(folders) - skipped
        files += [Path(folder, name) for name in names if name.endswith(".py")]
    return sorted(files)


def find_sources(
    names: Sequence[str | Path], fields: Sequence[str]
) -> tuple[list[Source], list[Path]]:
    """The sources that `names` stand for, each once, and the files in folders that are none."""
    sources, skipped = [], []
    siblings: dict[Path, list[list[Path]]] = defaultdict(list)
    for name in map(str, names):
        if name.startswith(HUB_PREFIX):
            sources += _hub_sources(name, fields)
            continue
        matches = standard_library_files() if name == BUILTIN else _matches(name)
        files, others = _files_in(matches, fields)
        skipped += others
        roles = {} if name == BUILTIN else roles_of(files, Path(os.path.commonpath(matches)))
        sources += [
            Source(str(file), partial(read_file, file, fields), (file,), roles.get(file, "text"))
            for file in files
        ]
        if user_path(name).exists():
            siblings[matches[0].parent].append(files)
    # A shell hands over the parts of a data set one by one.
    named = {
        str(file): role
        for folder, parts in siblings.items()
        if len(parts) > 1
        for file, role in roles_of(list(chain(*parts)), folder).items()
        if role != "other" or is_card(file.name, folder.name)
    }
    unique = {source.name: source for source in sources}.values()
    return [replace(each, role=named.get(each.name, each.role)) for each in unique], skipped


def _files_in(matches: list[Path], fields: Sequence[str]) -> tuple[list[Path], list[Path]]:
    """Those to read, and those in folders that hold no documents."""
    files: list[Path] = []
    skipped: list[Path] = []
    for path in matches:
        for file in _walk(path, set()) if path.is_dir() else [path]:
            is_read = file == path or (file.is_file() and holds_documents(file, fields))
            (files if is_read else skipped).append(file)
    unread = [file for file in skipped if file.is_file()]
    if unread and all(is_card(file.name, "") for file in files):
        # The data is among the skipped files, and reading one says what is wrong with it.
        next(read_file(max(unread, key=lambda file: file.stat().st_size), fields), None)
    return files, skipped


def find_validation(names: Sequence[str | Path], fields: Sequence[str]) -> list[Source]:
    """As `find_sources`, but a token set stands for its validation text."""
    sources = []
    for name in names:
        if ((folder := user_path(name).resolve()) / MANIFEST).exists():
            sources.append(Source(str(folder), partial(_decoded, folder), (folder / MANIFEST,)))
        else:
            sources += find_sources([name], fields)[0]
    return list({source.name: source for source in sources}.values())


def _decoded(token_set: Path) -> Iterator[Piece]:
    manifest = read_stored(token_set / MANIFEST, TokenSet)
    if manifest.kind == "pairs":
        raise UserError(f"{token_set} holds sentence pairs; name their files as --validation")
    tokenizer = load_tokenizer(token_set)
    ids = np.fromfile(token_set / "validation.bin", narrowest_dtype(manifest.vocab_size))
    ends = np.flatnonzero(ids == read_vocabulary(token_set / TOKENIZER).end_of_text)
    for document in np.split(ids, ends):
        if text := tokenizer.decode(document[1:].tolist()):
            yield Piece((text,))


def find_aligned(names: Sequence[str | Path]) -> list[Source]:
    files = [path for name in names for path in _matches(str(name))]
    if len(files) % 2 or any(map(Path.is_dir, files)):
        raise UserError(
            "--pairs takes files two at a time, source then target, as in train.en train.de; "
            "for records, give --field twice instead"
        )
    sides = zip(files[::2], files[1::2], strict=True)
    return [Source(f"{a} {b}", partial(read_aligned, a, b), (a, b)) for a, b in sides]


def _matches(name: str) -> list[Path]:
    path = user_path(name)
    found = [str(path)] if path.exists() else glob.glob(str(path), recursive=True)  # noqa: PTH207
    if not found:
        raise UserError(
            f"{name} does not exist; a source is a file, a folder, {HUB_PREFIX}OWNER/NAME "
            f"or {BUILTIN}"
        )
    paths = [Path(each) for each in sorted(found)]
    if not all(path.is_file() or path.is_dir() for path in paths):
        raise UserError(f"{name} is not a regular file; a source is read more than once")
    # A link to a file keeps its name, whose suffix may tell what its target's does not.
    return [
        each.resolve() if each.is_dir() else each.parent.resolve() / each.name for each in paths
    ]


def _walk(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """All files but hidden ones and token sets, in a fixed order."""
    if folder in visited or (folder / MANIFEST).exists() or (folder / PROGRESS).exists():
        return
    visited.add(folder)
    for path in sorted(folder.iterdir()):
        if not path.name.startswith((".", "__pycache__")):
            yield from _walk(path.resolve(), visited) if path.is_dir() else [path]


def _hub_sources(name: str, fields: Sequence[str]) -> list[Source]:
    """`hf:OWNER/NAME[:CONFIG[:SPLIT]]`, by shard, so that resuming fetches only what is left."""
    require("train", "datasets")
    import datasets

    path, config, split, *_ = [*name.removeprefix(HUB_PREFIX).split(":", 2), "", ""]
    with _reading(name):
        rows = datasets.load_dataset(path, config or None, split=split or "train", streaming=True)
    shards = rows.num_shards

    def read(shard: int) -> Iterator[Piece]:
        where = f"{name}, shard {shard + 1}, row"
        with _reading(name):
            yield from pick_fields(enumerate(rows.shard(shards, shard), 1), fields, where)

    return [Source(f"{name} {shard}/{shards}", partial(read, shard)) for shard in range(shards)]


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # The libraries under datasets raise many kinds.
        raise UserError(f"{name} cannot be read: {error}") from None
