"""Trains a Llama with transformers' Trainer, under torchrun, as one run of a sweep.

It imports nothing of scaling. It resumes, reports its progress and named scores, and branches.
"""

import argparse
import json
import math
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import torch
from transformers import (
    LlamaConfig,
    LlamaForCausalLM,
    Trainer,
    TrainerCallback,
    TrainingArguments,
    set_seed,
)

SIZES = ("vocab-size", "context", "width", "depth", "heads", "ff-width")
SCHEDULE = ("seed", "batch-tokens", "steps", "warmup-steps", "branch-step")
PATHS = ("data", "folder", "branch-to", "progress", "result")


def read_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    for kind, names in ((int, SIZES + SCHEDULE), (float, ("lr", "beta2")), (Path, PATHS)):
        for name in names:
            parser.add_argument(f"--{name}", type=kind, required=True)
    parser.add_argument("--branch-from", default="", help="Empty if there is no branch point yet.")
    parser.add_argument("--micro-batch", type=int, default=16, help="The most examples in a pass.")
    parser.add_argument("--save-seconds", type=float, default=600)
    parser.add_argument("--report-steps", type=int, default=10)
    parser.add_argument("--validation-examples", type=int, default=512)
    return parser.parse_args()


class Windows(torch.utils.data.Dataset):
    """A file of `scaling data`, cut into examples. Their order does not depend on the budget."""

    def __init__(self, file: Path, options: argparse.Namespace) -> None:
        tokens = np.memmap(file, np.uint16 if options.vocab_size <= 2**16 else np.uint32, "r")
        self.windows = tokens[: len(tokens) - len(tokens) % options.context]
        self.windows = self.windows.reshape(-1, options.context)

    def __len__(self) -> int:
        return len(self.windows)

    def __getitem__(self, index: int) -> dict[str, torch.Tensor]:
        tokens = torch.from_numpy(self.windows[index].astype(np.int64))
        return {"input_ids": tokens, "labels": tokens}


class Sweep(TrainerCallback):
    """Saves on SIGTERM, now and then, and at the branch step, and reports the progress."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options, self.saved_at, self.stopping = options, time.monotonic(), False
        signal.signal(signal.SIGTERM, lambda *_: setattr(self, "stopping", True))

    def on_step_end(self, args, state, control, **_):
        due = time.monotonic() - self.saved_at > self.options.save_seconds
        wishes = torch.tensor([self.stopping, due], dtype=torch.int32, device=args.device)
        torch.distributed.all_reduce(wishes)  # Every rank must decide alike.
        stop, due = map(bool, wishes.tolist())
        control.should_training_stop |= stop
        wanted = stop or due or state.global_step == self.options.branch_step
        control.should_save = wanted and state.global_step < self.options.steps

    def on_save(self, args, state, control, **_):
        """Trainer writes a checkpoint file by file, so only one that we have renamed is whole."""
        torch.distributed.barrier()
        self.saved_at = time.monotonic()
        if state.is_world_process_zero:
            written = Path(args.output_dir, f"checkpoint-{state.global_step}")
            if state.global_step == self.options.branch_step:
                shutil.copytree(written, self.options.branch_to, dirs_exist_ok=True)
            written.rename(self.options.folder / f"step-{state.global_step:09}")
            for older in (args.output_dir, *sorted(self.options.folder.glob("step-*"))[:-1]):
                shutil.rmtree(older)

    def on_log(self, args, state, control, logs, **_):
        if state.is_world_process_zero and "loss" in logs:
            report = {"tokens": state.global_step * self.options.batch_tokens, "loss": logs["loss"]}
            with self.options.progress.open("a") as progress:
                print(json.dumps(report), file=progress)


class WsdTrainer(Trainer):
    def __init__(self, options: argparse.Namespace, **keywords) -> None:
        super().__init__(**keywords)
        self.options = options

    def rate(self, step: int) -> float:
        """It is 1 up to and at the branch step, so a branch point suits every longer budget."""
        warmup = (step + 1) / self.options.warmup_steps
        cooldown = (self.options.steps - step) / (self.options.steps - self.options.branch_step)
        return min(1, warmup, cooldown)

    def create_scheduler(self, num_training_steps, optimizer=None):
        self.lr_scheduler = torch.optim.lr_scheduler.LambdaLR(self.optimizer, self.rate)
        return self.lr_scheduler


def main() -> None:
    options = read_options()
    sweep, on_gpu = Sweep(options), torch.cuda.is_available()
    torch.distributed.init_process_group("nccl" if on_gpu else "gloo")
    ranks = torch.distributed.get_world_size()
    examples, left_over = divmod(options.batch_tokens // options.context, ranks)
    if left_over or options.steps == options.branch_step:
        raise ValueError(f"this needs the wsd schedule, and a batch that {ranks} ranks can share")
    micro_batch = max(size for size in range(1, options.micro_batch + 1) if examples % size == 0)

    set_seed(options.seed)
    config = LlamaConfig(
        vocab_size=options.vocab_size,
        hidden_size=options.width,
        num_hidden_layers=options.depth,
        num_attention_heads=options.heads,
        intermediate_size=options.ff_width,
        max_position_embeddings=options.context,
        tie_word_embeddings=True,
    )
    arguments = TrainingArguments(
        output_dir=str(options.folder / "saving"),
        max_steps=options.steps,
        learning_rate=options.lr,
        adam_beta2=options.beta2,
        weight_decay=0.1,
        per_device_train_batch_size=micro_batch,
        per_device_eval_batch_size=micro_batch,
        gradient_accumulation_steps=examples // micro_batch,
        dataloader_drop_last=True,
        seed=options.seed,
        bf16=on_gpu,
        use_cpu=not on_gpu,
        ddp_find_unused_parameters=False,
        save_strategy="no",
        logging_steps=options.report_steps,
        logging_nan_inf_filter=False,
        prediction_loss_only=True,
        disable_tqdm=True,
        report_to="none",
    )
    training = Windows(options.data / "train.bin", options)
    trainer = WsdTrainer(
        options,
        model=LlamaForCausalLM(config),
        args=arguments,
        train_dataset=training,
        callbacks=[sweep],
    )
    # The run's own checkpoint comes first, then the trunk's, and then a fresh start.
    own = max(options.folder.glob("step-*"), default=None)
    trainer.train(resume_from_checkpoint=str(own or options.branch_from) or None)
    if trainer.state.global_step < options.steps:
        return

    def score(windows: Windows) -> float:
        chosen = range(min(len(windows), options.validation_examples))
        return trainer.evaluate(torch.utils.data.Subset(windows, chosen))["eval_loss"]

    loss = score(Windows(options.data / "validation.bin", options))
    result = {
        "loss": loss,
        "params": trainer.model.num_parameters(),
        "tokens": options.steps * options.batch_tokens,
        "scores": {"loss_train": score(training), "perplexity": math.exp(loss)},
    }
    if trainer.is_world_process_zero():
        options.result.write_text(json.dumps(result))


if __name__ == "__main__":
    main()
    torch.distributed.destroy_process_group()
