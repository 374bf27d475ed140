"""cross_entropy."""

from typing import Any

from opfuzz.target import Tensor, binds


# It is log_softmax, nll_loss and the smoothing in turn, each with a result in the tensors' dtype.
@binds(rounds_steps=True)
def cross_entropy(logits: Tensor, target: Tensor, **attrs: Any) -> Tensor:
    import torch

    return torch.nn.functional.cross_entropy(logits, target, **attrs)
