"""A problem's model, and a solution of it, as functions of tensors and sizes. Scripts copy this."""

import importlib.machinery
import importlib.util
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import torch

from opfuzz.core.errors import OpfuzzError, Unsupported
from opfuzz.kernels.problems.building import Built, seeded
from opfuzz.kernels.problems.matching import are_equal, paths_by_name, paths_by_value, tensors_in
from opfuzz.kernels.problems.words import BROKEN, OWN_WEIGHTS
from opfuzz.target import Tensor
from opfuzz.targets.torch.functional import call_with_state


@lru_cache(maxsize=4)
def _built(problem: str, /, **sizes: int) -> Built:
    return Built(problem, sizes)


def call_model(problem: str, /, *tensors: Tensor, **sizes: int) -> list[Tensor]:
    return _built(problem, **sizes)(tensors)


def call_reference(problem: str, /, *tensors: Tensor, **sizes: int) -> list[Tensor]:
    """It is known to run at these sizes, but a problem does not say which values it takes."""
    try:
        return call_model(problem, *tensors, **sizes)
    except (RuntimeError, ValueError, IndexError, AssertionError) as error:
        if tensors[0].device.type != "cpu":
            raise  # the CPU may have what the device lacks
        raise Unsupported(f"the problem's Model raises {type(error).__name__} for them") from error


@lru_cache(maxsize=1)
def _compiled(problem: str, /, **sizes: int) -> Built:
    built = Built(problem, sizes)
    torch.compiler.reset()
    built.model.compile(dynamic=False)
    return built


def call_compiled(problem: str, /, *tensors: Tensor, **sizes: int) -> list[Tensor]:
    return _compiled(problem, **sizes)(tensors)


@cache
def _model_new(solution: str, device: str) -> Any:
    if device == "cpu":
        os.environ.setdefault("TRITON_INTERPRET", "1")
    sys.path.append(str(Path(solution).parent))
    loader = importlib.machinery.SourceFileLoader("solution", solution)
    spec = importlib.util.spec_from_file_location("solution", solution, loader=loader)
    assert spec
    module = sys.modules["solution"] = importlib.util.module_from_spec(spec)
    try:
        loader.exec_module(module)
    except (Exception, SystemExit) as error:
        _check_gpu(error, device)
        said = "".join(traceback.format_exception_only(error)[-1:]).strip()[:2000]
        raise OpfuzzError(f"{BROKEN}it fails to import, with {said}") from None
    if not hasattr(module, "ModelNew"):
        raise OpfuzzError(f"{BROKEN}it defines no ModelNew")
    return module.ModelNew


def _check_gpu(error: BaseException, device: str) -> None:
    lines = [frame.line or "" for frame in traceback.extract_tb(error.__traceback__)]
    said = "" if isinstance(error, SyntaxError) else f"{lines[-1]} {error}".lower()
    if device == "cpu" and any(word in said for word in ("cuda", "nvidia", "active drivers")):
        raise OpfuzzError(f"the solution needs a GPU, and there is none: {error!r:.300}") from None


class _Solution:
    """`ModelNew` at some sizes."""

    def __init__(self, built: Built, make: Callable[..., Any], device: Any) -> None:
        self._built, self._make, self._device = built, make, device
        self._build()
        self._paths = paths_by_value(built, self._module)
        # It may have the problem's names and other initial values, or have changed its weights.
        by_name = paths_by_name(built, self._module) if self._paths is None else None
        if by_name is not None and not self._is_close_as_built():
            self._paths = by_name

    def _build(self) -> None:
        with seeded():
            self._module = self._make(*self._built.arguments)
            if not isinstance(self._module, torch.nn.Module):
                raise OpfuzzError(f"{BROKEN}its ModelNew is no torch.nn.Module")
            self._module.to(self._device)
        self._own = list(map(id, tensors_in(self._module)))
        self._last: list[Tensor] = []

    def _is_close_as_built(self) -> bool:
        tensors = self._built.tensors
        expected = self._built([tensor.clone() for tensor in tensors])
        arguments, _ = self._built.split([tensor.to(self._device) for tensor in tensors])
        return all(
            got.shape == right.shape and torch.allclose(got.to(right), right, 1e-2, 1e-4)
            for got, right in zip(self._run({}, arguments), expected, strict=False)
        )

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        arguments, state = self._built.split(tensors)
        if self._paths is None:
            initial = (slot.tensor for slot in self._built.slots.values())
            if not all(map(are_equal, initial, state.values())):
                raise Unsupported(OWN_WEIGHTS)
            return self._run({}, arguments)
        # What it has made of one set of weights since it was built need not hold for another.
        has_more = self._own != list(map(id, tensors_in(self._module)))
        if has_more and not all(map(are_equal, self._last, state.values())):
            self._build()
        self._last = [tensor.clone() for tensor in state.values()]
        return self._run({own: state[path] for own, path in self._paths.items()}, arguments)

    def _run(self, state: dict[str, Tensor], arguments: list[Any]) -> list[Tensor]:
        with torch.no_grad():
            outputs = call_with_state(self._module, state, arguments, {})
        for output in outputs:
            if not torch.is_tensor(output):
                raise OpfuzzError(f"{BROKEN}it returns {type(output).__name__}, and no tensor")
        return outputs


@lru_cache(maxsize=8)
def _solution(problem: str, solution: str, device: Any, /, **sizes: int) -> _Solution:
    return _Solution(_built(problem, **sizes), _model_new(solution, device.type), device)


def call_solution(problem: str, solution: str, /, *tensors: Tensor, **sizes: int) -> list[Tensor]:
    device = tensors[0].device
    try:
        return _solution(problem, solution, device, **sizes)(tensors)
    except (AssertionError, RuntimeError, ValueError, OSError) as error:
        _check_gpu(error, device.type)
        raise
