"""Sums and intermediates that are kept in too few bits."""

import torch
import torch.nn.functional as F
from torch_parts import EPS, LINEAR_RELU, RMS_NORM, ROPE, affine, blocks, reduced, rope, rows

import opfuzz


@opfuzz.kernel("sum", dtypes=["float16"])
def sum_adds_blocks_in_half(x, *, axis, keepdims):
    values = rows(x, axis)
    total = values[..., :0].sum(-1).half()
    for block in blocks(values, 128):
        total += block.sum(-1).half()
    return reduced(total, x, axis, keepdims)


@opfuzz.kernel("mean", dtypes=["float16"])
def mean_stores_its_sum_in_half(x, *, axis, keepdims):
    return reduced(rows(x, axis).sum(-1).half().float() / x.shape[axis], x, axis, keepdims)


@opfuzz.kernel("cumsum", dtypes=["bfloat16"])
def scan_reads_carry_from_output(x, *, axis):
    values, carry = rows(x, axis), 0
    parts = [values[..., :0].to(x.dtype)]
    for block in blocks(values, 64):
        parts.append((block.cumsum(-1) + carry).to(x.dtype))
        carry = parts[-1][..., -1:].float()
    return torch.cat(parts, -1).movedim(-1, axis)


@opfuzz.kernel("matmul", dtypes=["bfloat16"])
def matmul_accumulates_in_output(a, b):
    out = a[..., :0] @ b[..., :0, :]
    for start in range(0, a.shape[-1], 64):
        tile = a[..., start : start + 64].float() @ b[..., start : start + 64, :].float()
        out = (out + tile).to(a.dtype)
    return out


def _tf32(x):
    return (x.contiguous().view(torch.int32) & ~0x1FFF).view(torch.float32)


@opfuzz.kernel(**LINEAR_RELU)
def linear_uses_tf32_unasked(x, weight, bias):
    return F.relu(_tf32(x) @ _tf32(weight).T + bias)


@opfuzz.kernel(**RMS_NORM, dtypes=["float16"])
def rms_norm_squares_in_half(x, weight):
    scale = torch.rsqrt(x.square().float().mean(-1, keepdim=True) + EPS)
    return (x * scale * weight).to(x.dtype)


@opfuzz.kernel("layer_norm", dtypes=["bfloat16"])
def layer_norm_keeps_mean_in_bfloat16(x, weight, bias, *, eps):
    centred = x.float() - x.float().mean(-1, keepdim=True).to(x.dtype)
    normal = centred * torch.rsqrt(centred.square().mean(-1, keepdim=True) + eps)
    return affine(normal, weight, bias)


@opfuzz.kernel(**ROPE)
def rope_caches_angles_in_half(x, angles):
    return rope(x, angles.half())


@opfuzz.kernel("argmax")
def argmax_packs_index_in_half(x, *, axis):
    return x.argmax(axis).half().clamp(max=65504).long()
