"""The products in few bits or in groups."""

import numpy as np

from opfuzz.case import Case
from opfuzz.core.dtypes import FLOAT8S
from opfuzz.references.arithmetic import Convention
from opfuzz.target import Implementation, Tensor, binds, several


def _uneven_blocks(case: Case) -> str | None:
    a, b, left, right = case.tensors.values()
    if (len(left), right.shape[1]) != (len(a), b.shape[1]):
        return "JAX takes scales for each row of a and each column of b"
    is_even = a.shape[1] > 1 if len(right) == 1 else a.shape[1] % 128 == 0
    return None if is_even else "JAX takes equal blocks of two elements or more"


def _not_microscaled(case: Case) -> str | None:
    scales = (case.tensors[name] for name in ("a_scales", "b_scales"))
    if any((np.frexp(values)[0] != 0.5).any() for values in scales):
        return "scaled_dot takes scales that are powers of two"
    return _uneven_blocks(case)


def _scaled_on_gpu(
    a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, *, out_dtype: str
) -> Tensor:
    import jax

    # It would dequantise its operands into a narrower result's dtype.
    batches = (tensor[None] for tensor in (a, b.T, a_scales, b_scales.T))
    return jax.nn.scaled_matmul(*batches)[0].astype(out_dtype)


# jax.nn.scaled_matmul has no kernel for the CPU.
@binds(
    dtypes=FLOAT8S,
    refuses=_not_microscaled,
    declines=lambda case, text: "this JAX is too old" if "attribute 'scaled_dot'" in text else None,
    accepts={"dtype": "JAX converts the operands"},
    conventions=[Convention.FLOAT32_FP8_SUMS],
    on_gpu={"function": _scaled_on_gpu, "refuses": _uneven_blocks, "conventions": ()},
)
def scaled_matmul(
    a: Tensor, b: Tensor, a_scales: Tensor, b_scales: Tensor, *, out_dtype: str
) -> Tensor:
    import jax

    left, right = (scales.astype("float8_e8m0fnu") for scales in (a_scales, b_scales))
    to = jax.numpy.dtype(out_dtype)
    return jax.lax.scaled_dot(a, b, lhs_scale=left, rhs_scale=right, preferred_element_type=to)


def _ragged_dot(x: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    import jax

    return jax.lax.ragged_dot(x, weights, jax.numpy.diff(offsets))


def _megablox(x: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
    import jax.numpy as jnp
    from jax.experimental.pallas.ops.tpu.megablox import gmm

    tiling = (min(len(x) & -len(x), 128), 128, 128)
    return gmm(x, weights, jnp.diff(offsets), x.dtype, tiling, None, None, False, True)


def _megablox_limits(case: Case) -> str | None:
    x, weights, _ = case.tensors.values()
    if case.dtype not in ("float32", "bfloat16"):
        return "megablox takes float32 and bfloat16"
    in_tiles = x.size and weights.size and len(x) % 8 == 0
    return None if in_tiles else "megablox takes whole tiles of rows, of which a TPU's have 8"


BINDINGS = [
    several(
        "grouped_matmul",
        {
            "ragged_dot": Implementation(_ragged_dot),
            "megablox": Implementation(_megablox, _megablox_limits, share=0.5),
        },
    )
]
