"""A model's `config.json`, and the `TrainingArguments` of transformers' Trainer."""

from typing import Any

from scaling.advise.export.run import Handover, Run, as_json, render
from scaling.spec.architectures import special_tokens, transformers_config
from scaling.spec.schedule import COSINE_FLOOR
from scaling.spec.training import ADAM_EPSILON, TrainSpec
from scaling_base.errors import UserError

_AUTO_CLASSES = {
    "decoder": "AutoModelForCausalLM",
    "encoder-decoder": "AutoModelForSeq2SeqLM",
    "encoder": "AutoModelForMaskedLM",
}
_RESIDUAL_LAYERS = {
    **dict.fromkeys(("llama", "mistral", "qwen3"), ("o_proj", "down_proj")),
    "gpt2": ("c_proj",),
    "marian": ("out_proj", "fc2"),
    "bert": ("output.dense",),
}


def for_transformers(run: Run) -> Handover:
    config = transformers_config(run.model) | special_tokens(run.model, run.data)
    kind = config["model_type"]
    if kind == "t5":
        raise UserError("its T5 does not scale attention scores, so it needs another learning rate")
    has_dropout = kind in ("gpt2", "marian", "bert")
    run.require(optimizer=["adamw"], dropout=[run.model.dropout if has_dropout else 0])
    config["init_std" if kind == "marian" else "initializer_range"] = run.model.initial_std
    if kind != "marian":
        config["pad_token_id"] = None  # transformers would not train that token's embedding.
    files = {"config.json": config, "training_args.json": _training_arguments(run)}
    if run.zero_stage:
        files["deepspeed.json"] = _deepspeed(run.zero_stage)
    instructions = render(
        "transformers.md",
        run,
        kind=kind,
        auto_class=_AUTO_CLASSES[run.model.family],
        residual_layers=_RESIDUAL_LAYERS[kind],
    )
    return Handover({name: as_json(content) for name, content in files.items()}, instructions)


def _training_arguments(run: Run) -> dict[str, Any]:
    train = run.train
    scheduler, scheduler_options = _scheduler(train)
    return {
        "max_steps": train.steps,
        "per_device_train_batch_size": run.micro_batch,
        "gradient_accumulation_steps": run.accumulation,
        "dataloader_drop_last": True,
        "learning_rate": train.lr,
        "warmup_steps": train.warmup_steps,
        "lr_scheduler_type": scheduler,
        "lr_scheduler_kwargs": scheduler_options,
        "optim": "adamw_torch_fused",
        "adam_beta1": train.beta1,
        "adam_beta2": train.beta2,
        "adam_epsilon": ADAM_EPSILON,
        "weight_decay": train.weight_decay,
        "max_grad_norm": train.gradient_clip,
        "label_smoothing_factor": train.label_smoothing,
        "bf16": train.precision == "bf16",
        "seed": train.seed,
        "save_total_limit": 3,
        "report_to": "none",
    } | ({"activation_checkpointing": True} if run.recompute else {})


def _scheduler(train: TrainSpec) -> tuple[str, dict[str, Any]]:
    if train.schedule == "cosine":
        return "cosine_warmup_with_min_lr", {"min_lr_rate": COSINE_FLOOR}
    if train.schedule == "inverse-sqrt":
        return "inverse_sqrt", {}
    # Its decay counts the last step at the full rate, which our cooldown does not.
    decay = {"num_decay_steps": train.cooldown_steps + 1, "decay_type": "linear"}
    return "warmup_stable_decay", decay


def _deepspeed(stage: int) -> dict[str, Any]:
    """The Trainer fills in each `auto` from its own arguments."""
    return {
        "zero_optimization": {"stage": stage, "stage3_gather_16bit_weights_on_model_save": True},
        "bf16": {"enabled": "auto"},
        "data_types": {"grad_accum_dtype": "fp32"},
        "train_micro_batch_size_per_gpu": "auto",
        "gradient_accumulation_steps": "auto",
        "gradient_clipping": "auto",
    }
