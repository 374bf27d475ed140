"""rope, grouped_attention and paged_attention, by ONNX's operators and ONNX Runtime's own."""

from typing import Any

import numpy as np

from opfuzz.case import Case
from opfuzz.target import Implementation, Tensor, several
from opfuzz.targets.attention_calls import (
    EIGHTS,
    NARROW_FLOATS,
    NOT_EMPTY,
    any_of,
    lengths_of,
    only_if,
    seen_keys,
)
from opfuzz.targets.onnxruntime.graph import node


def reshaped(x: Tensor, *shape: int) -> Tensor:
    return node("Reshape", x, np.array(shape), allowzero=1)


def rotary(x: Tensor, *operands: Tensor, half: int, interleaved: bool, **where: Any) -> Tensor:
    tokens, heads, dim = x.shape
    sizes = {"num_heads": heads, "rotary_embedding_dim": 2 * half, "interleaved": int(interleaved)}
    rows = x.reshape(1, tokens, heads * dim)
    return reshaped(node("RotaryEmbedding", rows, *operands, **sizes, **where), *x.shape)


def onnx_rotary(x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, **attrs: Any) -> Tensor:
    return rotary(x, cos, sin, positions[None], half=cos.shape[1], opset=23, **attrs)


def own_rotary(x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, **attrs: Any) -> Tensor:
    return rotary(x, positions[None], cos, sin, half=cos.shape[1], domain="com.microsoft", **attrs)


def onnx_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, **attrs: Any) -> Tensor:
    past = k.shape[2] - q.shape[2]
    # Its causal mask starts after the past keys, so it cannot leave a query without a key.
    is_own = attrs["is_causal"] and past >= 0
    seen = seen_keys(np.arange, q, k, attrs["is_causal"], attrs["window"])
    if seen is not None and (attrs["window"] or not is_own):
        if mask is None or mask.dtype == bool:
            mask = seen if mask is None else mask & seen
        else:
            mask = np.where(seen, mask, np.array(-np.inf).astype(mask.dtype))
    options = {"is_causal": int(is_own), "scale": attrs["scale"], "softcap": attrs["softcap"]}
    if not (is_own and past):
        return node("Attention", q, k, v, mask, opset=23, **options)
    new, old = ([x[:, :, part] for x in (k, v)] for part in (slice(past, None), slice(past)))
    return node("Attention", q, *new, mask, *old, outputs=3, opset=23, **options)[0]


def group_query(q: Tensor, k: Tensor, v: Tensor, *rest: Tensor, **options: Any) -> Tensor:
    """`rest` are its inputs from past_key on."""
    (batch, heads, queries, dim), kv_heads = q.shape, k.shape[1]
    rows = [x.swapaxes(1, 2).reshape(len(x), x.shape[2], -1) for x in (q, k, v)]
    options |= {"num_heads": heads, "kv_num_heads": kv_heads, "domain": "com.microsoft"}
    out = node("GroupQueryAttention", *rows, *rest, outputs=3, **options)[0]
    return node("Transpose", reshaped(out, batch, queries, heads, dim), perm=(0, 2, 1, 3))


def own_attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, **attrs: Any) -> Tensor:
    keys, past = k.shape[2], k.shape[2] - q.shape[2]
    old = [x[:, :, :past] if past else None for x in (k, v)]
    lengths = np.full(len(q), keys - 1, np.int32), np.array(keys, np.int32)
    bias = [] if mask is None else [None, None, None, mask]
    options = {"scale": attrs["scale"], "softcap": attrs["softcap"]}
    options["local_window_size"] = attrs["window"]
    return group_query(q, k[:, :, past:], v[:, :, past:], *old, *lengths, *bias, **options)


def own_decoding(
    q: Tensor, k_cache: Tensor, v_cache: Tensor, table: Tensor, lengths: Tensor, *, scale: float
) -> Tensor:
    """Each sequence's pages are its buffer of past keys, with whatever lies beyond its end."""
    old = [x[table].reshape(len(q), -1, *x.shape[2:]).swapaxes(1, 2) for x in (k_cache, v_cache)]
    new = [x[np.arange(len(q)), :, lengths - 1][:, :, None] for x in old]
    longest = np.array(lengths.max(), np.int32)
    out = group_query(q[:, :, None], *new, *old, lengths - 1, longest, scale=scale)
    return reshaped(out, *q.shape)


def _is_prompt_or_step(case: Case) -> bool:
    queries, keys = lengths_of(case)
    is_alone = len(case.tensors["q"]) == 1
    return case.attrs["is_causal"] and (queries in (1, keys) or (queries < keys and is_alone))


def _has_finite_bias(case: Case) -> bool:
    mask = case.tensors.get("mask")
    return mask is None or (mask.dtype != bool and not (mask == -np.inf).any())


_OWN_ATTENTION = any_of(
    NOT_EMPTY,
    EIGHTS,
    only_if("a causal prompt, a step, or the chunk of one sequence", _is_prompt_or_step),
    only_if("a bias, and no mask", _has_finite_bias),
)
_OWN_DECODING = any_of(
    NOT_EMPTY, EIGHTS, only_if("a key in each sequence", lambda c: c.tensors["seq_lens"].all())
)

BINDINGS = [
    several(
        "rope",
        {
            "RotaryEmbedding": Implementation(onnx_rotary),
            "com.microsoft.RotaryEmbedding": Implementation(own_rotary),
        },
    ),
    several(
        "grouped_attention",
        {
            "Attention": Implementation(onnx_attention, share=0.8),
            "GroupQueryAttention": Implementation(own_attention, _OWN_ATTENTION),
        },
        # ONNX defines the scores and, by default, their softmax in the tensors' dtype.
        rounds_steps=True,
        accepts={"dtype:mask": "ONNX takes a mask of any type"},
    ),
    # NumPy looks the pages up, so it would be what refuses an invalid call.
    several(
        "paged_attention",
        {"GroupQueryAttention": Implementation(own_decoding, _OWN_DECODING)},
        dtypes=NARROW_FLOATS,
        validates=False,
    ),
]
