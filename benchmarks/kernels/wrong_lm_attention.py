"""Kernels of language models' attention, each with the slip of a public bug report."""

import torch
from lm_attention_parts import (
    FLOATS,
    LOG2_E,
    distances,
    each_sequence,
    gathered,
    held,
    masked,
    online,
    pairs,
    shares,
    turned,
)

import opfuzz


@opfuzz.kernel("rope")
def rope_pairs_across_the_whole_head(x, positions, cos, sin, *, interleaved):
    # pie-project/pie#603
    half, middle = cos.shape[1], x.shape[2] // 2
    first, second = pairs(half, interleaved)
    second = second if interleaved else slice(middle, middle + half)
    return turned(x, cos[positions], sin[positions], first, second)


@opfuzz.kernel("rope", dtypes="float16")
def rope_positions_in_half(x, positions, cos, sin, *, interleaved):
    # NVIDIA/Megatron-LM#535
    rows = positions.to(x.dtype).float().clamp(max=len(cos) - 1).long()
    return turned(x, cos[rows], sin[rows], *pairs(cos.shape[1], interleaved))


@opfuzz.kernel("grouped_attention", dtypes=FLOATS)
def grouped_window_one_too_wide(q, k, v, mask, *, is_causal, window, softcap, scale):
    # huggingface/transformers#39408
    behind = distances(q, k)
    seen = ((behind >= 0) | (not is_causal)) & (behind.abs() <= (window or 2**30))
    return masked(q, k, v, mask, seen, scale, softcap)


@opfuzz.kernel("grouped_attention", dtypes=FLOATS)
def grouped_heads_tiled(q, k, v, mask, *, is_causal, window, softcap, scale):
    # ekzhang/jax-js#180
    behind = distances(q, k)
    seen = ((behind >= 0) | (not is_causal)) & (behind.abs() < (window or 2**30))
    k, v = (x.tile(1, q.shape[1] // x.shape[1], 1, 1) for x in (k, v))
    return masked(q, k, v, mask, seen, scale, softcap)


@opfuzz.kernel("varlen_attention", dtypes=FLOATS)
def varlen_causal_from_the_top_left(q, k, v, cu_seqlens_q, cu_seqlens_k, *, is_causal, scale):
    # NVIDIA/cutlass#2336
    def seen(q, k):
        return (distances(q, k) >= k.shape[1] - q.shape[1]) | (not is_causal)

    return each_sequence(q, k, v, cu_seqlens_q, cu_seqlens_k, scale, seen)


@opfuzz.kernel("varlen_attention", dtypes=FLOATS)
def varlen_divides_by_no_keys(q, k, v, cu_seqlens_q, cu_seqlens_k, *, is_causal, scale):
    # Dao-AILab/flash-attention#2568
    def seen(q, k):
        return (distances(q, k) >= 0) | (not is_causal)

    out = each_sequence(q, k, v, cu_seqlens_q, cu_seqlens_k, scale, seen)
    total = cu_seqlens_k.diff().clamp(max=1).repeat_interleave(cu_seqlens_q.diff())
    return out / total[:, None, None]


@opfuzz.kernel("paged_attention", dtypes=FLOATS)
def paged_weighs_unused_slots_by_zero(q, k_cache, v_cache, block_table, seq_lens, *, scale):
    # vllm-project/vllm#936
    k, v = (gathered(cache, block_table) for cache in (k_cache, v_cache))
    seen = held(block_table, seq_lens, k_cache.shape[1])
    return online(q[:, :, None], k, v, seen, scale)[0][:, :, 0].to(q.dtype)


@opfuzz.kernel("paged_attention", dtypes=FLOATS, finite=True)
def paged_reads_on_after_a_full_page(q, k_cache, v_cache, block_table, seq_lens, *, scale):
    # pegainfer-project/pegainfer#291
    size = k_cache.shape[1]
    lengths = seq_lens + size * ((seq_lens % size == 0) & (seq_lens > 0))
    k, v = (gathered(cache, block_table) for cache in (k_cache, v_cache))
    out = online(q[:, :, None], k, v, held(block_table, lengths, size), scale)[0]
    return out[:, :, 0].to(q.dtype)


@opfuzz.kernel("append_kv", mutates="cache")
def append_writes_through_slot_minus_one(cache, values, slots):
    # vllm-project/vllm#43810
    cache[slots // cache.shape[1], slots % cache.shape[1]] = values
    return cache


@opfuzz.kernel("append_kv", mutates="cache")
def append_sends_padding_to_slot_zero(cache, values, slots):
    # sgl-project/sglang#36207
    slots = slots.clamp(min=0)
    cache[slots // cache.shape[1], slots % cache.shape[1]] = values
    return cache


@opfuzz.kernel("merge_attention", dtypes=FLOATS)
def merge_of_two_empty_parts_is_nan(out_a, lse_a, out_b, lse_b):
    # flashinfer-ai/flashinfer#4051
    top = torch.maximum(lse_a, lse_b)
    a, b = ((lse - top).exp()[..., None] for lse in (lse_a, lse_b))
    out = (a * out_a + b * out_b) / (a + b)
    return out.to(out_a.dtype), top + (a + b)[..., 0].log()


@opfuzz.kernel("merge_attention", dtypes=FLOATS)
def merge_in_base_two(out_a, lse_a, out_b, lse_b):
    # sgl-project/sglang#33064
    weights, lse = shares(torch.stack([lse_a, lse_b]) / LOG2_E)
    return (weights[0] * out_a + weights[1] * out_b).to(out_a.dtype), lse * LOG2_E
