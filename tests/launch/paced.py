"""The default decoder, with faults that a test switches on by making files.

They stand beside the sweep folder's `code`, which holds this module when it trains.
"""

import os
import signal
import time
from pathlib import Path

import torch

from scaling.model.families import Decoder

SWITCHES = Path(__file__).parents[3]


class Paced(Decoder):
    def __init__(self, spec):
        super().__init__(spec)
        if (SWITCHES / "die-saving").exists():
            os.fsync = _die
        if (SWITCHES / "slow-disk").exists():
            os.fsync = _stall

    def forward(self, inputs, source=None, source_mask=None):
        if inputs.device.type != "meta":
            if (SWITCHES / "slow").exists():
                time.sleep(0.1)
            while (SWITCHES / "hang").exists():
                time.sleep(0.1)
            if (SWITCHES / "small-memory").exists() and len(inputs) > 3:
                torch.empty(2**50)
            if (SWITCHES / "tiny-memory").exists() and not hasattr(self.embedding, "ds_id"):
                torch.empty(2**50)  # Unless ZeRO-3 shards the weights.
            if (SWITCHES / "bug").exists():
                raise KeyError("a fault in the model")
            if (SWITCHES / "broken-gpu").exists():
                raise RuntimeError("CUDA error: uncorrectable ECC error encountered")
        logits = super().forward(inputs, source, source_mask)
        if (SWITCHES / "wrong-in-bf16").exists() and logits.dtype == torch.bfloat16:
            return 2 * logits - logits.detach()  # The right values, and twice the gradient.
        return logits


class Idle(Decoder):
    """Leaves a block out of some batches, as a router leaves out an expert."""

    def forward(self, inputs, source=None, source_mask=None):
        blocks = self.decoder.blocks
        if self.training and not inputs.is_meta and inputs[0, 0] % 2:
            self.decoder.blocks = blocks[:1]
        logits = super().forward(inputs)
        self.decoder.blocks = blocks
        return logits


def _stall(descriptor, fsync=os.fsync):
    """Holds a checkpoint's write up for as long as the switch is on."""
    while "step-" in Path(f"/proc/self/fd/{descriptor}").resolve().name:
        if not (SWITCHES / "slow-disk").exists():
            break
        time.sleep(0.1)
    fsync(descriptor)


def _die(descriptor, fsync=os.fsync):
    """Kills the process with a checkpoint half written."""
    path = Path(f"/proc/self/fd/{descriptor}").resolve()
    if "step-" in path.name:
        os.truncate(path, path.stat().st_size // 2)
        (SWITCHES / "die-saving").unlink()
        (path.parent / ".tmpA1b2C3").write_bytes(b"as safetensors leaves it")
        os.kill(os.getpid(), signal.SIGKILL)
    fsync(descriptor)
