"""The fused ops of language models.

Where torch has no op of its own, the binding is the formula that model code writes. That is an
implementation only under torch.compile, which fuses it.
"""

from typing import Any

from opfuzz.case import Case
from opfuzz.target import Tensor, binds

FORMULA: dict[str, Any] = {"targets": ["torch-compile"], "validates": False}


@binds(**FORMULA)
def silu_and_mul(x: Tensor) -> Tensor:
    import torch

    half = x.shape[-1] // 2
    return torch.nn.functional.silu(x[..., :half]) * x[..., half:]


@binds(**FORMULA)
def gelu_and_mul(x: Tensor, *, approximate: str = "none") -> Tensor:
    import torch

    half = x.shape[-1] // 2
    return torch.nn.functional.gelu(x[..., :half], approximate=approximate) * x[..., half:]


@binds(**FORMULA)
def add_rms_norm(x: Tensor, residual: Tensor, weight: Tensor, *, eps: float) -> Tensor:
    import torch

    total = x + residual
    wide = total.to(torch.promote_types(x.dtype, torch.float32))
    normed = wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + eps)
    return weight * normed.to(x.dtype), total


@binds(**FORMULA)
def moe_route(logits: Tensor, *, k: int, renormalize: bool) -> Tensor:
    import torch

    probs = logits.softmax(-1, dtype=torch.promote_types(logits.dtype, torch.float32))
    weights, ids = probs.topk(k)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, ids


@binds(**FORMULA, index_dtypes=["int64", "int32"])
def fused_moe(x: Tensor, w_in: Tensor, w_out: Tensor, weights: Tensor, ids: Tensor) -> Tensor:
    import torch

    # Gathered in float32, so that the backward pass adds up an expert's tokens in that.
    wide = torch.promote_types(x.dtype, torch.float32)
    first, second = w_in.to(wide)[ids], w_out.to(wide)[ids]
    gate, up = torch.einsum("th,tkih->tki", x.to(wide), first).chunk(2, -1)
    parts = torch.einsum("tki,tkhi->tkh", torch.nn.functional.silu(gate) * up, second)
    return (parts * weights[..., None]).sum(1).to(x.dtype)


@binds(**FORMULA)
def top_k_top_p(probs: Tensor, *, k: int, p: float) -> Tensor:
    import torch

    best, tokens = probs.to(torch.promote_types(probs.dtype, torch.float32)).topk(k)
    before = torch.nn.functional.pad(best.cumsum(-1)[:, :-1], (1, 0), value=-1.0)
    best = torch.where(before < p * best.sum(-1, keepdim=True), best, 0)
    best = best / best.sum(-1, keepdim=True)
    return torch.zeros_like(probs).scatter(-1, tokens, best.to(probs.dtype))


# It is written with torch's other ops, each of which has a result in the tensors' dtype.
@binds(rounds_steps=True, accepts={"size": "the two tensors broadcast"})
def kl_div(log_q: Tensor, p: Tensor, *, reduction: str) -> Tensor:
    import torch

    if reduction == "mean":  # the function warns of it, which cannot be compiled
        return torch.kl_div(log_q, p, 1)
    return torch.nn.functional.kl_div(log_q, p, reduction=reduction)


@binds("linear_cross_entropy", **FORMULA)
def projected_loss(x: Tensor, weight: Tensor, target: Tensor, **attrs: Any) -> Tensor:
    import torch

    logits = torch.nn.functional.linear(x, weight)
    wide = logits.to(torch.promote_types(x.dtype, torch.float32))
    return torch.nn.functional.cross_entropy(wide, target, **attrs)


def _before_its_release(case: Case, text: str) -> str | None:
    is_missing = "has no attribute 'LinearCrossEntropyOptions'" in text
    return "this release of torch has no linear_cross_entropy" if is_missing else None


@binds(targets=["torch"], declines=_before_its_release)
def linear_cross_entropy(x: Tensor, weight: Tensor, target: Tensor, **attrs: Any) -> Tensor:
    import torch

    chunked = torch.nn.LinearCrossEntropyOptions()
    return torch.nn.functional.linear_cross_entropy(x, weight, target, options=chunked, **attrs)
