"""What the NumPy kernels share: raw pointers, and the ops that are in no catalogue."""

import numpy as np
from numpy.lib.stride_tricks import as_strided


def pointer(array, length):
    """`length` elements from the start of a contiguous array, whether it has them or not."""
    return as_strided(array.reshape(-1), [length], [array.itemsize])


def whole_blocks(length, block):
    return -(-length // block) * block


def scale_shift(x, scale, shift):
    return x * scale + shift


def row_dot(a, b):
    return (a * b).sum(-1)


def normalise(x):
    return x / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-6)


def segment_sum(values, segments, start):
    out = start.copy()
    np.add.at(out, segments, values)
    return out


def quantise(x):
    return np.clip(np.rint(x / 0.1), -128, 127).astype(np.int8)


def _op(reference, **shapes):
    return {"reference": reference, "shapes": shapes, "framework": "numpy"}


SCALE_SHIFT = _op(scale_shift, x="rows cols", scale="cols", shift="cols")
ROW_DOT = _op(row_dot, a="rows cols", b="rows cols")
NORMALISE = _op(normalise, x="rows cols")
QUANTISE = _op(quantise, x="count")
SEGMENT_SUM = _op(segment_sum, values="count", segments="count", start="bins")
SEGMENT_SUM["indices"] = {"segments": "bins"}
