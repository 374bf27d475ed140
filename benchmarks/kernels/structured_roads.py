"""Other roads to the ops of structured_parts.py. Their keywords make room for a slip."""

import torch
import torch.nn.functional as F
from structured_parts import owners


def attention_in_one_call(q, k, v, q_starts, k_starts, *, owners=owners, from_the_end=True):
    mine, theirs = owners(q_starts, len(q)), owners(k_starts, len(k))
    edge = int(from_the_end)
    rows = torch.arange(len(q)) - q_starts[mine + edge]
    cols = torch.arange(len(k)) - k_starts[theirs + edge]
    visible = (mine[:, None] == theirs) & (cols <= rows[:, None])
    heads_first = (t.transpose(0, 1)[None] for t in (q, k, v))
    return F.scaled_dot_product_attention(*heads_first, visible, enable_gqa=True)[0].transpose(0, 1)


def page_by_page(q, k_cache, v_cache, table, lengths):
    size, heads, dim = k_cache.shape[1:]
    q = q.unflatten(1, (heads, -1)) / dim**0.5
    top, total, out = torch.full_like(q[..., :1], -1e30), 0, 0
    for block, pages in enumerate(table.T):
        inside = (block * size + torch.arange(size) < lengths[:, None])[:, None, None]
        scores = torch.einsum("bhgd,bshd->bhgs", q, k_cache[pages]).masked_fill(~inside, -torch.inf)
        before, top = top, torch.maximum(top, scores.amax(-1, keepdim=True))
        shares, kept = (scores - top).exp(), (before - top).exp()
        total = total * kept + shares.sum(-1, keepdim=True)
        out = out * kept + torch.einsum("bhgs,bshd->bhgd", shares, v_cache[pages])
    return (out / total).flatten(1, 2)


def by_expert(x, w_in, w_out, weights, ids, *, capacity=None):
    out = torch.zeros_like(x)
    for expert in range(len(w_in)):
        tokens, picks = (t[:capacity] for t in (ids == expert).nonzero(as_tuple=True))
        result = F.silu(x[tokens] @ w_in[expert]) @ w_out[expert]
        out = out.index_add(0, tokens, result * weights[tokens, picks, None])
    return out
