"""Quantisers and products in few bits, each with a slip that a public report describes."""

import torch
import torch.nn.functional as F
from quantised_parts import (
    BYTES,
    FLOATS,
    LARGEST,
    block_sums,
    for_each,
    frozen_product,
    in_groups,
    microscaled,
    nibbles,
    ocp_exponents,
    packed_codes,
    tiled_product,
    to_fp4,
)
from torch_parts import with_backward

import opfuzz


def quantised(x, dtype, group_size, least=1e-10, to_whole=torch.round):
    groups, largest = in_groups(x, group_size), LARGEST[dtype]
    scales = groups.abs().amax(-1).clamp(min=least) / largest
    values = (groups / scales[..., None]).clamp(-largest, largest)
    values = to_whole(values) if dtype == "int8" else values
    return values.to(getattr(torch, dtype)).reshape(x.shape), scales


# huggingface/kernels-community#681
@opfuzz.kernel("quantize", dtypes=FLOATS)
def quantize_divides_zeros_by_zero(x, *, dtype, group_size):
    return quantised(x, dtype, group_size, least=0)


# vllm-project/vllm#45361
@opfuzz.kernel("quantize", dtypes=FLOATS)
def quantize_truncates_int8(x, *, dtype, group_size):
    return quantised(x, dtype, group_size, to_whole=torch.trunc)


# ROCm/aiter#3992
@opfuzz.kernel("mx_quantize", dtypes=FLOATS)
def mx_quantize_ties_away_from_zero(x, *, dtype):
    def encode(values):
        midpoints = (0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0)
        return packed_codes(sum(values.abs() >= point for point in midpoints), values)

    return microscaled(x, dtype, ocp_exponents(x, dtype), encode)


# tenstorrent/tt-metal#51971
@opfuzz.kernel("mx_quantize", dtypes=FLOATS)
def mx_quantize_drops_sticky_bits(x, *, dtype):
    def encode(values):
        return to_fp4(torch.where(values.abs() < 1, (values * 256).trunc() / 256, values))

    return microscaled(x, dtype, ocp_exponents(x, dtype), encode)


def block_scales(a, b, a_scales, b_scales):
    left, right = for_each(a_scales, len(a), 0), for_each(b_scales, b.shape[1], 1)
    return left.T[:, :, None] * right[:, None]


# pytorch/FBGEMM#6159
@opfuzz.kernel("scaled_matmul", dtypes=BYTES)
def scaled_matmul_short_block_unscaled(a, b, a_scales, b_scales, *, out_dtype):
    scales = block_scales(a, b, a_scales, b_scales)
    if len(scales) > 1 and len(b) % 128:
        scales[-1] = 1
    return (block_sums(a, b, len(scales)) * scales).sum(0).to(getattr(torch, out_dtype))


# sgl-project/sglang#39626
@opfuzz.kernel("scaled_matmul", dtypes=BYTES)
def scaled_matmul_scales_never_advance(a, b, a_scales, b_scales, *, out_dtype):
    scales = block_scales(a, b, a_scales, b_scales)
    return (block_sums(a, b, len(scales)) * scales[:1]).sum(0).to(getattr(torch, out_dtype))


def dequantised(codes, scales, zeros, group_size):
    return ((in_groups(codes, group_size) - zeros[..., None]) * scales[..., None]).flatten(1)


# ModelCloud/GPTQModel#2350
@opfuzz.kernel("int4_matmul", dtypes=FLOATS)
def int4_matmul_zero_point_wraps(x, packed, scales, zeros, *, group_size):
    stored = (zeros - 1) & 15
    return frozen_product(x, dequantised(nibbles(packed), scales, stored + 1, group_size))


# kekzl/imp#722
@opfuzz.kernel("int4_matmul", dtypes=FLOATS)
def int4_matmul_other_nibble_order(x, packed, scales, zeros, *, group_size):
    groups = packed.reshape(*scales.shape, group_size // 2)
    codes = torch.cat([groups & 15, groups >> 4], -1).flatten(1)
    return frozen_product(x, dequantised(codes, scales, zeros, group_size))


# huggingface/diffusion-fast#1
@opfuzz.kernel("int8_matmul", dtypes=FLOATS)
def int8_matmul_overflows_before_scaling(x, weight, scales):
    return frozen_product(x, weight) * scales


# huggingface/kernels-community#1153
@opfuzz.kernel("int8_matmul", dtypes=FLOATS)
def int8_matmul_tile_passes_the_row(x, weight, scales):
    def in_tiles(matrix):
        rows, k = matrix.shape
        return F.pad(matrix.float().flatten(), (0, 32)).as_strided((rows, k + -k % 32), (k, 1))

    return (in_tiles(x) @ in_tiles(weight).T * scales).to(x.dtype)


# tgale96/grouped_gemm#36
@opfuzz.kernel("grouped_matmul", dtypes=FLOATS, differentiable=True)
def grouped_matmul_empty_group_unwritten(x, weights, offsets):
    def backward(grad, x, weights):
        grad_weights, ends = torch.empty_like(weights), offsets.tolist()
        for group, rows in enumerate(map(slice, ends, ends[1:])):
            if rows.stop > rows.start:
                grad_weights[group] = x[rows].float().T @ grad[rows].float()
        return tiled_product(grad, weights.mT, offsets), grad_weights

    return with_backward(lambda x, w: tiled_product(x, w, offsets), backward, x, weights)


# huggingface/kernels-community#1153
@opfuzz.kernel("grouped_matmul", dtypes=FLOATS)
def grouped_matmul_store_overhangs(x, weights, offsets):
    out = tiled_product(x, weights, offsets)
    out[1:, : -out.shape[1] % 16] = 0
    return out
