"""NumPy kernels with one memory fault each, and right ones that use memory in unusual ways."""

import numpy as np
from numpy import empty_like
from numpy.lib.stride_tricks import as_strided

import opfuzz

on_numpy = opfuzz.kernel("softmax", framework="numpy", empty=False)
flat_numpy = opfuzz.kernel("softmax", framework="numpy", empty=False, contiguous=True)


def softmax(x, axis, top=None):
    with np.errstate(all="ignore"):
        powers = np.exp(x - (x.max(axis, keepdims=True) if top is None else top))
        return powers / powers.sum(axis, keepdims=True)


def beyond(array, count):
    """A contiguous array's elements, and `count` more."""
    return as_strided(array.reshape(-1), [array.size + count], [array.itemsize])


@flat_numpy
def writes_past_its_input(x, *, axis):
    beyond(x, 3)[-1] = 7
    return softmax(x, axis)


@flat_numpy
def copies_guard_to_guard(x, *, axis):
    out = np.empty_like(x)
    beyond(out, 1)[:] = beyond(x, 1)
    out[...] = softmax(x, axis)
    return out


@on_numpy
def writes_in_a_gap(x, *, axis):
    if x.size > 1 and x.strides == (8,):
        as_strided(x, [2], [4])[1] = 0
    return softmax(x, axis)


@flat_numpy
def reads_past_its_input(x, *, axis):
    return softmax(x, axis) + 0 * beyond(x, 1)[-1]


@flat_numpy
def takes_a_maximum_past_its_input(x, *, axis):
    top = x.max(axis, keepdims=True)
    stray = beyond(x, 1)[-1]
    return softmax(x, axis, np.fmax(top, stray) if stray else top)


@flat_numpy
def skips_the_tail(x, *, axis):
    out, whole = empty_like(x), x.size if x.size < 8 else x.size // 8 * 8
    out.reshape(-1)[:whole] = softmax(x, axis).reshape(-1)[:whole]
    return out


@on_numpy
def wraps_offsets_to_32_bits(x, *, axis):
    steps = np.array(x.strides) // 4
    offsets = np.tensordot(steps, np.indices(x.shape), 1).astype(np.int32).astype(np.int64)
    first = x[(slice(1),) * x.ndim].reshape(1)
    backwards = as_strided(first, [2**31 + 1], [-4])
    forwards = as_strided(first, [2**31], [4])
    read = np.where(offsets < 0, backwards[-offsets.clip(max=0)], forwards[offsets.clip(min=0)])
    return softmax(read, axis)


@on_numpy
def right_with_scratch(x, *, axis):
    scratch, out = np.empty((2, *x.shape), np.float64), np.empty_like(x)
    np.empty(3, object), np.empty(2, "f4,i4"), np.empty((), np.complex64)
    scratch[1] = x
    out[...] = softmax(scratch[1], axis)
    return out


@on_numpy
def wrong_but_tidy(x, *, axis):
    out = np.empty_like(x)
    out[...] = softmax(x, axis) * np.random.default_rng().uniform(2, 3)
    return out
