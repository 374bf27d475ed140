"""Softmax kernels in NumPy: one right, and one broken for each property and kind of failure."""

import ctypes
import itertools
import os
import sys

import numpy as np

import opfuzz

softmax = opfuzz.kernel("softmax", framework="numpy")
validating = opfuzz.kernel("softmax", framework="numpy", validates=True)
calls = itertools.count()
cache = {}


def _softmax(x, axis):
    with np.errstate(all="ignore"):
        powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
        return powers / powers.sum(axis, keepdims=True)


@validating
def right(x, *, axis):
    return _softmax(x, axis)


@softmax
def unstable(x, *, axis):
    return np.exp(x) / np.exp(x).sum(axis, keepdims=True)


@softmax
def loses_nan(x, *, axis):
    return _softmax(np.where(np.isnan(x), 0, x), axis)


@softmax
def two_causes(x, *, axis):
    if x.size == 0:
        raise ZeroDivisionError("no rows")
    return _softmax(x, axis) * np.float32(1.5 if x.shape[axis] > 70 else 1)


@softmax
def flattens(x, *, axis):
    return _softmax(x, axis).ravel()


@softmax
def widens(x, *, axis):
    return _softmax(x, axis).astype(np.float64)


@softmax
def segfaults(x, *, axis):
    if x.shape[axis] > 40:
        print("about to read \x1b[31maddress 0", file=sys.stderr)
        ctypes.string_at(0)
    return _softmax(x, axis)


@softmax
def aborts(x, *, axis):
    return os.abort() if x.shape[axis] > 40 else _softmax(x, axis)


@softmax
def fails_a_check(x, *, axis, depth=20):
    if depth:
        return fails_a_check(x, axis=axis, depth=depth - 1)
    os.write(2, b"Check failed: rank > 0\n" + b"    @     0x7f00  Frame()\n" * 400)
    os.abort()


@opfuzz.kernel("softmax", framework="numpy", timeout=2)
def hangs(x, *, axis):
    while x.shape[axis] > 4:
        pass
    return _softmax(x, axis)


@softmax
def blows_up(x, *, axis):
    hoard = []
    while x.shape[axis] > 4:
        hoard.append(np.ones(2**20))
    return _softmax(x, axis)


@softmax
def sometimes(x, *, axis):
    return _softmax(x, axis) + np.float32(int.from_bytes(os.urandom(1)) < 16)


@softmax
def stale_cache(x, *, axis):
    return cache.setdefault((x.shape, axis), _softmax(x, axis)).copy()


@validating
def wraps_axis(x, *, axis):
    return _softmax(x, axis % x.ndim)


@validating
def sulks_after_an_error(x, *, axis):
    if not -x.ndim <= axis < x.ndim:
        cache["sulking"] = True
    return _softmax(x, axis) + np.float32("sulking" in cache)


@softmax
def ignores_strides(x, *, axis):
    return _softmax(x.ravel("K").reshape(x.shape), axis)


@softmax
def leans_on_its_neighbours(x, *, axis):
    return _softmax(x, axis) * np.float32(1 + 2**-23 * (x.size > x.shape[axis]))


@softmax
def shares_one_maximum(x, *, axis):
    powers = np.exp(x - x.max(initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


@softmax
def shifts_in_place(x, *, axis):
    x -= x.max(axis, keepdims=True, initial=-np.inf)
    return _softmax(x, axis)


@softmax
def reuses_its_buffer(x, *, axis):
    out = cache.setdefault(x.shape, np.empty(x.shape, x.dtype))
    out[...] = _softmax(x, axis)
    return out


@softmax
def jitters(x, *, axis):
    return _softmax(x, axis) * np.float32(1 + 2**-23 * (next(calls) % 2))


@softmax
def returns_nothing(x, *, axis):
    _softmax(x, axis)
