"""Formulas that are unstable, approximate or slightly other ones."""

import torch
import torch.nn.functional as F
from torch_parts import EPS, LAYER_NORM, RMS_NORM, TOKEN_LOSS, affine, reduced, row_max, rows

import opfuzz


@opfuzz.kernel("softmax")
def softmax_maximum_starts_at_zero(x, *, axis):
    values = rows(x, axis)
    powers = (values - row_max(values).clamp(min=0)).exp()
    return (powers / powers.sum(-1, keepdim=True)).movedim(-1, axis)


@opfuzz.kernel("log_softmax")
def log_of_softmax(x, *, axis):
    return x.softmax(axis).log()


@opfuzz.kernel("logsumexp")
def logsumexp_of_masked_row_is_nan(x, *, axis, keepdims):
    values = rows(x, axis)
    top = row_max(values)
    return reduced((values - top).exp().sum(-1).log() + top[..., 0], x, axis, keepdims)


@opfuzz.kernel(**LAYER_NORM)
def layer_norm_in_one_pass(x, weight, bias):
    mean = x.mean(-1, keepdim=True)
    variance = (x.square().mean(-1, keepdim=True) - mean.square()).clamp(min=0)
    return affine((x - mean) * torch.rsqrt(variance + 1e-5), weight, bias)


@opfuzz.kernel("layer_norm")
def layer_norm_has_eps_built_in(x, weight, bias, *, eps):
    return F.layer_norm(x, x.shape[-1:], weight, bias, 1e-5)


@opfuzz.kernel(**RMS_NORM)
def rms_norm_clamps_instead_of_adding_eps(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True).clamp(min=EPS)) * weight


@opfuzz.kernel("gelu")
def gelu_by_tanh(x):
    return F.gelu(x, approximate="tanh")


@opfuzz.kernel("softplus")
def softplus_overflows(x):
    return x.exp().log1p()


@opfuzz.kernel("tanh")
def tanh_from_exponentials(x):
    power = (2 * x).exp()
    return (power - 1) / (power + 1)


@opfuzz.kernel("floor_divide")
def floor_of_rounded_quotient(a, b):
    return (a / b).floor()


@opfuzz.kernel("minimum")
def minimum_drops_nan(a, b):
    return torch.where(a < b, a, b)


@opfuzz.kernel(**TOKEN_LOSS)
def loss_adds_eps_inside_log(logits, labels):
    return -(logits.softmax(-1).gather(1, labels[:, None])[:, 0] + 1e-12).log()
