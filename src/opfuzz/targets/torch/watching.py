"""Watching a model call the catalogue's ops."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from opfuzz.runtime import as_list
from opfuzz.targets.torch.aten_calls import TRANSLATIONS, Call
from opfuzz.targets.torch.origins import Origin, Origins
from opfuzz.targets.torch.written_out import calls_ending_in, unrepeated, with_residual

_FUNCTIONAL = (torch.nn.functional.rms_norm, torch.nn.functional.cross_entropy)


def _report(
    name: str, arguments: dict[str, Any], seen: Callable[[Call], None], origins: Origins
) -> None:
    if name.endswith("_norm") and arguments.get("eps") is None:
        arguments["eps"] = arguments.get("epsilon", torch.finfo(arguments["input"].dtype).eps)
    call = TRANSLATIONS[name](SimpleNamespace(**arguments))
    if not call or not all(t is None or _is_strided(t) for t in call[1]):
        return
    seen(call)
    if name == "rms_norm":
        for fused in with_residual(origins.of(call[1][0]), call[1][1], arguments["eps"]):
            seen(fused)
    if "attention" in name:
        key, value = (unrepeated(origins.of(arguments[n])) for n in ("key", "value"))
        if key is not None and value is not None:
            _report(name, arguments | {"key": key, "value": value}, seen, origins)


def _is_strided(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and value.layout == torch.strided


class _AtenCalls(TorchDispatchMode):  # type: ignore[misc]
    def __init__(self, seen: Callable[[Call], None], origins: Origins) -> None:
        super().__init__()
        self._seen, self._origins = seen, origins

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = op.overloadpacket.__name__.removesuffix("_")
        defaults = {p.name: p.default_value for p in op._schema.arguments}
        arguments = defaults | dict(zip(defaults, args, strict=False)) | (kwargs or {})
        if name in TRANSLATIONS and op.namespace in ("aten", "torchvision"):
            _report(name, arguments, self._seen, self._origins)
        operands = {key: self._origins.of(value) for key, value in arguments.items()}
        result = op(*args, **(kwargs or {}))
        for parameter in op._schema.arguments:
            if parameter.alias_info and parameter.alias_info.is_write:
                for written in as_list(arguments[parameter.name]):
                    self._origins.note_write(written)
        is_traced = op.namespace == "aten" and isinstance(operands.get("self"), Origin)
        is_traced |= op is torch.ops.aten.cat.default
        if is_traced and (origin := self._origins.note(result, name, operands)):
            for call in calls_ending_in(origin):
                self._seen(call)
        return result


class _FunctionalCalls(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """Being active, it also keeps nn.Transformer's layers from running as one fused op."""

    def __init__(self, seen: Callable[[Call], None], origins: Origins) -> None:
        super().__init__()
        self._seen, self._origins = seen, origins

    def __torch_function__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if op in _FUNCTIONAL:
            bound = inspect.signature(op).bind(*args, **(kwargs or {}))
            bound.apply_defaults()
            _report(op.__name__, dict(bound.arguments), self._seen, self._origins)
        return op(*args, **(kwargs or {}))


@contextmanager
def watching(seen: Callable[[Call], None]) -> Iterator[None]:
    """Tell `seen` of each call in this block."""
    # In inference mode and under torch.compile, other ops than these would arrive.
    with_gradients, origins = torch.is_grad_enabled(), Origins()
    with (
        torch.inference_mode(False),
        torch.set_grad_enabled(with_gradients),
        torch.compiler.set_stance("force_eager"),
        _FunctionalCalls(seen, origins),
        _AtenCalls(seen, origins),
    ):
        yield
