"""`@opfuzz.kernel`."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from opfuzz.case import Case
from opfuzz.core.dtypes import dtype_name, is_float
from opfuzz.core.errors import OpfuzzError
from opfuzz.core.large import pool_of
from opfuzz.kernels import convention, modules
from opfuzz.kernels.description import (
    Description,
    Subject,
    check_keys,
    dtype_names,
    listed,
    spec_of,
)
from opfuzz.kernels.example import Example
from opfuzz.kernels.frameworks import base_target
from opfuzz.kernels.spec import Spec
from opfuzz.registry import built_in_targets, register
from opfuzz.target import COTANGENTS, Binding, Function, Target
from opfuzz.variables import share_gpus

if TYPE_CHECKING:
    from opfuzz.op import Op


def kernel(
    op: str | None = None,
    *,
    name: str | None = None,
    reference: Callable[..., Any] | None = None,
    shapes: Mapping[str, str] | None = None,
    example: Any = None,
    limits: Mapping[str, Any] | None = None,
    multiples: Mapping[str, int] | None = None,
    input_dtypes: Mapping[str, Any] | None = None,
    output_dtypes: Any = (),
    ranges: Mapping[str, tuple[float | str, float | str]] | None = None,
    indices: Mapping[str, str | int] | None = None,
    offsets: Mapping[str, str | int] | None = None,
    distinct: str | Sequence[str] = (),
    sentinels: Mapping[str, str | int] | None = None,
    optional: str | Sequence[str] = (),
    prepare: Callable[..., Mapping[str, Any]] | None = None,
    attrs: Mapping[str, Any] | None = None,
    out: str | Sequence[str] = (),
    framework: str | None = None,
    dtypes: Any = None,
    index_dtypes: Any = ("int64",),
    device: str | None = None,
    differentiable: bool | str | Sequence[str] | None = None,
    validates: bool = False,
    contiguous: bool = False,
    empty: bool = True,
    finite: bool = False,
    where: Callable[[Case], bool] | None = None,
    deterministic: bool = True,
    mutates: str | Sequence[str] = (),
    tf32: bool = False,
    rounds_steps: bool = False,
    approximates: bool = False,
    flushes: bool | None = None,
    timeout: float | None = None,
) -> Callable[[Function], Function]:
    """Make a function a target, under its own name. docs/kernels.md describes each keyword."""
    if not (isinstance(op, str) and reference is None) and not (
        op is None and reference is not None and (shapes or example is not None)
    ):
        raise OpfuzzError(
            "opfuzz.kernel takes an op's name, or else reference= and shapes= or example="
        )
    if shapes and example is not None:
        raise OpfuzzError("example= stands in the place of shapes=, so give only one of them")
    described = Description.of(
        shapes=shapes,
        limits=limits,
        multiples=multiples,
        input_dtypes=input_dtypes,
        output_dtypes=output_dtypes or None,
        ranges=ranges,
        indices=indices,
        offsets=offsets,
        distinct=distinct or None,
        sentinels=sentinels,
        optional=optional or None,
        prepare=prepare,
        attrs=attrs,
        out=out or None,
    )
    if op and (described != Description() or example is not None):
        raise OpfuzzError(
            f"{op} draws its own calls, which where= can narrow; the rest is for reference="
        )
    tested = [] if dtypes is None else dtype_names(dtypes)
    call = None if example is None else Example(example, tested)
    framework = framework or (call.framework if call else "torch")
    own_dtypes = call.dtypes if call else tested or ["float32"]
    share_gpus()
    base, caller = base_target(framework), sys._getframe(1)
    source, file_globals = caller.f_code.co_filename, caller.f_globals
    own_index_dtypes = dtype_names(index_dtypes)
    if not all("int" in dtype for dtype in own_index_dtypes):
        raise OpfuzzError(f"index_dtypes= takes integer dtypes, not {', '.join(own_index_dtypes)}")
    if reference and own_index_dtypes != ["int64"]:
        raise OpfuzzError("index_dtypes= is for a catalogue op; with reference=, use input_dtypes=")
    written = [*listed(mutates), *described.out]
    if name is not None and not (isinstance(name, str) and re.fullmatch(r"\w[\w.+-]*", name)):
        raise OpfuzzError(f"name= takes letters, digits and any of _ . + -, not {name!r}")
    if isinstance(differentiable, str):
        differentiable = [differentiable]

    def refuses(case: Case) -> str | None:
        tensors = list(map(pool_of, case.tensors.values()))
        if not empty and any(values.size == 0 for values in tensors):
            return "the kernel says empty=False"
        if finite and not all(np.isfinite(v).all() for v in tensors if is_float(dtype_name(v))):
            return "the kernel says finite=True"
        try:
            return "the kernel's where= is false" if where and not where(case) else None
        except Exception as error:
            raise OpfuzzError(f"the where= of a kernel in {source} raised {error!r}") from error

    def decorate(given: Function) -> Function:
        function: Any = given
        label = name or convention.name_of(function)
        if label in built_in_targets():
            raise OpfuzzError(f"a kernel cannot take the name of the target {label}")
        spec, tensors = None, convention.positional_names(function)
        gradients, from_module, imports = differentiable or False, "", []
        if reference is not None:
            truth, said, first = reference, described, described
            if call:
                arguments, truth = call.bound(function, reference, described.out)
                said, first = call.descriptions(arguments, described)
            parts = modules.as_functions(
                function, truth, said.shapes, said.attrs, bool(differentiable)
            )
            function, from_module, imports = parts.kernel, parts.script, parts.imports
            gradients = parts.trains if differentiable is None else differentiable
            subject = Subject(
                name=label,
                parts=parts,
                is_own_reference=convention.is_same_function(given, reference),
                framework=framework,
                dtypes=own_dtypes,
                written=written,
            )
            spec = replace(spec_of(subject, first), example=arguments if call else {})
            tensors = list(spec.patterns)
            check_keys("tensor", [] if isinstance(gradients, bool) else gradients, tensors)
        check_keys("tensor", described.out, tensors)
        check_keys("tensor", written, [*tensors, COTANGENTS])
        in_place = [tensor for tensor in written if tensor in tensors]
        called, adapter = convention.callable_by_position(function, tensors, in_place)
        binding = Binding(
            op=op or label,
            function=called,
            wrapped=convention.plain_function(function),
            dtypes=own_dtypes,
            index_dtypes=own_index_dtypes,
            refuses=refuses,
            rounds_steps=rounds_steps,
            tf32=tf32,
            approximates=approximates,
            differentiable=gradients,
            deterministic=deterministic,
            contiguous=contiguous,
            validates=validates,
            mutates=written,
        )
        target = replace(
            base,
            name=label,
            ops=[binding],
            script=f"{from_module}{adapter}{base.script}",
            device=device or (call.device if call else None),
            preload=[
                *base.preload,
                __name__,
                *imports,
                *_preload(file_globals, framework, gradients),
            ],
            timeout=timeout or base.timeout,
            flushes=base.flushes if flushes is None else flushes,
            source=source,
            spec=spec,
            is_kernel=True,
        )
        if spec:
            target = replace(target, own_op=partial(_own_op, target, spec, subject, said))
        register(target)
        return given

    return decorate


def _own_op(target: Target, spec: Spec, subject: Subject, said: Description) -> "Op":
    # Workers import the user's file too, and should not pay for Hypothesis and the references.
    from opfuzz.kernels.inference import inferred_spec
    from opfuzz.kernels.own_op import own_op

    return own_op(inferred_spec(target, subject, said) if spec.example else spec)


def _preload(file_globals: Mapping[str, Any], framework: str, differentiable: object) -> list[str]:
    """Slow imports that each worker would repeat. Never Triton, which a file may configure."""
    if framework == "torch" and differentiable:
        return ["torch.fx.experimental.symbolic_shapes"]
    return ["torch"] if "torch" in file_globals else []
