"""Ops along an axis."""

from opfuzz.target import Tensor, binds


@binds(rounds_steps=True)
def softmax(x: Tensor, *, axis: int) -> Tensor:
    import jax

    return jax.nn.softmax(x, axis)
