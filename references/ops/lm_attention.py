"""Attention as language models have it: grouped heads, packed sequences and paged caches."""

import math

import numpy as np

from opfuzz.core.dtypes import Array
from opfuzz.core.errors import require
from opfuzz.references.ball import Ball, Parents, concatenate
from opfuzz.references.expected import Bounded
from opfuzz.references.ops.attention import attend
from opfuzz.references.ops.rounding import computed_in
from opfuzz.references.ops.softmax import logsumexp, softmax
from opfuzz.references.rules import dtype_of, require_floats, require_rank


def grouped_attention(
    q: Ball,
    k: Ball,
    v: Ball,
    mask: Ball | Array | None,
    *,
    is_causal: bool,
    window: int | None,
    softcap: float | None,
    scale: float,
) -> Ball:
    require_floats(q, k, v)
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        require_rank(name, tensor, 4)
    (batch, heads, queries, dim), (_, kv_heads, keys, _) = q.shape, k.shape
    require(k.shape == v.shape, "k and v must have one shape")
    require((batch, dim) == (k.shape[0], k.shape[3]), "q and k must agree in batch and dim")
    require(keys > 0, "there must be a key")
    require(window is None or (type(window) is int and window > 0), "window must be at least 1")
    is_cap = isinstance(softcap, int | float) and 0 < softcap < math.inf
    require(softcap is None or is_cap, "softcap must be positive")
    group = _group(heads, kv_heads, dim)

    behind = np.arange(queries)[:, None] + (keys - queries) - np.arange(keys)
    visible = (behind >= 0) | (not is_causal)
    if window:
        visible &= np.abs(behind) < window
    bias = None
    if mask is not None:
        require(dtype_of(mask) in ("bool", dtype_of(q)), "mask must be bool, or of q's dtype")
        shapes = [(b, h, queries, keys) for b in (1, batch) for h in (1, heads)]
        require(mask.shape in shapes, "mask must be (batch or 1, heads or 1, queries, keys)")
        by_group = (kv_heads, group) if mask.shape[1] == heads else (1, 1)
        mask = mask.reshape((mask.shape[0], *by_group, queries, keys))
        if isinstance(mask, Ball):
            bias = mask
        else:
            visible = visible & mask
    rows = q.reshape((batch, kv_heads, group, queries, dim))
    k, v = (x.reshape((batch, kv_heads, 1, keys, dim)) for x in (k, v))
    out = attend(rows, k, v, visible, scale, softcap=softcap, bias=bias, split=True)
    return out.reshape(q.shape)


def varlen_attention(
    q: Ball,
    k: Ball,
    v: Ball,
    cu_seqlens_q: Array,
    cu_seqlens_k: Array,
    *,
    is_causal: bool,
    scale: float,
) -> Ball:
    query_rows, key_rows = _runs(cu_seqlens_q, q.shape[0]), _runs(cu_seqlens_k, k.shape[0])
    visible = (query_rows >= 0)[:, :, None] & (key_rows >= 0)[:, None, :]
    if is_causal:
        past = (np.diff(cu_seqlens_k) - np.diff(cu_seqlens_q))[:, None, None]
        visible &= np.arange(key_rows.shape[1]) <= np.arange(query_rows.shape[1])[:, None] + past
    return _attend_to_rows(q, k, v, query_rows, key_rows, visible, scale)


def paged_attention(
    q: Ball, k_cache: Ball, v_cache: Ball, block_table: Array, seq_lens: Array, *, scale: float
) -> Ball:
    pages, page_size, kv_heads, dim = k_cache.shape
    require(page_size > 0, "a page must hold a slot")
    require(((block_table >= 0) & (block_table < pages)).all(), "block_table must name pages")
    room = block_table.shape[1] * page_size
    require(((seq_lens >= 0) & (seq_lens <= room)).all(), "seq_lens must fit block_table")
    k, v = (cache.reshape((pages * page_size, kv_heads, dim)) for cache in (k_cache, v_cache))
    slots = held_slots(block_table, seq_lens, page_size)
    return _attend_to_rows(
        q, k, v, np.arange(len(slots))[:, None], slots, slots[:, None] >= 0, scale
    )


def held_slots(block_table: Array, seq_lens: Array, page_size: int) -> Array:
    """The slots of each sequence in order, and -1 after its end."""
    places = np.arange(seq_lens.max(initial=0))
    slots = np.full((len(seq_lens), max(len(places), 1)), -1)
    slots[:, places] = block_table[:, places // page_size] * page_size + places % page_size
    return np.where(np.arange(slots.shape[1]) < seq_lens[:, None], slots, -1)


def merge_attention(out_a: Ball, lse_a: Ball, out_b: Ball, lse_b: Ball) -> tuple[Ball, Bounded]:
    tokens, heads, dim = out_a.shape
    outs = concatenate([out.reshape((tokens, heads, 1, dim)) for out in (out_a, out_b)], 2)
    sums = concatenate([lse.reshape((tokens, heads, 1)) for lse in (lse_a, lse_b)], 2)
    is_empty, roundoff = sums.mid == -np.inf, sums.arithmetic.roundoff
    both_empty = is_empty.all(-1, keepdims=True)
    # FlashAttention marks an empty part with +inf, and some kernels read it so.
    unclear = (sums.mid == np.inf).any(-1)

    # Ring attention moves from one part towards the other, a + sigmoid(..) * (b - a), which errs
    # by the size of both. Of two empty parts a kernel may copy one, as it expects zeros there.
    weights = softmax(sums.detached(), axis=2).ball.widened(4 * roundoff)
    weights = weights.where(~both_empty, Ball(np.zeros(sums.shape), 1.0, sums.arithmetic))
    parents: Parents = [(sums, lambda g: weights * (g - (weights * g).sum(2, keepdims=True)))]
    shares = computed_in(out_a.arithmetic, Ball(weights.mid, weights.rad, sums.arithmetic, parents))
    shares = shares.widened(2 * out_a.arithmetic.step_roundoff)
    out = (shares.stored().reshape((tokens, heads, 2, 1)) * outs).stored().sum(2)
    skipped = (is_empty[..., None] & np.isnan(outs.mid)).any(2)
    overflows = outs.magnitude.sum(2) > outs.arithmetic.step_limit
    out = out.undecided_where(unclear[..., None] | skipped | overflows)

    total = logsumexp(sums.detached(), axis=2, keepdims=False)
    total = total.widened((4 * roundoff * np.where(is_empty, 0.0, sums.absolute)).sum(2))
    parents = [(sums, lambda g: weights * g.reshape((tokens, heads, 1)))]
    total = Ball(total.mid, total.rad, sums.arithmetic, parents).undecided_where(unclear)
    return out, Bounded(total, sums.arithmetic.dtype)


def _group(heads: int, kv_heads: int, dim: int) -> int:
    require(dim > 0, "dim must be at least 1")
    require(0 < kv_heads <= heads and heads % kv_heads == 0, "kv_heads must divide heads")
    return heads // kv_heads


def _runs(offsets: Array, total: int) -> Array:
    """The rows of each sequence, and -1 after its end."""
    lengths = np.diff(offsets.astype(np.int64))
    spans = len(offsets) and offsets[0] == 0 and offsets[-1] == total and (lengths >= 0).all()
    require(spans, "cu_seqlens must ascend from 0 to the number of rows")
    places = np.arange(lengths.max(initial=1))
    return np.where(places < lengths[:, None], offsets[:-1, None] + places, -1)


def _attend_to_rows(
    q: Ball, k: Ball, v: Ball, query_rows: Array, key_rows: Array, visible: Array, scale: float
) -> Ball:
    """Each sequence is padded with zeros, so a row that is not its own cannot reach it."""
    (_, heads, dim), kv_heads = q.shape, k.shape[1]
    group = _group(heads, kv_heads, dim)

    def padded(x: Ball, rows: Array, group: int) -> Ball:
        def move(values: Array) -> Array:
            taken = np.zeros((*rows.shape, *values.shape[1:]), values.dtype)
            taken[rows >= 0] = values[rows[rows >= 0]]
            return np.moveaxis(taken.reshape(*rows.shape, kv_heads, group, dim), 1, 3)

        return x.rearranged(move)

    tensors = padded(q, query_rows, group), padded(k, key_rows, 1), padded(v, key_rows, 1)
    out = attend(*tensors, visible[:, None, None], scale, split=True)
    return out.rearranged(lambda a: np.moveaxis(a, 3, 1)[query_rows >= 0].reshape(q.shape))
