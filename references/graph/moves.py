"""The nodes that make, move or pick elements, and round nothing."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from opfuzz.core.dtypes import ALL, Array, Shape, cast, float_format, is_float, numpy_dtype
from opfuzz.core.errors import require
from opfuzz.references.graph.nodes import MOST_ELEMENTS, Number
from opfuzz.references.graph.values import Step, Value, moved
from opfuzz.references.rules import broadcast_shape, require_axis


def require_size(shape: Shape) -> None:
    require(all(type(side) is int and side > 0 for side in shape), "sides must be positive ints")
    require(math.prod(shape) <= MOST_ELEMENTS, f"a value has at most {MOST_ELEMENTS} elements")


def require_dtype(dtype: str) -> None:
    require(dtype in ALL, f"dtype must be one of {', '.join(ALL)}, not {dtype!r}")


def _span(x: Array, axis: int, start: int, stop: int, step: int) -> tuple[slice, ...]:
    require_axis(x, axis)
    require(all(type(n) is int for n in (start, stop, step)) and step > 0, "it takes ints")
    return (*[slice(None)] * (axis % x.ndim), slice(start, stop, step))


def _reshape(x: Array, *, shape: Shape) -> Array:
    require(isinstance(shape, tuple) and min(shape, default=1) >= -1, "shape must hold sides")
    return x.reshape(shape)


def _transpose(x: Array, *, perm: Shape) -> Array:
    require(sorted(perm) == list(range(x.ndim)), "perm must name each axis once")
    return x.transpose(perm)


def _slice(x: Array, *, axis: int, start: int, stop: int, step: int) -> Array:
    return x[_span(x, axis, start, stop, step)]


def _split(x: Array, *, axis: int, sections: int, part: int) -> Array:
    require_axis(x, axis)
    require(type(sections) is int and 0 <= part < sections <= 64, "part must be one of sections")
    return np.split(x, sections, axis)[part]


def _flip(x: Array, *, axis: int) -> Array:
    require_axis(x, axis)
    return np.flip(x, axis)


def _broadcast(x: Array, *, shape: Shape) -> Array:
    require_size(shape)
    return np.broadcast_to(x, shape)


REARRANGEMENTS: dict[str, Callable[..., Array]] = {
    "reshape": _reshape,
    "transpose": _transpose,
    "slice": _slice,
    "split": _split,
    "flip": _flip,
    "broadcast": _broadcast,
    "clone": lambda x: x,
}


def _rearranging(move: Callable[..., Array]) -> Callable[..., Value]:
    return lambda step, x, /, **attrs: moved(lambda values: move(values, **attrs), x)


def indices_in(index: Value) -> Array:
    require(index.dtype in ("int32", "int64"), "indices must be int32 or int64")
    return index.array.astype(np.int64)


def dynamic_slice(step: Step, x: Value, start: Value, /, *, axis: int, size: int) -> Value:
    """A start that is too late is moved back until the window fits."""
    require_axis(x.data, axis)
    require(start.ndim == 0 and indices_in(start) >= 0, "start must be one index")
    require(type(size) is int and 0 < size <= x.shape[axis], "size must fit the axis")
    first = min(int(start.array), x.shape[axis] - size)
    window = moved(lambda values: values[_span(values, axis, first, first + size, 1)], x)
    return window.open_where(start.doubt)


def full(step: Step, /, *, shape: Shape, value: Number, dtype: str) -> Value:
    require_dtype(dtype)
    return moved(lambda one: _broadcast(one, shape=shape), step.scalar(value, dtype))


def arange(maker: Step, /, *, start: int, stop: int, step: int, dtype: str) -> Value:
    require_dtype(dtype)
    require_size((len(range(start, stop, step)),))
    numbers = np.arange(start, stop, step)
    require(dtype != "bool" and (cast(numbers, dtype) == numbers).all(), "the dtype must hold it")
    return replace(maker.given(cast(numbers, dtype)), given=False)


def bitcast(step: Step, x: Value, /, *, dtype: str) -> Value:
    require_dtype(dtype)
    same_size = numpy_dtype(dtype).itemsize == numpy_dtype(x.dtype).itemsize
    require(same_size and "bool" not in (dtype, x.dtype), "the dtypes must have one size")
    bits = np.array(x.array, order="C").view(numpy_dtype(dtype))
    unsure = x.doubt
    if x.is_float:
        unsure = (x.sharp.rad > 0) | _has_loose_bits(x.array, x.dtype, zeros=not x.given)
    if is_float(dtype):
        unsure = unsure | _has_loose_bits(bits, dtype, zeros=False)
    return step.given(bits).open_where(unsure)


def _has_loose_bits(values: Array, dtype: str, *, zeros: bool) -> Array:
    """A NaN may change its payload, a subnormal may be flushed, and 0 may become -0."""
    size = np.abs(values.astype(np.float64))
    return np.asarray(~(size >= float_format(dtype).smallest_normal) & ((size != 0) | zeros))


def concat(step: Step, first: Value, /, *others: Value, axis: int) -> Value:
    require_axis(first.data, axis)
    return moved(lambda *parts: np.concatenate(parts, axis), first, *others)


def pad(step: Step, x: Value, /, *, pad: Shape, mode: str, value: Number) -> Value:
    require(mode == "constant" or value == 0, "only constant padding takes a value")
    require_size((math.prod(x.shape) * math.prod(1 + abs(width) for width in pad),))
    padded = step.ops["pad"].reference
    # The value comes first, so its place is the 0 that pads the others' places.
    return moved(
        lambda _, v: padded(v, pad=pad, mode=mode, value=0), step.scalar(value, x.dtype), x
    )


def gather(step: Step, x: Value, index: Value, /, *, axis: int) -> Value:
    places = step.ops["gather"].reference(_places(x), indices_in(index), axis=axis)
    return moved(lambda values: values.ravel()[places], x).open_where(index.doubt)


def where(step: Step, condition: Value, a: Value, b: Value, /) -> Value:
    require(condition.dtype == "bool", "condition must hold bools")
    require_size(broadcast_shape(condition.shape, a.shape, b.shape))
    picked = moved(lambda *both: np.where(condition.array, *both), a, b)
    return picked.open_where(np.broadcast_to(condition.doubt, picked.shape))


def _written(x: Value, place: Any, source: Value) -> Value:
    def write(old: Array, new: Array) -> Array:
        copied = old.copy()
        copied[place] = np.broadcast_to(new, copied[place].shape)
        return copied

    return moved(write, x, source)


def copy(step: Step, x: Value, source: Value, /) -> Value:
    return _written(x, ..., source)


def slice_scatter(maker: Step, x: Value, source: Value, /, **span: int) -> Value:
    place = _span(_places(x), **span)
    require(source.shape == x.array[place].shape, "the source must have the slice's shape")
    return _written(x, place, source)


def rows_of(x: Value, index: Value) -> Array:
    rows = indices_in(index)
    require(x.ndim and rows.ndim == 1 and not index.doubt.any(), "index must be a vector of rows")
    require(((rows >= 0) & (rows < x.shape[0])).all(), "each index must lie within x")
    return rows


def put_rows(x: Value, index: Value, source: Value) -> Value:
    rows = rows_of(x, index)
    require(len(set(rows.tolist())) == len(rows), "a row that is written twice has no one value")
    return _written(x, rows, source)


def _places(x: Value) -> Array:
    return np.arange(x.data.size).reshape(x.shape)


RULES: dict[str, Callable[..., Value]] = {
    **{name: _rearranging(move) for name, move in REARRANGEMENTS.items()},
    **{f.__name__: f for f in (dynamic_slice, full, arange, bitcast, concat, pad, gather, where)},
    "copy": copy,
    "slice_scatter": slice_scatter,
}
