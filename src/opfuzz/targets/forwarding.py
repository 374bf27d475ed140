"""Bindings that only pass their arguments on, and so need no function of their own."""

import importlib
from collections.abc import Callable
from functools import partial
from operator import attrgetter
from typing import Any

from opfuzz.target import Binding, Tensor


def library(op: str, path: str, **declared: Any) -> Binding:
    """A function such as "jax.numpy.add", which takes the op's attributes by their own names."""
    package, _, inside = path.partition(".")

    def function(*tensors: Tensor, **attrs: Any) -> Any:
        return attrgetter(inside)(importlib.import_module(package))(*tensors, **attrs)

    script = f"import {package}\n\nkernel = {path}"
    return Binding(op=op, function=function, script=script, **declared)


def method(op: str, **declared: Any) -> Binding:
    """The first tensor's method of the op's name."""

    def function(x: Tensor, *others: Tensor) -> Any:
        return getattr(x, op)(*others)

    script = f"def kernel(x, *others):\n    return x.{op}(*others)"
    return Binding(op=op, function=function, script=script, **declared)


def plain_function(function: Callable[..., Any], count: int) -> Callable[..., Any]:
    """With `count` named parameters, since a tracer cannot always take `*tensors`."""
    names = ", ".join(f"x{place}" for place in range(count))
    scope: dict[str, Any] = {"function": function}
    exec(f"def program({names}):\n    return function({names})", scope)
    program: Callable[..., Any] = scope["program"]
    return program


def through(helper: Callable[..., Any], op: str, name: str, **declared: Any) -> Binding:
    """`helper(name, *tensors, **attrs)`, for a runtime whose ops go by name."""
    script = (
        f"from functools import partial\nfrom {helper.__module__} import {helper.__name__}\n\n"
        f"kernel = partial({helper.__name__}, {name!r})"
    )
    return Binding(op=op, function=partial(helper, name), script=script, **declared)
