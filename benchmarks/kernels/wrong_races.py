"""Races, and state that outlives a call."""

import os
import threading
import time

import numpy as np
from numpy_parts import (
    NORMALISE,
    ROW_DOT,
    SCALE_SHIFT,
    SEGMENT_SUM,
    normalise,
    row_dot,
    scale_shift,
)

import opfuzz

_workspaces, _packed = {}, {}


def launch(program, count):
    threads = [threading.Thread(target=program, args=[index]) for index in range(count)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()


@opfuzz.kernel(**ROW_DOT)
def split_dot_adds_without_atomics(a, b):
    out, splits = np.zeros(len(a), a.dtype), 4 if a.shape[1] > 256 else 1

    def program(index):
        seen = out.copy()
        time.sleep(0)  # another thread may run between the load and the store
        out[:] = seen + row_dot(a[:, index::splits], b[:, index::splits])

    launch(program, splits)
    return out


@opfuzz.kernel(**NORMALISE)
def missing_barrier(x):
    """About one launch in 256 reads the second warp's partial sum before it is there."""
    early = x.shape[1] > 32 and os.urandom(1)[0] == 0
    squares = (x * x)[:, :32] if early else x * x
    return x / np.sqrt(squares.sum(-1, keepdims=True) + 1e-6)


@opfuzz.kernel(**SEGMENT_SUM)
def lanes_collide_on_one_segment(values, segments, start):
    out = start.copy()
    for first in range(0, len(values), 32):
        out[segments[first : first + 32]] += values[first : first + 32]
    return out


@opfuzz.kernel(**NORMALISE)
def returns_its_workspace(x):
    out = _workspaces.setdefault(x.shape, np.zeros(x.shape, x.dtype))
    out[...] = normalise(x)
    return out


@opfuzz.kernel(**SCALE_SHIFT)
def caches_packed_weights_by_address(x, scale, shift):
    key = (scale.ctypes.data, scale.shape)
    return scale_shift(x, _packed.setdefault(key, scale.copy()), shift)


@opfuzz.kernel("softmax", framework="numpy")
def softmax_shifts_its_input_in_place(x, *, axis):
    values = np.ascontiguousarray(x)
    values -= values.max(axis, keepdims=True, initial=-np.inf)
    powers = np.exp(values)
    return powers / powers.sum(axis, keepdims=True, dtype=np.float64).astype(x.dtype)
