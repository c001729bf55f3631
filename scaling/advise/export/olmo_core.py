"""OLMo-core's `ExperimentConfig`, and a script that trains it."""

from typing import Any

from scaling.advise.export.run import Handover, Run, as_json, render
from scaling.spec.model import NORM_EPSILON, ROTARY_BASE, ModelSpec
from scaling.spec.schedule import COSINE_FLOOR
from scaling.spec.training import ADAM_EPSILON, TrainSpec

Config = dict[str, Any]


def for_olmo_core(run: Run) -> Handover:
    run.require_llama_like()
    model, train = run.model, run.train
    end = run.data.end_of_text if run.data else None
    token = model.vocab_size - 1 if end is None else end
    config = {
        "model": _model(model) | {"init_seed": train.seed},
        "train_module": _train_module(run),
        "dataset": {
            "_CLASS_": "olmo_core.data.NumpyFSLDatasetConfig",
            "paths": [],
            "expand_glob": True,
            "dtype": "uint16" if model.vocab_size <= 2**16 else "uint32",
            "sequence_length": model.context,
            "tokenizer": {
                "vocab_size": model.vocab_size,
                "eos_token_id": token,
                "pad_token_id": token,
            },
            "work_dir": "checkpoints/data",
        },
        "data_loader": {"global_batch_size": train.batch_tokens, "seed": train.seed},
        "trainer": {
            "save_folder": "checkpoints",
            "max_duration": {"value": train.steps, "unit": "steps"},
        },
        "init_seed": train.seed,
    }
    files = {"olmo_core.json": as_json(config), "olmo_core_train.py": render("olmo_core.py", run)}
    return Handover(files, render("olmo_core.md", run, dataset=config["dataset"], end=end))


def _model(model: ModelSpec) -> Config:
    rms_norm = {"name": "rms", "eps": NORM_EPSILON, "bias": False}
    norm = rms_norm if model.norm == "rmsnorm" else rms_norm | {"name": "default", "bias": True}
    attention: Config = {
        "type": "attention",
        "n_heads": model.heads,
        "n_kv_heads": model.kv_heads,
        "bias": model.bias,
    }
    if model.positions == "rotary":
        attention["rope"] = {"theta": round(ROTARY_BASE)}
    if model.qk_norm:
        attention |= {"qk_norm": rms_norm, "use_head_qk_norm": True}
    if model.window:
        attention["sliding_window"] = {
            "pattern": [model.window],
            "force_full_attention_on_first_layer": False,
            "force_full_attention_on_last_layer": False,
        }
    return {
        "d_model": model.width,
        "n_layers": model.depth,
        "vocab_size": model.vocab_size,
        "block": {
            "sequence_mixer": attention,
            "feed_forward": {"hidden_size": model.ff_width, "bias": model.bias},
            "layer_norm": norm,
        },
        "lm_head": {"layer_norm": norm, "bias": False},
        "tie_word_embeddings": model.tied_embeddings,
        "init_std": model.initial_std,
    }


def _train_module(run: Run) -> Config:
    model, train = run.model, run.train
    vectors = ["*norm.weight"]
    if model.bias or model.norm == "layernorm":  # A pattern that matches nothing is an error.
        vectors.append("*.bias")
    return {
        "rank_microbatch_size": run.micro_batch * model.context,
        "max_sequence_length": model.context,
        "optim": {
            "type": "adamw",
            "lr": train.lr,
            "betas": [train.beta1, train.beta2],
            "eps": ADAM_EPSILON,
            "weight_decay": train.weight_decay,
            "group_overrides": [{"params": vectors, "opts": {"weight_decay": 0.0}}],
            "fused": True,
        },
        "scheduler": _scheduler(train) | {"warmup": train.warmup_steps},
        "max_grad_norm": train.gradient_clip or None,
        "dp_config": {
            "name": "fsdp",
            "param_dtype": "bfloat16" if train.precision == "bf16" else "float32",
        },
        "ac_config": {"mode": "full"} if run.recompute else None,
    }


def _scheduler(train: TrainSpec) -> Config:
    if train.schedule == "cosine":
        return {"type": "cos_with_warmup", "alpha_f": COSINE_FLOOR}
    if train.schedule == "inverse-sqrt":
        return {"type": "inv_sqrt_with_warmup", "alpha_f": 0.0}
    return {
        "type": "wsd",
        "decay": train.cooldown_steps,
        "decay_fraction": None,
        # Its last step is at this rate, where ours would reach zero one step after the end.
        "decay_min_lr": train.lr / (train.cooldown_steps + 1),
    }
