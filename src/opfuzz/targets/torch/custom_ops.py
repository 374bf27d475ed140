"""What a custom op declares to the compiler, beside what it does. Scripts copy the functions."""

import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import Any
from unittest import mock

import torch
from torch._subclasses.fake_tensor import FakeTensorMode, UnsupportedOperatorException
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from opfuzz.case import Case
from opfuzz.runtime import Runtime


def tensors_in(value: Any) -> list[Any]:
    return [leaf for leaf in tree_leaves(value) if isinstance(leaf, torch.Tensor)]


def bytes_of(tensor: Any) -> Any:
    return tensor.detach().new_empty(tensor.numel()).copy_(tensor.flatten()).view(torch.uint8)


def fake_claims(fakes: list[Any], outputs: list[Any]) -> Iterator[tuple[str, str, Any, Any]]:
    """A size that depends on values is no claim, nor is a stride that no two elements show."""
    yield "count", "the number of outputs", len(fakes), len(outputs)
    for index, (fake, real) in enumerate(zip(fakes, outputs, strict=False)):
        name = f"out{index or ''}"
        yield "dtype", f"the dtype of {name}", str(fake.dtype), str(real.dtype)
        yield "device", f"the device of {name}", fake.device.type, real.device.type
        shape = [
            side if isinstance(side, int) or at >= real.ndim else real.shape[at]
            for at, side in enumerate(fake.shape)
        ]
        yield "shape", f"the shape of {name}", str(shape), str(list(real.shape))
        if shape == list(real.shape) and real.numel() and real.layout == torch.strided:
            strides = [
                own if isinstance(own, int) and side > 1 else actual
                for side, own, actual in zip(shape, fake.stride(), real.stride(), strict=True)
            ]
            yield "strides", f"the strides of {name}", strides, list(real.stride())


def schema_claims(
    schema: Any, given: dict[str, Any], before: dict[str, Any], result: Any
) -> Iterator[tuple[str, str, Any, Any]]:
    """A schema may allow more than one call does."""
    results = [result] if len(schema.returns) == 1 else list(result or ())
    holders = [(a.name, a.alias_info, tensors_in(given.get(a.name))) for a in schema.arguments]
    for name, alias, tensors in holders:
        now = zip(map(bytes_of, tensors), before.get(name, ()), strict=True)
        if not (alias and alias.is_write):
            yield "write", f"it writes to {name}", False, not all(torch.equal(*p) for p in now)
    for index, (declared, value) in enumerate(zip(schema.returns, results, strict=True)):
        name, own, outputs = f"out{index or ''}", declared.alias_info, tensors_in(value)
        memory = {t.untyped_storage().data_ptr() for t in outputs if t.numel()}
        for other, alias, tensors in holders:
            if not (own and alias):
                shares = any(t.untyped_storage().data_ptr() in memory for t in tensors)
                yield "alias", f"{name} shares memory with {other}", False, shares
        holders.append((name, own, outputs))


def without_interpreter() -> Any:
    """A `triton_op` is its own fake function, whose launches only the interpreter would run."""
    if interpreter := sys.modules.get("triton.runtime.interpreter"):
        return mock.patch.object(interpreter.InterpretedFunction, "run")
    return nullcontext()


def run_fake(op: Any, args: Any, kwargs: Any) -> list[Any] | Exception | None:
    """None if the op has no fake function."""
    mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True, allow_fallback_kernels=False)
    args, kwargs = tree_map_only(torch.Tensor, mode.from_tensor, (args, kwargs))
    try:
        with mode, without_interpreter():
            return tensors_in(op(*args, **kwargs))
    except Exception as error:
        missing = isinstance(error, UnsupportedOperatorException) or "no fake impl" in str(error)
        return None if missing else error


def claims_of(call: Callable[[], Any]) -> dict[str, Any]:
    """A claim is an op that `call` reaches, a topic, a subject, the declared and the real."""
    seen: dict[str, Any] = {"claims": [], "without_fake": []}

    class Watch(TorchDispatchMode):  # type: ignore[misc]
        def __torch_dispatch__(
            self, op: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            if op.namespace in ("aten", "prim", "prims", "profiler"):
                return op(*args, **kwargs or {})
            given = dict(zip((a.name for a in op._schema.arguments), args, strict=False))
            given |= kwargs or {}
            before = {name: list(map(bytes_of, tensors_in(v))) for name, v in given.items()}
            fakes = run_fake(op, args, kwargs or {})
            result = op(*args, **kwargs or {})
            claims = list(schema_claims(op._schema, given, before, result))
            if fakes is None:
                seen["without_fake"].append(op.name())
            elif isinstance(fakes, Exception):
                claims.append(("raised", "the outcome", repr(fakes)[:400], "a result"))
            else:
                claims += fake_claims(fakes, tensors_in(result))
            seen["claims"] += [(op.name(), *claim) for claim in claims]
            return result

    with Watch():
        call()
    return seen


def watched_call(runtime: Runtime, case: Case) -> dict[str, Any]:
    inputs = runtime.inputs(case)
    return claims_of(lambda: runtime.run(case, inputs))
