"""Recurrent layers, as model code writes them."""

from opfuzz.target import Tensor, binds
from opfuzz.targets.jax.ops.fused import FORMULA, widened


@binds(**FORMULA)
def causal_conv1d(
    x: Tensor, weight: Tensor, bias: Tensor, state: Tensor, *, activation: str | None = None
) -> Tensor:
    import jax
    import jax.numpy as jnp

    (batch, channels, length), width = x.shape, weight.shape[1]
    past = jnp.zeros((batch, channels, width - 1), x.dtype) if state is None else state
    line, taps = jnp.concatenate([past, x], -1), widened(weight)
    out = sum(widened(line)[..., i : i + length] * taps[:, i, None] for i in range(width))
    out = out if bias is None else out + bias[:, None]
    return jnp.astype(jax.nn.silu(out) if activation else out, x.dtype), line[..., length:]


@binds(targets=["jax-jit"], validates=False)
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
    import jax

    def joined(first: Tensor, second: Tensor) -> Tensor:
        return first[0] * second[0], first[1] * second[0] + second[1]

    signal = widened(u)
    step = widened(delta) if delta_bias is None else delta + delta_bias[:, None]
    step = (jax.nn.softplus(step) if delta_softplus else step)[:, :, None]
    steps = jax.numpy.exp(step * A[..., None]), step * signal[:, :, None] * B[:, None]
    decay, states = jax.lax.associative_scan(joined, steps, axis=3)
    states = states if state is None else states + decay * state[..., None]
    out = (states * C[:, None]).sum(2)
    out = out if D is None else out + signal * D[:, None]
    out = out if z is None else out * jax.nn.silu(widened(z))
    return out.astype(u.dtype), states[..., -1]


@binds(**FORMULA)
def gated_delta_rule(
    q: Tensor, k: Tensor, v: Tensor, g: Tensor, beta: Tensor, state: Tensor, *, scale: float | None
) -> Tensor:
    import jax
    import jax.numpy as jnp

    def step(state: Tensor, token: Tensor) -> Tensor:
        query, key, value, log_decay, strength = token
        state = state * jnp.exp(log_decay)[..., None, None]
        written = strength[..., None] * (value - (key[..., None] * state).sum(-2))
        state = state + key[..., None] * written[..., None, :]
        return state, (query[..., None] * state).sum(-2)

    dim, group = q.shape[-1], v.shape[2] // q.shape[2]
    queries, keys = (jnp.repeat(widened(x), group, 2) for x in (q, k))
    queries = queries * (dim**-0.5 if scale is None else scale)
    if state is None:
        state = jnp.zeros((len(v), v.shape[2], dim, v.shape[3]), jnp.float32)
    tokens = [widened(x).swapaxes(0, 1) for x in (queries, keys, v, g, beta)]
    state, out = jax.lax.scan(step, state, tokens)
    return out.swapaxes(0, 1).astype(q.dtype), state
