"""A softmax that forgets everything past its first 128-wide block.

opfuzz run examples/blocked_softmax.py
"""

import numpy as np

import opfuzz

BLOCK = 128


@opfuzz.kernel("softmax", framework="numpy", dtypes=["float32", "bfloat16"])
def blocked_softmax(x, *, axis):
    rows = np.moveaxis(x, axis, -1).astype(np.float32)
    block = rows[..., :BLOCK]  # the bug: there is no loop over the other blocks
    powers = np.exp(block - block.max(-1, keepdims=True, initial=-np.inf))
    out = np.zeros_like(rows)
    out[..., :BLOCK] = powers / powers.sum(-1, keepdims=True)
    return np.moveaxis(out, -1, axis).astype(x.dtype)
