"""What the right and the wrong quantised kernels share."""

import torch
import torch.nn.functional as F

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


def frozen_product(x, weight):
    """Sums in float32, which a GPU's half-precision product does not promise."""
    return (x.float() @ weight.float().T).to(x.dtype)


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
