"""The steps that the right and the wrong attention kernels of language models share."""

import torch

FLOATS = ["float32", "float16", "bfloat16"]
LOG2_E = 1.4426950408889634


def wide(x):
    return x if x.dtype == torch.float64 else x.float()


def for_each_query_head(x, heads):
    return x.repeat_interleave(heads // x.shape[-3], -3)


def distances(q, k):
    """How far each key lies behind each query, with the last two side by side."""
    queries, keys = q.shape[-2], k.shape[-2]
    rows = torch.arange(keys - queries, keys, device=q.device)
    return rows[:, None] - torch.arange(keys, device=q.device)


def blocks(length, least=32):
    size = max(least, -(-length // 4))
    return [slice(start, start + size) for start in range(0, length, size)]


def online(q, k, v, seen, scale, softcap=None, bias=None):
    """FlashAttention's loop over blocks of keys. It gives the output and the logsumexp, wide."""
    k, v = (for_each_query_head(x, q.shape[-3]) for x in (k, v))
    out = wide(q).new_zeros(q.shape)
    total = out.new_zeros(*q.shape[:-1], 1)
    top = total - torch.inf
    for block in blocks(k.shape[-2]):
        scores = wide(q) @ wide(k[..., block, :]).mT * scale
        if softcap:
            scores = softcap * (2 * torch.sigmoid(2 * scores / softcap) - 1)
        if bias is not None:
            scores = scores + bias[..., block]
        scores = torch.where(seen[..., block], scores * LOG2_E, -torch.inf)
        new_top = torch.maximum(top, scores.detach().amax(-1, keepdim=True))
        shift = torch.where(new_top == -torch.inf, 0, new_top)
        powers, fade = (scores - shift).exp2(), (top - shift).exp2()
        total, top = total * fade + powers.sum(-1, keepdim=True), new_top
        out = out * fade + wide(powers.to(v.dtype)) @ wide(v[..., block, :])
    total = torch.where(total == 0, 1, total)
    return out / total, ((top + total.log2()) / LOG2_E)[..., 0]


def masked(q, k, v, mask, seen, scale, softcap):
    if mask is not None and mask.dtype == torch.bool:
        seen, mask = seen & mask, None
    return online(q, k, v, seen, scale, softcap, mask)[0].to(q.dtype)


def each_sequence(q, k, v, cu_seqlens_q, cu_seqlens_k, scale, seen_by):
    lengths = torch.stack([cu_seqlens_q, cu_seqlens_k]).diff().tolist()
    by_tensor = zip((q, k, v), (*lengths, lengths[1]), strict=True)
    parts = [x.transpose(0, 1).split(n, 1) for x, n in by_tensor]
    outs = [online(a, b, c, seen_by(a, b), scale)[0] for a, b, c in zip(*parts, strict=True)]
    return torch.cat(outs, 1).transpose(0, 1).to(q.dtype)


def gathered(cache, block_table):
    """(batch, kv_heads, slots, dim)"""
    return cache[block_table.long()].flatten(1, 2).transpose(1, 2)


def held(block_table, seq_lens, page_size):
    places = torch.arange(block_table.shape[1] * page_size, device=seq_lens.device)
    return (places < seq_lens[:, None])[:, None, None]


def shares(sums):
    """Of parts along the first axis, and their logsumexp. No part may have seen a key."""
    top = sums.detach().amax(0)
    powers = (sums - torch.where(top == -torch.inf, 0, top)).exp()
    total = torch.where(top == -torch.inf, 1, powers.sum(0))
    return (powers / total)[..., None], top + total.log()


def pairs(half, interleaved):
    if interleaved:
        return slice(0, 2 * half, 2), slice(1, 2 * half, 2)
    return slice(half), slice(half, 2 * half)


def turned(x, cos, sin, first, second):
    a, b, out = x[..., first], x[..., second], x.clone()
    out[..., first] = a * cos[:, None] - b * sin[:, None]
    out[..., second] = b * cos[:, None] + a * sin[:, None]
    return out
