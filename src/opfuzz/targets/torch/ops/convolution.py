"""conv2d and conv_transpose2d."""

from typing import Any

from opfuzz.target import Tensor, binds


@binds()
def conv2d(x: Tensor, weight: Tensor, bias: Tensor, **attrs: Any) -> Tensor:
    import torch

    return torch.nn.functional.conv2d(x, weight, bias, **attrs)


@binds()
def conv_transpose2d(x: Tensor, weight: Tensor, bias: Tensor, **attrs: Any) -> Tensor:
    import torch

    return torch.nn.functional.conv_transpose2d(x, weight, bias, **attrs)
