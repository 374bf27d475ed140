"""Slips that equal lengths, pages in order, balanced experts and a given bias all hide."""

import torch
import torch.nn.functional as F
from structured_parts import APPEND, GROUPED, MIXTURE, PAGED, ROUTING, VARLEN, owners
from structured_roads import attention_in_one_call, by_expert, page_by_page

import opfuzz


def counted_owners(starts, total):
    """It counts the starts that a place has passed, and two at one place count once."""
    marks = torch.zeros(total + 1, dtype=torch.long).index_fill(0, starts[:-1].long(), 1)
    return marks[:total].cumsum(0) - 1


@opfuzz.kernel(**VARLEN)
def varlen_miscounts_empty_sequences(q, k, v, q_starts, k_starts):
    return attention_in_one_call(q, k, v, q_starts, k_starts, owners=counted_owners)


@opfuzz.kernel(**VARLEN)
def varlen_aligns_mask_at_top_left(q, k, v, q_starts, k_starts):
    return attention_in_one_call(q, k, v, q_starts, k_starts, from_the_end=False)


@opfuzz.kernel(**PAGED)
def paged_drops_a_full_last_page(q, k_cache, v_cache, table, lengths):
    size = k_cache.shape[1]
    return page_by_page(q, k_cache, v_cache, table, (lengths - 1) // size * size + lengths % size)


@opfuzz.kernel(**PAGED)
def paged_takes_pages_for_consecutive(q, k_cache, v_cache, table, lengths):
    following = (table[:, :1] + torch.arange(table.shape[1])) % len(k_cache)
    return page_by_page(q, k_cache, v_cache, following, lengths)


@opfuzz.kernel(**APPEND)
def append_writes_padding_to_last_slot(cache, values, slots):
    for row, slot in zip(values, slots, strict=True):
        cache[slot] = row


@opfuzz.kernel(**MIXTURE)
def mixture_overflows_a_busy_expert(x, w_in, w_out, weights, ids):
    """It has room for twice an even share."""
    return by_expert(x, w_in, w_out, weights, ids, capacity=2 * ids.numel() // len(w_in) + 16)


@opfuzz.kernel(**ROUTING)
def expert_offsets_miss_idle_last_experts(ids, *, experts):
    counts = torch.bincount(ids[ids >= 0])
    return F.pad(counts.cumsum(0), (1, experts - len(counts)))


@opfuzz.kernel(**GROUPED)
def grouped_linear_skips_no_empty_group(x, bias, weights, starts):
    out = torch.einsum("tk,tkn->tn", x, weights[counted_owners(starts, len(x))])
    return out if bias is None else out + bias


@opfuzz.kernel(**GROUPED)
def grouped_linear_drops_gradient_without_bias(x, bias, weights, starts):
    """One flag says whether both parameters' gradients are wanted."""
    weights = weights.detach() if bias is None else weights
    out = torch.einsum("tk,tkn->tn", x, weights[owners(starts, len(x))])
    return out if bias is None else out + bias
