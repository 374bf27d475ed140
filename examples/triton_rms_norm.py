"""A fused RMSNorm in Triton with its backward pass, and one whose weight gradient is wrong.

opfuzz run examples/triton_rms_norm.py
"""

import os

import torch

DEVICE = "cuda" if torch.cuda.is_available() else None
if DEVICE is None:
    os.environ["TRITON_INTERPRET"] = "1"  # before Triton is imported

import triton  # noqa: E402
import triton.language as tl  # noqa: E402

import opfuzz  # noqa: E402

EPS = 1e-6
TILE = 4096


@triton.jit
def forward_tile(x, weight, out, scales, rows, cols, eps, ROWS: tl.constexpr, COLS: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    col = tl.arange(0, COLS)[None, :]
    places, inside = row.to(tl.int64) * cols + col, (row < rows) & (col < cols)
    values = tl.load(x + places, inside, 0.0).to(tl.float32)
    gains = tl.load(weight + col, col < cols, 0.0).to(tl.float32)
    scale = tl.rsqrt(tl.sum(values * values, 1, keep_dims=True) / cols + eps)
    tl.store(scales + row, scale, row < rows)
    tl.store(out + places, values * scale * gains, inside)


@triton.jit
def backward_tile(
    grad, x, weight, scales, grad_x, shares, rows, cols, ROWS: tl.constexpr, COLS: tl.constexpr
):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    col = tl.arange(0, COLS)[None, :]
    places, inside = row.to(tl.int64) * cols + col, (row < rows) & (col < cols)
    scale = tl.load(scales + row, row < rows, 0.0)
    normal = tl.load(x + places, inside, 0.0).to(tl.float32) * scale
    incoming = tl.load(grad + places, inside, 0.0).to(tl.float32)
    weighted = incoming * tl.load(weight + col, col < cols, 0.0).to(tl.float32)
    along = tl.sum(weighted * normal, 1, keep_dims=True) / cols
    tl.store(grad_x + places, scale * (weighted - normal * along), inside)
    share = tl.sum(incoming * normal, 0, keep_dims=True)
    tl.store(shares + tl.program_id(0) * cols + col, share, col < cols)


def tiling(x):
    """The number of programs, and the rows and columns of each one's tile."""
    cols = triton.next_power_of_2(max(x.shape[1], 1))
    rows = min(max(TILE // cols, 1), 32)
    return triton.cdiv(len(x), rows), rows, cols


class RMSNorm(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight, whole_tiles_only):
        x, weight = x.contiguous(), weight.contiguous()
        out, scales = torch.empty_like(x), x.new_empty(len(x), dtype=torch.float32)
        programs, *tile = tiling(x)
        if x.numel():
            forward_tile[(programs,)](x, weight, out, scales, *x.shape, EPS, *tile)
        ctx.save_for_backward(x, weight, scales)
        ctx.whole_tiles_only = whole_tiles_only
        return out

    @staticmethod
    def backward(ctx, grad):
        x, weight, scales = ctx.saved_tensors
        programs, *tile = tiling(x)
        grad_x, shares = torch.empty_like(x), scales.new_empty(programs, len(weight))
        if x.numel():
            tensors = (grad.contiguous(), x, weight, scales, grad_x, shares)
            backward_tile[(programs,)](*tensors, *x.shape, *tile)
        if ctx.whole_tiles_only:
            shares = shares[: max(len(x) // tile[0], 1)]
        return grad_x, shares.sum(0).to(weight.dtype), None


def rms_norm(x, weight):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + EPS) * weight).to(x.dtype)


rms_norm_kernel = opfuzz.kernel(
    reference=rms_norm,
    shapes={"x": "rows cols", "weight": "cols"},
    limits={"cols": 16384},  # a row must fit into one tile
    dtypes=["float32", "float16"],
    differentiable=True,
    device=DEVICE,
)


@rms_norm_kernel
def right_rms_norm(x, weight):
    return RMSNorm.apply(x, weight, False)


@rms_norm_kernel
def wrong_rms_norm(x, weight):
    """It leaves a last, partial tile out of the weight's gradient."""
    return RMSNorm.apply(x, weight, True)
