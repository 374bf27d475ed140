"""The fused ops of language models. Most are Microsoft's own, outside the ONNX standard."""

from typing import Any

import numpy as np

from opfuzz.case import Case
from opfuzz.references.arithmetic import Convention
from opfuzz.target import Implementation, Tensor, binds, several
from opfuzz.targets.onnxruntime.graph import node, run

_NO_FLOAT64 = ["float32", "float16", "bfloat16"]


def microsoft(op_type: str, /, *inputs: Any, **attributes: Any) -> Any:
    return node(op_type, *inputs, domain="com.microsoft", **attributes)


def swapped(x: Tensor, *order: int) -> Tensor:
    return np.ascontiguousarray(run(x).transpose(order))


@binds(dtypes=_NO_FLOAT64, conventions=[Convention.FLOAT32_ATTRIBUTES], validates=False)
def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, *, eps: float) -> Tensor:
    shape = run(x).shape
    # It takes two axes or three.
    flat = shape if len(shape) in (2, 3) else (int(np.prod(shape[:-1])), shape[-1])
    rows = (run(each).reshape(flat) for each in (x, residual))
    found = microsoft("SkipSimplifiedLayerNormalization", *rows, weight, outputs=4, epsilon=eps)
    return tuple(each.reshape(shape) for each in run((found[0], found[3])))


def _no_logits(case: Case) -> str | None:
    weights = case.tensors["weights"].astype(np.float64)
    fits = ((weights > 1e-4) & (weights < 1e4)).all()
    return None if fits else "MoE takes the logarithms of the routing weights"


@binds(dtypes=["float32"], refuses=_no_logits, validates=False)
def fused_moe(x: Tensor, w_in: Tensor, w_out: Tensor, weights: Tensor, ids: Tensor) -> Tensor:
    """MoE routes the tokens itself, so it gets logits that lead to this routing."""
    first, weights, ids = run(w_in), run(weights), run(ids)
    (experts, both, hidden), total = first.shape, weights.sum(-1, keepdims=True)
    logits = np.full((len(ids), experts), -1e4, weights.dtype)
    np.put_along_axis(logits, ids, np.log(weights), -1)
    interleaved = first.reshape(experts, 2, both // 2, hidden).swapaxes(1, 2).reshape(first.shape)
    gated = {"activation_type": "swiglu", "swiglu_fusion": 1, "activation_alpha": 1.0}
    routed = {"k": ids.shape[1], "normalize_routing_weights": 1}
    return node(
        "Mul", microsoft("MoE", x, logits, interleaved, None, w_out, **gated, **routed), total
    )


def _only_float32(case: Case) -> str | None:
    return None if case.dtype == "float32" else "it has only float32"


def _no_sequence(case: Case) -> str | None:
    return None if len(next(iter(case.tensors.values()))) else "it needs at least one sequence"


def batched_conv(
    x: Tensor, weight: Tensor, bias: Tensor, state: Tensor, *, activation: str | None = None
) -> Tensor:
    inputs = [x, run(weight)[:, None], bias, state]
    return microsoft("CausalConvWithState", *inputs, outputs=2, activation=activation or "none")


def packed_conv(
    x: Tensor, weight: Tensor, bias: Tensor, state: Tensor, *, activation: str | None = None
) -> Tensor:
    tokens, taps = swapped(x, 0, 2, 1), run(weight)[:, None]
    batch, length, channels = tokens.shape
    starts = np.arange(batch + 1, dtype=np.int32) * length
    past = np.zeros((batch, channels, taps.shape[2] - 1), taps.dtype) if state is None else state
    inputs = [tokens.reshape(-1, channels), taps, starts, bias, past]
    options = {"outputs": 2, "activation": activation or "none"}
    out, final = run(microsoft("VarlenCausalConvWithState", *inputs, **options))
    return swapped(out.reshape(tokens.shape), 0, 2, 1), final


def gated_delta_net(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor, *, scale: float | None
) -> Tensor:
    past = None if state is None else swapped(state, 0, 1, 3, 2)
    inputs = [q, k, v, None, g, run(beta).astype(np.float32), past]
    out, final = run(microsoft("GatedDeltaNet", *inputs, outputs=2, scale=float(scale or 0)))
    return out, swapped(final, 0, 1, 3, 2)


def linear_attention(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor, *, scale: float | None
) -> Tensor:
    values, (batch, length, heads, dim) = run(v), run(q).shape
    group = values.shape[2] // heads
    queries, keys = run(q).reshape(batch, length, heads * dim), run(k).repeat(group, 2)
    packed = [x.reshape(batch, length, x.shape[2] * x.shape[3]) for x in (keys, values)]
    options = {"q_num_heads": heads, "kv_num_heads": heads * group, "scale": float(scale or 0)}
    found = microsoft("LinearAttention", queries, *packed, state, g, beta, outputs=2, **options)
    out, final = run(found)
    return out.reshape(values.shape), final


BINDINGS = [
    several(
        "causal_conv1d",
        {
            "CausalConvWithState": Implementation(batched_conv, _only_float32),
            "VarlenCausalConvWithState": Implementation(packed_conv, _no_sequence),
        },
        dtypes=_NO_FLOAT64,
        validates=False,
    ),
    several(
        "gated_delta_rule",
        {
            "GatedDeltaNet": Implementation(gated_delta_net, _no_sequence),
            "LinearAttention": Implementation(linear_attention, _only_float32),
        },
        validates=False,
    ),
]
