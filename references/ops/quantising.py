"""From floats to eight or four bits, with a scale for each group."""

from collections.abc import Sequence

import numpy as np

from opfuzz.core.dtypes import FLOAT8S, Array, cast, float_format
from opfuzz.core.errors import require
from opfuzz.core.packing import FORMATS, unpacked
from opfuzz.references.ball import DIVISION_ROUNDINGS, Ball
from opfuzz.references.expected import AnyOf, Bounded

FP4 = "float4_e2m1fn"
QUANTISED = ("int8", *FLOAT8S)
MICROSCALED = (*FLOAT8S, FP4)
MX_BLOCK = 32
_LEAST_SIZE = 1e-10
_EXPONENT_BIAS = 127
# The largest value, the bits after the point, and the spacing near zero.
_GRIDS = {
    "int8": (127.0, 7, 1.0),
    "float8_e4m3fn": (448.0, 3, 2.0**-9),
    "float8_e5m2": (57344.0, 2, 2.0**-16),
    FP4: (6.0, 1, 0.5),
}


def largest_of(dtype: str) -> float:
    return _GRIDS[dtype][0]


def spacing_at(values: Array, dtype: str) -> Array:
    _, bits, finest = _GRIDS[dtype]
    return np.asarray(np.maximum(np.ldexp(0.5, np.frexp(values)[1] - bits), finest))


def _nearest(values: Array, dtype: str) -> Array:
    """It saturates."""
    values = np.clip(values, -largest_of(dtype), largest_of(dtype))
    spacing = spacing_at(values, dtype)
    return np.asarray(np.rint(values / spacing) * spacing)


def quantize(x: Ball, *, dtype: str, group_size: int) -> tuple[Bounded, Bounded]:
    require(dtype in QUANTISED, f"dtype must be one of {', '.join(QUANTISED)}")
    require(type(group_size) is int and group_size > 0, "group_size must be a positive int")
    rows, cols = x.shape
    require(cols % group_size == 0, "group_size must divide the rows' length")
    groups = x.reshape((rows, cols // group_size, group_size))
    size = abs(groups).max(-1, keepdims=True)
    # CUDA's fmaxf passes over NaN, and a cast of NaN to an integer has no set result.
    spoilt = ~np.isfinite(size.mid)
    least = x.exact(np.array(_LEAST_SIZE)).nudged()
    if x.arithmetic.rounds_steps:
        least = least.stored()
    scales = size.where(size.mid > _LEAST_SIZE, least) / x.exact(np.array(largest_of(dtype)))
    # A kernel may also multiply by the reciprocal of the scale, or by largest / size.
    quotients = groups / scales
    unknown = spoilt | quotients.unknown
    low, high = (
        np.where(unknown, 0, _nearest(quotients.mid + sign * quotients.rad, dtype))
        for sign in (-1, 1)
    )
    values = Ball((low + high) / 2, (high - low) / 2, x.arithmetic).undecided_where(unknown)
    scales = scales.undecided_where(spoilt).reshape(groups.shape[:2])
    return (
        Bounded(values.reshape(x.shape), dtype, exact=True),
        Bounded(scales, "float32", other_dtypes=[x.arithmetic.dtype], approximable=False),
    )


def mx_quantize(x: Ball, *, dtype: str) -> AnyOf:
    require(dtype in MICROSCALED, f"dtype must be one of {', '.join(MICROSCALED)}")
    rows, count = x.shape[0], x.shape[1] // MX_BLOCK
    blocks = x.reshape((rows, count, MX_BLOCK))
    size, largest = blocks.absolute.max(-1), largest_of(dtype)
    exponent = np.frexp(size)[1] - np.frexp(largest)[1]
    # OCP's scale can make the largest values saturate. NVIDIA's is then twice as large.
    slack = 1 + DIVISION_ROUNDINGS * x.arithmetic.roundoff
    may_double = np.ldexp(size, -exponent) * slack >= largest
    # Kernels clamp a scale that is no normal float32, each in its own way.
    tiny = np.ldexp(1.0, exponent) < float_format("float32").smallest_normal
    decided = np.isfinite(size) & ~tiny
    least = np.where(decided & (size > 0), exponent + _EXPONENT_BIAS, 0)
    most = np.select([~decided, size == 0], [255, 254], least + may_double)

    def quotients(scales: Array, values: Array) -> Array:
        shifts = _EXPONENT_BIAS - scales[..., None].astype(np.int32)
        return np.where(decided[..., None], np.ldexp(values, shifts), 0.0)

    def objection(got: Sequence[Array]) -> str | None:
        stored, scales = got
        for row, block in np.argwhere((scales < least) | (scales > most))[:1].tolist():
            low, high = least[row, block], most[row, block]
            return (
                f"out1[{row}, {block}] = {scales[row, block]}, expected "
                f"{low if low == high else f'{low} to {high}'} for a block whose largest size is "
                f"{size[row, block]:.9g}"
            )
        values = unpacked(stored, FP4) if dtype == FP4 else stored.astype(np.float64)
        # The division is exact, so ties go to even. Only a flushed subnormal has a radius.
        low, high = (
            _nearest(quotients(scales, blocks.mid + sign * blocks.rad), dtype).reshape(x.shape)
            for sign in (-1, 1)
        )
        wrong = ~((low <= values) & (values <= high)) & decided.repeat(MX_BLOCK, -1)
        for row, col in np.argwhere(wrong)[:1].tolist():
            right = " or ".join(f"{v:g}" for v in sorted({low[row, col], high[row, col]}))
            return (
                f"x[{row}, {col}] = {x.mid[row, col]:.9g} became {values[row, col]:g}, expected "
                f"{right} at the scale 2^{int(scales[row, col // MX_BLOCK]) - _EXPONENT_BIAS}"
            )
        return None

    values = _nearest(quotients(least, blocks.mid), dtype).reshape(x.shape)
    stored = _packed_fp4(values) if dtype == FP4 else cast(values, dtype)
    return AnyOf([stored, least.astype(np.uint8)], objection)


def _packed_fp4(values: Array) -> Array:
    nibbles = np.searchsorted(FORMATS[FP4][:8], np.abs(values)) + 8 * np.signbit(values)
    return cast(nibbles[:, ::2] + 16 * nibbles[:, 1::2], "uint8")
