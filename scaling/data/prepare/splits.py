"""Tells the splits of a downloaded data set apart by their names, as Hugging Face does.

A word such as "test" also turns up in the names of ordinary files, so it is believed only beside
a train split of the same name, or where it is the whole name.
"""

import re
from collections import defaultdict
from pathlib import Path
from typing import Literal, NamedTuple

from scaling.data.prepare.formats import file_format, holds_records

Role = Literal["text", "train", "validation", "test", "other"]
"""`text` is outside any data set's splits, and `other` is a data set's file that is no split."""

_WORDS: dict[str, Role] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_SPLIT_WORD = re.compile(f"(?<![a-z])({'|'.join(_WORDS)})(?:set)?(?![a-z])")
_SHARD_NUMBER = re.compile(r"(?:[-_.\d]|of)*")
_CARD = re.compile(r"(readme|licen[cs]e|copying|citation|changelog|notice|\w*sums)(\..*)?")
_CODE_AND_NOTES = {
    *(".py", ".ipynb", ".sh", ".js", ".ts", ".c", ".cpp", ".h", ".rs", ".go", ".java", ".lua"),
    *(".md", ".rst", ".html", ".yaml", ".yml", ".toml", ".cfg", ".log"),
}

_Place = tuple[tuple[str, ...], Path]
"""A file, after the parts of its path from the folder in hand."""


class _SplitName(NamedTuple):
    role: Role
    prefix: str
    """What comes before the split's word, as `wiki.` does in `wiki.test.raw`."""
    is_whole_name: bool


def roles_of(files: list[Path], top: Path) -> dict[Path, Role]:
    """For the files that were found under `top`, or through links in it. Most have none."""
    places = [
        (file.parts[len(top.parts) :] if file.is_relative_to(top) else file.parts, file)
        for file in files
        if file != top
    ]
    roles = _roles_in_folder(top.name, places, is_top=True)
    if any(roles.get(file, "text") in ("text", "train") for file in files):
        return roles
    # With nothing else to read, the user has asked for that very split.
    return {file: role for file, role in roles.items() if role == "other"}


def _roles_in_folder(folder: str, places: list[_Place], is_top: bool) -> dict[Path, Role]:
    entries: dict[str, list[_Place]] = defaultdict(list)
    for parts, file in places:
        entries[parts[0]].append((parts[1:], file))
    cards = {name for name in entries if is_card(name, folder) and not entries[name][0][0]}
    named = {name: split for name in entries if (split := _split_name(name, entries[name]))}
    if len(named) + len(cards) < len(entries):  # It may be a program's train.py and test.py.
        named = {name: split for name, split in named.items() if _is_data(entries[name])}
    trained = {split.prefix for split in named.values() if split.role == "train"}
    is_data_set = any(split.role != "train" and split.prefix in trained for split in named.values())

    roles: dict[Path, Role] = {}
    for name, within in entries.items():
        split, (rest, file) = named.get(name), within[0]
        if is_data_set:
            roles |= {file: split.role if split else "other" for _, file in within}
        elif rest:
            roles |= _roles_in_folder(name, within, is_top=False)
        elif split and split.is_whole_name and (is_top or holds_records(file)):
            roles[file] = split.role
    if cards and (roles or any(holds_records(file) for _, file in places)):
        roles |= {entries[name][0][1]: "other" for name in cards}
    return roles


def _split_name(name: str, within: list[_Place]) -> _SplitName | None:
    name, is_folder = name.lower(), bool(within[0][0])
    words = list(_SPLIT_WORD.finditer(name))
    if not words or (is_folder and len(words) > 1):
        return None
    word, stem = words[-1], name.partition(".")[0]
    is_whole_name = not word.start() and bool(_SHARD_NUMBER.fullmatch(stem[word.end() :]))
    return _SplitName(_WORDS[word[1]], re.sub(r"\d", "", name[: word.start()]), is_whole_name)


def is_card(name: str, folder: str) -> bool:
    """A data set's description, its licence, or the script that loads it."""
    return bool(_CARD.fullmatch(name.lower())) or name == f"{folder}.py"


def _is_data(within: list[_Place]) -> bool:
    return 2 * sum(file_format(file) in _CODE_AND_NOTES for _, file in within) < len(within)
