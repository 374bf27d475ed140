"""Strides, offsets and broadcasting."""

import math

import torch
import torch.nn.functional as F
from torch_parts import RMS_NORM, SWIGLU, rms_norm

import opfuzz


def read(x, strides, offset=None):
    """What a kernel finds through these strides; past the storage, its last element."""
    if not x.numel():
        return x
    flat = x.as_strided([x.untyped_storage().nbytes() // x.itemsize], [1], 0)
    grids = torch.meshgrid(*map(torch.arange, x.shape), indexing="ij") if x.ndim else []
    places = torch.tensor(x.storage_offset() if offset is None else offset)
    places = sum((grid * stride for grid, stride in zip(grids, strides, strict=True)), places)
    return flat[places.clamp(max=len(flat) - 1)]


@opfuzz.kernel("gelu")
def gelu_assumes_contiguous(x):
    return F.gelu(
        read(x, [math.prod(x.shape[axis + 1 :]) for axis in range(x.ndim)]).double()
    ).float()


@opfuzz.kernel("exp")
def exp_aligns_its_pointer_down(x):
    """A 16-byte vector load drops the low bits of the address."""
    return read(x, x.stride(), x.storage_offset() // 4 * 4).exp()


@opfuzz.kernel(**RMS_NORM)
def rms_norm_ignores_weight_stride(x, weight):
    return rms_norm(x, read(weight, [1]))


@opfuzz.kernel(**SWIGLU)
def swiglu_shares_one_row_stride(gate, up):
    gate, up = (t if t.stride(1) == 1 else t.contiguous() for t in (gate, up))
    return F.silu(gate) * read(up, gate.stride())


@opfuzz.kernel("matmul")
def matmul_takes_rows_for_leading_dimension(a, b):
    """A transposed b is passed on as such, with ldb = k whatever its padding."""
    if b.ndim == 2 and b.stride(0) == 1 and b.stride(1) != 1:
        b = read(b, [1, b.shape[0]])
    elif b.ndim == 2 and b.stride(1) == 1:
        b = read(b, [b.shape[1], 1])
    return a @ b


@opfuzz.kernel("matmul")
def matmul_broadcasts_by_modulo(a, b):
    """Batch i uses b[i % count], which is right only if b's leading axes are the broadcast ones."""
    batch = torch.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    if not math.prod(batch) or not b.numel():
        return a @ b
    flat = b.reshape(-1, *b.shape[-2:])
    return a @ flat[torch.arange(math.prod(batch)) % len(flat)].reshape(*batch, *b.shape[-2:])
