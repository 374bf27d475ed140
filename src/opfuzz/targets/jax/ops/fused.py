"""The fused ops of language models.

But for Pallas's norm, each binding is the formula that model code writes. That is an
implementation only under jit, which fuses it.
"""

from typing import Any

from opfuzz.case import Case
from opfuzz.target import Implementation, Tensor, binds, several

FORMULA: dict[str, Any] = {"targets": ["jax-jit"], "validates": False, "rounds_steps": True}


def widened(x: Tensor) -> Tensor:
    import jax.numpy as jnp

    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


@binds(**FORMULA)
def silu_and_mul(x: Tensor) -> Tensor:
    import jax

    gate, up = jax.numpy.split(x, 2, -1)
    return jax.nn.silu(gate) * up


@binds(**FORMULA)
def gelu_and_mul(x: Tensor, *, approximate: str = "none") -> Tensor:
    import jax

    gate, up = jax.numpy.split(x, 2, -1)
    return jax.nn.gelu(widened(gate), approximate=approximate == "tanh").astype(x.dtype) * up


def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, *, eps: float) -> Tensor:
    from jax import lax

    wide = widened(x + residual)
    normed = wide * lax.rsqrt(lax.square(wide).mean(-1, keepdims=True) + eps)
    return (normed * widened(weight)).astype(x.dtype), x + residual


def _beyond_pallas(case: Case) -> str | None:
    if case.dtype == "float64":
        return "Pallas's norm computes in float32"
    return None if case.tensors["x"].size else "Pallas takes no empty tensor"


def pallas_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, *, eps: float) -> Tensor:
    import jax
    from jax.experimental.pallas.ops.gpu.rms_norm import rms_norm

    total, bias = x + residual, jax.numpy.zeros_like(weight)
    rows = total.reshape(1, -1, x.shape[-1])
    return rms_norm(rows, weight, bias, eps=eps, interpret=True).reshape(x.shape), total


@binds(**FORMULA)
def moe_route(logits: Tensor, *, k: int, renormalize: bool) -> Tensor:
    import jax

    weights, ids = jax.lax.top_k(jax.nn.softmax(widened(logits)), k)
    return weights / weights.sum(-1, keepdims=True) if renormalize else weights, ids


@binds(**FORMULA, index_dtypes=["int32", "int64"])
def fused_moe(x: Tensor, w_in: Tensor, w_out: Tensor, weights: Tensor, ids: Tensor) -> Tensor:
    import jax
    import jax.numpy as jnp

    # Gathered in float32, so that the backward pass adds up an expert's tokens in that.
    gate, up = jnp.split(jnp.einsum("th,tkih->tki", widened(x), widened(w_in)[ids]), 2, -1)
    parts = jnp.einsum("tki,tkhi->tkh", jax.nn.silu(gate) * up, widened(w_out)[ids])
    return (parts * weights[..., None]).sum(1).astype(x.dtype)


@binds(**FORMULA, index_dtypes=["int32", "int64"])
def linear_cross_entropy(
    x: Tensor, weight: Tensor, target: Tensor, *, ignore_index: int, reduction: str
) -> Tensor:
    import jax
    import jax.numpy as jnp

    logits, counted = widened(x @ weight.T), target != ignore_index
    picked = jnp.take_along_axis(jax.nn.log_softmax(logits), (target * counted)[:, None], -1)
    losses = jnp.where(counted, -picked[:, 0], 0)
    if reduction == "none":
        return losses
    return (
        losses.sum() / counted.sum().astype(losses.dtype) if reduction == "mean" else losses.sum()
    )


@binds(**FORMULA)
def kl_div(log_q: Tensor, p: Tensor, *, reduction: str) -> Tensor:
    from jax.scipy.special import entr

    terms = -entr(widened(p)) - widened(p) * log_q
    if reduction == "none":
        return terms
    return terms.sum() / {"sum": 1, "batchmean": len(p), "mean": p.size}[reduction]


@binds(**FORMULA)
def top_k_top_p(probs: Tensor, *, k: int, p: float) -> Tensor:
    import jax
    import jax.numpy as jnp

    wide = widened(probs)
    best = jax.lax.top_k(wide, k)[0]
    mass = best.cumsum(-1)
    last = (mass[:, :-1] < p * mass[:, -1:]).sum(-1, keepdims=True)
    kept = jnp.where(wide >= jnp.take_along_axis(best, last, -1), wide, 0)
    return (kept / kept.sum(-1, keepdims=True)).astype(probs.dtype)


_NORMS = {
    "formula": Implementation(add_rms_norm),
    "pallas": Implementation(pallas_rms_norm, _beyond_pallas, share=0.6),
}
BINDINGS = [several("add_rms_norm", _NORMS, **FORMULA)]
