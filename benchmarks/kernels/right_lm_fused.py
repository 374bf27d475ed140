"""Right kernels of the fused language-model ops, with production's algorithms and roundings."""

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


@training("silu_and_mul")
def silu_rounded_before_the_product(x):
    gate, up = halves(x)
    return (gate * gate.sigmoid()).to(x.dtype) * up.to(x.dtype)


@training("gelu_and_mul")
def gelu_rounded_before_the_product(x, *, approximate="none"):
    gate, up = halves(x)
    if approximate == "tanh":
        bend = torch.tanh(0.7978845608028654 * (gate + 0.044715 * gate * gate * gate))
    else:
        bend = torch.erf(gate * 0.7071067811865476)
    return (0.5 * gate * (1 + bend)).to(x.dtype) * up.to(x.dtype)


@training("add_rms_norm")
def norm_of_the_stored_sum(x, residual, weight, *, eps):
    total = x + residual
    wide = total.float()
    normed = wide * torch.rsqrt(wide.square().sum(-1, keepdim=True) / x.shape[-1] + eps)
    return (normed.to(x.dtype) * weight.float()).to(x.dtype), total


@training("moe_route")
def route_by_the_logits(logits, *, k, renormalize):
    """With renormalisation, the softmax is taken of the chosen logits alone."""
    wide = logits.float()
    best, ids = wide.topk(k)
    return best.softmax(-1) if renormalize else wide.softmax(-1).gather(-1, ids), ids.int()


@training("fused_moe", index_dtypes=["int32", "int64"])
def experts_in_padded_blocks(x, w_in, w_out, weights, ids):
    parts = expert_outputs(x, w_in, w_out, ids) * weights.float()[..., None]
    return parts.to(x.dtype).float().sum(1).to(x.dtype)


@training("linear_cross_entropy")
def loss_by_blocks_of_the_vocabulary(x, weight, target, *, ignore_index, reduction):
    losses, counted = token_losses(x, weight, target, ignore_index)
    return reduced(losses, reduction, counted.sum())


@training("kl_div")
def divergence_by_rows(log_q, p, *, reduction):
    wide = p.float()
    terms = wide * (torch.where(wide == 0, 1, wide).log() - log_q.float())
    return reduced(
        terms if reduction == "none" else terms.sum(-1), reduction, kl_count(p, reduction)
    )


@inference("top_k_top_p")
def filter_from_the_smallest_up(probs, *, k, p):
    """On logarithms, with every token that ties with the kth."""
    logits, order = probs.float().log().sort(-1)
    logits = logits.masked_fill(logits < logits[:, -k, None], -torch.inf)
    dropped = logits.softmax(-1).cumsum(-1) <= 1 - p
    dropped[:, -1] = False
    return renormalised(probs, torch.empty_like(dropped).scatter(-1, order, ~dropped))


@training("causal_conv1d")
def convolution_tap_by_tap(x, weight, bias, state, *, activation=None):
    line = with_state(x, weight, state)
    return convolved(line, weight, bias, activation), line[..., x.shape[-1] :].clone()


@training("selective_scan")
def scan_in_chunks(u, delta, A, B, C, D, z, delta_bias, state, *, delta_softplus):
    return scanned(u, step_sizes(delta, delta_bias, delta_softplus), A, B, C, D, z, state)


@training("selective_scan")
def scan_by_differences_of_sums(u, delta, A, B, C, D, z, delta_bias, state, *, delta_softplus):
    """Within a chunk, the decay from one step to another is exp of a difference of running sums."""
    step = step_sizes(delta, delta_bias, delta_softplus)[:, :, None]
    signal, outputs = u.float(), []
    state = signal.new_zeros(len(u), *A.shape) if state is None else state
    tensors = step * A[..., None], step * signal[:, :, None] * B[:, None], C.float()[:, None]
    for logs, drive, reads in zip(*(t.split(64, -1) for t in tensors), strict=True):
        logs = logs.cumsum(-1)
        between = (logs[..., None] - logs[..., None, :]).tril().exp().tril()
        states = (between * drive[..., None, :]).sum(-1) + logs.exp() * state[..., None]
        outputs.append((states * reads).sum(2))
        state = states[..., -1]
    out = torch.cat(outputs, -1)
    out = out if D is None else out + signal * D[:, None]
    return (out if z is None else out * F.silu(z.float())).to(u.dtype), state.clone()


@training("gated_delta_rule")
def delta_rule_in_chunks(q, k, v, g, beta, state, *, scale=None):
    return delta_chunks(q, k, v, g, beta, state, scale)
