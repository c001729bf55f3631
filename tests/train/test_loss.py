"""The chunked loss against torch's own."""

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close

from scaling.data.batches import IGNORED
from scaling.model import kernels
from scaling.model.families import Decoder
from scaling.spec.cost import memory
from scaling.train.loss import ModelWithLoss
from tests.model.specimens import VOCAB, scrambled, small_spec, tokens


def targets_with_gaps():
    targets = tokens(3, 11, seed=5)
    targets[1, 2:] = IGNORED
    return targets


@pytest.mark.parametrize("smoothing", [0, 0.1])
@pytest.mark.parametrize("chunk_tokens", [5, 33])
@pytest.mark.parametrize("padded", [False, True])
def test_loss_and_gradients_are_torchs(monkeypatch, smoothing, chunk_tokens, padded):
    monkeypatch.setattr(memory, "MOST_CHUNK_LOGITS", chunk_tokens * VOCAB)
    if padded:  # As on a GPU.
        monkeypatch.setattr(kernels, "aligned", lambda matrix: F.pad(matrix, (0, 0, 0, 27)))
    model, inputs = scrambled(small_spec(head_transform=True)), tokens(3, 11)
    targets, weights = targets_with_gaps(), list(model.parameters())

    def torchs(smoothing):
        states, matrix = model.head_inputs(model.states(inputs, None, None, None))
        return F.linear_cross_entropy(
            states.flatten(0, 1),
            matrix,
            targets.flatten(),
            reduction="sum",
            label_smoothing=smoothing,
        )

    module = ModelWithLoss(model, bf16=False, smoothing=smoothing)
    loss = module(inputs, targets, None, None)
    assert_close(loss.cross_entropy, torchs(0))
    assert_close(
        torch.autograd.grad(0.03 * loss.objective, weights),
        torch.autograd.grad(0.03 * torchs(smoothing), weights),
    )
    with torch.no_grad():
        assert_close(module(inputs, targets, None, None).cross_entropy, torchs(0))


class SoftCapped(Decoder):
    def logits(self, states):
        return super().logits(states).tanh()


@pytest.mark.parametrize("smoothing", [0, 0.1])
def test_a_class_that_makes_its_own_logits_is_trained_on_them(smoothing):
    model, inputs, targets = SoftCapped(small_spec()), tokens(3, 11), targets_with_gaps()
    loss = ModelWithLoss(model, bf16=False, smoothing=smoothing)(inputs, targets, None, None)
    logits = model(inputs).mT
    assert_close(loss.cross_entropy, F.cross_entropy(logits, targets, reduction="sum"))
    assert_close(
        loss.objective, F.cross_entropy(logits, targets, reduction="sum", label_smoothing=smoothing)
    )
