"""max_pool2d and avg_pool2d."""

from typing import Any

from opfuzz.target import Tensor, binds


@binds()
def max_pool2d(x: Tensor, **attrs: Any) -> Tensor:
    import torch

    return torch.nn.functional.max_pool2d(x, **attrs)


@binds()
def avg_pool2d(x: Tensor, **attrs: Any) -> Tensor:
    import torch

    return torch.nn.functional.avg_pool2d(x, **attrs)
