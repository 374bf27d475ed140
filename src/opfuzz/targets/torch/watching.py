"""Watching a model call the catalogue's ops."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opfuzz.targets.torch.aten_calls import TRANSLATIONS, Call

_FUNCTIONAL = (torch.nn.functional.rms_norm, torch.nn.functional.cross_entropy)


def _report(name: str, arguments: dict[str, Any], seen: Callable[[Call], None]) -> None:
    if name.endswith("_norm") and arguments.get("eps") is None:
        arguments["eps"] = arguments.get("epsilon", torch.finfo(arguments["input"].dtype).eps)
    call = TRANSLATIONS[name](SimpleNamespace(**arguments))
    if call and all(isinstance(t, torch.Tensor) and t.layout == torch.strided for t in call[1]):
        seen(call)


class _AtenCalls(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, seen: Callable[[Call], None]) -> None:
        super().__init__()
        self._seen = seen

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = op.overloadpacket.__name__.removesuffix("_")
        if name in TRANSLATIONS and op.namespace in ("aten", "torchvision"):
            defaults = {p.name: p.default_value for p in op._schema.arguments}
            given = dict(zip(defaults, args, strict=False))
            _report(name, defaults | given | (kwargs or {}), self._seen)
        return op(*args, **(kwargs or {}))


class _FunctionalCalls(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Being active, it also keeps nn.Transformer's layers from running as one fused op."""

    def __init__(self, seen: Callable[[Call], None]) -> None:
        super().__init__()
        self._seen = seen

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op in _FUNCTIONAL:
            bound = inspect.signature(op).bind(*args, **(kwargs or {}))
            bound.apply_defaults()
            _report(op.__name__, dict(bound.arguments), self._seen)
        return op(*args, **(kwargs or {}))


@contextmanager
def watching(seen: Callable[[Call], None]) -> Iterator[None]:
    """Tell `seen` of each call in this block, before it runs."""
    # In inference mode and under torch.compile, other ops than these would arrive.
    with_gradients = torch.is_grad_enabled()
    with (
        torch.inference_mode(False),
        torch.set_grad_enabled(with_gradients),
        torch.compiler.set_stance("force_eager"),
        _FunctionalCalls(seen),
        _AtenCalls(seen),
    ):
        yield
