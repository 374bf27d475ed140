"""The ops of the kernels that keep something from call to call."""

import torch

PROJECT = {
    "reference": lambda x, weight: x @ weight.T,
    "shapes": {"x": "rows inner", "weight": "cols inner"},
}
ROW_SUM = {"reference": lambda x: x.sum(-1), "shapes": {"x": "rows cols"}}
NORMALISE = {
    "reference": lambda x: x * torch.rsqrt(x.square().sum(-1, keepdim=True) + 1),
    "shapes": {"x": "rows cols"},
    "differentiable": True,
    "finite": True,
}
SCALED = {
    "reference": lambda x, *, step: x * (torch.arange(len(x)) * step),
    "shapes": {"x": "length"},
}


def inverse_norm(x):
    return torch.rsqrt(x.square().sum(-1, keepdim=True) + 1)


def normalise_backward(grad, x, scale):
    return scale * (grad - x * scale.square() * (grad * x).sum(-1, keepdim=True))
