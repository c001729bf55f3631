"""The user's code: which files it consists of, and their fingerprints."""

import hashlib
import os
from collections.abc import Iterator, Sequence
from importlib import invalidate_caches
from importlib.util import find_spec
from pathlib import Path

from scaling.spec.record import digest
from scaling_base.errors import UserError

MAX_CODE_BYTES = 100_000_000


def source_of(module: str) -> Path:
    """The file, or the top-level package's folder, that holds a module. Imports nothing."""
    invalidate_caches()
    found = find_spec(module.partition(".")[0])
    if found and found.submodule_search_locations:
        return Path(next(iter(found.submodule_search_locations)))
    if found and found.has_location and found.origin:
        return Path(found.origin)
    raise UserError(
        f"model.custom: there is no module {module!r}; put it beside the sweep file, or install it"
    )


def files_under(paths: Sequence[Path]) -> Iterator[tuple[Path, Path]]:
    """Each file to freeze, and its place in the frozen copy."""
    size = 0
    for path in paths:
        for file in sorted(_code_in(path)) if path.is_dir() else [path]:
            if file.is_file():
                size += file.stat().st_size
                if size > MAX_CODE_BYTES:
                    raise UserError(
                        f"code: {path} is over {MAX_CODE_BYTES // 10**6} MB; name only the code"
                    )
                yield file, file.relative_to(path.parent)


def _code_in(folder: Path) -> Iterator[Path]:
    """Hidden files, sweep folders and virtual environments are passed over."""
    for path in folder.iterdir():
        if path.name.startswith((".", "__pycache__")):
            continue
        if not path.is_dir():
            yield path
        elif os.access(path, os.R_OK | os.X_OK) and not (
            path.is_symlink() or (path / "pyvenv.cfg").exists() or _holds_a_sweep(path)
        ):
            yield from _code_in(path)


def _holds_a_sweep(folder: Path) -> bool:
    marker = folder / "sweep.json"
    return marker.is_file() and b'"format"' in marker.read_bytes()


def fingerprint_file(file: Path) -> str:
    return hashlib.sha256(file.read_bytes()).hexdigest()[:16]


def fingerprint_files(paths: Sequence[Path], words: Sequence[str] = (), suffix: str = "") -> str:
    """Covers the name and content of every file that ends in `suffix`."""
    checksum = hashlib.sha256(repr(list(words)).encode())
    for file, place in files_under(paths):
        if file.name.endswith(suffix):
            checksum.update(bytes(place) + hashlib.sha256(file.read_bytes()).digest())
    return checksum.hexdigest()[:16]


def fingerprint_imports(paths: Sequence[Path], home: Path, copy: Path | None = None) -> str:
    """Of the `code` that a custom model may import, or of its frozen `copy`.

    Notes and plots gather in the sweep file's `home`, so only Python files count there.
    """
    return digest(
        sorted(
            fingerprint_files(
                [copy / path.name if copy else path],
                suffix=".py" if home.is_relative_to(path) else "",
            )
            for path in paths
        )
    )


def fingerprint_module(source: Path) -> str:
    files = sorted(source.rglob("*.py")) if source.is_dir() else [source]
    return hashlib.sha256(b"\0".join(file.read_bytes() for file in files)).hexdigest()[:16]
