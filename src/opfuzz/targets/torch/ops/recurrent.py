"""Recurrent layers, as model code writes them where it has no kernel."""

from opfuzz.target import Tensor, binds
from opfuzz.targets.torch.ops.fused import FORMULA


@binds(validates=False)
def causal_conv1d(
    x: Tensor, weight: Tensor, bias: Tensor, state: Tensor, *, activation: str | None = None
) -> Tensor:
    import torch

    functions, (channels, width) = torch.nn.functional, weight.shape
    line = functions.pad(x, (width - 1, 0)) if state is None else torch.cat([state, x], -1)
    out = functions.conv1d(line, weight[:, None], bias, groups=channels)
    return functions.silu(out) if activation else out, line[..., x.shape[-1] :].clone()


@binds(**FORMULA)
def selective_scan(
    u: Tensor,
    delta: Tensor,
    A: Tensor,
    B: Tensor,
    C: Tensor,
    D: Tensor,
    z: Tensor,
    delta_bias: Tensor,
    state: Tensor,
    *,
    delta_softplus: bool,
) -> Tensor:
    import torch

    functions, signal = torch.nn.functional, u.float()
    step = delta.float() if delta_bias is None else delta + delta_bias[:, None]
    step = (functions.softplus(step) if delta_softplus else step)[:, :, None]
    decay, states = (step * A[..., None]).exp(), step * signal[:, :, None] * B[:, None]
    for span in (2**power for power in range((u.shape[-1] - 1).bit_length())):
        states = states + decay * functions.pad(states[..., :-span], (span, 0))
        decay = decay * functions.pad(decay[..., :-span], (span, 0), value=1.0)
    states = states if state is None else states + decay * state[..., None]
    out = (states * C[:, None]).sum(2)
    out = out if D is None else out + signal * D[:, None]
    out = out if z is None else out * functions.silu(z.float())
    return out.to(u.dtype), states[..., -1].clone()


@binds(**FORMULA)
def gated_delta_rule(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor, *, scale: float | None
) -> Tensor:
    import torch

    dtype, dim, group = q.dtype, q.shape[-1], v.shape[2] // q.shape[2]
    q, k = (x.float().repeat_interleave(group, 2) for x in (q, k))
    q = q * (dim**-0.5 if scale is None else scale)
    tensors = [x.transpose(1, 2) for x in (q, k, v.float(), g[..., None], beta.float()[..., None])]
    if state is None:
        state = q.new_zeros(len(v), v.shape[2], dim, v.shape[3])
    outputs = []
    for q, k, v, g, beta in zip(*(x.split(64, 2) for x in tensors), strict=True):
        logs = g.cumsum(2)
        between = (logs - logs.mT).tril().exp().tril()
        wanted = beta * (v - logs.exp() * k @ state)
        overlaps = (beta * k @ k.mT * between).tril(-1)
        written = torch.linalg.solve_triangular(overlaps, wanted, upper=False, unitriangular=True)
        outputs.append(logs.exp() * q @ state + (q @ k.mT * between) @ written)
        state = logs[:, :, -1:].exp() * state + (k.mT * between[:, :, -1:]) @ written
    return torch.cat(outputs, 2).transpose(1, 2).to(dtype), state
