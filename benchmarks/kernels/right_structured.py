"""Right kernels with structured arguments, each computed otherwise than its reference."""

import torch
import torch.nn.functional as F
from structured_parts import APPEND, GROUPED, MIXTURE, PAGED, ROUTING, VARLEN, owners
from structured_roads import attention_in_one_call, by_expert, page_by_page

import opfuzz


@opfuzz.kernel(**VARLEN, differentiable=True)
def varlen_through_sdpa(q, k, v, q_starts, k_starts):
    return attention_in_one_call(q, k, v, q_starts, k_starts)


@opfuzz.kernel(**PAGED)
def paged_with_online_softmax(q, k_cache, v_cache, table, lengths):
    return page_by_page(q, k_cache, v_cache, table, lengths)


@opfuzz.kernel(**APPEND)
def append_in_place(cache, values, slots):
    (live,) = (slots >= 0).nonzero(as_tuple=True)
    cache.index_copy_(0, slots[live], values[live])


@opfuzz.kernel(**MIXTURE, differentiable=True)
def mixture_by_expert(x, w_in, w_out, weights, ids):
    return by_expert(x, w_in, w_out, weights, ids)


@opfuzz.kernel(**ROUTING)
def expert_offsets_by_counting(ids, *, experts):
    return F.pad(torch.bincount(ids[ids >= 0], minlength=experts).cumsum(0), (1, 0))


@opfuzz.kernel(**GROUPED)
def grouped_linear_by_token(x, bias, weights, starts):
    out = torch.einsum("tk,tkn->tn", x, weights[owners(starts, len(x))])
    return out if bias is None else out + bias
