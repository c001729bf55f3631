"""AdamW, and Muon for the blocks' matrices."""

from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from scaling.spec.training import ADAM_EPSILON, TrainSpec

ADAM_MOMENTS = ("exp_avg", "exp_avg_sq")


def build_optimizer(model: nn.Module, train: TrainSpec) -> Optimizer:
    for_muon: list[nn.Parameter] = []
    matrices: list[nn.Parameter] = []
    vectors: list[nn.Parameter] = []
    for name, weight in model.named_parameters():
        if not weight.requires_grad:
            continue
        if train.optimizer == "muon" and weight.ndim == 2 and "blocks." in name:
            for_muon.append(weight)
        else:
            (matrices if weight.ndim >= 2 else vectors).append(weight)
    groups = [
        {"params": weights, "weight_decay": decay}
        for weights, decay in ((matrices, train.weight_decay), (vectors, 0.0))
        if weights
    ]
    adamw = torch.optim.AdamW(
        groups, betas=(train.beta1, train.beta2), eps=ADAM_EPSILON, fused=True
    )
    if not for_muon:
        return adamw
    # With updates of AdamW's size, one learning rate and one decay serve both (Liu et al. 2025).
    muon = torch.optim.Muon(for_muon, train.lr, train.weight_decay, adjust_lr_fn="match_rms_adamw")
    return Together(adamw, muon)


def set_step_counts(optimizer: Optimizer, steps: int) -> None:
    """A checkpoint holds one count of steps, where AdamW keeps one for each weight."""
    for weight, state in optimizer.state.items():
        if ADAM_MOMENTS[0] in state:
            state["step"] = torch.full((), float(steps), device=weight.device)


def count_idle_step(optimizer: Optimizer) -> None:
    """Keeps the count of a weight that got no gradient, such as an idle expert, with the rest."""
    for group in optimizer.param_groups:
        for weight in group["params"] if "betas" in group else ():
            if weight.grad is None:
                if not (state := optimizer.state[weight]):
                    state.update({kind: torch.zeros_like(weight) for kind in ADAM_MOMENTS})
                    state["step"] = torch.zeros((), device=weight.device)
                state["step"] += 1


class Together(Optimizer):
    """Several optimizers as the single one that DeepSpeed takes. They share groups and state."""

    def __init__(self, *parts: Optimizer) -> None:
        super().__init__([group for part in parts for group in part.param_groups], {})
        self.parts = parts
        for part in parts:
            part.state = self.state

    def step(self, closure: Any = None) -> Any:
        for part in self.parts:
            part.step()
