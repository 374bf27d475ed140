"""A JAX kernel that compiles on every call, and its mended twin."""

import jax

import opfuzz

compiled = jax.jit(jax.nn.softmax, static_argnames="axis")


@opfuzz.kernel("softmax", framework="jax")
def compiles_every_time(x, *, axis):
    return jax.jit(lambda x: jax.nn.softmax(x, axis))(x)


@opfuzz.kernel("softmax", framework="jax")
def compiles_once(x, *, axis):
    return compiled(x, axis=axis)
