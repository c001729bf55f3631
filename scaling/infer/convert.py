"""Writing a run as a folder that transformers' `from_pretrained` loads."""

import json
from pathlib import Path
from typing import Any

from safetensors.torch import save_file
from tokenizers import AddedToken
from tokenizers.processors import TemplateProcessing
from torch import nn

from scaling.data.tokens.codec import MASK
from scaling.data.tokens.tokenizer import load_tokenizer
from scaling.infer.architectures import to_transformers
from scaling.infer.trained import Trained, load_run
from scaling.spec.architectures import find_architecture, special_tokens
from scaling.spec.model import ModelSpec
from scaling.sweep.store.folder import find_run
from scaling_base.errors import UserError
from scaling_base.files import replacing, write_atomically


def convert_run(path: Path, name: str | None, out: Path) -> tuple[str, str]:
    """Returns the run's name and that of its transformers class."""
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise UserError(f"{out} is not empty; give --out a new folder")
    find_architecture(find_run(path, name).spec.model)
    run = load_run(path, name)
    ids = special_tokens(run.spec, run.data)
    architecture = save_for_transformers(run.spec, run.model, ids, out)
    if run.tokenizer:
        _save_tokenizer(run, out)
    return run.name, architecture


def save_for_transformers(
    spec: ModelSpec, model: nn.Module, special_ids: dict[str, int | None], out: Path
) -> str:
    config, weights = to_transformers(spec, model.state_dict())
    with replacing(out / "model.safetensors") as scratch:
        save_file(weights, scratch, metadata={"format": "pt"})
    _write_json(out / "config.json", config | special_ids)
    return config["architectures"][0]


def _save_tokenizer(run: Trained, out: Path) -> None:
    """With the objective's special tokens, and a sentence's end, as training had them."""
    assert run.tokenizer
    tokenizer = load_tokenizer(run.tokenizer)
    data = run.data
    roles = {}
    tokenizer.post_processor = None
    if data.end_of_text is not None:
        end = tokenizer.id_to_token(data.end_of_text)
        roles = {"eos_token": end, "pad_token": end}
        if data.objective == "translation":
            tokenizer.post_processor = TemplateProcessing(
                single=["$A", "end"],
                special_tokens=[{"id": "end", "ids": [data.end_of_text], "tokens": [end]}],
            )
    if (extra := data.vocab_size - data.text_vocab_size) and (
        tokenizer.get_vocab_size() == data.text_vocab_size
    ):
        role, first = ("mask", MASK) if data.objective == "masked-lm" else ("pad", "<start>")
        names = [first, *(f"<extra_id_{number}>" for number in range(extra - 1))]
        tokenizer.add_special_tokens([AddedToken(name, lstrip=True) for name in names])
        roles[f"{role}_token"] = first
    write_atomically(out / "tokenizer.json", tokenizer.to_str())
    settings = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": run.spec.context,
        "model_input_names": ["input_ids", "attention_mask"],
    }
    _write_json(out / "tokenizer_config.json", settings | roles)


def _write_json(path: Path, content: dict[str, Any]) -> None:
    write_atomically(path, json.dumps(content, indent=2) + "\n")
