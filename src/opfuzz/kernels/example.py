"""`example=`, as far as it can be read without running a framework."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from opfuzz.core.dtypes import FLOATS, is_float
from opfuzz.core.errors import OpfuzzError
from opfuzz.kernels import convention
from opfuzz.kernels.description import Description, dtype_names
from opfuzz.kernels.module_state import is_module

_FRAMEWORKS = {"torch": "torch", "jax": "jax", "jaxlib": "jax", "tensorflow": "tf"}


def is_tensor(value: object) -> bool:
    return (
        hasattr(value, "shape") and hasattr(value, "dtype") and not convention.is_attribute(value)
    )


class Example:
    """A tuple of arguments, a dict of them, or one tensor."""

    def __init__(self, given: Any, tested: Sequence[str] = ()) -> None:
        """`tested` are the dtypes to test, if the user has named them."""
        self._given = given if isinstance(given, Mapping | tuple | list) else [given]
        values = given.values() if isinstance(given, Mapping) else self._given
        for value in values:
            if not (is_tensor(value) or convention.is_attribute(value)):
                raise OpfuzzError(
                    "example= takes tensors, numbers, text, None and tuples of the last three, not "
                    f"{type(value).__name__}; bind that argument in the kernel and the reference"
                )
        if not (tensors := [value for value in values if is_tensor(value)]):
            raise OpfuzzError("example= must hold a tensor")
        # A subclass, such as a user's own, may be from any module.
        homes = (kind.__module__.partition(".")[0] for t in tensors for kind in type(t).__mro__)
        self.framework = next((_FRAMEWORKS[home] for home in homes if home in _FRAMEWORKS), "numpy")
        dtypes = [dtype_names(tensor.dtype)[0] for tensor in tensors]
        first = min(dtypes, key=lambda dtype: (dtype not in FLOATS, not is_float(dtype)))
        self.dtypes = list(tested) or [first if is_float(first) else "float32"]
        self._shared = first if is_float(first) == is_float(self.dtypes[0]) else None
        """The tensors of this dtype get the tested one."""
        places = [getattr(t, "device", None) for t in tensors if self.framework == "torch"]
        kinds = (getattr(place, "type", "cpu") for place in places)
        self.device = next((kind for kind in kinds if kind not in ("cpu", "meta")), None)

    def bound(
        self, kernel: Any, reference: Any, out: Sequence[str]
    ) -> tuple[dict[str, Any], Callable[..., Any]]:
        """The arguments under the kernel's names, and the reference so that it takes those."""
        if isinstance(self._given, Mapping):
            return dict(self._given), reference
        own, theirs, count = _parameters(kernel), _parameters(reference), len(self._given)
        if own and len(own) < count and not convention.takes_any_number(kernel):
            raise OpfuzzError(
                f"example= has {count} arguments, but the kernel {convention.name_of(kernel)} "
                f"takes ({', '.join(own)})"
            )
        names = next((n for n in (own, theirs) if len(n) >= count), [f"x{i}" for i in range(count)])
        arguments = dict(zip(names, self._given, strict=False))
        constants = {name for name, value in arguments.items() if not is_tensor(value)}
        if constants <= set(theirs) or _forward(reference):
            return arguments, reference
        return arguments, _in_order(
            reference, [n for n in arguments if n not in out or n in theirs]
        )

    def descriptions(
        self, arguments: Mapping[str, Any], said: Description
    ) -> tuple[Description, Description]:
        """What is known so far, and the part of that which names no side."""
        tensors = {name: value for name, value in arguments.items() if is_tensor(value)}
        for name in set(said.optional) & arguments.keys() - tensors.keys():
            raise OpfuzzError(f"{name} is optional, so example= must show it as a tensor")
        dtypes = {name: dtype_names(value.dtype)[0] for name, value in tensors.items()}
        own = {n: dtype for n, dtype in dtypes.items() if dtype != self._shared}
        constants = {name: value for name, value in arguments.items() if name not in tensors}
        known = Description(
            shapes={name: " ".join(map(str, value.shape)) for name, value in tensors.items()},
            input_dtypes={**own, **said.input_dtypes},
            attrs={**constants, **said.attrs},
            out=said.out,
            optional=said.optional,
            output_dtypes=said.output_dtypes,
            prepare=said.prepare,
        )
        fields = ("shapes", "input_dtypes", "attrs")
        return replace(said, **{name: getattr(known, name) for name in fields}), known


def _forward(function: Any) -> Any:
    """That of a module, or of a class of modules."""
    if is_module(function):
        return getattr(function, "_orig_mod", function).forward
    return getattr(function, "forward", None) if isinstance(function, type) else None


def _parameters(function: Any) -> list[str]:
    names = convention.parameter_names(_forward(function) or function)
    return names[1:] if isinstance(function, type) and _forward(function) else names


def _in_order(function: Callable[..., Any], names: Sequence[str]) -> Callable[..., Any]:
    """For a function that has other names for its arguments, or none."""

    def call(*first: Any, **named: Any) -> Any:
        given = dict(zip(names, first, strict=False)) | named
        return function(*[given.pop(name) for name in names], **given)

    kind = inspect.Parameter
    parameters = [kind(name, kind.POSITIONAL_OR_KEYWORD) for name in names]
    vars(call)["__signature__"] = inspect.Signature([*parameters, kind("_", kind.VAR_KEYWORD)])
    call.__name__ = convention.name_of(function)
    return call
