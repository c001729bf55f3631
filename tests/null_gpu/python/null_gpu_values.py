"""Values on the null GPU, whose kernels do nothing.

Each operator first runs its real CUDA host code, with its checks, dtypes, strides and allocations.
The CPU then computes its result, in the same memory.
"""

import copy
import os
import threading
import warnings
from contextlib import contextmanager

import torch
from null_gpu_formulas import FORMULAS
from torch.utils._pytree import tree_leaves, tree_map

LARGEST = float(os.environ.get("NULL_SHADOW_LIMIT", "inf"))
"""A tensor with more elements than this gets no values."""
NEED_NO_VALUES = (
    *("empty", "resize", "_resize", "set_", "record_stream", "_local_scalar", "is_", "_fused_sdp"),
    *("_pin", "_assert", "_efficientzero"),
)
ONLY_ON_THE_CPU = (
    # Their CUDA host code reads a size that no kernel has written.
    torch.ops.aten.nonzero.default,
    torch.ops.aten.masked_select.default,
    # Its CUDA host code puts a number on the GPU, which the dispatcher cannot hand to Python.
    torch.ops.aten.pow.Scalar,
)
CPU = torch.device("cpu")

_library = torch.library.Library("aten", "IMPL")
_state = threading.local()


def install():
    torch.backends.cuda.enable_cudnn_sdp(False)
    torch.backends.cudnn.enabled = False  # cuDNN has no stand-in.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for operator in _operators():
            kernel = _with_values(operator, torch.library.get_kernel(operator, "CUDA"))
            _library.impl(operator, kernel, "CUDA", with_keyset=True, allow_override=True)
    if float("inf") == LARGEST:
        _give_compiled_graphs_values()


def _operators():
    has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
    for full_name in torch._C._dispatch_get_all_op_names():
        name, _, overload = full_name.removeprefix("aten::").partition(".")
        if not full_name.startswith("aten::") or name.startswith(NEED_NO_VALUES):
            continue
        on_cpu = has_kernel(full_name, "CPU") or name.startswith("_foreach") or name in FORMULAS
        dense = "_sparse" not in name and has_kernel(full_name, "CUDA")
        if full_name == "aten::copy_" or (dense and on_cpu):
            operator = getattr(getattr(torch.ops.aten, name), overload or "default")
            if not operator.is_view:
                yield operator


@contextmanager
def _no_values():
    before, _state.off = getattr(_state, "off", False), True
    try:
        yield before
    finally:
        _state.off = before


def _on_host(value):
    """A CUDA tensor as a CPU tensor in the same memory."""
    if isinstance(value, torch.Tensor) and value.is_cuda:
        storage = value.untyped_storage()
        if not (value.numel() and storage.nbytes()):
            return torch.empty(value.shape, dtype=value.dtype, device=CPU)
        same = torch._C._construct_storage_from_data_pointer(
            storage.data_ptr(), CPU, storage.nbytes()
        )
        tensor = torch.empty(0, dtype=value.dtype, device=CPU)
        return tensor.set_(same, value.storage_offset(), value.shape, value.stride())
    if isinstance(value, torch.device):
        return CPU
    return None if isinstance(value, torch.Generator) else value


def _tensors(values):
    return [value for value in tree_leaves(values) if isinstance(value, torch.Tensor)]


def _fill(results, values):
    for result, value in zip(tree_leaves(results), tree_leaves(values), strict=False):
        if isinstance(result, torch.Tensor) and value is not None:
            _on_host(result).copy_(value.reshape(result.shape))


def _with_values(operator, cuda_kernel):
    schema = operator._schema
    on_cpu = FORMULAS.get(schema.name.removeprefix("aten::"), operator)
    takes_tensor = [str(argument.type) == "Tensor" for argument in schema.arguments]

    def kernel(keys, *given, **options):
        # The dispatcher hands a wrapped number to Python as a bare one.
        arguments = [
            torch.tensor(value, dtype=torch.float64 if type(value) is float else None, device=CPU)
            if tensor and isinstance(value, int | float)
            else value
            for value, tensor in zip(given, takes_tensor, strict=False)
        ]
        if operator in ONLY_ON_THE_CPU:
            values = operator(*tree_map(_on_host, arguments), **options)
            return values.to(_tensors(arguments)[0].device)
        with _no_values() as nested:
            results = cuda_kernel.call_boxed(keys, *arguments, **options)
            if nested:
                return results
            with torch._C._AutoDispatchBelowADInplaceOrView(), torch._C._DisableAutocast():
                if all(x.numel() <= LARGEST for x in _tensors((arguments, options, results))):
                    values = on_cpu(*tree_map(_on_host, arguments), **tree_map(_on_host, options))
                    if isinstance(values, bool):
                        return values
                    _fill(() if schema.is_mutable else results, values)
                elif not schema.is_mutable:
                    for result in _tensors(results):
                        if result.numel() <= LARGEST:
                            _on_host(result).zero_()
        return results

    return kernel


def _give_compiled_graphs_values():
    """Inductor's kernels are built and launched, and the values come from the graph that it was
    given. So tracing, autograd and recomputation are tested, and Triton's arithmetic is not."""
    from torch._functorch import config
    from torch._inductor import compile_fx

    config.enable_autograd_cache = False  # A hit would leave us no graph.
    compile_for_real = compile_fx._compile_fx_inner

    def compile_with_values(graph, *arguments, **options):
        plain = torch.fx.GraphModule(graph, copy.deepcopy(graph.graph))
        with _no_values():
            compiled = compile_for_real(graph, *arguments, **options)
        launch = compiled.current_callable

        def run(inputs):
            given = {tensor.untyped_storage().data_ptr() for tensor in _tensors(inputs)}
            values = plain(*inputs)
            with _no_values():
                results = launch(inputs)
                for result, value in zip(results, values, strict=True):
                    is_new = _tensors(value) and value.untyped_storage().data_ptr() not in given
                    _fill(result if is_new else (), _on_host(value))
            return results

        compiled.current_callable = run
        return compiled

    compile_fx._compile_fx_inner = compile_with_values
