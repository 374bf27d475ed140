"""Eager PyTorch."""

import sys
from collections.abc import Sequence

import numpy as np
import torch

from opfuzz.case import Case
from opfuzz.dtypes import Array, dtype_name, numpy_dtype
from opfuzz.errors import OpfuzzError
from opfuzz.layout import Geometry
from opfuzz.runtime import Runtime, under_test
from opfuzz.target import Target, Tensor

# torch cannot exchange these with NumPy, so their bits travel as integers.
_CARRIERS = {"bfloat16": "int16", "float8_e4m3fn": "uint8", "float8_e5m2": "uint8"}


class TorchRuntime(Runtime):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        name = target.device or "cpu"
        if name != "cpu" and not {name, f"{name}:0"} & set(self.devices()):
            raise OpfuzzError(f"torch has no device {name!r}; it sees {', '.join(self.devices())}")
        self.device = torch.device(name)
        if self.device.index is not None:
            torch.accelerator.set_device_index(self.device.index)
        if not target.keywords:
            torch.backends.cudnn.allow_tf32 = False

    def versions(self) -> dict[str, str]:
        loaded = [name for name in ("torch", "torchvision", "triton") if name in sys.modules]
        return {name: str(sys.modules[name].__version__) for name in loaded}

    def devices(self) -> list[str]:
        found = torch.accelerator.current_accelerator(check_available=True)
        count = torch.accelerator.device_count() if found else 0
        return ["cpu", *(f"{found.type}:{index}" for index in range(count) if found)]

    def configure(self, case: Case) -> None:
        if torch.get_num_threads() != case.threads:
            torch.set_num_threads(case.threads)

    def to_device(self, values: Array) -> Tensor:
        name = dtype_name(values)
        if name in _CARRIERS:
            tensor = torch.from_numpy(values.view(_CARRIERS[name])).view(getattr(torch, name))
        else:
            tensor = torch.from_numpy(values)
        return tensor.to(self.device, copy=True, memory_format=torch.contiguous_format)

    def view(self, storage: Tensor, view: Geometry) -> Tensor:
        return storage.as_strided(view.shape, view.strides, view.offset)

    def geometry_of(self, tensor: Tensor, storage: Tensor) -> Geometry:
        offset = (tensor.data_ptr() - storage.data_ptr()) // tensor.element_size()
        return Geometry(tuple(tensor.shape), tensor.stride(), offset)

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, torch.Tensor)

    def to_host(self, tensor: Tensor) -> Array:
        tensor = tensor.detach().cpu()
        name = str(tensor.dtype).removeprefix("torch.")
        if name in _CARRIERS:
            bits = tensor.view(getattr(torch, _CARRIERS[name])).numpy(force=True)
            return np.array(bits, order="C").view(numpy_dtype(name))
        return np.array(tensor.numpy(force=True), order="C")

    def backward(
        self, case: Case, positions: Sequence[int], cotangents: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor | None]]:
        inputs = self.inputs(case)
        for position in positions:
            inputs[position] = inputs[position].detach().requires_grad_()
        outputs = self.run(case, inputs)
        floats = [output for output in outputs if output.is_floating_point()]
        live = [(o, c) for o, c in zip(floats, cotangents, strict=False) if o.requires_grad]
        if not live:
            return outputs, [None] * len(positions)
        with under_test():
            gradients = torch.autograd.grad(
                [output for output, _ in live],
                [inputs[position] for position in positions],
                [cotangent for _, cotangent in live],
                allow_unused=True,
            )
        return outputs, list(gradients)
