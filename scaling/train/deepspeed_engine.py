"""Everything that touches DeepSpeed. Some of it is not public, so pyproject.toml pins the version.

Weights and optimizer state go in and out as whole tensors, which lets a run resume on any number
of GPUs and under any ZeRO stage. Every method is collective: all ranks call it.
"""

from collections.abc import Callable
from typing import Any

import deepspeed
import torch
import torch.distributed as dist
import torch.nn.functional as F
from deepspeed import utils as zero
from torch import Tensor, nn
from torch.optim import Optimizer

from scaling.spec.cost.memory import bucket_params, gathered_params
from scaling.train.optimizers import ADAM_MOMENTS, count_idle_step, set_step_counts
from scaling.train.ranks import Ranks

# Otherwise DeepSpeed probes every extension, and spends half a minute compiling one for the CPU.
deepspeed.ops.__compatible_ops__ = {}


class Engine:
    def __init__(
        self, module: nn.Module, optimizer: Optimizer, stage: int, clip: float, ranks: Ranks
    ) -> None:
        """`clip` is the largest global gradient norm, or 0 for no limit."""
        self.optimizer, self.stage, self.clip, self.ranks = optimizer, stage, clip, ranks
        self.module = module
        config = self._config([weight.numel() for weight in module.parameters()])
        # DeepSpeed would make a second group, which times out after ten minutes whatever ours does.
        zero.groups._WORLD_GROUP = dist.group.WORLD
        if stage == 3:  # One tensor at a time, since the whole may not fit.
            deepspeed.zero.Init(module=module, config_dict_or_path=config)
        module.to(ranks.device)
        self.weights = list(module.parameters())
        self.deepspeed, *_ = deepspeed.initialize(model=module, optimizer=optimizer, config=config)
        # A lone rank would copy all of its gradients twice, to add nothing to them.
        self.deepspeed.enable_backward_allreduce = ranks.count > 1 or stage > 0

    def _config(self, sizes: list[int]) -> dict[str, object]:
        """DeepSpeed's own buffers are sized for the largest models, and take gigabytes."""
        params = sum(sizes)
        zero_settings = {"stage": self.stage, "reduce_bucket_size": bucket_params(params)}
        if self.stage in (1, 2):
            zero_settings["compute_grad_norm"] = False
        if self.stage == 3:
            zero_settings["sub_group_size"] = bucket_params(params)
            zero_settings["stage3_max_live_parameters"] = gathered_params(params, max(sizes))
            zero_settings["stage3_max_reuse_distance"] = params // 32
        return {
            # `backward` is told where a batch ends, so DeepSpeed's batch arithmetic is not used.
            "train_micro_batch_size_per_gpu": 1,
            "zero_optimization": zero_settings,
            "gradient_clipping": self.clip if self.stage == 3 else 0.0,
            "timers": {"throughput": {"enabled": False}},  # It waits for the GPU at every step.
        }

    def forward(self, *inputs: Tensor | None) -> Any:
        # Without sharding, the engine's forward pass only adds timers and hooks that do nothing.
        return self.deepspeed(*inputs) if self.stage else self.module.forward(*inputs)

    def start_micro_batch(self, last: bool) -> None:
        """Gradients are averaged over the ranks by the end of a batch's last micro-batch."""
        self.deepspeed.set_gradient_accumulation_boundary(last)

    def backward(self, loss: Tensor) -> None:
        self.deepspeed.backward(loss, scale_wrt_gas=False)

    def update(self, lr: float) -> None:
        """Clips the gradients, steps the optimizer, and clears them."""
        for group in self.optimizer.param_groups:
            group["lr"] = lr
        if self.stage == 0:
            count_idle_step(self.optimizer)
        if self.clip and self.stage < 3:
            self._clip()
        self.deepspeed.step()

    def _clip(self) -> None:
        """DeepSpeed's own clipping waits for the GPU. Under ZeRO-3 it waits in any case."""
        if self.stage == 0:
            gradients = [weight.grad for weight in self.weights if weight.grad is not None]
            norm = nn.utils.get_total_norm(gradients, foreach=True)
            if norm.is_cuda or not norm.item() + 1e-6 < self.clip:
                nn.utils.clip_grads_with_norm_(self.weights, self.clip, norm, foreach=True)
            return
        groups = self.deepspeed.optimizer.averaged_gradients.values()
        shards = [shard for group in groups for shard in group]
        squares = nn.utils.get_total_norm(shards, foreach=True).square()
        dist.all_reduce(squares)
        factor = (self.clip / (squares.sqrt() + 1e-6)).clamp(max=1)
        for shard in shards:
            shard.mul_(factor)

    def close(self) -> None:
        self.deepspeed.destroy()

    def gather_weights(self, tensors: dict[str, Tensor]) -> dict[str, Tensor]:
        """Copies in the first rank's host memory; empty on the others."""
        weights = {}
        for name, tensor in tensors.items():
            sharded = self.stage and tensor.requires_grad
            whole = zero.safe_get_full_fp32_param(tensor) if sharded else tensor
            if self.ranks.first:
                weights[name] = _on_host(whole)
        return weights

    def gather_moments(self, weights: dict[str, nn.Parameter]) -> dict[str, Tensor]:
        """The optimizer's state, named `KIND:WEIGHT`; likewise."""
        self._link_moments()
        moments = {}
        for name, weight in weights.items():
            for kind in self._kinds(weight):
                if self.stage:
                    whole = zero.safe_get_full_optimizer_state(weight, kind)
                else:
                    whole = self.optimizer.state[weight][kind]
                if self.ranks.first:
                    moments[f"{kind}:{name}"] = _on_host(whole)
        return moments

    def restore_moments(
        self,
        weights: dict[str, nn.Parameter],
        moments: dict[str, Tensor],
        steps: int,
        step_in_place: Callable[[], None],
    ) -> None:
        """ZeRO makes its shards of the moments at the first step, so `step_in_place` must take
        one that changes no weight."""
        if self.stage:
            step_in_place()
            self._link_moments()
        for key, whole in moments.items():
            kind, _, name = key.partition(":")
            if (weight := weights.get(name)) is None:
                continue
            whole = whole.to(self.ranks.device, copy=True)
            if self.stage == 3:
                zero.safe_set_local_optimizer_state(weight, self._shard(whole), kind)
            elif self.stage:
                zero.safe_set_full_optimizer_state(weight, whole, kind)
            else:
                self.optimizer.state[weight][kind] = whole
        set_step_counts(self.optimizer, steps)

    def _link_moments(self) -> None:
        """ZeRO 1 and 2 tie weights to their moments once the first group has stepped, too soon for
        any other group."""
        if self.stage in (1, 2):
            sharder = self.deepspeed.optimizer
            for weights, shard in zip(
                sharder.bit16_groups, sharder.single_partition_of_fp32_groups, strict=True
            ):
                zero.lazy_init_hp_params_optimizer_state(weights, shard, self.optimizer.state)

    def _kinds(self, weight: nn.Parameter) -> list[str]:
        if self.stage:
            return list(ADAM_MOMENTS) if weight.requires_grad else []
        return [kind for kind in self.optimizer.state.get(weight, ()) if kind != "step"]

    def _shard(self, whole: Tensor) -> Tensor:
        """DeepSpeed's own ZeRO-3 setter fails when the ranks do not divide a tensor evenly."""
        padded = F.pad(whole.flatten(), (0, -whole.numel() % self.ranks.count))
        return padded.view(self.ranks.count, -1)[self.ranks.rank]


def _on_host(tensor: Tensor) -> Tensor:
    """Always a copy, since training goes on while it is written."""
    return tensor.detach().to("cpu", copy=True, memory_format=torch.contiguous_format)
