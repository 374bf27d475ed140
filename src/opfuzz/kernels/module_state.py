"""The parameters and buffers of a torch.nn.Module, and the values that are drawn for them."""

import re
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np

from opfuzz.core.dtypes import Array


@dataclass(frozen=True, eq=False)
class Slot:
    """One parameter or buffer."""

    path: str
    tensor: Any
    is_buffer: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.tensor.shape)

    @property
    def ending(self) -> str:
        return self.path.rpartition(".")[2]

    @property
    def is_trained(self) -> bool:
        return bool(self.tensor.requires_grad)

    def initial(self) -> Array:
        values: Array = self.tensor.detach().cpu().double().numpy()
        return values


def is_module(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def argument_name(path: str) -> str:
    """What a tensor is called in a case: `norm.weight` is `norm_weight`."""
    name = re.sub(r"\W", "_", path.replace("_orig_mod.", ""))  # torch.compile's wrapper
    return name if name.isidentifier() else f"layer_{name}"


def slots_of(module: Any) -> dict[str, Slot]:
    """Those that training or a checkpoint may change. The rest keep the module's own values."""
    saved = module.state_dict(keep_vars=True)
    slots = [Slot(path, tensor, False) for path, tensor in module.named_parameters()]
    slots += [Slot(path, tensor, True) for path, tensor in module.named_buffers() if path in saved]
    named: dict[str, Slot] = {}
    for slot in slots:
        if slot.tensor.is_floating_point() and not (slot.is_buffer and _is_mask(slot)):
            name = argument_name(slot.path)
            while name in named:
                name += "_"
            named[name] = slot
    return named


def _is_mask(buffer: Slot) -> bool:
    """A kernel may know a mask's form, and never read it. A vector of zeros is a running mean."""
    return len(buffer.shape) > 1 and len(np.unique(buffer.initial())) == 2
