"""The nodes that compute. Most take the catalogue's reference, between two roundings."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opfuzz.case import Case
from opfuzz.core.dtypes import Array, Shape, numpy_dtype
from opfuzz.core.errors import require
from opfuzz.references.ball import Ball
from opfuzz.references.expected import Bounded
from opfuzz.references.graph.jumps import exact, require_pair
from opfuzz.references.graph.moves import indices_in, put_rows, require_size, rows_of
from opfuzz.references.graph.values import Step, Value, is_exactly_whole, moved
from opfuzz.references.rules import require_axis

CHAINED = (
    *("exp", "log", "sqrt", "rsqrt", "sin", "tanh", "erf", "sigmoid", "softplus", "silu", "gelu"),
    *("softmax", "log_softmax", "logsumexp", "var", "attention"),
    *("layer_norm", "rms_norm", "group_norm", "batch_norm"),
    *("conv2d", "conv_transpose2d", "max_pool2d", "avg_pool2d"),
)
"""Their references hold for operands that have a radius. Other ops take only inputs."""
_CONVOLUTIONS = ("conv2d", "conv_transpose2d")


def single_call(step: Step, op: str, operands: list[Value], attrs: dict[str, Any]) -> Case:
    names = step.ops[op].tensor_names() or [f"x{place}" for place in range(len(operands))]
    return Case(op, {name: v.array for name, v in zip(names, operands, strict=True)}, attrs)


def catalogued(op: str, step: Step, /, *operands: Value, **attrs: Any) -> Value:
    part = attrs.pop("part", None)
    step.ops[op].check_rules(single_call(step, op, list(operands), attrs))
    if op in CHAINED:
        given: list[Any] = [
            _off_zero(step, v) if op == "rsqrt" else step.operand(v) for v in operands
        ]
    else:
        require(all(v.given for v in operands), f"{op} takes only a graph's inputs")
        given = [_in_arithmetic(step, v) if v.is_float else v.data for v in operands]
    result = step.ops[op].reference(*given, **attrs)
    require(isinstance(result, tuple) == (part is not None), "part picks one of several results")
    result = result if part is None else result[part]
    require(isinstance(result, Ball | Bounded), f"this call of {op} has no one float result")
    dtype = result.dtype if isinstance(result, Bounded) else result.arithmetic.dtype
    others = result.other_dtypes if isinstance(result, Bounded) else ()
    require(set(others) <= {dtype}, f"frameworks differ in the dtype of this {op}")
    terms = operands[1].data.size // operands[2].data.size if op in _CONVOLUTIONS else 0
    return replace(_settled(step.result(result, dtype), operands), terms=terms)


def _in_arithmetic(step: Step, x: Value) -> Ball:
    return Ball(x.ball.mid, x.ball.rad, step.arithmetic(x.dtype), [(step.operand(x), lambda g: g)])


def _off_zero(step: Step, x: Value) -> Ball:
    """For an op with a pole. A rewrite may change the sign of a zero, as x + 0 to x does."""
    ball = step.operand(x)
    return ball if x.given else ball.widened(ball.arithmetic.underflow)


def _settled(result: Value, operands: tuple[Value, ...]) -> Value:
    """Whether infinities meet and give NaN depends on an order, which a compiler may change."""
    balls = [v.ball for v in operands if v.is_float and not v.ball.is_ordinary]
    if result.ball.is_ordinary or not any(np.isinf(ball.mid).any() for ball in balls):
        return result
    # An undecided neighbour of an infinity may be the NaN.
    is_unsure = any(ball.unknown.any() for ball in balls)
    return result.open_where(np.isnan(mid := result.ball.mid) | (np.isinf(mid) & is_unsure))


def _ring(
    step: Step,
    compute: Callable[..., Any],
    *operands: Value,
    of_floats: Callable[..., Ball] | None = None,
    elementwise: bool = False,
) -> Value:
    """Sums and products, which are exact on small whole numbers."""
    dtype = operands[0].dtype
    require(all(v.dtype == dtype != "bool" for v in operands), "it takes numbers of one dtype")
    if operands[0].is_float:
        ball = (of_floats or compute)(*map(step.operand, operands))
        return _settled(step.result(ball, dtype, all(v.whole for v in operands)), operands)
    result = np.asarray(compute(*(v.array for v in operands))).astype(numpy_dtype(dtype))
    if elementwise:
        unsure = np.logical_or.reduce(np.broadcast_arrays(*(v.doubt for v in operands)))
    else:
        unsure = np.asarray(any(v.doubt.any() for v in operands))
    # Narrow elements wrap. C++ may take it that wide ones do not, and a sum may be kept wider.
    if result.itemsize >= 4 or not elementwise:
        true = compute(*(v.array.astype(np.float64) for v in operands))
        unsure = unsure | (np.abs(true - result) > 0.25 * 2.0 ** (8 * result.itemsize))
    return exact(result, dtype, unsure)


def _of_pair(compute: Callable[[Any, Any], Any], step: Step, a: Value, b: Value, /) -> Value:
    require_pair(a, b)
    return replace(_ring(step, compute, a, b, elementwise=True), terms=max(a.terms, b.terms))


def _of_addends(compute: Callable[[Any, Any], Any], step: Step, a: Value, b: Value, /) -> Value:
    """Fused, a product's sum may start from the other addend, and round that with each term."""

    def joining(addend: Value, terms: int) -> Value:
        if not (terms and addend.is_float):
            return addend
        size = np.where(np.isfinite(addend.ball.mid), addend.ball.absolute, 0.0)
        error = terms * step.arithmetic(addend.dtype).roundoff * size
        return replace(addend, data=addend.ball.widened(error))

    return _of_pair(compute, step, joining(a, b.terms), joining(b, a.terms))


def negative(step: Step, x: Value, /) -> Value:
    if x.is_float:
        return Value(x.dtype, -x.ball, whole=x.whole)
    # The least integer is its own negative, and a rewrite may avoid that overflow.
    result = _ring(step, np.negative, x, elementwise=True)
    return result.open_where((x.array < 0) & (result.array < 0))


def divide(step: Step, a: Value, b: Value, /) -> Value:
    require_pair(a, b)
    quotient = step.ops["divide"].reference(step.operand(a), _off_zero(step, b))
    return _settled(step.result(quotient, a.dtype), (a, b))


def power(step: Step, a: Value, b: Value, /) -> Value:
    require_pair(a, b)
    exponent = float(b.array) if b.ndim == 0 and b.given else None
    if not a.is_float:
        require(exponent in (0, 1, 2, 3), "an integer has only small powers")
        return _ring(step, lambda v: v ** int(exponent or 0), a, elementwise=True)
    base = _off_zero(step, replace(a, given=False))  # -0 to the -0.5 is not rsqrt(-0)
    if exponent in (1, 2, 3) and not b.ball.tracked:
        product = base
        for _ in range(int(exponent or 0) - 1):
            product = product * base
        # It may also go through exp and log.
        logarithm = np.abs(np.log(np.maximum(base.magnitude, 1e-300)))
        result = product.nudged(8 + 24 * np.where(np.isfinite(logarithm), logarithm, 0.0))
        return step.result(result, a.dtype)
    # A whole exponent must stay one, or a negative base has no power.
    ball: Ball = step.ops["pow"].reference(base, _in_arithmetic(step, b)).ball
    unsure = (~np.isfinite(base.mid) | ((base.mid < 0) & (b.sharp.rad > 0))) & ~base.surely_nan
    return step.result(ball, a.dtype).open_where(unsure | a.doubt | b.doubt)


def _axes(x: Value, axis: int | Shape) -> Shape:
    axes = axis if isinstance(axis, tuple) else (axis,)
    for each in axes:
        require_axis(x.data, each)
    require(0 < len({each % x.ndim for each in axes}) == len(axes), "the axes must differ")
    return axes


def total(step: Step, x: Value, /, *, axis: int | Shape, keepdims: bool) -> Value:
    """Integers keep their dtype."""
    return _ring(step, lambda v: v.sum(_axes(x, axis), keepdims=keepdims), x)


def mean(step: Step, x: Value, /, *, axis: int | Shape, keepdims: bool) -> Value:
    return _settled(step.result(step.operand(x).mean(_axes(x, axis), keepdims), x.dtype), (x,))


def largest(step: Step, x: Value, /, *, axis: int | Shape, keepdims: bool) -> Value:
    require_pair(x, x)
    axes = _axes(x, axis)
    if not x.is_float:
        top, unsure = x.array.max(axes, keepdims=keepdims), x.doubt.any(axes, keepdims=keepdims)
        return exact(top, x.dtype, unsure)
    ball = x.ball.max(axes, keepdims)
    result = Value(x.dtype, ball, whole=x.whole and is_exactly_whole(ball))
    return result.open_where(x.doubt.any(axes, keepdims=keepdims) & ~np.isfinite(ball.mid))


def cumsum(step: Step, x: Value, /, *, axis: int) -> Value:
    require_axis(x.data, axis)
    running = partial(step.ops["cumsum"].reference, axis=axis)
    return _ring(step, lambda v: v.cumsum(axis), x, of_floats=running)


def matmul(step: Step, a: Value, b: Value, /) -> Value:
    require(a.ndim >= 2 and b.ndim >= 2, "a and b must have two axes or more")
    require_size((*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1]))
    product = _ring(step, np.matmul, a, b, of_floats=step.ops["matmul"].reference)
    return replace(product, terms=a.shape[-1])


def scatter_add(step: Step, x: Value, index: Value, source: Value, /, *, axis: int) -> Value:
    require(not index.doubt.any(), "rounding must not decide an index")
    places = indices_in(index)
    add = step.ops["scatter_add"].reference
    return _ring(step, lambda into, terms: add(into, places, terms, axis=axis), x, source)


def index_put(step: Step, x: Value, index: Value, source: Value, /, *, accumulate: bool) -> Value:
    """`x[index] = source`, or with `accumulate` the sum of all that go to each row."""
    if not accumulate:
        return put_rows(x, index, source)
    rows = rows_of(x, index)
    shape = (len(rows), *x.shape[1:])
    places: Array = np.broadcast_to(rows.reshape(-1, *[1] * (x.ndim - 1)), shape)
    terms = moved(lambda values: np.broadcast_to(values, shape), source)
    return scatter_add(step, x, Value("int64", places), terms, axis=0)


RULES: dict[str, Callable[..., Value]] = {
    "add": partial(_of_addends, lambda a, b: a + b),
    "subtract": partial(_of_addends, lambda a, b: a - b),
    "multiply": partial(_of_pair, lambda a, b: a * b),
    "pow": power,
    "sum": total,
    "max": largest,
    **{f.__name__: f for f in (negative, divide, mean, cumsum, matmul, scatter_add, index_put)},
}
