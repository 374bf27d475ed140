"""rope, grouped_attention and varlen_attention, on each back end."""

from typing import Any

from opfuzz.case import Case
from opfuzz.target import Binding, Implementation, Tensor, binds, several
from opfuzz.targets.attention_calls import (
    EIGHTS,
    FINITE_VALUES,
    HALF,
    NARROW_FLOATS,
    NO_FLOAT64,
    NOT_EMPTY,
    any_of,
    dim_of,
    lacking,
    lengths_of,
    only_if,
    seen_keys,
)


@binds(
    index_dtypes=("int64", "int32"),
    differentiable=False,
    accepts={"size:sin": "each table is indexed on its own"},
)
def rope(x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool) -> Tensor:
    from torch.onnx.ops import rotary_embedding

    by_head, width = x.transpose(0, 1)[None], 2 * cos.shape[1]
    out = rotary_embedding(
        by_head, cos, sin, positions[None], interleaved=interleaved, rotary_embedding_dim=width
    )
    return out[0].transpose(0, 1)


# Dynamo cannot trace torch.onnx.ops, so the compiler gets the op as models write it.
@binds("rope", targets=["torch-compile"], index_dtypes=("int64", "int32"), validates=False)
def written_rope(
    x: Tensor, positions: Tensor, cos: Tensor, sin: Tensor, *, interleaved: bool
) -> Tensor:
    import torch

    width, c, s = 2 * cos.shape[1], cos[positions, None], sin[positions, None]
    a, b = (x[..., :width:2], x[..., 1:width:2]) if interleaved else x[..., :width].chunk(2, -1)
    turned = torch.stack([a * c - b * s, b * c + a * s], -1 if interleaved else -2)
    return torch.cat([turned.flatten(-2), x[..., width:]], -1)


def sdpa(backend: str, q: Tensor, k: Tensor, v: Tensor, mask: Tensor, **attrs: Any) -> Tensor:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    # Its own causal mask is aligned at the top left.
    is_causal, window = attrs["is_causal"], attrs["window"]
    is_own = is_causal and mask is None and not window and q.shape[2] == k.shape[2]
    seen = seen_keys(lambda n: torch.arange(n, device=q.device), q, k, is_causal, window)
    if seen is not None and not is_own:
        if mask is None or mask.dtype == torch.bool:
            mask = seen if mask is None else mask & seen
        else:
            mask = mask.masked_fill(~seen, -torch.inf)
    with sdpa_kernel(getattr(SDPBackend, backend)):
        return torch.nn.functional.scaled_dot_product_attention(
            q, k, v, mask, is_causal=is_own, scale=attrs["scale"], enable_gqa=True
        )


def math_sdpa(*tensors: Tensor, **attrs: Any) -> Tensor:
    return sdpa("MATH", *tensors, **attrs)


def flash_sdpa(*tensors: Tensor, **attrs: Any) -> Tensor:
    return sdpa("FLASH_ATTENTION", *tensors, **attrs)


def cudnn_sdpa(*tensors: Tensor, **attrs: Any) -> Tensor:
    return sdpa("CUDNN_ATTENTION", *tensors, **attrs)


def efficient_sdpa(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, **attrs: Any) -> Tensor:
    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))  # it has no groups
    return sdpa("EFFICIENT_ATTENTION", q, k, v, mask, **attrs)


def lower_right_sdpa(q: Tensor, k: Tensor, v: Tensor, mask: None, **attrs: Any) -> Tensor:
    from torch.nn.attention.bias import causal_lower_right
    from torch.nn.functional import scaled_dot_product_attention

    bias = causal_lower_right(q.shape[2], k.shape[2])
    return scaled_dot_product_attention(q, k, v, bias, scale=attrs["scale"], enable_gqa=True)


def flex(q: Tensor, k: Tensor, v: Tensor, mask: Tensor, **attrs: Any) -> Tensor:
    import torch
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    (batch, heads, queries, _), keys = q.shape, k.shape[2]
    is_causal, softcap, reach = attrs["is_causal"], attrs["softcap"], attrs["window"]
    reach, is_additive = reach or queries + keys, mask is not None and mask.dtype != torch.bool

    def mask_at(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        return mask[b % mask.shape[0], h % mask.shape[1], i, j]

    def changed(score: Tensor, b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        score = softcap * torch.tanh(score / softcap) if softcap else score
        return score + mask_at(b, h, i, j) if is_additive else score

    def is_seen(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        behind = i + (keys - queries) - j
        seen = (behind < reach) & (behind > (-1 if is_causal else -reach))
        return seen if mask is None or is_additive else seen & mask_at(b, h, i, j)

    blocks = None
    if is_causal or attrs["window"] or not (mask is None or is_additive):
        blocks = create_block_mask(is_seen, batch, heads, queries, keys, device=q.device)
    return flex_attention(q, k, v, changed, blocks, scale=attrs["scale"], enable_gqa=True)


def flex_documents(
    q: Tensor, k: Tensor, v: Tensor, q_starts: Tensor, k_starts: Tensor, **attrs: Any
) -> Tensor:
    from torch.nn.attention.flex_attention import create_block_mask, flex_attention

    # It reads only the call's own tensors: on the CPU it cannot capture one that the graph makes.
    def is_seen(b: Tensor, h: Tensor, i: Tensor, j: Tensor) -> Tensor:
        seen = j < 0
        for item in range(len(q_starts) - 1):
            after = q_starts[item + 1] - 1 - i
            end = k_starts[item + 1] - after if attrs["is_causal"] else k_starts[item + 1]
            seen = seen | ((q_starts[item] <= i) & (after >= 0) & (k_starts[item] <= j) & (j < end))
        return seen

    blocks = create_block_mask(is_seen, None, None, len(q), len(k), device=q.device)
    by_head = [x[None].transpose(1, 2).contiguous() for x in (q, k, v)]
    out = flex_attention(*by_head, block_mask=blocks, scale=attrs["scale"], enable_gqa=True)
    return out[0].transpose(0, 1)


def nested_sdpa(
    q: Tensor, k: Tensor, v: Tensor, q_starts: Tensor, k_starts: Tensor, **attrs: Any
) -> Tensor:
    import torch

    k, v = (x.repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))  # it has no groups
    q, k, v = (
        torch.nested.nested_tensor_from_jagged(x.contiguous(), starts).transpose(1, 2)
        for x, starts in ((q, q_starts), (k, k_starts), (v, k_starts))
    )
    out = torch.nn.functional.scaled_dot_product_attention(q, k, v, scale=attrs["scale"])
    return out.transpose(1, 2).values()


def varlen_attn(
    q: Tensor, k: Tensor, v: Tensor, q_starts: Tensor, k_starts: Tensor, **attrs: Any
) -> Tensor:
    import inspect

    from torch.nn.attention import varlen

    longest = [int(starts.diff().max()) for starts in (q_starts, k_starts)]
    options = {"scale": attrs["scale"], "window_size": (-1, 0 if attrs["is_causal"] else -1)}
    if "enable_gqa" in inspect.signature(varlen.varlen_attn).parameters:
        options["enable_gqa"] = q.shape[1] != k.shape[1]
    return varlen.varlen_attn(q, k, v, q_starts, k_starts, *longest, **options)


def _has_no_kernel(case: Case, text: str) -> str | None:
    says_so = "No available kernel" in text or "No viable backend" in text
    return "the back end has no kernel for the call" if says_so else None


def _needs_no_mask(case: Case) -> bool:
    queries, keys = lengths_of(case)
    return not case.attrs["is_causal"] or queries in (1, keys)


def _is_later_chunk(case: Case) -> bool:
    """With more queries than keys, it warns of NaN."""
    queries, keys = lengths_of(case)
    return case.attrs["is_causal"] and 0 < queries < keys


_NO_CAP, _PLAIN = lacking("softcap"), lacking("softcap", "mask", "window")
_FUSED = any_of(_NO_CAP, NOT_EMPTY)
_SDPA = {
    "math": Implementation(math_sdpa, _NO_CAP),
    "flash": Implementation(flash_sdpa, _FUSED),
}
_CUDA_SDPA = {
    "math": Implementation(math_sdpa, _NO_CAP, share=0.3),
    "flash": Implementation(
        flash_sdpa, any_of(_FUSED, _PLAIN, HALF, only_if("its own causal mask", _needs_no_mask))
    ),
    "efficient": Implementation(efficient_sdpa, any_of(_FUSED, NO_FLOAT64, EIGHTS), share=0.7),
    "cudnn": Implementation(cudnn_sdpa, any_of(_FUSED, HALF, EIGHTS)),
}
_LOWER_RIGHT = Implementation(
    lower_right_sdpa, any_of(_PLAIN, only_if("a causal mask with earlier keys", _is_later_chunk))
)
_FLEX = any_of(NO_FLOAT64, NOT_EMPTY)
_CUDA_FLEX = any_of(_FLEX, only_if("a head size of 16 or more", lambda case: dim_of(case) >= 16))
_NESTED = Implementation(nested_sdpa, any_of(lacking("is_causal"), NOT_EMPTY))

BINDINGS: list[Binding] = [
    several(
        "grouped_attention",
        _SDPA,
        declines=_has_no_kernel,
        on_gpu={"implementations": {**_CUDA_SDPA, "causal_lower_right": _LOWER_RIGHT}},
    ),
    several(
        "grouped_attention",
        # On the CPU flex has no backward pass, and takes many times as long to compile.
        {**_SDPA, "flex": Implementation(flex, _FLEX, differentiable=False, share=0.1)},
        targets=["torch-compile"],
        declines=_has_no_kernel,
        on_gpu={"implementations": {**_CUDA_SDPA, "flex": Implementation(flex, _CUDA_FLEX)}},
    ),
    # Offsets are on the device, where these do not check them.
    several(
        "varlen_attention",
        {"nested": _NESTED},
        validates=False,
        contiguous=True,
        declines=_has_no_kernel,
        on_gpu={
            "implementations": {
                "varlen_attn": Implementation(varlen_attn, any_of(HALF, EIGHTS, NOT_EMPTY)),
                "nested": _NESTED,
            }
        },
    ),
    several(
        "varlen_attention",
        {"flex": Implementation(flex_documents, any_of(_FLEX, FINITE_VALUES))},
        targets=["torch-compile"],
        dtypes=NARROW_FLOATS,
        validates=False,
        differentiable=False,
        on_gpu={
            "differentiable": True,
            "implementations": {
                "flex": Implementation(flex_documents, any_of(_CUDA_FLEX, FINITE_VALUES))
            },
        },
    ),
]
