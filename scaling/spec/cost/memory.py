"""What a run takes of each GPU's memory, as torch's allocator counts it.

The peak is the largest of a few moments in a step. tests/cuda holds it against real peaks.
"""

import math

from scaling.spec.cost.placement import Placement
from scaling.spec.counts import count_params
from scaling.spec.run import RunSpec

USABLE_MEMORY = 0.85
"""The rest is left for CUDA, NCCL, the allocator's gaps, and the error of this estimate."""
PROCESS_BYTES = 1e9
"""What CUDA takes for each further process on a GPU."""
WORKSPACE_BYTES = 68e6
"""cuBLAS's, for the forward and the backward thread."""
FEWEST_CHUNK_LOGITS, MOST_CHUNK_LOGITS = 2**26, 2**29
PADDED_PAIRS = 1.5
"""The positions in a batch of sentence pairs, for each real token, at the worst."""
GATHERED_PAST_LIMIT = 1.3
"""ZeRO-3's messages in flight come on top of the limit that it is given."""
MASK_MAKING_BYTES = 21
"""For each query-key pair: the distances, in int64, from which a mask is worked out."""
LSTM_BYTES = 60
"""For each token and unit of a layer, as torch's own cells keep it. cuDNN's is unmeasured."""
BUCKET_PARAMS = 100_000_000
ALL_REDUCE_PARAMS = 500_000_000
"""How many gradients DeepSpeed copies into one message without ZeRO."""


def own_share(gpu_bytes: float, trunks: int) -> float:
    """The memory of each of so many trunks that share a GPU."""
    return (gpu_bytes - PROCESS_BYTES * trunks * (trunks > 1)) / trunks


def usable_bytes(gpu_bytes: float, trunks: int = 1) -> float:
    return USABLE_MEMORY * own_share(gpu_bytes, trunks)


def loss_chunk_tokens(tokens: int, width: int, vocab_size: int) -> int:
    """For how many of a micro-batch's tokens the loss holds logits at once.

    Each chunk adds to the whole output matrix's gradient, which costs little only if the chunk
    has several times as many tokens as the model is wide.
    """
    logits = min(max(4 * width * vocab_size, FEWEST_CHUNK_LOGITS), MOST_CHUNK_LOGITS)
    return math.ceil(tokens / math.ceil(tokens * vocab_size / logits))


def bucket_params(params: int) -> int:
    """How many gradients ZeRO reduces in one message."""
    return min(params, BUCKET_PARAMS)


def gathered_params(params: int, largest_tensor: int) -> int:
    """How many weights ZeRO-3 may hold whole: a block or two, and the vocabulary matrices."""
    return params // 32 + 2 * largest_tensor


def state_bytes(params: int, zero_stage: int, ranks: int) -> float:
    """Weights, gradients and Adam's two moments, all in fp32. ZeRO shards the moments with a
    master copy of the weights, then the gradients, then the weights."""
    whole, sharded = {0: (16, 0), 1: (8, 12), 2: (4, 16), 3: (0, 16)}[zero_stage]
    return params * (whole + sharded / ranks)


def peak_bytes(spec: RunSpec, placement: Placement) -> float:
    return _StepMemory(spec, placement).peak()


class _StepMemory:
    """Methods return bytes. Weights, gradients and the residual stream take 4 for each number."""

    def __init__(self, spec: RunSpec, placement: Placement) -> None:
        self.spec, self.model, self.placement = spec, spec.model, placement
        self.counts = count_params(spec.model)
        self.matrix_params = spec.model.vocab_size * spec.model.width
        self.number = 2 if spec.train.precision == "bf16" else 4
        """The bytes of each input and output of a matrix product."""
        self.lean = placement.compile and not spec.model.custom
        """Whether blocks keep only their products' outputs, as compiled built-in ones do."""
        self.relative = spec.model.positions == "relative"
        self.input_tokens, self.source_tokens = _micro_batch_tokens(spec, placement)

    def peak(self) -> float:
        stage, ranks = self.placement.zero_stage, self.placement.ranks
        params, matrix = self.counts.params_total, 4 * self.matrix_params
        # ZeRO-3 keeps its shard of the gradients for good, so that counts as resident.
        gradients = {0: 4 * params, 1: 4 * params, 2: 4 * params / ranks, 3: 0}[stage]
        bucket = 4 * bucket_params(params) if stage in (1, 2) else 0
        examples = self.spec.train.batch_tokens / self.spec.data.example_tokens
        accumulating = examples > self.placement.micro_batch * ranks
        from_earlier = gradients + bucket if accumulating else 0
        # ZeRO-2 holds a micro-batch's gradients beside the sum of the earlier ones.
        at_the_end = bucket + (2 * gradients if stage == 2 and accumulating else gradients)
        # The embedding's gradient is made apart, and then added to the head's or to an earlier one.
        twice = self.model.tied_embeddings and (accumulating or stage >= 2)
        if stage:
            flattened = 4 * params / ranks if stage < 3 else 0
        else:
            flattened = 4 * min(params, ALL_REDUCE_PARAMS) if ranks > 1 else 0

        kept, in_one_block = self._activations()
        longest = max(self.input_tokens, self.source_tokens)
        moments = {
            "making the mask": from_earlier + MASK_MAKING_BYTES * self._masked_pairs(longest),
            "the loss": from_earlier + kept + self._loss(training=True),
            "back through the last block": max(from_earlier, bucket) + kept + matrix + in_one_block,
            "back through the first block": at_the_end + matrix + in_one_block,
            "back through the embedding": at_the_end + (2 * matrix if twice else matrix),
            "the update": gradients + flattened,
            "scoring": self._loss(training=False),
        }
        return self._resident(gradients) + max(moments.values())

    def _resident(self, gradients: float) -> float:
        """What stays on the GPU between steps."""
        model, params, stage = self.model, self.counts.params_total, self.placement.zero_stage
        total = WORKSPACE_BYTES + state_bytes(params, stage, self.placement.ranks) - gradients
        if self.spec.train.optimizer == "muon":  # It has one moment, where Adam has two.
            total -= 4 * self.counts.params_nonembedding
        if stage == 3:
            largest = max(self.matrix_params, (1 + model.gated) * model.ff_width * model.width)
            gathered = GATHERED_PAST_LIMIT * gathered_params(params, largest)
            total += 4 * (bucket_params(params) + min(params, gathered))
        return total

    def _loss(self, training: bool) -> float:
        model, number, matrix = self.model, self.number, self.matrix_params
        tokens = math.ceil(self.input_tokens)
        # The last norm's input and output, and a copy for the head.
        states = tokens * model.width * (8 + 2 * number if training else 4 + number)
        if training and model.head_transform:
            states += tokens * model.width * (4 + 3 * number)
        if model.custom:  # It may make all of its logits, their log-softmax, and both gradients.
            return states + 12 * tokens * model.vocab_size + (4 + number) * matrix
        chunk = loss_chunk_tokens(tokens, model.width, model.vocab_size)
        per_logit = 10 if number == 2 else 8  # A logit, its copy in fp32, and its softmax.
        if training and self.placement.compile:
            per_logit = 2 * number  # A logit and its gradient.
        softmax = per_logit * chunk * model.vocab_size + number * matrix
        if not training:
            return states + softmax
        if chunk < tokens:  # The matrix's gradient is summed over the chunks in fp32.
            softmax += 4 * matrix
        return states + max(softmax, number * chunk * model.vocab_size + (4 + 2 * number) * matrix)

    def _activations(self) -> tuple[float, float]:
        """What the forward pass keeps, and what the backward pass adds in the largest block."""
        model = self.model
        stacks = [(model.depth, self.input_tokens, self.source_tokens)]
        if model.encoder_depth:
            stacks.append((model.encoder_depth, self.source_tokens, 0))
        block_params = self.counts.params_nonembedding / (model.depth + model.encoder_depth)
        # Autocast keeps a bf16 copy of each matrix, unless it is recomputed or gathered again.
        is_copied = self.number == 2 and not self.lean and self.placement.zero_stage < 3
        kept, in_one_block = 8 * self.source_tokens * model.width, 0.0
        for depth, tokens, memory_tokens in stacks:
            block = self._block(tokens, memory_tokens) + (2 * block_params if is_copied else 0)
            working = self._working(tokens) + 4 * block_params
            if self.placement.activation_checkpointing:
                block, working = 4 * tokens * model.width, working + block
            mask = self._masked_pairs(tokens) * (8 + 4 * model.heads if self.relative else 1)
            kept += depth * block + mask
            in_one_block = max(in_one_block, working)
        return kept, in_one_block

    def _block(self, tokens: float, memory_tokens: float) -> float:
        """What one block keeps. `memory_tokens` are those that its cross-attention reads."""
        model, number, stream = self.model, self.number, tokens * self.model.width
        if model.family == "lstm":
            return LSTM_BYTES * stream
        sublayers = 3 if memory_tokens else 2
        queries_and_keys = (sublayers - 1) * stream + (tokens + memory_tokens) * model.kv_width
        # As many values and attention outputs again, and the feed-forward layer's first product.
        total = number * (2 * queries_and_keys + tokens * (1 + model.gated) * model.ff_width)
        if model.dropout:
            total += sublayers * stream
        if self.lean:  # Its input, and each sublayer's output that a later norm reads.
            outputs = sublayers - 1 if model.norm_position == "pre" else sublayers
            return total + (4 + number * outputs) * stream

        # Each norm's input and output.
        total += sublayers * (4 + number) * stream + 2 * memory_tokens * model.width
        # ReLU's output takes its input's place, and SwiGLU has one before and one after its gate.
        total += (
            number * tokens * model.ff_width * {"relu": 0, "swiglu": 2}.get(model.activation, 1)
        )
        if model.qk_norm:
            total += queries_and_keys * (8 if number == 2 else 4)
        if model.qk_norm or model.positions == "rotary":
            total += number * queries_and_keys
        if pairs := self._masked_pairs(tokens):
            total += number * pairs * (model.heads if self.relative else 1)
            if model.kv_heads < model.heads:  # Keys and values are repeated for each head.
                total += 2 * number * stream
        return total

    def _working(self, tokens: float) -> float:
        """The gradients that stand at once within a block, and what is computed again for them."""
        model, number = self.model, self.number
        feed_forward = number * tokens * model.ff_width * (1 + model.gated + self.lean)
        # Compiled code writes a mask out for every example and head, as a bias's gradient is.
        per_pair = number * self.placement.micro_batch * (self.lean + self.relative)
        if self.relative:
            per_pair += 6  # The gradient's sum over the examples.
        attention = per_pair * model.heads * self._masked_pairs(tokens)
        return 8 * tokens * model.width + max(feed_forward, attention)

    def _masked_pairs(self, tokens: float) -> float:
        """One example's query-key pairs, if attention needs them written out as a mask or bias."""
        if not (self.model.window or self.relative):
            return 0
        return min(tokens / self.placement.micro_batch, self.model.context) ** 2


def _micro_batch_tokens(spec: RunSpec, placement: Placement) -> tuple[float, float]:
    """In the decoder, or the only stack, and in the encoder."""
    data, examples = spec.data, placement.micro_batch
    if data.objective == "translation":
        # Pairs are batched by length, so a micro-batch of long ones may hold a rank's whole share.
        most_tokens = min(spec.train.batch_tokens / placement.ranks, 2 * examples * data.context)
        scale = PADDED_PAIRS * most_tokens / (data.input_length + data.source_length)
        return scale * data.input_length, scale * data.source_length
    return examples * data.input_length, examples * data.source_length
