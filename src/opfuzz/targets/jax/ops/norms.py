"""The normalisation ops. JAX has one, `standardize`, which leaves weight and bias to its caller.

Its default algorithm is documented to cancel, so the bindings ask for the stable one.
"""

from opfuzz.target import Tensor, binds

_BROADCASTS = {"rank": "weight and bias broadcast"}


@binds(rounds_steps=True, accepts=_BROADCASTS)
def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, *, eps: float) -> Tensor:
    import jax

    return jax.nn.standardize(x, -1, epsilon=eps, algorithm="stable") * weight + bias


@binds(rounds_steps=True)
def batch_norm(
    x: Tensor,
    mean: Tensor,
    var: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    training: bool,
    eps: float,
) -> Tensor:
    import jax

    others, channel = (0, *range(2, x.ndim)), (-1,) + (1,) * (x.ndim - 2)
    given = (None, None) if training else (mean.reshape(channel), var.reshape(channel))
    standard = jax.nn.standardize(x, others, *given, epsilon=eps, algorithm="stable")
    return standard * weight.reshape(channel) + bias.reshape(channel)
