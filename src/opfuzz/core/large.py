"""Tensors of production size, held as overlapping views of a small pool of values.

Element [i, j] of a 4,096 by 8,192 tensor is `pool[61 * i + j]`, so it is filled, sent and saved as
a megabyte, and only the device that gets it holds it whole. To NumPy it is an ordinary array.
"""

import math
from collections.abc import Callable

import numpy as np
from numpy.lib.stride_tricks import as_strided

from opfuzz.core.dtypes import Array, Shape
from opfuzz.core.layout import Geometry

ORDINARY, LARGE, MOST_ELEMENTS = 300_000, 2**21, 2**29
"""Elements of a tensor: the most that need no limit, that are drawn whole, and that are drawn."""
BYTES_PER_ELEMENT = 128
"""What judging a large case may take: its results, and the reference's steps in float64."""

# Primes, so that no slip by a tile or by a power of two lands on the same value.
_STEPS = (1, 61, 127, 251, 509, 1021, 2039, 4093)
# A longer pool repeats, within zlib's window, so that its case file is still small.
_PERIOD = 4001


def is_large(values: Array) -> bool:
    return values.size > LARGE or steps_of(values) is not None


def pooled(shape: Shape, fill: Callable[[Shape], Array]) -> Array:
    """`fill` makes independent values of any shape."""
    if math.prod(shape) <= LARGE:
        return fill(shape)
    longest_first = np.argsort(np.argsort([-side for side in shape], kind="stable"))
    steps = tuple(_STEPS[rank % len(_STEPS)] for rank in longest_first)
    size = Geometry(shape, steps, 0).storage_size
    if size >= math.prod(shape):
        return np.resize(fill((_PERIOD,)), shape)
    pool = fill((size,)) if size <= LARGE else np.resize(fill((_PERIOD,)), size)
    return view_of(pool, shape, steps)


def view_of(pool: Array, shape: Shape, steps: Shape) -> Array:
    fits = min(steps) >= 0 and pool.shape == (Geometry(shape, steps, 0).storage_size,)
    if not (fits and pool.flags.c_contiguous):
        raise ValueError(f"{pool.size} values do not fit the shape {shape} with the steps {steps}")
    strides = [step * pool.itemsize for step in steps]
    return np.ndarray(shape, pool.dtype, pool, 0, strides)


def steps_of(values: Array) -> Shape | None:
    """None for a tensor that is held whole."""
    if values.size <= ORDINARY or min(values.strides) < 0:
        return None
    steps = tuple(stride // values.itemsize for stride in values.strides)
    return steps if Geometry(values.shape, steps, 0).storage_size < values.size else None


def pool_of(values: Array) -> Array:
    """All of its values, and after a cut some others. A tensor that is held whole is its own."""
    if (steps := steps_of(values)) is None:
        return values
    size, bits = Geometry(values.shape, steps, 0).storage_size, values.view(f"u{values.itemsize}")
    return as_strided(bits, (size,), (values.itemsize,)).view(values.dtype)


def with_pool(values: Array, pool: Array) -> Array:
    steps = steps_of(values)
    return pool if steps is None else view_of(pool, values.shape, steps)


def mapped(values: Array, change: Callable[[Array], Array]) -> Array:
    """For a change of each element by itself."""
    return with_pool(values, np.asarray(change(pool_of(values))))


def kept(part: Array) -> Array:
    """A part of a tensor, as a tensor of its own."""
    return with_pool(part, pool_of(part).copy()) if steps_of(part) else part.copy()


def taken(values: Array, places: Array, axis: int) -> Array:
    """Places past the end wrap around."""
    is_run = places.size and (np.diff(places) == 1).all() and places[-1] < values.shape[axis]
    if is_run and places[0] >= 0 and steps_of(values):
        return kept(values.swapaxes(axis, 0)[places[0] : places[-1] + 1].swapaxes(axis, 0))
    return values.take(places, axis, mode="wrap")
