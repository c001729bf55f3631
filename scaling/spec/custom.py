"""A user's own model class: finding it, and measuring what no closed form can know.

Planning imports the class, and with it torch, only for a sweep file that names one.
"""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from traceback import extract_tb
from typing import Any

import numpy as np

from scaling.spec.code import fingerprint_module, source_of
from scaling.spec.counts import length_terms
from scaling.spec.model import CustomSpec, ModelSettings, ModelSpec, ParamCounts
from scaling_base.errors import UserError, require

_imported: dict[str, str] = {}
"""The fingerprint that each package had when it was imported."""


def describe_class(settings: ModelSettings, folder: Path | None) -> CustomSpec:
    require("train", "torch")
    *package, name = re.split("[.:]", settings.custom or "")
    module = ".".join(package)
    if folder and str(folder) not in sys.path:
        sys.path.insert(0, str(folder))
    source = fingerprint_module(source_of(module))
    return CustomSpec(module=module, name=name, fingerprint=source, options=settings.custom_options)


def instantiate(spec: ModelSpec) -> Any:
    custom = spec.custom
    assert custom
    package = custom.module.partition(".")[0]
    if _imported.setdefault(package, custom.fingerprint) != custom.fingerprint:
        # Edited since this process imported it, as happens in a notebook.
        for name in [name for name in sys.modules if name.partition(".")[0] == package]:
            del sys.modules[name]
        _imported[package] = custom.fingerprint
    return getattr(import_module(custom.module), custom.name)(spec, **custom.options)


@contextmanager
def _users_code(spec: ModelSpec) -> Iterator[None]:
    """Reports any error as the user's, at the last line of theirs that it passed."""
    assert spec.custom
    source = str(source_of(spec.custom.module))
    try:
        yield
    except Exception as error:
        frames = [f for f in extract_tb(error.__traceback__) if f.filename.startswith(source)]
        place = f"{frames[-1].filename}, line {frames[-1].lineno}" if frames else source
        raise UserError(
            f"model.custom: {spec.custom.name} failed at width {spec.width} ({place}: {error}); "
            "docs/models.md says what a class must do"
        ) from error


def with_counts(spec: ModelSpec) -> ModelSpec:
    """Count the class's parameters, on a device that allocates nothing."""
    import torch

    with _users_code(spec), torch.device("meta"):
        model = instantiate(spec)
    tables = {id(m.weight) for m in model.modules() if isinstance(m, torch.nn.Embedding)}
    sizes = {
        name: weight.numel()
        for name, weight in model.named_parameters()
        if "blocks." in name
        or not (id(weight) in tables or weight.shape == (spec.vocab_size, spec.width))
        if not name.endswith("positions.table")
    }
    params = sum(sizes.values()) + spec.vocab_size * spec.width
    encoder = sum(size for name, size in sizes.items() if name.startswith("encoder."))
    encoder = params if spec.family == "encoder" else encoder
    counts = ParamCounts(
        params=params,
        params_nonembedding=sum(sizes.values()),
        params_total=sum(weight.numel() for weight in model.parameters()),
        params_encoder=encoder,
        params_decoder=params - encoder,
    )
    return _with(spec, counts=counts)


def with_flops(spec: ModelSpec) -> ModelSpec:
    """Count FLOPs at a few lengths, which fixes them at all."""
    long, short = spec.context, max(1, spec.context // 2)
    lengths = [(long, 0), (short, 0)]
    if spec.family == "encoder-decoder":
        shortest = max(1, short // 2)
        lengths = [(long, long), (long, short), (short, long), (short, short), (shortest, long)]
    with _users_code(spec):
        try:
            flops = _forward_flops(spec, lengths, "meta")
        except RuntimeError:
            # Control flow that depends on values, such as routing to experts, needs real numbers.
            flops = _forward_flops(spec, lengths, "cpu")
    terms = np.array([length_terms(*pair)[: len(lengths)] for pair in lengths], float)
    weights = np.linalg.lstsq(terms, 3 * np.array(flops, float), rcond=None)[0]
    return _with(spec, flops=tuple(float(round(weight)) for weight in weights))


def _forward_flops(spec: ModelSpec, lengths: list[tuple[int, int]], device: str) -> list[float]:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel
    from torch.overrides import TorchFunctionMode
    from torch.utils.flop_counter import FlopCounterMode

    class MaskedPairs(TorchFunctionMode):
        """What the counter charges for query-key pairs that a mask hides."""

        flops = 0.0

        def __torch_function__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = func(*args, **(kwargs := kwargs or {}))
            if func is torch.nn.functional.scaled_dot_product_attention:
                length, mask = result.shape[-2], kwargs.get("attn_mask")
                if kwargs.get("is_causal"):
                    self.flops += 2 * result.numel() * (length - 1)
                elif mask is not None and not mask.is_meta:
                    hidden = ~mask if mask.dtype == torch.bool else mask.isneginf()
                    keys = mask.shape[-1] * hidden.double().mean().item()
                    self.flops += 4 * result.numel() * keys
                elif mask is not None:
                    raise RuntimeError("a mask's values are needed")
            return result

    flops = []
    with torch.random.fork_rng(devices=[]), torch.device(device), sdpa_kernel(SDPBackend.MATH):
        torch.default_generator.manual_seed(0)
        model = instantiate(spec)
        for pair in lengths:
            tokens = [torch.randint(spec.vocab_size, (1, length)) for length in pair if length]
            with torch.no_grad(), FlopCounterMode(display=False) as counter, MaskedPairs() as mask:
                logits = model(*tokens)
            if getattr(logits, "shape", None) != (1, pair[0], spec.vocab_size):
                raise TypeError("forward must return logits [batch, length, spec.vocab_size]")
            flops.append(counter.get_total_flops() - mask.flops)
    return flops


def _with(spec: ModelSpec, **measured: Any) -> ModelSpec:
    assert spec.custom
    return spec.model_copy(update={"custom": spec.custom.model_copy(update=measured)})
