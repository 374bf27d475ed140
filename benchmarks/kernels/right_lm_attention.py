"""Right kernels of language models' attention, computed as servers and trainers do."""

import torch
import torch.nn.functional as F
from lm_attention_parts import (
    FLOATS,
    blocks,
    distances,
    each_sequence,
    gathered,
    held,
    masked,
    online,
    pairs,
    shares,
    turned,
    wide,
)

import opfuzz


@opfuzz.kernel("rope", dtypes=FLOATS, differentiable=True, index_dtypes=["int64", "int32"])
def rope_in_its_own_dtype(x, positions, cos, sin, *, interleaved):
    return turned(x, cos[positions], sin[positions], *pairs(cos.shape[1], interleaved))


@opfuzz.kernel("grouped_attention", dtypes=FLOATS, differentiable=True)
def grouped_online(q, k, v, mask, *, is_causal, window, softcap, scale):
    behind = distances(q, k)
    seen = ((behind >= 0) | (not is_causal)) & (behind.abs() < (window or 2**31))
    return masked(q, k, v, mask, seen, scale, softcap)


@opfuzz.kernel("varlen_attention", dtypes=FLOATS, differentiable=True)
def varlen_online(q, k, v, cu_seqlens_q, cu_seqlens_k, *, is_causal, scale):
    def seen(q, k):
        return (distances(q, k) >= 0) | (not is_causal)

    return each_sequence(q, k, v, cu_seqlens_q, cu_seqlens_k, scale, seen)


@opfuzz.kernel("paged_attention", dtypes=FLOATS)
def paged_in_partitions(q, k_cache, v_cache, block_table, seq_lens, *, scale):
    """Each partition's output is stored in q's dtype, and a second pass merges them."""
    seen = held(block_table, seq_lens, k_cache.shape[1])
    k, v = (gathered(cache, block_table).where(seen.mT, 0) for cache in (k_cache, v_cache))
    parts = [
        online(q[:, :, None], k[:, :, part], v[:, :, part], seen[..., part], scale)
        for part in blocks(k.shape[2], 64)
    ]
    if not parts:
        return torch.zeros_like(q)
    outs, sums = (torch.stack(each) for each in zip(*parts, strict=True))
    return (shares(sums)[0] * wide(outs.to(q.dtype))).sum(0)[:, :, 0].to(q.dtype)


@opfuzz.kernel("append_kv", dtypes=FLOATS, mutates="cache", index_dtypes=["int64", "int32"])
def append_in_place(cache, values, slots):
    tokens = (slots >= 0).nonzero()[:, 0]
    cache[slots[tokens] // cache.shape[1], slots[tokens] % cache.shape[1]] = values[tokens]
    return cache


@opfuzz.kernel("merge_attention", dtypes=FLOATS, differentiable=True)
def merge_by_the_maximum(out_a, lse_a, out_b, lse_b):
    weights, lse = shares(torch.stack([lse_a, lse_b]))
    return (weights[0] * out_a + weights[1] * out_b).to(out_a.dtype), lse


@opfuzz.kernel("merge_attention", dtypes=FLOATS, differentiable=True, finite=True)
def merge_as_in_a_ring(out_a, lse_a, out_b, lse_b):
    out = wide(out_a) + torch.sigmoid(lse_b - lse_a)[..., None] * (wide(out_b) - wide(out_a))
    return out.to(out_a.dtype), lse_a - F.logsigmoid(lse_a - lse_b)
