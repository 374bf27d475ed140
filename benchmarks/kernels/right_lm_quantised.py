"""Right quantisers and products in few bits, computed as serving engines do. Any device will do."""

import torch
import torch.nn.functional as F

import opfuzz

FLOATS = ["float32", "float16", "bfloat16"]
BYTES = ["float8_e4m3fn", "float8_e5m2", "int8"]
LARGEST = {"int8": 127, "float8_e4m3fn": 448, "float8_e5m2": 57344, "float4_e2m1fn": 6}


def in_groups(x, size):
    return x.float().reshape(len(x), x.shape[1] // size, size)


def to_fp4(values):
    """By comparisons with the midpoints, of which every other belongs to the value above."""
    size = values.abs()
    below, above = (0.25, 1.25, 2.5, 5.0), (0.75, 1.75, 3.5)
    codes = sum(size > point for point in below) + sum(size >= point for point in above)
    return packed_codes(codes, values)


def packed_codes(codes, values):
    codes = (codes + 8 * values.signbit()).to(torch.uint8)
    return codes[:, ::2] | codes[:, 1::2] << 4


def nibbles(packed):
    return torch.stack([packed & 15, packed >> 4], -1).flatten(1)


def for_each(scales, length, axis):
    """A scale for each row or column."""
    count = scales.shape[axis]
    step = 1 if count == length else length + 1 if count == 1 else 128
    return scales.index_select(axis, torch.arange(length, device=scales.device) // step)


def block_sums(a, b, count):
    """Unscaled, as (blocks, m, n)."""
    size = 128 if count > 1 else a.shape[1]
    left, right = (F.pad(t.float(), (0, count * size - a.shape[1])) for t in (a, b.T))
    return in_groups(left, size or 1).transpose(0, 1) @ in_groups(right, size or 1).permute(1, 2, 0)


def exponents_of(size):
    return (size.view(torch.int32) >> 23) - 127


def microscaled(x, dtype, exponents, to_fp4=to_fp4):
    exponents = exponents.clamp(-127, 126)
    reciprocals = ((127 - exponents) << 23).view(torch.float32)
    values = (in_groups(x, 32) * reciprocals[..., None]).reshape(x.shape)
    values = values.clamp(-LARGEST[dtype], LARGEST[dtype])
    stored = to_fp4(values) if dtype == "float4_e2m1fn" else values.to(getattr(torch, dtype))
    return stored, (exponents + 127).to(torch.uint8)


def ocp_exponents(x, dtype):
    return exponents_of(in_groups(x, 32).abs().amax(-1)) - (LARGEST[dtype].bit_length() - 1)


@opfuzz.kernel("quantize", dtypes=FLOATS)
def quantize_by_reciprocal(x, *, dtype, group_size):
    groups, largest = in_groups(x, group_size), LARGEST[dtype]
    scales = groups.abs().amax(-1).clamp(min=1e-10) * (1 / largest)
    values = (groups * scales.reciprocal()[..., None]).clamp(-largest, largest)
    if dtype == "int8":  # ties go away from zero
        values = (values + values.sign() / 2).trunc()
    return values.to(getattr(torch, dtype)).reshape(x.shape), scales


@opfuzz.kernel("mx_quantize", dtypes=FLOATS)
def mx_quantize_by_exponent_bits(x, *, dtype):
    return microscaled(x, dtype, ocp_exponents(x, dtype))


@opfuzz.kernel("mx_quantize", dtypes=FLOATS)
def mx_quantize_scale_rounded_up(x, *, dtype):
    ratio = in_groups(x, 32).abs().amax(-1) * (1 / LARGEST[dtype])
    return microscaled(x, dtype, exponents_of(ratio) + (ratio.view(torch.int32) % 2**23 > 0))


@opfuzz.kernel("scaled_matmul", dtypes=BYTES)
def scaled_matmul_scaled_late(a, b, a_scales, b_scales, *, out_dtype):
    left, right = for_each(a_scales, len(a), 0), for_each(b_scales, b.shape[1], 1)
    scales = left.T[:, :, None] * right[:, None]
    return (block_sums(a, b, len(right)) * scales).sum(0).to(getattr(torch, out_dtype))


def frozen_product(x, weight):
    """Sums in float32, which a GPU's half-precision product does not promise."""
    return (x.float() @ weight.float().T).to(x.dtype)


@opfuzz.kernel("int4_matmul", dtypes=FLOATS, differentiable=True)
def int4_matmul_dequantised(x, packed, scales, zeros, *, group_size):
    levels = in_groups(nibbles(packed), group_size) - zeros[..., None]
    return frozen_product(x, (levels.to(x.dtype) * scales[..., None]).flatten(1))


@opfuzz.kernel("int4_matmul", dtypes=FLOATS)
def int4_matmul_zeros_taken_off_late(x, packed, scales, zeros, *, group_size):
    groups = in_groups(x, group_size).transpose(0, 1)
    sums = groups @ in_groups(nibbles(packed), group_size).permute(1, 2, 0)
    sums = sums - groups.sum(-1, keepdim=True) * zeros.T[:, None]
    return (sums * scales.T[:, None]).sum(0).to(x.dtype)


@opfuzz.kernel("int8_matmul", dtypes=FLOATS, differentiable=True)
def int8_matmul_scaled_late(x, weight, scales):
    return (x.float() @ weight.float().T * scales).to(x.dtype)


def sorted_into_tiles(x, offsets, tile=16):
    """Each group padded to whole tiles: the tiles, the group of each, and where each row went."""
    rows = torch.arange(len(x), device=x.device)
    offsets = offsets.long()
    ends = ((offsets.diff() + tile - 1) // tile).cumsum(0)
    groups = torch.searchsorted(offsets[1:].contiguous(), rows, right=True)
    places = F.pad(ends, (1, 0))[groups] * tile + rows - offsets[groups]
    count = len(x) // tile + len(ends)
    tiles = x.new_zeros(count * tile, x.shape[1]).index_copy(0, places, x)
    owners = torch.searchsorted(ends, torch.arange(count, device=x.device), right=True)
    return tiles.reshape(count, tile, x.shape[1]), owners.clamp(max=len(ends) - 1), places


def tiled_product(x, weights, offsets):
    tiles, owners, places = sorted_into_tiles(x.float(), offsets)
    return (tiles @ weights.float()[owners]).flatten(0, 1)[places].to(x.dtype)


@opfuzz.kernel("grouped_matmul", dtypes=FLOATS, differentiable=True)
def grouped_matmul_in_tiles(x, weights, offsets):
    return tiled_product(x, weights, offsets)
