"""A reader for each trainer's log files."""

import json
import math
import re
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from scaling_base.errors import UserError, require
from scaling_laws.tables.columns import candidates
from scaling_laws.tables.files import flat, read_cells, read_json_text, with_distinct_names
from scaling_laws.tables.logs.run_log import RunLog
from scaling_laws.tables.numbers import numbers
from scaling_laws.tables.options import TableOptions
from scaling_laws.tables.states import NEAR_THE_END

# The weights that transformers leaves out of `total_flos`: those of nn.Embedding modules.
_EMBEDDING = re.compile(
    r"(^|\.)(embed_tokens|embed_positions|embed_in|wte|wpe|shared|\w*embeddings)\.weight$"
)
_RECORD_FRAME_BYTES = 16


def read_settings(path: Path) -> dict[str, Any]:
    """A JSON or YAML file of a run's settings. The Python objects in Lightning's stay text."""
    text = path.read_text(encoding="utf-8-sig")
    content = json.loads(text) if path.suffix == ".json" else yaml.load(text, yaml.BaseLoader)
    settings = flat(content) if isinstance(content, dict) else {}
    return {name: value for name, value in settings.items() if not isinstance(value, list)}


def is_trainer_state(path: Path) -> bool:
    if path.suffix.lower() != ".json" or not path.is_file():
        return False
    with path.open("rb") as file:
        return path.name == "trainer_state.json" or b'"log_history"' in file.read(4096)


def read_trainer_state(path: Path) -> RunLog:
    """transformers' state, with the final evaluation and the weights that lie beside it."""
    state, log = json.loads(read_json_text(path)), RunLog(state="finished")
    history, end, planned = state["log_history"], state["global_step"], state.get("max_steps", 0)
    if end < NEAR_THE_END * planned:
        log.state = f"stopped at {end / planned:.0%} of its plan"
    totals = {name: state.get(name) for name in ("num_input_tokens_seen", "total_flos")}
    scores: dict[str, Any] = {}
    for results in (path.with_name(f"{kind}_results.json") for kind in ("all", "eval")):
        if results.is_file():
            scores |= {key: value for key, value in read_settings(results).items() if "eval" in key}
    for entry in (*history, {"step": end} | scores | totals):
        for name, value in entry.items():
            if isinstance(value, int | float) and name != "step":
                log.add(name, entry["step"], value)
    if weights := _weights(path.parent):
        counted = sum(size for name, size in weights.items() if not _EMBEDDING.search(name))
        log.settings = {"params_nonembedding": counted, "params_total": sum(weights.values())}
        if totals["total_flos"] and not totals["num_input_tokens_seen"]:
            log.add("num_input_tokens_seen", end, totals["total_flos"] / (6 * counted))
    return _from_transformers(log)


def _from_transformers(log: RunLog) -> RunLog:
    """Drops `train_loss`, which is the mean over the whole run, and the 0 of untracked amounts."""
    for name in ("train_loss", "train/train_loss"):
        log.series.pop(name, None)
    for name in [*candidates(list(log.series), "tokens"), *candidates(list(log.series), "flops")]:
        log.series[name] = [(step, value) for step, value in log.series[name] if value]
        if not log.series[name]:
            del log.series[name]
    return log


def _weights(folder: Path) -> dict[str, int]:
    """The size of each saved tensor, from the headers alone; nothing if one is not whole."""
    sizes: dict[str, int] = {}
    for path in folder.glob("model*.safetensors"):
        with path.open("rb") as file:
            length = int.from_bytes(file.read(8), "little")
            if not 0 < length < path.stat().st_size:
                return {}
            header = json.loads(file.read(length))
        header.pop("__metadata__", None)
        sizes |= {name: math.prod(tensor["shape"]) for name, tensor in header.items()}
    return sizes


def read_metrics(path: Path) -> RunLog:
    """Lightning's CSV file, in which a row holds only what was logged together."""
    log = RunLog()
    if not path.stat().st_size:
        return log
    cells = with_distinct_names(read_cells(path, TableOptions()))
    found, *fixed = (candidates(list(cells.columns), role) for role in ("step", "run", "params"))
    if not found or any(len({*cells[name]} - {""}) > 1 for name in chain(*fixed)):
        raise UserError("is not the log of one run by step; if it is a table, give the file itself")
    steps = numbers(cells[found[0]], ".")[0]
    for name in cells.columns.drop(found[0]):
        values, text = numbers(cells[name], ".")
        for row in np.flatnonzero((cells[name] != "") & np.isfinite(steps)) if not text else ():
            log.add(name, steps[row], values[row])
    return log


def read_events(path: Path) -> RunLog:
    """The scalars and hyperparameters of one TensorBoard file."""
    require("tensorboard", "tensorboard")
    from tensorboard.backend.event_processing.event_file_loader import RawEventFileLoader
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.plugins.hparams import metadata
    from tensorboard.util.tensor_util import make_ndarray

    log, unread, tensors, is_transformers = RunLog(), path.stat().st_size, set(), False
    for record in RawEventFileLoader(str(path)).Load():
        unread -= len(record) + _RECORD_FRAME_BYTES
        event = Event.FromString(record)
        for value in event.summary.value:
            tag, plugin = value.tag, value.metadata.plugin_data
            # Megatron logs each scalar again, with samples or tokens in place of the step.
            if " vs " in tag:
                continue
            if value.HasField("simple_value"):
                log.add(tag, event.step, value.simple_value)
            elif plugin.plugin_name == "scalars" or tag in tensors:
                tensors.add(tag)
                log.add(tag, event.step, make_ndarray(value.tensor).item())
            elif tag == metadata.SESSION_START_INFO_TAG:
                start = metadata.parse_session_start_info_plugin_data(plugin.content)
                log.settings |= {
                    name: getattr(setting, setting.WhichOneof("kind"))
                    for name, setting in start.hparams.items()
                }
            is_transformers |= tag == "model_config/text_summary"
    if unread:
        log.state = "its event file is cut short"
    elif is_transformers:
        log.state = "finished" if "train/total_flos" in log.series else "its log has no end"
    return _from_transformers(log) if is_transformers else log
