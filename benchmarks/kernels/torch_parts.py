"""What the PyTorch kernels share: blocking helpers, and the ops that are in no catalogue."""

import torch
import torch.nn.functional as F

FLOATS = ["float32", "float16", "bfloat16"]
EPS = 1e-6


def rows(x, axis):
    """In float32, with `axis` last."""
    return x.movedim(axis, -1).float()


def padded(values, block, other):
    """What a masked load gives: whole blocks, with `other` in the lanes past the end."""
    return F.pad(values, (0, -values.shape[-1] % block), value=other)


def blocks(values, size):
    return values.split(size, -1) if values.shape[-1] else ()


def reduced(values, x, axis, keepdims):
    return (values.unsqueeze(axis) if keepdims else values).to(x.dtype)


def row_max(values):
    return F.pad(values, (0, 1), value=-torch.inf).amax(-1, keepdim=True)


def inverse_rms(x):
    return torch.rsqrt(x.float().square().mean(-1, keepdim=True) + EPS)


def affine(normal, weight, bias):
    return (normal * weight.float() + bias.float()).to(weight.dtype)


def attend(q, k, v, allowed, scale):
    scale = max(q.shape[-1], 1) ** -0.5 if scale is None else scale
    scores = (q.float() @ k.float().mT * scale).masked_fill(~allowed, -torch.inf)
    return (scores.softmax(-1) @ v.float()).to(q.dtype)


class _WithBackward(torch.autograd.Function):
    @staticmethod
    def forward(ctx, forward, backward, *tensors):
        ctx.own_backward = backward
        ctx.save_for_backward(*tensors)
        return forward(*tensors)

    @staticmethod
    def backward(ctx, grad):
        return None, None, *ctx.own_backward(grad, *ctx.saved_tensors)


def with_backward(forward, backward, *tensors):
    """`forward(*tensors)`, whose gradients are `backward(grad, *tensors)`."""
    return _WithBackward.apply(forward, backward, *tensors)


def rms_norm(x, weight):
    return (x.float() * inverse_rms(x) * weight.float()).to(x.dtype)


def add_rms_norm(x, residual, weight):
    total = x + residual
    return rms_norm(total, weight), total


def layer_norm(x, weight, bias):
    return F.layer_norm(x, x.shape[-1:], weight, bias, 1e-5)


def swiglu(gate, up):
    return F.silu(gate) * up


def rope(x, angles):
    first, second = x.float().chunk(2, -1)
    cos, sin = angles.float().cos(), angles.float().sin()
    return torch.cat([first * cos - second * sin, first * sin + second * cos], -1).to(x.dtype)


def token_loss(logits, labels):
    return F.cross_entropy(logits, labels, reduction="none")


def embedding(table, ids):
    return table[ids]


def linear_relu(x, weight, bias):
    return F.relu(x @ weight.T + bias)


def _op(reference, **shapes):
    return {"reference": reference, "shapes": shapes}


RMS_NORM = _op(rms_norm, x="rows cols", weight="cols")
ADD_RMS_NORM = _op(add_rms_norm, x="rows cols", residual="rows cols", weight="cols")
LAYER_NORM = _op(layer_norm, x="rows cols", weight="cols", bias="cols")
SWIGLU = _op(swiglu, gate="rows cols", up="rows cols")
ROPE = _op(rope, x="heads length 2*half", angles="length half")
TOKEN_LOSS = _op(token_loss, logits="rows vocab", labels="rows") | {"indices": {"labels": "vocab"}}
EMBEDDING = _op(embedding, table="vocab dim", ids="tokens") | {"indices": {"ids": "vocab"}}
LINEAR_RELU = _op(linear_relu, x="m k", weight="n k", bias="n")
