"""CUDA operators that have no CPU twin, as formulas. Each takes its operator's arguments, and
returns its results in order, or None for one that no formula reads."""

import torch


def _attention_weights(query, key, bias, causal, scale):
    """Tensors are [batch, heads, length, head size]."""
    scores = query.float() @ _for_each_head(key, query).mT * _scale(query, scale)
    if bias is not None:
        scores = scores + bias
    if causal:
        scores = scores.masked_fill(torch.ones(scores.shape[-2:]).triu(1).bool(), -torch.inf)
    return scores.softmax(-1)


def _scale(query, scale):
    return scale or query.shape[-1] ** -0.5


def _for_each_head(grouped, query):
    return grouped.float().repeat_interleave(query.shape[1] // grouped.shape[1], 1)


def _attention_gradients(gradient, query, key, value, bias, causal, scale):
    def by_group(heads):
        return heads.unflatten(1, (key.shape[1], -1)).sum(2)

    weights, gradient = _attention_weights(query, key, bias, causal, scale), gradient.float()
    for_weights = gradient @ _for_each_head(value, query).mT
    for_scores = weights * (for_weights - (for_weights * weights).sum(-1, keepdim=True))
    scaled = for_scores * _scale(query, scale)
    return (
        scaled @ _for_each_head(key, query),
        by_group(scaled.mT @ query.float()),
        by_group(weights.mT @ gradient),
        for_scores,
    )


def flash_attention(query, key, value, dropout=0, causal=False, *_, scale=None):
    return _attention_weights(query, key, None, causal, scale) @ _for_each_head(value, query)


def flash_attention_backward(gradient, query, key, value, *rest, scale=None):
    *_, causal, _seed, _offset = rest
    return _attention_gradients(gradient, query, key, value, None, causal, scale)


def efficient_attention(query, key, value, bias, _keep, dropout=0, causal=False, *, scale=None):
    return _attention_weights(query, key, bias, causal, scale) @ value.float()


def efficient_attention_backward(gradient, query, key, value, bias, *rest, scale=None):
    _out, _logsumexp, _seed, _offset, _dropout, _wanted, *causal = rest
    return _attention_gradients(gradient, query, key, value, bias, any(causal), scale)


def rms_norm(x, _shape, gain, epsilon):
    scale = (x.float().square().mean(-1, keepdim=True) + epsilon).rsqrt()
    return x * scale * (1 if gain is None else gain), scale


def rms_norm_backward(gradient, x, _shape, scale, gain, _wanted):
    normal, inner = x * scale, gradient.float() * (1 if gain is None else gain)
    for_x = scale * (inner - normal * (inner * normal).mean(-1, keepdim=True))
    return for_x, (gradient * normal).flatten(0, -2).sum(0)


def lstm_cell(input_gates, hidden_gates, cell, input_bias=None, hidden_bias=None):
    gates = input_gates + hidden_gates + (0 if input_bias is None else input_bias + hidden_bias)
    write, forget, candidate, read = gates.chunk(4, 1)
    write, forget, read = write.sigmoid(), forget.sigmoid(), read.sigmoid()
    new_cell = forget * cell + write * candidate.tanh()
    return read * new_cell.tanh(), new_cell, torch.cat([write, forget, candidate.tanh(), read], 1)


def lstm_cell_backward(for_hidden, for_new_cell, cell, new_cell, gates, _has_bias):
    write, forget, candidate, read = gates.chunk(4, 1)
    for_hidden = torch.zeros_like(cell) if for_hidden is None else for_hidden
    for_cell = for_hidden * read * (1 - new_cell.tanh() ** 2)
    for_cell = for_cell + (0 if for_new_cell is None else for_new_cell)
    for_gates = [
        for_cell * candidate * write * (1 - write),
        for_cell * cell * forget * (1 - forget),
        for_cell * write * (1 - candidate**2),
        for_hidden * new_cell.tanh() * read * (1 - read),
    ]
    return torch.cat(for_gates, 1), for_cell * forget, torch.cat(for_gates, 1).sum(0)


FORMULAS = {
    "_scaled_dot_product_flash_attention": flash_attention,
    "_scaled_dot_product_flash_attention_backward": flash_attention_backward,
    "_scaled_dot_product_efficient_attention": efficient_attention,
    "_scaled_dot_product_efficient_attention_backward": efficient_attention_backward,
    "_fused_rms_norm": rms_norm,
    "_fused_rms_norm_backward": rms_norm_backward,
    "_thnn_fused_lstm_cell": lstm_cell,
    "_thnn_fused_lstm_cell_backward_impl": lstm_cell_backward,
}
