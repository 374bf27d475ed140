"""Matrix products of which one factor, or both, is held in few bits with scales."""

import numpy as np

from opfuzz.core.dtypes import FLOAT8S, HALVES, Array, cast, float_format
from opfuzz.core.errors import require
from opfuzz.references.arithmetic import Convention
from opfuzz.references.ball import Ball
from opfuzz.references.expected import Bounded
from opfuzz.references.ops.factors import as_factor
from opfuzz.references.rules import dtype_of, require_rank

BLOCK = 128
OUT_DTYPES = ("float32", *HALVES)
# NVIDIA's fp8 tensor cores keep 13 bits after the point, and add 16 or 32 products at a time.
_FP8_QUANTUM, _FP8_STEP = 2.0**-13, 16
# Within this factor of 1, scales and sums can be multiplied in any order in float32.
_SCALE_RANGE = 2.0**56


def blocks_in(length: int) -> int:
    return -(-length // BLOCK)


def scaled_matmul(
    a: Ball | Array,
    b: Ball | Array,
    a_scales: Ball,
    b_scales: Ball,
    *,
    out_dtype: str,
    fast_accum: bool = False,
) -> Bounded:
    for name, tensor in (("a", a), ("b", b), ("a_scales", a_scales), ("b_scales", b_scales)):
        require_rank(name, tensor, 2)
    dtypes = {dtype_of(a), dtype_of(b)}
    require(dtypes <= {*FLOAT8S} or dtypes == {"int8"}, "a and b must both be float8, or int8")
    require(out_dtype in OUT_DTYPES, f"out_dtype must be one of {', '.join(OUT_DTYPES)}")
    (m, k), n, count = a.shape, b.shape[1], a_scales.shape[1]
    require(b.shape[0] == k, "a must have as many columns as b has rows")
    require(
        count == b_scales.shape[0] and count in (1, blocks_in(k) or 1),
        "along the inner side, a and b must both have one scale, or one for each 128",
    )
    rows, columns = _owners("a", m, a_scales.shape[0]), _owners("b", n, b_scales.shape[1])
    left, right = a_scales[rows], b_scales[:, columns]
    inner = np.arange(k) // BLOCK * (count > 1)
    # Scaling first rounds the most, so its bound holds for scaling each block's sum too.
    (p, p_unit), (q, q_unit) = _in_units(a, left[:, inner]), _in_units(b, right[inner])
    out = ((p @ q) * np.array(p_unit * q_unit)).widened(k * a_scales.arithmetic.underflow)
    exact_sums = Convention.FLOAT32_FP8_SUMS in a_scales.arithmetic.conventions
    if isinstance(a, Ball) and isinstance(b, Ball) and not exact_sums:
        lost = _truncation(a, b, count)
        out = out.widened(np.einsum("cmn,mc,cn->mn", lost, left.absolute, right.absolute))
    extreme = _is_extreme(left).any(1, keepdims=True) | _is_extreme(right).any(0)
    return Bounded(out.undecided_where(extreme), out_dtype)


def _is_power_of_two(scales: Ball) -> Array:
    return np.asarray(np.frexp(scales.absolute)[0] == 0.5)


def _in_units(levels: Ball | Array, scales: Ball) -> tuple[Ball, float]:
    """levels * scales as multiples of a unit. Powers of two keep whole numbers whole and exact."""
    values = levels.mid if isinstance(levels, Ball) else levels
    if not _is_power_of_two(scales).all():
        return scales * values, 1.0
    unit = float(scales.absolute.min(initial=1.0))
    return scales.exact(scales.mid / unit * values), unit


def _owners(name: str, length: int, count: int) -> Array:
    """For each row of a or column of b, the number of its scale."""
    require(
        count in (1, length, blocks_in(length)),
        f"along its outer side, {name} must have one scale, one for each 128, or one for each",
    )
    return np.arange(length) // (1 if count == length else length + 1 if count == 1 else BLOCK)


def _is_extreme(scales: Ball) -> Array:
    size = scales.absolute
    return np.asarray((size > _SCALE_RANGE) | ((size > 0) & (size < 1 / _SCALE_RANGE)))


def _truncation(a: Ball, b: Ball, count: int) -> Array:
    """What the fp8 tensor cores of Hopper and Ada may lose of each block's unscaled sums.

    They align the accumulator and a step's products to the largest of them, and cut each to 14
    bits, as they then cut the sum. Kernels need not move the sum to float32 within a block.
    """

    def in_blocks(x: Ball) -> tuple[Array, Array]:
        """The values, and the sizes that their exponents stand for, which subnormals lack."""
        values = np.where(np.isfinite(x.mid), x.mid, 0.0)
        if count > 1:
            values = np.pad(values, ((0, 0), (0, count * BLOCK - x.shape[1])))
        values = values.reshape(len(values), count, values.shape[1] // count).swapaxes(0, 1)
        normal = float_format(x.arithmetic.dtype).smallest_normal
        return values, np.maximum(np.abs(values), normal) * (values != 0)

    def dot(x: Array, y: Array) -> Array:
        return np.asarray(x @ y.swapaxes(1, 2))

    (p, p_size), (q, q_size) = in_blocks(a), in_blocks(b.swapaxes(0, 1))
    total = dot(np.abs(p), np.abs(q))
    # No partial sum is larger than all terms of one sign together.
    peak = dot(p_size, q_size) - (total - np.abs(dot(p, q))) / 2
    terms = dot(np.sign(p_size), np.sign(q_size))
    cuts = terms + 2 * np.minimum(terms, -(-p.shape[2] // _FP8_STEP))
    whole = (p == np.rint(p)).all(2)[:, :, None] & (q == np.rint(q)).all(2)[:, None]
    fits = whole & (peak * _FP8_QUANTUM < 2)
    return np.where(fits, 0.0, np.minimum(cuts * _FP8_QUANTUM * peak, total))


def int4_matmul(x: Ball, packed: Array, scales: Ball, zeros: Array, *, group_size: int) -> Ball:
    require(type(group_size) is int and group_size > 0, "group_size must be a positive int")
    require(scales.shape[1] * group_size == x.shape[1], "there must be a scale for each group")
    require(bool((zeros < 16).all()), "a zero must be a nibble")
    zero = zeros.astype(np.int64).repeat(group_size, 1)
    scale = scales.rearranged(lambda values: values.repeat(group_size, 1))
    # A kernel may scale the nibble and the zero apart, and count both from 8.
    apart = np.maximum(packed + zero, np.abs(packed - 8) + np.abs(zero - 8))
    return _weighted(x, packed - zero, scale, apart, rounds_apart=x.arithmetic.rounds_steps)


def int8_matmul(x: Ball, weight: Array, scales: Ball) -> Ball:
    levels = weight.astype(np.int64)
    out = _weighted(x, levels, scales.reshape((len(levels), 1)), np.abs(levels))
    # A kernel may store the unscaled sum in the dtype of x.
    stored = float_format(x.arithmetic.dtype)
    out = out.widened(stored.roundoff * out.magnitude + stored.smallest_subnormal * scales.absolute)
    overflows = x.arithmetic.rounds_steps and out.magnitude > stored.largest * scales.absolute
    return out.undecided_where(overflows)


def _weighted(
    x: Ball, levels: Array, scale: Ball, apart: Array, rounds_apart: bool = False
) -> Ball:
    """x @ (levels * scale).T. `apart` is the size of a level's parts, before they cancel."""
    arithmetic, stored = x.arithmetic, float_format(x.arithmetic.dtype)
    weight, parts = levels * scale.mid, apart * scale.absolute
    rounding = np.abs(cast(weight, arithmetic.dtype).astype(np.float64) - weight)
    if rounds_apart:
        each = stored.roundoff * (parts + np.abs(weight)) + stored.smallest_subnormal
        rounding = np.where(_is_power_of_two(scale), rounding, each)
    error = np.where(np.isfinite(weight), rounding + apart * scale.rad, 0.0)
    weights = Ball(weight, error, arithmetic, limit=stored.largest)
    out = as_factor(x) @ as_factor(weights).swapaxes(0, 1)

    # It may also add up x * nibble and x * zero in float32, and scale those sums.
    terms = np.count_nonzero(x.mid, 1, keepdims=True) + 2
    total, largest = x.absolute @ parts.T, scale.absolute.max(1, initial=1.0)
    out = out.widened(terms * (arithmetic.roundoff * total + arithmetic.underflow * largest))
    unscaled = x.absolute.sum(1, keepdims=True) * apart.max(1, initial=1)
    return out.undecided_where(unscaled * largest > arithmetic.sum_limit)
