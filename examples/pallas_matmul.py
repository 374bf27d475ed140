"""A tiled matmul in Pallas, and one that does not mask the last tile of its inner side.

opfuzz run examples/pallas_matmul.py
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl

import opfuzz

TILE = 64


def add_tile(a_ref, b_ref, out_ref, *, inner, masked):
    step = pl.program_id(2)

    @pl.when(step == 0)
    def start():
        out_ref[...] = jnp.zeros_like(out_ref)

    a, b = a_ref[...], b_ref[...]
    if masked:
        # What a block holds past the end of its array is unspecified.
        inside = step * TILE + jnp.arange(TILE) < inner
        a, b = jnp.where(inside[None, :], a, 0), jnp.where(inside[:, None], b, 0)
    out_ref[...] += jnp.dot(a, b, precision="highest", preferred_element_type=jnp.float32)


@partial(jax.jit, static_argnames="masked")
def tiled_matmul(a, b, masked):
    (rows, inner), cols = a.shape, b.shape[1]
    return pl.pallas_call(
        partial(add_tile, inner=inner, masked=masked),
        out_shape=jax.ShapeDtypeStruct((rows, cols), jnp.float32),
        grid=(pl.cdiv(rows, TILE), pl.cdiv(cols, TILE), pl.cdiv(inner, TILE)),
        in_specs=[
            pl.BlockSpec((TILE, TILE), lambda i, j, k: (i, k)),
            pl.BlockSpec((TILE, TILE), lambda i, j, k: (k, j)),
        ],
        out_specs=pl.BlockSpec((TILE, TILE), lambda i, j, k: (i, j)),
        interpret=True,  # as written, it relies on a grid that runs in order
    )(a, b).astype(a.dtype)


matmul_kernel = opfuzz.kernel(
    "matmul",
    framework="jax",
    dtypes=["float32", "bfloat16"],
    empty=False,
    where=lambda case: all(values.ndim == 2 for values in case.tensors.values()),
)


@matmul_kernel
def right_matmul(a, b):
    return tiled_matmul(a, b, masked=True)


@matmul_kernel
def wrong_matmul(a, b):
    return tiled_matmul(a, b, masked=False)
