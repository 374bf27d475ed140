"""matmul."""

from opfuzz.target import Tensor, binds


@binds(accepts={"dtype": "JAX promotes mixed dtypes"})
def matmul(a: Tensor, b: Tensor) -> Tensor:
    import jax.numpy as jnp

    return jnp.matmul(a, b)
