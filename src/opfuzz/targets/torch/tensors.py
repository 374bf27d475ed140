"""PyTorch's tensors and gradients, for workers and for stand-alone scripts alike."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from opfuzz.core.dtypes import Array
from opfuzz.core.errors import Unsupported
from opfuzz.core.large import pool_of, steps_of
from opfuzz.core.layout import Geometry, last_corner, place_in_virtual_memory
from opfuzz.target import Tensor

# torch cannot exchange these with NumPy, so their bits travel as integers.
CARRIERS = {"bfloat16": "int16", "float8_e4m3fn": "uint8", "float8_e5m2": "uint8"}


def select_device(name: str) -> Any:
    device = torch.device(name)
    if device.index is not None:
        torch.accelerator.set_device_index(device.index)
    return device


def wait_for(device: Any) -> None:
    if device.type != "cpu":
        torch.accelerator.synchronize(device)


def in_same_memory(values: Array) -> Tensor:
    if (name := values.dtype.type.__name__) in CARRIERS:
        return torch.from_numpy(values.view(CARRIERS[name])).view(getattr(torch, name))
    return torch.from_numpy(values)


def to_device(values: Array, device: Any) -> Tensor:
    if steps := steps_of(values):
        return to_device(pool_of(values), device).as_strided(values.shape, steps).contiguous()
    return in_same_memory(values).to(device, copy=True, memory_format=torch.contiguous_format)


def place_sparsely(values: Array, view: Geometry, device: Any) -> Tensor:
    if device.type == "cpu":
        return in_same_memory(place_in_virtual_memory(values, view))
    dense = to_device(values, device)
    try:
        placed = dense.new_empty_strided(view.shape, view.strides)
    except torch.OutOfMemoryError:
        raise Unsupported("the device has no room for 2^31 elements") from None
    placed[last_corner(values.shape)] = dense
    return placed


def to_host(tensor: Tensor, device: Any) -> Array:
    wait_for(device)  # copying an empty tensor would not
    if (name := str(tensor.dtype).removeprefix("torch.")) not in CARRIERS:
        return np.array(tensor.numpy(force=True), order="C")
    import ml_dtypes

    bits = tensor.detach().cpu().view(getattr(torch, CARRIERS[name])).numpy(force=True)
    return np.array(bits.view(getattr(ml_dtypes, name)), order="C")


def gradients_of(
    outputs: Sequence[Tensor], wanted: Sequence[Tensor], cotangents: Sequence[Tensor]
) -> list[Tensor | None]:
    """There is a cotangent for each float output. None is the gradient of an unused tensor."""
    floats = [output for output in outputs if output.is_floating_point()]
    live = [(o, c) for o, c in zip(floats, cotangents, strict=False) if o.requires_grad]
    if not live:
        return [None] * len(wanted)
    roots, seeds = zip(*live, strict=True)
    return list(torch.autograd.grad(roots, wanted, seeds, allow_unused=True))
