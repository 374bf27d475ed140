"""JAX kernels that do and do not respect their inputs' sharding."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding

import opfuzz


@opfuzz.kernel("softmax", framework="jax")
def follows_its_input(x, *, axis):
    return _softmax(x, axis)


@opfuzz.kernel("matmul", framework="jax", dtypes=["float32", "bfloat16"])
def contracts_across_devices(a, b):
    return jnp.matmul(a, b, precision="highest")


@opfuzz.kernel("softmax", framework="jax")
def goes_through_the_host(x, *, axis):
    return jnp.asarray(np.asarray(_softmax(x, axis)))


@opfuzz.kernel("softmax", framework="jax")
def normalises_each_shard(x, *, axis):
    if not isinstance(x.sharding, NamedSharding):
        return _softmax(x, axis)
    spec = x.sharding.spec
    by_shard = jax.shard_map(
        lambda block: _softmax(block, axis), mesh=x.sharding.mesh, in_specs=spec, out_specs=spec
    )
    return jax.jit(by_shard)(x)


_softmax = jax.jit(jax.nn.softmax, static_argnums=1)
