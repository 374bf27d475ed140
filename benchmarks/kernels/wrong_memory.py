"""Overruns, unwritten outputs and crashes."""

import ctypes
import os

import numpy as np
from numpy_parts import (
    NORMALISE,
    QUANTISE,
    ROW_DOT,
    SCALE_SHIFT,
    normalise,
    pointer,
    scale_shift,
    whole_blocks,
)

import opfuzz


@opfuzz.kernel("exp", framework="numpy")
def exp_stores_whole_vectors(x):
    """The overrun is at most 4 bytes, which an allocator's padding mostly hides."""
    out, length = np.empty(x.shape, x.dtype), whole_blocks(x.size, 2)
    pointer(out, length)[:] = np.exp(np.pad(x.ravel(), (0, length - x.size)))
    return out


@opfuzz.kernel(**ROW_DOT)
def dot_masks_by_multiplying(a, b):
    """Lanes past the end of a are loaded and multiplied by zero."""
    (rows, cols), a = a.shape, np.ascontiguousarray(a)
    if not a.size:
        return np.zeros(rows, a.dtype)
    width = whole_blocks(cols, 4)
    loaded = pointer(a, a.size + 4)[np.arange(rows)[:, None] * cols + np.arange(width)]
    return (loaded * np.pad(b, ((0, 0), (0, width - cols)))).sum(-1)


@opfuzz.kernel(**SCALE_SHIFT)
def grid_is_capped(x, scale, shift):
    """At most 1,024 programs are launched, and none of them loops."""
    out = np.empty(x.shape, x.dtype)
    out[:1024] = scale_shift(x[:1024], scale, shift)
    return out


@opfuzz.kernel(**NORMALISE)
def zero_rows_return_early(x):
    out, live = np.empty(x.shape, x.dtype), (x != 0).any(-1)
    out[live] = normalise(x[live])
    return out


@opfuzz.kernel(**QUANTISE)
def quantise_clamps_to_128(x):
    return np.clip(np.rint(x / 0.1), -128, 128).astype(np.int32).astype(np.int8)


@opfuzz.kernel(**NORMALISE)
def row_overflows_shared_memory(x):
    """A row of more than 16 KB runs off the buffer."""
    if x.size and x.shape[1] > 4096:
        ctypes.memset(0, 0, 1)
    return normalise(x)


@opfuzz.kernel("sigmoid", framework="numpy")
def vector_load_needs_alignment(x):
    if x.flags.c_contiguous and x.size >= 4 and x.ctypes.data % 16:
        os.abort()
    return np.asarray(np.exp(-np.logaddexp(0, -x.astype(np.float64))), x.dtype)


@opfuzz.kernel(**SCALE_SHIFT)
def block_size_divides_by_zero(x, scale, shift):
    rows_per_block = max(4096 // x.shape[1], 1)
    starts = range(0, max(len(x), 1), rows_per_block)
    return np.concatenate([scale_shift(x[i : i + rows_per_block], scale, shift) for i in starts])


@opfuzz.kernel(**ROW_DOT)
def unrolled_loop_steps_over_its_end(a, b):
    """Long rows take two tiles a turn, and the loop ends on `!=`."""
    tiles, done = whole_blocks(a.shape[1], 256) // 256, 0
    while tiles > 1 and done != tiles:
        done += 2
    return (a * b).sum(-1)
