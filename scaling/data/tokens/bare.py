"""Ids with no header. Any bytes can be read as such, so what else they may be is ruled out."""

import re
from pathlib import Path

import numpy as np

from scaling.data.tokens.shards import Shard
from scaling_base.errors import UserError

_LFS_POINTER = b"version https://git-lfs"
_LFS_POINTER_BYTES = 1024
_SAMPLE_BYTES = 4096
_WIDEST = 8
_SAVE_BARE = "save its ids with numpy.save"
_OTHER_FORMATS = {
    rb"LITPKDS": ("a LITPKDS chunk from litgpt or TinyLlama, which is not read", _SAVE_BARE),
    rb"PK\x03\x04..\0|PK\x03\x04..\x08": ("a zip archive, as from torch.save", _SAVE_BARE),
    rb"\x80\x02\x8a\x0a|\x80[\x04\x05]\x95...\0\0\0\0\0|\x80[\2\3]cnumpy": ("a pickle", _SAVE_BARE),
    rb"\x89HDF": ("an HDF5 file", _SAVE_BARE),
    rb"PAR1\x15": ("a Parquet file", _SAVE_BARE),
    rb"ARROW1|\xff\xff\xff\xff..\0\0\x10\0\0\0": ("an Arrow file", "end its name in .arrow"),
    rb'....\0\0\0\0\{"': ("a safetensors file", _SAVE_BARE),
    rb"\x1f\x8b\x08[\0\x08]|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY": ("compressed", "decompress it"),
    rb"MMIDIDX": ("a Megatron index", "name the .bin that it belongs to"),
    rb"(?i:\s*<(!doctype|html|\?xml))": ("a web page, from a failed download", "download it again"),
}


def refuse_lfs_pointer(path: Path) -> None:
    if path.stat().st_size < _LFS_POINTER_BYTES and _LFS_POINTER in path.read_bytes()[:32]:
        raise UserError(f"{path} is a Git LFS pointer, and not the file itself; run git lfs pull")


def bare_shard(path: Path, dtype: np.dtype) -> Shard:
    size = path.stat().st_size
    raw = Shard(path, np.dtype("u1"), 0, size)
    starts = {max(0, size - _SAMPLE_BYTES) * half // 2 // _WIDEST * _WIDEST for half in range(3)}
    samples = [raw.read(start, _SAMPLE_BYTES) for start in sorted(starts)]
    for signature, (kind, fix) in _OTHER_FORMATS.items():
        if re.match(signature, samples[0].tobytes(), re.DOTALL):
            raise UserError(f"{path} is {kind}; {fix}")
    if re.fullmatch(r"chunk-\d+-\d+(\.\w+)?\.bin", path.name):
        raise UserError(f"{path} is a chunk from litdata, which is not read; {_SAVE_BARE}")

    rows = np.concatenate([each[: len(each) // _WIDEST * _WIDEST] for each in samples])
    width = _apparent_width(rows.reshape(-1, _WIDEST), dtype.itemsize)
    if width != dtype.itemsize:
        raise UserError(
            f"{path} is read at the wrong width: its bytes are not those of {dtype.name} ids; "
            + {
                1: "if it is text, run scaling data on it, and for ids set dtype: uint8",
                8: "set dtype: int64",
            }.get(width, f"set dtype: uint{8 * width}")
        )
    if size % width:
        raise UserError(
            f"{path} is truncated, or of another width: its {size:,} bytes are no whole "
            f"number of {dtype.name} tokens; copy it again, or set dtype"
        )
    return Shard(path, dtype, 0, size // width)


def _apparent_width(rows: np.ndarray, assumed: int) -> int:
    """From a file's bytes, [rows, 8]. Columns that are an id's width apart look alike."""
    rows = rows[rows.any(1)]
    if len(rows) < 32:
        return assumed
    # The upper bytes of an id are mostly zero, and its lowest is not.
    zeros = (rows == 0).mean(0)
    for half in (4, 2, 1):
        if half >= assumed and abs(zeros[:half] - zeros[half : 2 * half]).max() > 0.4:
            return 2 * half
    # Ids of one byte, and text, have the same few values at even and odd places.
    even, odd = (np.bincount(rows[:, side::2].ravel(), minlength=256) for side in (0, 1))
    is_alike = (even + odd)[even * odd > 0].sum() > 0.9 * rows.size
    return 1 if is_alike and 4 <= np.count_nonzero(even + odd) < 200 else assumed
