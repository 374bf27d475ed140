"""PyTorch for a user's kernel, which may come with a reference of its own."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

import torch

from opfuzz.case import Case
from opfuzz.core.dtypes import Array, dtype_name, is_float
from opfuzz.references.inside.tape import Tape
from opfuzz.runtime import under_test
from opfuzz.target import Tensor
from opfuzz.targets.torch.runtime import TorchRuntime
from opfuzz.targets.torch.tensors import gradients_of, wait_for
from opfuzz.targets.torch.tracing import Recorder

# The kernel's worker and the reference's each import the user's file, which may draw constants.
torch.default_generator.manual_seed(0)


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
    xp = torch

    def hold(self, tensors: Sequence[Tensor]) -> list[Any]:
        with under_test():
            wait_for(self.device)
            return [tensor.detach() for tensor in tensors]

    def widened(self, held: Any) -> Any:
        return (held if self.is_tensor(held) else self.to_device(held)).to(
            self.device, torch.float64
        )

    def on_its_device(self) -> Any:
        return nullcontext() if self.device.type == "cpu" else self.device

    @contextmanager
    def promoted(self) -> Iterator[None]:
        default = torch.get_default_dtype()
        torch.set_default_dtype(torch.float64)
        try:
            with _Float32MeansFloat64():
                yield
        finally:
            torch.set_default_dtype(default)

    def trace(
        self, case: Case, positions: Sequence[int], cotangents: Sequence[Array], dtype: str
    ) -> Tape:
        dtypes = set(map(dtype_name, case.tensors.values()))
        is_wide = dtype == "float64" or set(filter(is_float, dtypes)) == {"float64"}
        with self.promoted() if is_wide else nullcontext():
            inputs = self.inputs(case)
            seeds = {str(at): self.to_device(values) for at, values in enumerate(cotangents)}
            recorder = Recorder(dict(zip(case.tensors, inputs, strict=True)) | seeds)
            wanted = [inputs[position].requires_grad_() for position in positions]
            with recorder.recording():
                results = self.run(case, inputs)
                recorder.backward = True
                with under_test():
                    found = gradients_of(results, wanted, list(seeds.values()))
                for tensor, gradient in zip(wanted, found, strict=True):
                    results.append(torch.zeros_like(tensor) if gradient is None else gradient)
            recorder.tape.results = list(map(recorder.number, results))
        return recorder.tape
