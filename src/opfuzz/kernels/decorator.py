"""`@opfuzz.kernel`."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from opfuzz.case import Case
from opfuzz.dtypes import dtype_name, is_float, numpy_dtype
from opfuzz.errors import OpfuzzError, unknown_name
from opfuzz.registry import register
from opfuzz.runtime import Runtime
from opfuzz.target import Binding, Function, Target
from opfuzz.targets import built_in_targets

FRAMEWORKS = ("torch", "jax", "tf", "numpy")

_NUMPY = Target(
    name="numpy",
    runtime=Runtime,
    requires=["numpy"],
    extra="all",
    ops=[],
    strided=True,
    script="""
def tensor(values, strides=None, offset=0):
    flat = storage(values, strides, offset)
    steps = strides and [step * flat.itemsize for step in strides]
    return np.ndarray(values.shape, flat.dtype, flat, offset * flat.itemsize, steps)

host = np.asarray

def call(tensors):
    return kernel(*tensors, **ATTRS)
""",
)


def kernel(
    op: str,
    *,
    framework: str = "torch",
    dtypes: Sequence[str] = ("float32",),
    device: str | None = None,
    differentiable: bool = False,
    validates: bool = False,
    contiguous: bool = False,
    empty: bool = True,
    finite: bool = False,
    where: Callable[[Case], bool] | None = None,
    deterministic: bool = True,
    mutates: Sequence[str] = (),
    tf32: bool = False,
    rounds_steps: bool = False,
    flushes: bool | None = None,
    timeout: float | None = None,
) -> Callable[[Function], Function]:
    """Make a function a target, under its own name. docs/kernels.md describes each keyword."""
    if framework not in FRAMEWORKS:
        raise unknown_name("framework", framework, FRAMEWORKS)
    base = _NUMPY if framework == "numpy" else built_in_targets()[framework]
    names = [dtypes] if isinstance(dtypes, str) else list(dtypes)
    for name in names:
        numpy_dtype(name)
    source = inspect.stack(0)[1].filename

    def refuses(case: Case) -> str | None:
        tensors = case.tensors.values()
        if not empty and any(values.size == 0 for values in tensors):
            return "the kernel says empty=False"
        if finite and not all(np.isfinite(v).all() for v in tensors if is_float(dtype_name(v))):
            return "the kernel says finite=True"
        return "the kernel's where= is false" if where and not where(case) else None

    def decorate(function: Function) -> Function:
        if function.__name__ in built_in_targets():
            raise OpfuzzError(f"a kernel cannot take the name of the target {function.__name__}")
        binding = Binding(
            op=op,
            function=function,
            dtypes=names,
            refuses=refuses,
            rounds_steps=rounds_steps,
            tf32=tf32,
            differentiable=differentiable,
            deterministic=deterministic,
            contiguous=contiguous,
            validates=validates,
            mutates=mutates,
        )
        target = replace(
            base,
            name=function.__name__,
            ops=[binding],
            device=device,
            timeout=timeout or base.timeout,
            flushes=base.flushes if flushes is None else flushes,
            source=source,
            keywords=True,
        )
        register(target)
        return function

    return decorate
