"""Which column is which."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

from scaling_base.errors import UserError, suggest

# Each role's usual names, the surest first.
_NAMES = {
    "params": "params parameters n_params num_params nparams param_count parameter_count"
    " params_count num_parameters n_parameters number_of_parameters number_of_params model_params"
    " model_parameters model_size params_active active_params params_active_precise"
    " trainable_params size n",
    "params_nonembedding": "params_nonembedding params_non_embedding non_embedding_params"
    " nonembedding_params non_embedding_parameters num_non_embedding_params params_no_embed",
    "params_total": "params_total total_params total_parameters",
    "params_encoder": "params_encoder encoder_params encoder_parameters",
    "params_decoder": "params_decoder decoder_params decoder_parameters",
    "tokens": "tokens tokens_seen seen_tokens tokens_trained trained_tokens tokens_consumed"
    " consumed_tokens consumed_train_tokens num_input_tokens_seen tokens_processed total_tokens"
    " training_tokens train_tokens n_tokens num_tokens ntokens token_count number_of_tokens"
    " n_tokens_seen num_tokens_seen ntokens_seen total_tokens_seen global_train_tokens_seen token"
    " token_budget dataset_size data_size d",
    "flops": "flops flop training_flops training_flop train_flops total_flops total_training_flops"
    " total_flos compute training_compute compute_budget flops_budget c",
    "unique_tokens": "unique_tokens tokens_unique unique_data",
    "lr": "peak_lr lr_peak max_lr learning_rate_peak peak_learning_rate max_learning_rate lr"
    " learning_rate",
    "batch_tokens": "batch_tokens batch_size_in_tokens batch_size_tokens tokens_per_batch"
    " tokens_per_step",
    "batch_size": "global_batch_size global_train_batch_size total_batch_size effective_batch_size"
    " global_batch batch_size batch_size_sequences batch_size_seqs batchsize batch bs",
    "width": "width d_model n_embd hidden_size",
    "depth": "depth n_layer n_layers num_layers num_hidden_layers layers",
    "step": "global_step step iteration iter",
    "seed": "seed random_seed",
    "run": "run run_name name exp_name experiment run_id model_name model id job_name"
    " trial_name trial_id",
    "state": "state status",
    "final": "final is_final",
    "held_out": "held_out",
    "diverged": "diverged",
}
# Columns that tell something of a run, and keep their own names in the result.
_HINTS = {
    "params_active": "params_active active_params active_parameters activated_params"
    " activated_parameters n_active_params num_active_params params_activated n_active",
    "tokens_planned": "tokens_planned planned_tokens target_tokens max_tokens token_budget",
    "steps": "steps num_steps n_steps number_of_steps train_steps training_steps num_train_steps"
    " num_training_steps num_iterations iterations iters n_iters num_iters num_updates updates"
    " total_steps train_iters max_steps max_iters",
    "samples": "consumed_samples consumed_train_samples samples_seen sequences_seen sequences",
    "context": "seq_len seq_length seqlen sequence_length sequence_len context context_length"
    " context_len context_size ctx ctx_len block_size max_seq_len max_seq_length"
    " max_sequence_length",
    "device_batch": "per_device_train_batch_size per_device_batch_size device_batch_size"
    " micro_batch_size micro_batch microbatch_size local_batch_size batch_size_per_gpu"
    " per_gpu_batch_size batch_size_per_device train_micro_batch_size_per_gpu",
    "accumulation": "gradient_accumulation_steps gradient_accumulation grad_accumulation_steps"
    " grad_accum_steps grad_accum grad_acc accumulate_grad_batches accumulation_steps accum_steps",
    "devices": "data_parallel_size dp_size world_size num_gpus n_gpus n_gpu gpus gpu_count"
    " num_devices n_devices devices",
    "nodes": "num_nodes n_nodes nnodes nodes",
    "experts": "experts num_experts n_experts num_local_experts n_routed_experts",
}
_USUAL = {role: names.split() for role, names in (_NAMES | _HINTS).items()}
ROLES = {role: _USUAL[role] for role in _NAMES}
SCALES = ("params", "tokens", "flops")
SIZES = ("params", "params_nonembedding", "params_total", "params_encoder", "params_decoder")
AMOUNTS = (*SIZES, "tokens", "flops", "unique_tokens")

# A sweep folder's table has all of these columns, and is known by them.
SWEEP_COLUMNS = {"run", "state", "params", "tokens", "flops", "loss", "measure", "byte_measure"}
# A sweep's table fills none of these roles, so a column of such a name is a user's setting.
NOT_IN_SWEEPS = ("step", "final", "diverged")

# Runs that differ in one of these follow different laws.
GROUPINGS = {
    *("group", "dataset", "data", "corpus", "mix", "mixture", "data_mix", "tokenizer", "recipe"),
    *("family", "objective", "architecture", "arch", "model", "model_name", "model_family"),
    *("model_type", "optimizer", "schedule", "lr_schedule", "variant", "method"),
}

_UNITS = {
    **dict.fromkeys(["k", "thousand", "thousands"], 1e3),
    **dict.fromkeys(["m", "million", "millions"], 1e6),
    **dict.fromkeys(["b", "bn", "billion", "billions"], 1e9),
    **dict.fromkeys(["t", "trillion", "trillions"], 1e12),
    **{f"{prefix}flops": 1e9 * 1e3**step for step, prefix in enumerate("gtpe")},
    "pfdays": 8.64e19,
}
_HELD_OUT_WORDS = {"val", "valid", "validation", "eval", "test", "dev"}


@lru_cache(maxsize=4096)
def plain(name: str) -> str:
    """`Model Size`, `modelSize` and `model-size` are all `model_size`."""
    spaced = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", "_", unicodedata.normalize("NFKC", name))
    return re.sub(r"[\W_]+", "_", spaced.lower()).strip("_")


def is_sweep_table(columns: Iterable[str]) -> bool:
    """Whether a sweep folder gave the table, so that its columns have their exact names."""
    return set(columns) >= SWEEP_COLUMNS


def split_unit(name: str) -> tuple[str, float]:
    """`Params (M)` is `params` in millions."""
    *words, last = re.sub(r"pf_(s_)?days?$", "pfdays", plain(name)).split("_")
    if last.endswith(("flops", "pfdays")):
        stem = words if words[-1:] in (["compute"], ["flops"]) else [*words, "flops"]
        return ("_".join(stem), _UNITS.get(last, 1)) if last in {*_UNITS, "flops"} else (name, 1)
    if words and last in _UNITS:
        return "_".join(words).removesuffix("_in"), _UNITS[last]
    return plain(name), 1


def named(columns: Sequence[str], name: str, option: str) -> str:
    """The column that the user means by `name`."""
    found = [column for column in columns if column == name] or [
        column for column in columns if plain(column) == plain(name)
    ]
    if not found:
        raise UserError(f"{option}: there is no column {name!r}; {suggest(name, columns)}")
    return found[0]


def leaf(name: str) -> str:
    """The last part of a logged name, such as `throughput/total_tokens` or `config.lr`."""
    last = re.split(r"[/.](?=\w\w)", name)[-1]
    return name if "per" in plain(name).split("_") or plain(name).startswith("token") else last


def candidates(columns: Sequence[str], role: str) -> list[str]:
    """The columns that fit `role` best: several only when their names are equally good."""
    usual = _USUAL[role]
    ranks = {}
    for column in columns:
        for depth, name in enumerate((column, leaf(column))):
            stem = split_unit(name)[0] if role in (*AMOUNTS, *_HINTS) else plain(name)
            if stem in usual and not (depth and stem in ("size", "name", "id", "model", "state")):
                # Logged under `eval/`, a count of tokens is the validation set's.
                ranks[column] = (is_held_out(column), usual.index(stem), depth)
                break
    return [column for column, rank in ranks.items() if rank == min(ranks.values())]


def loss_candidates(columns: Sequence[str]) -> list[str]:
    """The columns that might be the loss to fit."""
    words = {column: set(plain(column).split("_")) for column in columns}
    losses = [
        column
        for column in columns
        if re.search(r"loss(_|\d|$)|cross_?entropy|(^|_)(nll|xent|l)$", plain(column))
        and words[column].isdisjoint({"std", "stderr", "scale", "weight", "type", "fn", "coef"})
        and not re.search(r"z_?loss|aux_loss|._l$", plain(column))
    ]
    # The loss of a benchmark's right answers is fitted only if asked for, or if it is alone.
    losses = [column for column in losses if not plain(column).startswith("task_loss")] or losses
    exact = [column for column in losses if plain(column) == "loss"]
    # Beside a validation loss, a bare `loss` is usually the training loss.
    if exact and not any(map(is_held_out, losses)):
        return exact
    return (
        losses
        or [column for column in columns if is_bits_per_byte(column)]
        or [column for column in columns if is_perplexity(column)]
    )


def is_held_out(column: str) -> bool:
    """Whether the column is measured on validation or test data."""
    return not _HELD_OUT_WORDS.isdisjoint(plain(column).split("_"))


def is_bits_per_byte(column: str) -> bool:
    return bool(re.search(r"(^|_)(bpb|bits_per_byte)($|_)", plain(column)))


def is_perplexity(column: str) -> bool:
    return bool(re.search(r"(^|_)(ppl|perplexity)($|_)", plain(column))) and not re.search(
        r"(^|_)(log|loss)($|_)", plain(column)
    )


def recognised(names: Sequence[str]) -> int:
    """How many of size, data, compute and loss a row would name, were it the header."""
    roles = sum(bool(candidates(names, role)) for role in ("params", "tokens", "flops"))
    return roles + bool(loss_candidates(names))
