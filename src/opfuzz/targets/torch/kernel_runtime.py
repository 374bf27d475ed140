"""PyTorch for a user's kernel, which may come with a reference of its own."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch

from opfuzz.targets.torch.runtime import TorchRuntime


class _Float32MeansFloat64(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        def widen(value: Any) -> Any:
            return torch.float64 if value is torch.float32 else value

        if function is torch.Tensor.float:
            function = torch.Tensor.double
        return function(*map(widen, args), **{k: widen(v) for k, v in (kwargs or {}).items()})


class KernelRuntime(TorchRuntime):
    @contextmanager
    def promoted(self) -> Iterator[None]:
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            with _Float32MeansFloat64():
                yield
        finally:
            torch.set_default_dtype(default)
