"""Calling a user's function: its tensors by position or keyword, and results left in place."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from opfuzz.core.errors import OpfuzzError
from opfuzz.repro.source import source_of
from opfuzz.target import signature_of


def plain_function(function: Any) -> Any:
    """What has the name and signature: `torch.library.custom_op` hides them in an object."""
    plain = getattr(function, "_init_fn", function)
    is_triton_op = plain is not function and plain.__name__ == "backend_fn"
    return function._abstract_fn if is_triton_op else plain


def name_of(function: Any) -> str:
    return str(getattr(plain_function(function), "__name__", type(function).__name__))


def is_same_function(one: Any, other: Any) -> bool:
    """Compiling or wrapping a function makes another, which is worth comparing with it."""

    def bare(function: Any) -> Any:
        unbound = isinstance(function, functools.partial) and not function.args
        return function.func if unbound and not function.keywords else function

    return bool(bare(one) == bare(other))


def parameter_names(function: Any) -> list[str]:
    signature = signature_of(plain_function(function))
    named = signature.parameters.values() if signature else ()
    return [p.name for p in named if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]


def positional_names(function: Any) -> list[str]:
    signature = signature_of(plain_function(function))
    named = signature.parameters.values() if signature else ()
    return [p.name for p in named if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


def takes_any_number(function: Any) -> bool:
    signature = signature_of(plain_function(function))
    return not signature or any(p.kind is p.VAR_POSITIONAL for p in signature.parameters.values())


def names_taken(function: Any, names: Sequence[str]) -> list[str]:
    """Those of the keywords that it has a parameter for."""
    signature = signature_of(function)
    if not signature or any(p.kind is p.VAR_KEYWORD for p in signature.parameters.values()):
        return list(names)
    return [name for name in names if name in signature.parameters]


def is_attribute(value: object) -> bool:
    """Whether a case file can hold it."""
    if isinstance(value, list | tuple):
        return all(map(is_attribute, value))
    return isinstance(value, bool | int | float | str | np.bool_ | np.number | None)


def check_call(role: str, function: Any, count: int, keywords: Collection[str], why: str) -> None:
    """Refuse a function that cannot take `count` positional arguments and these keywords."""
    if signature := signature_of(plain_function(function)):
        try:
            signature.bind(*[None] * count, **dict.fromkeys(keywords))
        except TypeError as error:
            raise OpfuzzError(f"the {role} {name_of(function)}{signature} {why}: {error}") from None


def positional_count(function: Any, tensors: Sequence[str]) -> int:
    """How many of the tensors go by position. From the first that cannot on, they go by name."""
    in_order = positional_names(function)
    for index, name in enumerate(tensors):
        if name in parameter_names(function) and in_order[index : index + 1] != [name]:
            return index
    return len(tensors)


def adapted(
    function: Callable[..., Any], names: Sequence[str], positional: int, written: Sequence[str]
) -> Callable[..., Any]:
    """A function of positional tensors. If it returns nothing, the written ones are its outputs."""

    def writable(leaf: Any) -> Any:
        """Autograd forbids writing to a leaf, and a clone would lose its strides and guards."""
        import torch

        class SameMemory(torch.autograd.Function):  # type: ignore[misc]
            forward = staticmethod(lambda ctx, tensor: tensor.data)
            backward = staticmethod(lambda ctx, gradient: gradient)

        return SameMemory.apply(leaf)

    def call(*tensors: Any, **attrs: Any) -> Any:
        given = dict(zip(names, tensors, strict=False))
        for name in written:
            if getattr(given[name], "requires_grad", False):
                given[name] = writable(given[name])
        by_name = {name: given[name] for name in names[positional:]}
        result = function(*list(given.values())[:positional], **by_name, **attrs)
        outputs = tuple(given[name] for name in written if given[name] is not None)
        return outputs if result is None and outputs else result

    return call


def callable_by_position(
    function: Callable[..., Any], names: Sequence[str], written: Sequence[str]
) -> tuple[Callable[..., Any], str]:
    """The function as a runtime calls it, and the code that does the same in a script."""
    positional = positional_count(function, names)
    if positional == len(names) and not written:
        return function, ""
    arguments = (list(names), positional, list(written))
    wrapper = functools.wraps(function, updated=())(adapted(function, *arguments))
    return wrapper, f"{source_of(adapted)}\n\nkernel = adapted(kernel, *{arguments!r})\n"
