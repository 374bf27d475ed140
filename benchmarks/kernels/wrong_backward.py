"""Right forward passes with wrong backward ones."""

import torch
import torch.nn.functional as F
from torch_parts import EMBEDDING, RMS_NORM, SWIGLU, inverse_rms, rms_norm, swiglu, with_backward

import opfuzz


def rms_norm_gradients(grad, x, weight):
    """That of x, and each row's share of that of the weight."""
    scale = inverse_rms(x)
    normal, weighted = x * scale, grad * weight
    return scale * (weighted - normal * (weighted * normal).mean(-1, keepdim=True)), grad * normal


@opfuzz.kernel(**RMS_NORM, differentiable=True)
def weight_gradient_drops_last_rows(x, weight):
    """Rows are shared among 32 programs, rounding down."""

    def backward(grad, x, weight):
        grad_x, shares = rms_norm_gradients(grad, x, weight)
        return grad_x, shares[: max(len(x) // 32, 1) * 32].sum(0)

    return with_backward(rms_norm, backward, x, weight)


@opfuzz.kernel(**RMS_NORM, differentiable=True)
def weight_gradient_adds_into_empty(x, weight):
    def backward(grad, x, weight):
        grad_x, shares = rms_norm_gradients(grad, x, weight)
        return grad_x, torch.empty(weight.shape).add_(shares.sum(0))

    return with_backward(rms_norm, backward, x, weight)


@opfuzz.kernel("layer_norm", differentiable=True)
def layer_norm_backward_recovers_input_from_output(x, weight, bias, *, eps):
    """To save memory it divides the output by the weight, which may be zero."""

    def forward(x, weight, bias):
        return F.layer_norm(x, x.shape[-1:], weight, bias, eps)

    def backward(grad, x, weight, bias):
        normal, weighted = (forward(x, weight, bias) - bias) / weight, grad * weight
        scale = torch.rsqrt((x - x.mean(-1, True)).square().mean(-1, True) + eps)
        inner = weighted - weighted.mean(-1, True) - normal * (weighted * normal).mean(-1, True)
        return scale * inner, (grad * normal).sum_to_size(bias.shape), grad.sum_to_size(bias.shape)

    return with_backward(forward, backward, x, weight, bias)


@opfuzz.kernel("softmax", differentiable=True)
def softmax_backward_assumes_contiguous_gradient(x, *, axis):
    def backward(grad, x):
        order = sorted(range(grad.ndim), key=lambda dim: -grad.stride(dim))
        grad, out = grad.permute(order).reshape(grad.shape), x.softmax(axis)
        return (out * (grad - (grad * out).sum(axis, keepdim=True)),)

    return with_backward(lambda x: x.softmax(axis), backward, x)


@opfuzz.kernel("gelu", differentiable=True)
def gelu_backward_by_tanh(x):
    def backward(grad, x):
        return (torch.ops.aten.gelu_backward(grad, x, approximate="tanh"),)

    return with_backward(lambda x: F.gelu(x.double()).float(), backward, x)


@opfuzz.kernel(**SWIGLU, differentiable=True)
def swiglu_saves_sigmoid_in_bfloat16(gate, up):
    def backward(grad, gate, up):
        saved = gate.sigmoid().bfloat16().float()
        return grad * up * saved * (1 + gate * (1 - saved)), grad * gate * saved

    return with_backward(swiglu, backward, gate, up)


@opfuzz.kernel(**EMBEDDING, differentiable=True)
def embedding_backward_stores_instead_of_adding(table, ids):
    def backward(grad, table, ids):
        return torch.zeros(table.shape).index_put_((ids,), grad), None

    return with_backward(lambda table, ids: table[ids], backward, table, ids)
