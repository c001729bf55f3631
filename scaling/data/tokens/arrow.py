"""Arrow files, as `save_to_disk` of the datasets library writes them."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from scaling.data.tokens.shards import Shard
from scaling_base.errors import UserError

_ID_COLUMNS = ("input_ids", "tokens", "token_ids", "ids")


def is_cache(path: Path) -> bool:
    """The datasets library keeps what `map` computed beside the data."""
    return path.match("cache-*.arrow")


def record_batches(file: Any) -> Iterator[Any]:
    """From an open file of pyarrow's, in the stream format or the random-access one."""
    import pyarrow.ipc

    is_random_access = file.read(6) == b"ARROW1"
    file.seek(0)
    if is_random_access:
        reader = pyarrow.ipc.open_file(file)
        return map(reader.get_batch, range(reader.num_record_batches))
    return pyarrow.ipc.open_stream(file)


def arrow_shards(path: Path) -> list[Shard]:
    """Each batch of rows holds its ids end to end, so they are read in place."""
    import pyarrow

    try:
        with pyarrow.memory_map(str(path)) as file:
            whole = file.read_buffer()
            batches = record_batches(pyarrow.BufferReader(whole))
            return [_shard(path, _ids(path, batch), whole) for batch in batches if len(batch)]
    except (pyarrow.ArrowException, OSError) as error:
        raise UserError(f"{path} is truncated or damaged ({error}); copy it again") from None


def _ids(path: Path, batch: Any) -> Any:
    import pyarrow

    for name in filter(batch.schema.names.__contains__, _ID_COLUMNS):
        ids = batch[name]
        while hasattr(ids.type, "value_field"):
            ids = ids.flatten()
        if pyarrow.types.is_integer(ids.type) and not ids.null_count:
            return ids
    raise UserError(
        f"{path} has no column of token ids, such as input_ids; "
        f"if it holds text, run scaling data {path.parent} --out DIR and name DIR here"
    )


def _shard(path: Path, ids: Any, whole: Any) -> Shard:
    dtype = np.dtype(str(ids.type))
    if not len(ids):
        return Shard(path, dtype, 0, 0)
    offset = ids.buffers()[1].address - whole.address + ids.offset * dtype.itemsize
    if not 0 <= offset < whole.size:
        raise UserError(f"{path} is compressed; write it again with save_to_disk")
    return Shard(path, dtype, offset, len(ids))
