"""Right quantisers and products in few bits, computed as serving engines do. Any device will do."""

import torch
from quantised_parts import (
    BYTES,
    FLOATS,
    LARGEST,
    block_sums,
    exponents_of,
    for_each,
    frozen_product,
    in_groups,
    microscaled,
    nibbles,
    ocp_exponents,
    tiled_product,
)

import opfuzz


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


@opfuzz.kernel("grouped_matmul", dtypes=FLOATS, differentiable=True)
def grouped_matmul_in_tiles(x, weights, offsets):
    return tiled_product(x, weights, offsets)
