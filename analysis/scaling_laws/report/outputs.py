"""Files that we make again on request, and so may replace."""

from pathlib import Path

from scaling_base.errors import UserError
from scaling_base.files import replacing
from scaling_laws.wording import MARK

_LARGEST_BYTES = 500_000_000


def require_replaceable(path: Path) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a folder; give a file's name")
    if not path.exists() or not path.stat().st_size:
        return
    if path.stat().st_size > _LARGEST_BYTES or MARK.encode() not in path.read_bytes():
        raise UserError(f"{path} exists and is not one of ours; choose another name, or remove it")


def write_output(path: Path, content: bytes) -> Path:
    """`content` holds `MARK`, by which the next write knows it."""
    require_replaceable(path)
    with replacing(path) as scratch:
        scratch.write_bytes(content)
    return path
