"""The training step: forward and backward for each micro-batch, then one update."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from scaling.data.batches import IGNORED, Batch, GlobalBatch
from scaling.model import build_model, checkpoint_activations
from scaling.spec.cost.placement import Placement
from scaling.spec.run import RunSpec
from scaling.train.compiling import compile_by_block
from scaling.train.cpu_block import speed_up_blocks
from scaling.train.deepspeed_engine import Engine
from scaling.train.loss import Loss, ModelWithLoss
from scaling.train.optimizers import build_optimizer
from scaling.train.ranks import Ranks

MOST_ANSWER_TOKENS = 2048
"""For which `score_answers` holds logits at once."""


class Trainer:
    """One run's model and optimizer, on this rank."""

    def __init__(
        self, spec: RunSpec, placement: Placement, ranks: Ranks, weights: dict[str, Tensor] | None
    ) -> None:
        self.train, self.placement, self.ranks = spec.train, placement, ranks
        self.context = spec.model.context
        self.module = build_module(spec, placement, ranks.on_gpu)
        self.model = self.module.model
        if weights is not None:
            with torch.no_grad():
                for name, tensor in self._tensors().items():
                    tensor.copy_(weights[name])
        # Before sharding, which flattens the matrices that weight decay is meant for.
        optimizer = build_optimizer(self.model, spec.train)
        self.engine = Engine(
            self.module, optimizer, placement.zero_stage, spec.train.gradient_clip, ranks
        )

    def step(self, batch: GlobalBatch, step: int, lr: float) -> Tensor:
        """One update. Returns this rank's summed cross-entropy, without waiting for the device."""
        # DeepSpeed averages gradients over ranks; we want the mean over the batch's targets.
        scale = self.ranks.count / max(1, batch.target_tokens)
        pieces = self.ranks.share(batch.examples, self.placement.micro_batch)
        nats = []
        for index, (start, stop) in enumerate(pieces):
            # A resumed run draws the same dropout masks, with no generator state to store.
            self.ranks.generator.manual_seed(hash((self.train.seed, step, start)))
            self.engine.start_micro_batch(last=index == len(pieces) - 1)
            loss = self._forward(batch, start, stop)
            self.engine.backward(loss.objective * scale)
            nats.append(loss.cross_entropy)
        self.engine.update(lr)
        return sum(nats[1:], nats[0])

    def score(self, batch: GlobalBatch) -> float:
        """Cross-entropy in nats, summed over all of the batch's targets."""
        total = torch.zeros(1, dtype=torch.float64, device=self.ranks.device)
        with self._scoring():
            for start, stop in self.ranks.share(batch.examples, self.placement.micro_batch):
                total += self._forward(batch, start, stop).cross_entropy
        return self.ranks.add_up(total)[0]

    def score_answers(self, rows: Batch) -> np.ndarray:
        """[row, 2]: the summed log-probability of its targets, and its misses if greedy."""
        (count, length), is_target = rows.inputs.shape, rows.targets != IGNORED
        totals = torch.zeros(count, 2, dtype=torch.float64, device=self.ranks.device)
        by_states = self.placement.micro_batch * self.context // length
        by_logits = MOST_ANSWER_TOKENS // max(1, int(is_target.sum(1).max()))
        with self._scoring():
            for start, stop in self.ranks.share(count, max(1, min(by_states, by_logits))):
                # A rank with no rows must still take part in the collectives.
                some = slice(start, stop) if stop > start else slice(1)
                inputs, places, targets = self.ranks.on_device(
                    rows.inputs[some],
                    np.flatnonzero(is_target[some]),
                    rows.targets[some][is_target[some]],
                )
                logits = self.module.logits_at(places, inputs, None, None).float()
                each = (
                    -F.cross_entropy(logits, targets, reduction="none"),
                    logits.argmax(1) != targets,
                )
                if stop > start:
                    totals.index_add_(0, start + places // length, torch.stack(each, 1).double())
        return np.reshape(self.ranks.add_up(totals.flatten()), (count, 2))

    @contextmanager
    def _scoring(self) -> Iterator[None]:
        self.module.eval()
        # One pass is too short to repay a second compilation.
        with torch.no_grad(), torch.compiler.set_stance("force_eager"):
            yield
        self.module.train()

    def _forward(self, batch: GlobalBatch, start: int, stop: int) -> Loss:
        if start == stop:  # A rank with no rows must still take part in the collectives.
            return Loss(*(value * 0 for value in self._forward(batch, 0, 1)))
        return self.engine.forward(*self.ranks.on_device(*batch.rows(start, stop)))

    def weights(self) -> dict[str, Tensor]:
        """Whole copies in the first rank's host memory; empty on the others. All ranks call it."""
        return self.engine.gather_weights(self._tensors())

    def moments(self) -> dict[str, Tensor]:
        """The optimizer's state; likewise."""
        return self.engine.gather_moments(dict(self.model.named_parameters()))

    def restore_moments(self, moments: dict[str, Tensor], steps: int, batch: GlobalBatch) -> None:
        def step_in_place() -> None:
            buffers = [buffer.clone() for buffer in self.model.buffers()]
            self.step(batch, step=0, lr=0.0)
            for buffer, before in zip(self.model.buffers(), buffers, strict=True):
                buffer.copy_(before)

        weights = dict(self.model.named_parameters())
        self.engine.restore_moments(weights, moments, steps, step_in_place)

    def _tensors(self) -> dict[str, Tensor]:
        """The model's weights and stored buffers, with a tied matrix under its first name only."""
        unique: dict[int, tuple[str, Tensor]] = {}
        for name, tensor in self.model.state_dict(keep_vars=True).items():
            unique.setdefault(id(tensor), (name, tensor))
        return dict(unique.values())


def build_module(spec: RunSpec, placement: Placement, on_gpu: bool) -> ModelWithLoss:
    """Built on the CPU, so that a seed gives the same weights on every device."""
    torch.manual_seed(spec.train.seed)
    model = build_model(spec.model)
    if recompute := placement.activation_checkpointing:
        checkpoint_activations(model)
    module = ModelWithLoss(model, spec.train.precision == "bf16", spec.train.label_smoothing)
    if spec.data.objective == "translation":  # cuDNN would plan anew for each shape of batch.
        torch.backends.cuda.enable_cudnn_sdp(False)
    if placement.compile:
        compile_by_block(module, spec)
    elif not (on_gpu or module.bf16 or placement.zero_stage == 3 or recompute):
        speed_up_blocks(model, spec.model)
    return module
