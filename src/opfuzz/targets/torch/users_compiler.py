"""Single ops through a user's compiler of PyTorch functions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

from opfuzz.case import Case
from opfuzz.core.errors import Unsupported
from opfuzz.target import Tensor
from opfuzz.targets.forwarding import plain_function
from opfuzz.targets.torch import dynamo
from opfuzz.targets.torch.inductor_cache import compile_into_scratch
from opfuzz.targets.torch.runtime import TorchRuntime


class UsersCompiler(TorchRuntime):
    _structure: object = None

    def configure(self, case: Case) -> None:
        torch.set_num_threads(case.threads)

    def call(
        self, function: Callable[..., Any], tensors: Sequence[Tensor], attrs: Mapping[str, Any]
    ) -> Any:
        described = [(t.dtype, t.shape, t.stride(), t.requires_grad) for t in tensors]
        if (structure := (function, described, repr(attrs))) != self._structure:
            assert self.target.compiler
            compile_into_scratch(self.device, probes=False)
            torch.compiler.reset()
            plain = plain_function(lambda *given: function(*given, **attrs), len(tensors))
            self._compiled, self._structure = self.target.compiler(plain), structure
        with dynamo.never_eager():
            return self._compiled(*tensors)

    def differentiate(
        self,
        case: Case,
        inputs: list[Tensor],
        positions: Sequence[int],
        cotangents: Sequence[Tensor],
    ) -> tuple[list[Tensor], list[Tensor | None]]:
        outputs, gradients = super().differentiate(case, inputs, positions, cotangents)
        if not any(output.requires_grad for output in outputs):
            raise Unsupported("the compiled function has no backward pass")
        return outputs, gradients
