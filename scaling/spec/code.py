"""The user's code: which files it consists of, and their fingerprints."""

import hashlib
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
    """Each file to freeze, and its place in the frozen copy. Sweep folders are passed over."""
    size = 0
    for path in paths:
        markers = (file for file in path.glob("*/**/sweep.json") if file.is_file())
        sweeps = {file.parent for file in markers if b'"format"' in file.read_bytes()}
        for file in sorted(path.rglob("*")) if path.is_dir() else [path]:
            place = file.relative_to(path.parent)
            hidden = any(part.startswith((".", "__pycache__")) for part in place.parts[1:])
            if file.is_file() and not hidden and sweeps.isdisjoint(file.parents):
                size += file.stat().st_size
                if size > MAX_CODE_BYTES:
                    raise UserError(
                        f"code: {path} is over {MAX_CODE_BYTES // 10**6} MB; name only the code"
                    )
                yield file, place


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
