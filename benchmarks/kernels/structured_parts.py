"""Ops with ragged, paged, routed and optional arguments: their references and descriptions."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from hypothesis import strategies as st


def attend(q, k, v, visible=None):
    """(heads, length, dim). A row that sees no key gives 0."""
    k, v = (t.repeat_interleave(len(q) // len(k), 0) for t in (k, v))
    scores = q @ k.mT / q.shape[-1] ** 0.5
    if visible is None:
        return scores.softmax(-1) @ v
    seen = visible.any(-1, keepdim=True)
    return (scores.masked_fill(~visible & seen, -torch.inf).softmax(-1) * seen) @ v


def owners(starts, total):
    """The run that holds each place."""
    return torch.searchsorted(starts.contiguous(), torch.arange(total), right=True) - 1


def varlen_attention(q, k, v, q_starts, k_starts):
    parts = []
    for (a, b), (c, d) in zip(
        pairwise(q_starts.tolist()), pairwise(k_starts.tolist()), strict=True
    ):
        visible = torch.ones(b - a, d - c, dtype=torch.bool).tril((d - c) - (b - a))
        heads_first = (t.transpose(0, 1) for t in (q[a:b], k[c:d], v[c:d]))
        parts.append(attend(*heads_first, visible).transpose(0, 1))
    return torch.cat(parts)


VARLEN = {
    "reference": varlen_attention,
    "shapes": {
        "q": "queries heads*group dim",
        "k": "keys heads dim",
        "v": "keys heads dim",
        "q_starts": "batch+1",
        "k_starts": "batch+1",
    },
    "offsets": {"q_starts": "queries", "k_starts": "keys"},
    "limits": {"batch": 8, "heads": 4, "group": 4, "dim": 64, "queries": 200, "keys": 200},
    "ranges": dict.fromkeys("qkv", (-4, 4)),
    "empty": False,
}


def paged_attention(q, k_cache, v_cache, table, lengths):
    rows = []
    for query, pages, length in zip(q, table, lengths, strict=True):
        k, v = (cache[pages].flatten(0, 1)[:length].transpose(0, 1) for cache in (k_cache, v_cache))
        rows.append(attend(query[:, None], k, v)[:, 0])
    return torch.stack(rows)


PAGED = {
    "reference": paged_attention,
    "shapes": {
        "q": "batch heads*group dim",
        "k_cache": "pages size heads dim",
        "v_cache": "pages size heads dim",
        "table": "batch blocks",
        "lengths": "batch",
    },
    "indices": {"table": "pages"},
    "ranges": {
        "lengths": (1, "blocks*size"),
        **dict.fromkeys(["q", "k_cache", "v_cache"], (-4, 4)),
    },
    "limits": {"batch": 8, "heads": 4, "group": 4, "dim": 64, "size": [16, 32], "blocks": 16},
    "empty": False,
}


def append_kv(cache, values, slots):
    return cache.index_put((slots[slots >= 0],), values[slots >= 0])


APPEND = {
    "reference": append_kv,
    "shapes": {"cache": "room dim", "values": "tokens dim", "slots": "tokens"},
    "indices": {"slots": "room"},
    "distinct": ["slots"],
    "sentinels": {"slots": -1},
    "mutates": ["cache"],
    "empty": False,
}


def mixture(x, w_in, w_out, weights, ids):
    hidden = F.silu(torch.einsum("td,tkdh->tkh", x, w_in[ids]))
    return (torch.einsum("tkh,tkhd->tkd", hidden, w_out[ids]) * weights[..., None]).sum(1)


MIXTURE = {
    "reference": mixture,
    "shapes": {
        "x": "tokens dim",
        "w_in": "experts dim hidden",
        "w_out": "experts hidden dim",
        "weights": "tokens k",
        "ids": "tokens k",
    },
    "indices": {"ids": "experts"},
    "ranges": {"weights": (0, 1), **dict.fromkeys(["x", "w_in", "w_out"], (-2, 2))},
    "prepare": lambda weights: {
        "weights": (weights + 0.1) / (weights + 0.1).sum(-1, keepdims=True)
    },
    "limits": {"tokens": 200, "experts": 16, "k": 4, "dim": 32, "hidden": 32},
    "empty": False,
}


def expert_offsets(ids, *, experts):
    return F.pad((ids.reshape(-1, 1) == torch.arange(experts)).sum(0).cumsum(0), (1, 0))


ROUTING = {
    "reference": expert_offsets,
    "shapes": {"ids": "tokens k"},
    "attrs": {"experts": st.integers(1, 64)},
    "indices": {"ids": "experts"},
    "sentinels": {"ids": -1},
    "empty": False,
}


def grouped_linear(x, bias, weights, starts):
    out = torch.cat([x[a:b] @ w for w, (a, b) in zip(weights, pairwise(starts), strict=True)])
    return out if bias is None else out + bias


GROUPED = {
    "reference": grouped_linear,
    "shapes": {"x": "total k", "bias": "n", "weights": "groups k n", "starts": "groups+1"},
    "offsets": {"starts": "total"},
    "optional": ["bias"],
    "limits": {"groups": 16, "k": 64, "n": 64, "total": 600},
    "differentiable": True,
    "empty": False,
    "finite": True,
}
