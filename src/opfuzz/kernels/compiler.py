"""`@opfuzz.compiler`."""

import re
import sys
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from opfuzz.core.dtypes import ALL
from opfuzz.core.errors import OpfuzzError, unknown_name
from opfuzz.core.wire import resolve
from opfuzz.kernels import convention
from opfuzz.kernels.description import dtype_names
from opfuzz.registry import built_in_targets, register
from opfuzz.repro.scripts import user_function
from opfuzz.target import Binding, Function
from opfuzz.variables import share_gpus

# By framework: its package in `targets`, and the targets that a compiler of its own builds on.
_BASES = {
    "torch": ("torch", ("torch-compile", "torch")),
    "jax": ("jax", ("jax-jit", "jax")),
    "tf": ("tf", ("tf-graph", "tf", "tf-xla")),
    "onnx": ("onnxruntime", ("onnxruntime",)),
}
_PROPERTIES = ("parity", "layout", "gradient", "batch", "purity", "determinism")
_OF_MODELS = """
from opfuzz.targets.onnxruntime.graph import OPTIONS
from opfuzz.targets.onnxruntime.graph_backend import compiled_by

OPTIONS.update(threads=1, device="cpu")
users_compiler = kernel
compiled = lambda model: compiled_by(users_compiler, model)
"""


def compiler(
    framework: str = "torch",
    *,
    name: str | None = None,
    dtypes: Any = None,
    device: str | None = None,
    differentiable: bool = True,
    timeout: float | None = None,
) -> Callable[[Function], Function]:
    """Make a compiler or a pass a target, under its own name. docs/graphs.md has the keywords."""
    if not isinstance(framework, str):
        raise OpfuzzError('write @opfuzz.compiler(framework="torch"), with the parentheses')
    if framework not in _BASES:
        raise unknown_name("framework", framework, _BASES)
    if name is not None and not (isinstance(name, str) and re.fullmatch(r"\w[\w.+-]*", name)):
        raise OpfuzzError(f"name= takes letters, digits and any of _ . + -, not {name!r}")
    package, inherits = _BASES[framework]
    base, source = built_in_targets()[inherits[0]], sys._getframe(1).f_code.co_filename
    taken = None if dtypes is None else dtype_names(dtypes)
    share_gpus()

    def decorate(function: Function) -> Function:
        label = name or convention.name_of(function)
        if label in built_in_targets():
            raise OpfuzzError(f"a compiler cannot take the name of the target {label}")
        module = f"opfuzz.targets.{package}.users_compiler"
        given = _OF_MODELS if framework == "onnx" else "compiled = users_compiler = kernel"
        target = replace(
            base,
            name=label,
            runtime=f"{module}:UsersCompiler",
            ops=[_as_own(binding) for binding in base.bindings.values()],
            script=resolve(f"opfuzz.targets.{package}:USERS_SCRIPT"),
            compiler=function,
            compiler_script=f"{user_function(source, label)}\n{given}",
            inherits=inherits,
            only_properties=_PROPERTIES,
            source=source,
            missing_dtypes=_missing(taken, device),
            differentiates=base.differentiates and differentiable,
            timeout=timeout or max(base.timeout, 20),
            slow=False,
            compiles_shapes=True,
            value_sets=8,
            most_value_sets=None,
            tuning=None,
        )
        register(target.on(device) if device else target)
        return function

    return decorate


def _as_own(binding: Binding) -> Binding:
    return replace(binding, targets=None, validates=False)


def _missing(taken: list[str] | None, device: str | None) -> dict[str, list[str]]:
    """Indices and masks need their dtypes, whichever are tested."""
    missing = [dtype for dtype in ALL if dtype not in (*(taken or ALL), "int64", "bool")]
    return {(device or "cpu").partition(":")[0]: missing}
