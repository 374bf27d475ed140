"""Right NumPy kernels, whose sums run in other orders than their references'."""

import numpy as np
from numpy_parts import NORMALISE, QUANTISE, ROW_DOT, SCALE_SHIFT, SEGMENT_SUM, whole_blocks

import opfuzz

FLOATS = ["float32", "float16"]


def one_by_one(values):
    """The sum over the last axis in float32, strictly from left to right."""
    start = np.zeros((*values.shape[:-1], 1), np.float32)
    return np.concatenate([start, values], -1, dtype=np.float32).cumsum(-1)[..., -1]


@opfuzz.kernel("sum", framework="numpy", dtypes=FLOATS)
def sum_backwards(x, *, axis, keepdims):
    total = one_by_one(np.moveaxis(x, axis, -1)[..., ::-1])
    return np.asarray(np.expand_dims(total, axis) if keepdims else total, x.dtype)


@opfuzz.kernel("mean", framework="numpy", dtypes=FLOATS)
def mean_by_lanes_and_reciprocal(x, *, axis, keepdims):
    values, length = np.moveaxis(x, axis, -1), x.shape[axis]
    lanes = np.zeros((*values.shape[:-1], whole_blocks(length, 32)), np.float32)
    lanes[..., :length] = values
    lanes = lanes.reshape(*values.shape[:-1], lanes.shape[-1] // 32, 32).swapaxes(-1, -2)
    mean = one_by_one(one_by_one(lanes)) * (1 / np.float32(length))
    return np.asarray(np.expand_dims(mean, axis) if keepdims else mean, x.dtype)


@opfuzz.kernel("cumsum", framework="numpy", dtypes=FLOATS)
def hillis_steele_scan(x, *, axis):
    values, step = np.moveaxis(x, axis, 0).astype(np.float32), 1
    while step < len(values):
        values[step:] = values[step:] + values[:-step]
        step *= 2
    return np.moveaxis(values, 0, axis).astype(x.dtype)


@opfuzz.kernel(**ROW_DOT, dtypes=FLOATS)
def dot_one_by_one(a, b):
    return one_by_one(a.astype(np.float32) * b).astype(a.dtype)


@opfuzz.kernel(**NORMALISE)
def normalise_by_reciprocal(x):
    out = np.empty(x.shape, x.dtype)
    return np.multiply(x, 1 / np.sqrt(one_by_one(x * x)[:, None] + np.float32(1e-6)), out=out)


@opfuzz.kernel(**SCALE_SHIFT)
def fused_multiply_add(x, scale, shift):
    return (x.astype(np.float64) * scale + shift).astype(x.dtype)


@opfuzz.kernel(**SEGMENT_SUM)
def segment_sum_backwards_then_start(values, segments, start):
    sums = np.zeros(start.shape, start.dtype)
    np.add.at(sums, segments[::-1], values[::-1])
    return sums + start


@opfuzz.kernel(**QUANTISE)
def quantise_by_reciprocal(x):
    return np.rint(np.clip(x * np.float32(10), -128, 127)).astype(np.int8)
