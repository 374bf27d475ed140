"""Tails, masks and block boundaries."""

import torch
import torch.nn.functional as F
from torch_parts import (
    LINEAR_RELU,
    TOKEN_LOSS,
    affine,
    attend,
    blocks,
    padded,
    reduced,
    row_max,
    rows,
)

import opfuzz


@opfuzz.kernel("softmax")
def softmax_masks_with_large_number(x, *, axis):
    """Masked lanes hold -1e4, which is not below every logit."""
    length = x.shape[axis]
    return padded(rows(x, axis), 32, -1e4).softmax(-1)[..., :length].movedim(-1, axis)


@opfuzz.kernel("softmax")
def online_softmax_forgets_to_rescale(x, *, axis):
    values = rows(x, axis)
    top, total = row_max(values[..., :0]), 0
    for block in blocks(values, 512):
        top = torch.maximum(top, row_max(block))
        total = total + (block - top).exp().nan_to_num(0).sum(-1, keepdim=True)
    return ((values - top).exp() / total).movedim(-1, axis)


@opfuzz.kernel("softmax")
def online_softmax_trips_on_masked_block(x, *, axis):
    """A first block of -inf makes the running sum NaN."""
    values = rows(x, axis)
    top, total = row_max(values[..., :0]), 0
    for block in blocks(values, 64):
        before, top = top, torch.maximum(top, row_max(block))
        total = total * (before - top).exp() + (block - top).exp().sum(-1, keepdim=True)
    return ((values - top).exp() / total).movedim(-1, axis)


@opfuzz.kernel("sum")
def split_sum_drops_remainder(x, *, axis, keepdims):
    """A long row is split four ways, rounding down."""
    values = rows(x, axis)
    if values.shape[-1] > 1024:
        values = values[..., : values.shape[-1] // 4 * 4]
    return reduced(values.sum(-1), x, axis, keepdims)


@opfuzz.kernel("max")
def max_masks_with_zero(x, *, axis, keepdims):
    return reduced(padded(rows(x, axis), 8, 0).amax(-1), x, axis, keepdims)


@opfuzz.kernel("layer_norm")
def variance_counts_masked_lanes(x, weight, bias, *, eps):
    """The lanes past the end are 0 - mean, not 0."""
    mean = x.mean(-1, keepdim=True)
    variance = (padded(x, 4, 0) - mean).square().sum(-1, keepdim=True) / x.shape[-1]
    return affine((x - mean) * torch.rsqrt(variance + eps), weight, bias)


@opfuzz.kernel("cumsum")
def scan_carries_one_block_only(x, *, axis):
    values, carry = rows(x, axis), 0
    parts = [values[..., :0]]
    for block in blocks(values, 256):
        parts.append(block.cumsum(-1) + carry)
        carry = block.sum(-1, keepdim=True)
    return torch.cat(parts, -1).movedim(-1, axis)


@opfuzz.kernel("matmul")
def matmul_skips_corner_tile(a, b):
    """There is an edge loop for rows and one for columns, and none for where they meet."""
    out = a @ b
    m, n = out.shape[-2:]
    if m > 16 and n > 16:
        out[..., m // 16 * 16 :, n // 16 * 16 :] = 0
    return out


@opfuzz.kernel("attention")
def causal_mask_from_bottom_right(q, k, v, *, is_causal, scale):
    allowed = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool)
    offset = max(k.shape[-2] - q.shape[-2], 0)
    return attend(q, k, v, allowed.tril(offset) if is_causal else allowed, scale)


@opfuzz.kernel("attention")
def causal_mask_on_first_block_only(q, k, v, *, is_causal, scale):
    """Later diagonal blocks are taken whole."""
    row, column = torch.arange(q.shape[-2])[:, None], torch.arange(k.shape[-2])
    causal = torch.where(row < 32, column <= row, column // 32 <= row // 32)
    return attend(q, k, v, causal | (not is_causal), scale)


@opfuzz.kernel("max_pool2d")
def max_pool_starts_at_lowest_float(x, **attrs):
    return F.max_pool2d(x, **attrs).clamp(min=torch.finfo(x.dtype).min)


@opfuzz.kernel("avg_pool2d")
def avg_pool_counts_overhang(x, *, kernel_size, count_include_pad, **attrs):
    """With ceil_mode, a window that hangs over the padding is divided by its full size."""
    whole = kernel_size[0] * kernel_size[1] if count_include_pad else None
    return F.avg_pool2d(x, kernel_size, **attrs, count_include_pad=False, divisor_override=whole)


@opfuzz.kernel("conv2d")
def grouped_conv_reuses_first_bias(x, weight, bias, *, groups, **attrs):
    first = bias[: len(bias) // groups].repeat(groups)
    return F.conv2d(x, weight, first, groups=groups, **attrs)


@opfuzz.kernel(**LINEAR_RELU)
def split_k_adds_bias_in_each_split(x, weight, bias):
    splits = 2 if x.shape[1] >= 512 else 1
    return F.relu(x @ weight.T + splits * bias)


@opfuzz.kernel(**TOKEN_LOSS)
def loss_misses_label_in_last_lane(logits, labels):
    """`label < start + BLOCK - 1`, so the last lane of a block never matches."""
    picked = logits.gather(1, labels[:, None])[:, 0]
    return logits.logsumexp(-1) - torch.where(labels % 128 < 127, picked, 0)
