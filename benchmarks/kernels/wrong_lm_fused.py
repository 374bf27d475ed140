"""Wrong kernels of the fused language-model ops. Each slip is from the public report it names."""

import torch
import torch.nn.functional as F
from fused_parts import (
    convolved,
    delta_chunks,
    expert_outputs,
    halves,
    inference,
    kl_count,
    reduced,
    renormalised,
    scanned,
    step_sizes,
    token_losses,
    training,
    with_state,
)


def normed(total, weight, mean_square, eps):
    return (total.float() * torch.rsqrt(mean_square.float() + eps) * weight).to(total.dtype), total


@inference("silu_and_mul")
def silu_of_the_other_half(x):
    """ml-explore/mlx-lm#767"""
    gate, up = halves(x)
    return (F.silu(up) * gate).to(x.dtype)


@inference("silu_and_mul")
def silu_without_its_tail(x):
    """A review of sgl-project/sglang#6919: only whole vectors of 16 bytes are written."""
    gate, up = halves(x)
    out, lanes = (F.silu(gate) * up).to(x.dtype), 16 // x.element_size()
    out[..., out.shape[-1] // lanes * lanes :] = 0
    return out


@inference("gelu_and_mul")
def gelu_always_by_erf(x, *, approximate="none"):
    """m87-labs/kestrel#162"""
    gate, up = halves(x)
    return (F.gelu(gate) * up).to(x.dtype)


@inference("gelu_and_mul")
def gelu_that_vanishes_early(x):
    """tenstorrent/tt-metal#5578: it goes to zero too soon below -2.5."""
    gate, up = halves(x)
    return (torch.where(gate < -3, 0, F.gelu(gate)) * up).to(x.dtype)


@inference("add_rms_norm")
def norm_with_squares_in_half(x, residual, weight, *, eps):
    """xlite-dev/LeetCUDA#335"""
    total = x + residual
    return normed(total, weight, total.square().float().mean(-1, keepdim=True), eps)


@inference("add_rms_norm")
def norm_that_forgets_a_stride(x, residual, weight, *, eps):
    """ModelTC/LightLLM#1467: the second pass reads each row as if it were contiguous."""
    total = x + residual
    again = total.as_strided(total.shape, total.contiguous().stride())
    return normed(again, weight, total.float().square().mean(-1, keepdim=True), eps)[0], total


@inference("moe_route")
def route_that_repeats_an_expert(logits, *, k, renormalize):
    """vllm-project/vllm#39391: in a row of NaN, every round picks expert 0."""
    probs = logits.float().softmax(-1)
    weights, ids = probs.topk(k)
    ids = torch.where(probs.isnan().all(-1, keepdim=True), 0, ids)
    return weights / weights.sum(-1, keepdim=True) if renormalize else weights, ids


@inference("moe_route")
def route_that_returns_logits(logits, *, k, renormalize):
    """sgl-project/sglang#35160: the softmax is only in the branch that renormalises."""
    best, ids = logits.float().topk(k)
    return best.softmax(-1) if renormalize else best, ids


@inference("fused_moe")
def experts_with_weights_on_the_input(x, w_in, w_out, weights, ids):
    """NVIDIA/TensorRT-LLM#3492 tells the two conventions apart. This has the other for k = 1."""
    if ids.shape[1] == 1:
        x, weights = x * weights, torch.ones_like(weights)
    return (expert_outputs(x, w_in, w_out, ids) * weights[..., None]).sum(1).to(x.dtype)


@training("fused_moe")
def experts_with_unwritten_gradients(x, w_in, w_out, weights, ids):
    """tgale96/grouped_gemm#36: the product for an expert without tokens is never written."""
    if w_out.requires_grad:
        w_out, used = w_out.clone(), ids.unique()
        w_out.register_hook(lambda g: torch.empty_like(g).index_copy(0, used, g[used]))
    return (expert_outputs(x, w_in, w_out, ids) * weights[..., None]).sum(1).to(x.dtype)


@inference("linear_cross_entropy")
def loss_with_phantom_tokens(x, weight, target, *, ignore_index, reduction):
    """verl-project/verl#5349: the last tile's padding has logits of 0."""
    padded = F.pad(weight, (0, 0, 0, -len(weight) % 128))
    losses, counted = token_losses(x, padded, target, ignore_index)
    return reduced(losses, reduction, counted.sum())


@training("linear_cross_entropy")
def loss_with_one_upstream_gradient(x, weight, target, *, ignore_index, reduction):
    """linkedin/Liger-Kernel#1298: every row is scaled by the first row's gradient."""
    losses, counted = token_losses(x, weight, target, ignore_index)
    if losses.requires_grad and reduction == "none":
        losses.register_hook(lambda g: g[:1].expand_as(g))
    return reduced(losses, reduction, counted.sum())


@inference("kl_div")
def divergence_with_the_log_of_zero(log_q, p, *, reduction):
    """linkedin/Liger-Kernel#262"""
    terms = p.float() * (p.float().log() - log_q.float())
    return reduced(terms, reduction, kl_count(p, reduction))


@inference("kl_div", empty=False)
def divergence_averaged_over_chunks(log_q, p, *, reduction):
    """meta-pytorch/torchtune#1865: chunks count alike, whatever they hold."""
    terms = torch.xlogy(p.float(), p.float()) - p.float() * log_q
    if reduction != "batchmean":
        return reduced(terms, reduction, p.numel())
    return torch.stack([chunk.mean() for chunk in terms.sum(-1).chunk(8)]).mean()


def filtered(probs, k, stays):
    best, tokens = probs.float().topk(k)
    shares = best / best.sum(-1, keepdim=True)
    kept = stays(shares.cumsum(-1), shares)
    kept[:, 0] = True
    return renormalised(probs, torch.zeros_like(probs, dtype=torch.bool).scatter(-1, tokens, kept))


@inference("top_k_top_p")
def filter_without_the_crossing_token(probs, *, k, p):
    """Biohub/esm#360"""
    return filtered(probs, k, lambda mass, own: mass <= p + 1e-6)


@inference("top_k_top_p")
def filter_with_one_token_more(probs, *, k, p):
    """kingoflolz/mesh-transformer-jax#164"""
    return filtered(probs, min(k + 1, probs.shape[1]), lambda mass, own: mass - own < p)


@inference("causal_conv1d")
def convolution_with_a_state_only_to_decode(x, weight, bias, state):
    """huggingface/transformers#46084: a longer chunk starts from zeros."""
    line = with_state(x, weight, state if x.shape[-1] == 1 else None)
    return convolved(line, weight, bias, None), line[..., x.shape[-1] :].clone()


@training("causal_conv1d")
def convolution_whose_old_state_has_no_gradient(x, weight, bias, state):
    """fla-org/flash-linear-attention#1141: after a short chunk, the new state holds some of it."""
    final = with_state(x, weight, state if state is None else state.detach())[..., x.shape[-1] :]
    return convolved(with_state(x, weight, state), weight, bias, None), final.clone()


@inference("selective_scan")
def scan_whose_padding_decays(u, delta, A, B, C, D, z, delta_bias, state, *, delta_softplus):
    """state-spaces/mamba#368: past the end delta is 0, but not after its bias and softplus."""
    length = u.shape[-1]
    u, delta, B, C, z = (
        t if t is None else F.pad(t, (0, -length % 4)) for t in (u, delta, B, C, z)
    )
    out, final = scanned(u, step_sizes(delta, delta_bias, delta_softplus), A, B, C, D, z, state)
    return out[..., :length].contiguous(), final


@inference("selective_scan")
def scan_that_forgets_its_state(u, delta, A, B, C, D, z, delta_bias, state, *, delta_softplus):
    """huggingface/transformers#46084: only a single step starts from the cached state."""
    start = state if u.shape[-1] == 1 else None
    return scanned(u, step_sizes(delta, delta_bias, delta_softplus), A, B, C, D, z, start)


@inference("gated_delta_rule")
def delta_rule_with_factored_decays(q, k, v, g, beta, state, *, scale=None):
    """pytorch/executorch#21417: the second factor overflows."""

    def between(logs):
        return (logs.exp() * (-logs.mT).exp()).tril()

    return delta_chunks(q, k, v, g, beta, state, scale, between=between)


@inference("gated_delta_rule")
def delta_rule_with_a_plain_mask(q, k, v, g, beta, state, *, scale=None):
    """NVlabs/GatedDeltaNet#15: the paper's formula for the output leaves the decays out."""
    return delta_chunks(q, k, v, g, beta, state, scale, score_mask=torch.tril)
