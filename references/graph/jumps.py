"""The nodes that compare, select or round. What rounding could send either way is left open."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opfuzz.core import dtypes
from opfuzz.core.dtypes import Array, float_format, is_float, numpy_dtype
from opfuzz.core.errors import require
from opfuzz.references.arithmetic import Convention
from opfuzz.references.ball import Ball, Parents
from opfuzz.references.graph.moves import require_dtype, require_size
from opfuzz.references.graph.nodes import Number
from opfuzz.references.graph.values import Step, Value, is_exactly_whole, moved
from opfuzz.references.ops.elementwise import rounded
from opfuzz.references.rules import broadcast_shape, require_axis

FINITE_BOUNDS = "bounds finite values only"
"""A convention of relu, clamp and maximum: NaN is left open, and so is an infinite result.

ONNX's Clip has the largest finite number for an end that is left out.
"""


def require_pair(a: Value, b: Value, *, bools: bool = False) -> None:
    require(a.dtype == b.dtype, "the tensors must have one dtype")
    require(
        (a.dtype == "bool") == bools, f"the tensors must hold {'bools' if bools else 'numbers'}"
    )
    require_size(broadcast_shape(a.shape, b.shape))


def exact(values: Array, dtype: str, unsure: Array | np.bool_) -> Value:
    values = np.asarray(values)
    return Value(dtype, values).open_where(np.broadcast_to(unsure, values.shape))


def _compared(compare: np.ufunc, step: Step, a: Value, b: Value, /) -> Value:
    require_pair(a, b)
    if not a.is_float:
        return exact(compare(a.array, b.array), "bool", a.doubt | b.doubt)
    x, y = a.sharp, b.sharp
    reach = x.rad + y.rad
    close = (reach > 0) & (np.abs(x.mid - y.mid) <= reach)
    return exact(compare(x.mid, y.mid), "bool", close | x.unknown | y.unknown)


def _logical(combine: np.ufunc, step: Step, a: Value, b: Value, /) -> Value:
    require_pair(a, b, bools=True)
    return exact(combine(a.array, b.array), "bool", a.doubt | b.doubt)


def logical_not(step: Step, x: Value, /) -> Value:
    require_pair(x, x, bools=True)
    return exact(~x.array, "bool", x.doubt)


def _extreme(sign: int, step: Step, a: Value, b: Value, /) -> Value:
    require_pair(a, b)
    if not a.is_float:
        pick = np.minimum if sign > 0 else np.maximum
        return exact(pick(a.array, b.array), a.dtype, a.doubt | b.doubt)
    x, y = (a.ball, b.ball) if sign > 0 else (-a.ball, -b.ball)
    least: Ball = step.ops["minimum"].reference(x, y).ball
    whole = a.whole and b.whole and is_exactly_whole(least)
    result = Value(a.dtype, least if sign > 0 else -least, whole=whole)
    is_loose = FINITE_BOUNDS in step.arithmetic(a.dtype).conventions
    return result.open_where(a.doubt | b.doubt | (~np.isfinite(least.mid) & is_loose))


minimum, maximum = partial(_extreme, 1), partial(_extreme, -1)


def clamp(step: Step, x: Value, /, *, low: Number | None, high: Number | None) -> Value:
    ends = [end for end in (low, high) if end is not None]
    require(ends and ends == sorted(ends), "it needs low or high, and low must be the lower")
    x = x if low is None else maximum(step, x, step.scalar(low, x.dtype))
    return x if high is None else minimum(step, x, step.scalar(high, x.dtype))


def absolute(step: Step, x: Value, /) -> Value:
    require_pair(x, x)
    if not x.is_float:
        return exact(np.abs(x.array), x.dtype, x.doubt | (np.abs(x.array) < 0))
    ball = x.ball

    def pullback(g: Ball) -> Ball:
        kink = ball.absolute <= ball.rad
        return (g * np.sign(ball.mid)).widened(np.where(kink, 2 * g.magnitude, 0.0))

    size = Ball(ball.absolute, ball.rad, ball.arithmetic, [(ball, pullback)], limit=ball.limit)
    return Value(x.dtype, size, whole=x.whole)


def _rivals(x: Value, axis: int) -> tuple[Array, Array, Any]:
    """The values, how far each may be off, and the lines about whose order nothing is known."""
    require_axis(x.data, axis)
    require(x.dtype != "bool", "the tensors must hold numbers")
    if not x.is_float:
        return x.array, np.zeros(x.shape, int), x.doubt.any(axis, keepdims=True)
    ball = x.sharp
    return ball.mid, ball.rad, (ball.unknown | np.isnan(ball.mid)).any(axis, keepdims=True)


def argmax(step: Step, x: Value, /, *, axis: int) -> Value:
    values, rad, spoilt = _rivals(x, axis)
    floor = (values - rad).max(axis, keepdims=True)
    rivals = values + rad >= floor
    tied = rivals.sum(axis) > 1
    if Convention.FIRST_OF_TIES in step.arithmetic("float32").conventions:
        tied &= (rivals & (rad > 0)).any(axis)
    return exact(values.argmax(axis).astype(np.int64), "int64", tied | spoilt.squeeze(axis))


def _leading(x: Value, count: int, axis: int, descending: bool, part: int) -> Value:
    values, rad, spoilt = _rivals(x, axis)
    require(part in (0, 1), "it gives values and indices")
    order = np.argsort(values, axis)
    order = np.flip(order, axis) if descending else order
    reach = rad.max(axis, keepdims=True)
    ranked = np.moveaxis(np.take_along_axis(values, order, axis), axis, -1).astype(np.float64)
    close = ~(np.abs(np.diff(ranked)) > 2 * np.moveaxis(reach, axis, -1))
    edge = np.zeros((*close.shape[:-1], 1), bool)
    tied = np.concatenate([close, edge], -1) | np.concatenate([edge, close], -1)
    order, tied = (v.take(range(count), axis) for v in (order, np.moveaxis(tied, -1, axis)))
    if part:
        return exact(order.astype(np.int64), "int64", tied | spoilt)
    picked = moved(lambda v: np.take_along_axis(v, order, axis), x)
    if isinstance(ball := picked.data, Ball):
        # Each rank's value moves no further than the values of its line do.
        wider = ball.widened(np.where(tied, x.ball.rad.max(axis, keepdims=True), 0.0))
        picked = Value(x.dtype, wider, whole=x.whole and is_exactly_whole(wider))
        spoilt = spoilt | (tied & ball.tracked)
    return picked.open_where(np.broadcast_to(spoilt, picked.shape))


def sort(step: Step, x: Value, /, *, axis: int, descending: bool, part: int) -> Value:
    return _leading(x, x.shape[axis], axis, descending, part)


def topk(step: Step, x: Value, /, *, k: int, axis: int, largest: bool, part: int) -> Value:
    require(type(k) is int and 0 < k <= x.shape[axis], "k must fit the axis")
    return _leading(x, k, axis, largest, part)


def cast(step: Step, x: Value, /, *, dtype: str, implicit: bool = False) -> Value:
    """An `implicit` one is left to the framework's promotion, where that does the same."""
    require_dtype(dtype)
    if dtype == x.dtype:
        return x
    if is_float(dtype):
        return _as_float(step, x, dtype)
    if not x.is_float:
        return exact(dtypes.cast(x.array, dtype), dtype, x.doubt)
    ball = x.sharp
    if dtype == "bool":
        return exact(ball.mid != 0, dtype, ball.maybe_zero | ball.unknown)
    limits = np.iinfo(numpy_dtype(dtype))
    low, high = np.trunc(ball.mid - ball.rad), np.trunc(ball.mid + ball.rad)
    sure = (low == high) & (low >= float(limits.min)) & (high < float(limits.max + 1))
    return exact(dtypes.cast(np.where(sure, low, 0), dtype), dtype, ~sure)


def _as_float(step: Step, x: Value, dtype: str) -> Value:
    """A compiler may drop the rounding, so the midpoint stays where it is."""
    if x.is_float:
        source, sharp = x.ball, x.sharp
    else:
        wide = x.array.astype(np.float64)
        source = sharp = Ball(
            wide, np.abs(wide) * 2.0**-52 * (np.abs(wide) > 2**53), step.plain(dtype)
        )
    stored = float_format(dtype)
    widens = x.is_float and dtype in ("float32", "float64") and x.dtype != "float64"
    fits = widens | ((sharp.rad == 0) & (rounded(sharp.mid, dtype) == sharp.mid))
    error = stored.roundoff * source.magnitude + stored.smallest_subnormal
    rad = source.rad + np.where(fits | ~np.isfinite(source.mid), 0.0, error)
    parents: Parents = []
    if x.is_float:
        parents = [(step.operand(x), lambda g: Ball(g.mid, g.rad, source.arithmetic))]
    ball = Ball(source.mid, rad, step.plain(dtype), parents, limit=stored.largest)
    whole = (x.whole or not x.is_float) and is_exactly_whole(ball)
    return Value(dtype, ball, whole=whole).open_where(x.doubt | ball.unknown)


def atan2(step: Step, y: Value, x: Value, /) -> Value:
    require_pair(y, x)
    a, b = step.operand(y), step.operand(x)
    size, reach = np.hypot(a.mid, b.mid), a.rad + b.rad
    angle = np.arctan2(a.mid, b.mid)
    # The angle's own relative error counts too, where y is tiny.
    spread = (b.magnitude * a.rad + a.magnitude * b.rad) / np.square(np.maximum(size - reach, 0))
    error = np.where(reach > 0, spread, 0.0) + 8 * a.arithmetic.roundoff * np.abs(angle)

    def slope(factor: Ball) -> Callable[[Ball], Ball]:
        return lambda g: g * (factor.detached() / (a.square() + b.square()).detached())

    rad = np.where(np.isnan(angle), 0.0, error + a.arithmetic.underflow)
    result = step.result(Ball(angle, rad, a.arithmetic, [(a, slope(b)), (b, slope(-a))]), x.dtype)
    # Along the negative axis it jumps by 2π, and there the sign of a zero decides.
    on_cut = (a.absolute <= a.rad) & (b.mid <= b.rad) & (not (y.given and x.given))
    return result.open_where(on_cut | y.doubt | x.doubt | np.isinf(size) | ~np.isfinite(rad))


def _floored(step: Step, a: Value, b: Value) -> tuple[Ball, Ball, Array, Array]:
    """The operands, the floor of their quotient, and where that may be another."""
    x, y = step.operand(a), step.operand(b)
    quotient = (x / y).detached()
    reach = 2 * quotient.rad + float_format(a.dtype).roundoff * quotient.absolute
    floor = np.floor(quotient.mid - reach)
    return x, y, floor, ~(floor == np.floor(quotient.mid + reach)) | np.isinf(y.mid)


def _of_integers(divide: np.ufunc, a: Value, b: Value) -> Value:
    require(b.array.all() and not b.doubt.any(), "an integer divisor must not be zero")
    least = np.iinfo(numpy_dtype(a.dtype)).min
    overflows = (a.doubt | (a.array == least)) & (b.array.astype(np.int64) == -1)
    require(not overflows.any(), "the least integer over -1 overflows")
    return exact(divide(a.array, b.array), a.dtype, a.doubt)


def floor_divide(step: Step, a: Value, b: Value, /) -> Value:
    require_pair(a, b)
    if not a.is_float:
        return _of_integers(np.floor_divide, a, b)
    x, _, floor, unsure = _floored(step, a, b)
    return step.result(x.exact(floor), a.dtype).open_where(unsure)


def remainder(step: Step, a: Value, b: Value, /) -> Value:
    require_pair(a, b)
    if not a.is_float:
        return _of_integers(np.remainder, a, b)
    x, y, floor, unsure = _floored(step, a, b)
    # Through fmod, a negative quotient's term comes in two parts.
    rest = x - y * (floor + (floor < 0)) + y * (floor < 0)
    return step.result(rest, a.dtype).open_where(unsure)


RULES: dict[str, Callable[..., Value]] = {
    "less": partial(_compared, np.less),
    "equal": partial(_compared, np.equal),
    "logical_and": partial(_logical, np.logical_and),
    "logical_or": partial(_logical, np.logical_or),
    "logical_xor": partial(_logical, np.logical_xor),
    "minimum": minimum,
    "maximum": maximum,
    "relu": lambda step, x, /: clamp(step, x, low=0, high=None),
    "abs": absolute,
    **{f.__name__: f for f in (logical_not, clamp, argmax, sort, topk, cast, atan2)},
    "floor_divide": floor_divide,
    "remainder": remainder,
}
