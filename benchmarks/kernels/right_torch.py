"""Right PyTorch kernels, with the algorithms that fast kernels use."""

import math

import torch
import torch.nn.functional as F
from torch_parts import (
    ADD_RMS_NORM,
    FLOATS,
    LAYER_NORM,
    LINEAR_RELU,
    RMS_NORM,
    ROPE,
    SWIGLU,
    TOKEN_LOSS,
    affine,
    blocks,
    inverse_rms,
    row_max,
    rows,
    with_backward,
)

import opfuzz

LOG2_E = math.log2(math.e)


def running_max_and_sum(values):
    top, total = row_max(values[..., :0]), 0
    for block in blocks(values, 256):
        before, top = top, torch.maximum(top, row_max(block))
        shift = torch.where(top == -torch.inf, 0, top)
        total = total * (before - shift).exp() + (block - shift).exp().sum(-1, keepdim=True)
    return top, total


def welford(x):
    """Mean and variance, merged block by block as Chan et al. do."""
    count, mean, squares = 0, x[..., :0].sum(-1, True), x[..., :0].sum(-1, True)
    for block in blocks(x, 128):
        size, own = block.shape[-1], block.mean(-1, True)
        delta, share = own - mean, size / (count + size)
        squares = squares + (block - own).square().sum(-1, True) + delta * (count * share) * delta
        count, mean = count + size, mean + delta * share
    return mean, squares / count


@opfuzz.kernel("softmax", dtypes=FLOATS)
def online_softmax(x, *, axis):
    values = rows(x, axis)
    top, total = running_max_and_sum(values)
    return (((values - top) * LOG2_E).exp2() / total).movedim(-1, axis).to(x.dtype)


@opfuzz.kernel("layer_norm", dtypes=FLOATS)
def welford_layer_norm(x, weight, bias, *, eps):
    mean, variance = welford(x.float())
    return affine((x.float() - mean) / torch.sqrt(variance + eps), weight, bias)


@opfuzz.kernel(**LAYER_NORM, dtypes=FLOATS)
def layer_norm_as_scale_and_shift(x, weight, bias):
    mean, variance = welford(x.float())
    scale = torch.rsqrt(variance + 1e-5)
    return affine(x.float() * scale - mean * scale, weight, bias)


@opfuzz.kernel("matmul", dtypes=FLOATS, differentiable=True)
def split_k_matmul(a, b):
    wide_a, wide_b = a.float(), b.float()
    parts = [wide_a[..., lane::4] @ wide_b[..., lane::4, :] for lane in range(4)]
    return ((parts[3] + parts[1]) + (parts[2] + parts[0])).to(a.dtype)


@opfuzz.kernel("attention", dtypes=FLOATS)
def flash_attention(q, k, v, *, is_causal, scale):
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else scale
    out = torch.zeros(*q.shape[:-1], v.shape[-1])
    top, total = row_max(out[..., :0]), 0
    for start in range(0, k.shape[-2], 64):
        keys, values = (t[..., start : start + 64, :].float() for t in (k, v))
        scores = q.float() @ keys.mT * (scale * LOG2_E)
        if is_causal:
            later = torch.ones(scores.shape[-2:], dtype=torch.bool).triu(1 - start)
            scores = scores.masked_fill(later, -torch.inf)
        before, top = top, torch.maximum(top, row_max(scores))
        shift = torch.where(top == -torch.inf, 0, top)
        powers, decay = (scores - shift).exp2(), (before - shift).exp2()
        total = total * decay + powers.sum(-1, keepdim=True)
        out = out * decay + powers.to(q.dtype).float() @ values
    return (out / total if k.shape[-2] else out).to(q.dtype)


@opfuzz.kernel("conv2d", dtypes=FLOATS)
def conv_tap_by_tap(x, weight, bias, *, stride, padding, dilation, groups):
    image = F.pad(x.float(), (padding[1], padding[1], padding[0], padding[0]))
    for axis in (0, 1):
        span = dilation[axis] * (weight.shape[2 + axis] - 1) + 1
        image = image.unfold(2 + axis, span, stride[axis])[..., :: dilation[axis]]
    image, taps = image.unflatten(1, (groups, -1)), weight.float().unflatten(0, (groups, -1))
    out = bias.float()[:, None, None]
    for row in range(weight.shape[2]):
        part = torch.einsum("ngchwj,gocj->ngohw", image[..., row, :], taps[..., row, :])
        out = out + part.flatten(1, 2)
    return out.to(x.dtype)


@opfuzz.kernel("gelu", dtypes=FLOATS)
def gelu_by_erfc(x):
    return (0.5 * x.float() * torch.erfc(x.float() * -math.sqrt(0.5))).to(x.dtype)


@opfuzz.kernel(**RMS_NORM, dtypes=FLOATS, differentiable=True)
def rms_norm_with_fused_backward(x, weight):
    def forward(x, weight):
        return (x.float() * inverse_rms(x)).to(x.dtype) * weight

    def backward(grad, x, weight):
        scale, wide, weighted = inverse_rms(x), x.float(), grad.float() * weight.float()
        grad_x = scale * (weighted - scale * scale * (weighted * wide).mean(-1, True) * wide)
        return grad_x.to(x.dtype), (grad.float() * wide * scale).flip(0).sum(0).to(x.dtype)

    return with_backward(forward, backward, x, weight)


@opfuzz.kernel(**ADD_RMS_NORM, dtypes=FLOATS)
def add_rms_norm_without_rounding_between(x, residual, weight):
    total = x.float() + residual.float()
    return (total * (inverse_rms(total) * weight.float())).to(x.dtype), total.to(x.dtype)


@opfuzz.kernel(**SWIGLU, dtypes=FLOATS, differentiable=True)
def swiglu_with_recomputation(gate, up):
    def forward(gate, up):
        return (gate.float() / (1 + (gate.float() * -LOG2_E).exp2()) * up.float()).to(gate.dtype)

    def backward(*tensors):
        grad, gate, up = (t.float() for t in tensors)
        sigmoid = gate.sigmoid()
        silu = gate * sigmoid
        found = grad * (silu * (1 - sigmoid) + sigmoid) * up, grad * silu
        return tuple(gradient.to(tensors[0].dtype) for gradient in found)

    return with_backward(forward, backward, gate, up)


@opfuzz.kernel(**ROPE, dtypes=FLOATS)
def rope_by_rotating_halves(x, angles):
    half, doubled = angles.shape[-1], angles.float().repeat(1, 2)
    turned = torch.cat([-x[..., half:], x[..., :half]], -1).float()
    return torch.addcmul(x.float() * doubled.cos(), turned, doubled.sin()).to(x.dtype)


@opfuzz.kernel(**TOKEN_LOSS, dtypes=FLOATS, differentiable=True)
def online_token_loss(logits, labels):
    def logsumexp(logits):
        top, total = running_max_and_sum(logits.float())
        return top + torch.as_tensor(total).log()

    def forward(logits, labels):
        return (logsumexp(logits) - logits.float().gather(1, labels[:, None]))[:, 0].to(
            logits.dtype
        )

    def backward(grad, logits, labels):
        chosen = torch.arange(logits.shape[1]) == labels[:, None]
        slope = (logits.float() - logsumexp(logits)).exp() - chosen.float()
        return (slope * grad.float()[:, None]).to(logits.dtype), None

    return with_backward(forward, backward, logits, labels)


@opfuzz.kernel(**LINEAR_RELU, dtypes=FLOATS)
def linear_starts_from_bias(x, weight, bias):
    out = bias.float().expand(len(x), -1)
    for left, right in zip(blocks(x.float(), 128), blocks(weight.float(), 128), strict=True):
        out = torch.addmm(out, left, right.T)
    return out.relu().to(x.dtype)
