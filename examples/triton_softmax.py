"""An autotuned online softmax in Triton, and one that is wrong past a row's first block.

opfuzz run examples/triton_softmax.py
"""

import os

import torch

DEVICE = "cuda" if torch.cuda.is_available() else None
if DEVICE is None:
    os.environ["TRITON_INTERPRET"] = "1"  # before Triton is imported

import triton  # noqa: E402
import triton.language as tl  # noqa: E402

import opfuzz  # noqa: E402


@triton.autotune(
    [triton.Config({"ROWS": rows, "COLS": cols}) for rows, cols in [(64, 64), (8, 512)]],
    key=["cols"],
)
@triton.jit
def softmax_rows(x, out, rows, cols, RESCALE: tl.constexpr, ROWS: tl.constexpr, COLS: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    first, lane = row.to(tl.int64) * cols, tl.arange(0, COLS)[None, :]
    top = tl.full([ROWS, 1], -float("inf"), tl.float32)
    total = tl.zeros([ROWS, 1], tl.float32)
    for start in range(0, cols, COLS):
        inside = (row < rows) & (start + lane < cols)
        block = tl.load(x + first + start + lane, inside, -float("inf")).to(tl.float32)
        before = top
        top = tl.maximum(top, tl.max(block, 1, keep_dims=True))
        shift = tl.where(top == -float("inf"), 0.0, top)
        if RESCALE:
            total *= tl.exp(before - shift)
        total += tl.sum(tl.exp(block - shift), 1, keep_dims=True)
    for start in range(0, cols, COLS):
        inside = (row < rows) & (start + lane < cols)
        block = tl.load(x + first + start + lane, inside).to(tl.float32)
        tl.store(out + first + start + lane, tl.exp(block - top) / total, inside)


def launch(x, axis, rescale):
    x = x.movedim(axis, -1).contiguous()
    out = torch.empty_like(x)
    if x.numel():
        rows, cols = x.numel() // x.shape[-1], x.shape[-1]
        softmax_rows[lambda meta: (triton.cdiv(rows, meta["ROWS"]),)](x, out, rows, cols, rescale)
    return out.movedim(-1, axis)


softmax_kernel = opfuzz.kernel("softmax", dtypes=["float32", "float16"], device=DEVICE)


@softmax_kernel
def right_softmax(x, *, axis):
    return launch(x, axis, rescale=True)


@softmax_kernel
def wrong_softmax(x, *, axis):
    """It keeps the sum of earlier blocks as it is when the maximum rises."""
    return launch(x, axis, rescale=False)
