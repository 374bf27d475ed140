"""`@opfuzz.kernel`."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from opfuzz.case import Case
from opfuzz.core.dtypes import check_dtype, dtype_name, is_float
from opfuzz.core.errors import OpfuzzError
from opfuzz.core.shapes import Pattern, parse_pattern
from opfuzz.kernels import convention, modules, spec
from opfuzz.kernels.frameworks import base_target
from opfuzz.registry import built_in_targets, register
from opfuzz.target import COTANGENTS, Binding, Function
from opfuzz.variables import share_gpus

if TYPE_CHECKING:
    from opfuzz.op import Op


def kernel(
    op: str | None = None,
    *,
    name: str | None = None,
    reference: Callable[..., Any] | None = None,
    shapes: Mapping[str, str] | None = None,
    limits: Mapping[str, Any] | None = None,
    multiples: Mapping[str, int] | None = None,
    input_dtypes: Mapping[str, Any] | None = None,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    indices: Mapping[str, str] | None = None,
    attrs: Mapping[str, Any] | None = None,
    out: str | Sequence[str] = (),
    framework: str = "torch",
    dtypes: Any = ("float32",),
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
        op is None and reference is not None and shapes
    ):
        raise OpfuzzError("opfuzz.kernel takes an op's name, or else reference= and shapes=")
    if op and any((shapes, limits, multiples, input_dtypes, ranges, indices, attrs, out)):
        raise OpfuzzError(
            f"{op} draws its own calls, which where= can narrow; the rest is for reference="
        )
    share_gpus()
    base, caller = base_target(framework), sys._getframe(1)
    source, file_globals = caller.f_code.co_filename, caller.f_globals
    own_dtypes, outputs = _dtype_names(dtypes), _listed(out)
    own_index_dtypes = _dtype_names(index_dtypes)
    if not all("int" in dtype for dtype in own_index_dtypes):
        raise OpfuzzError(f"index_dtypes= takes integer dtypes, not {', '.join(own_index_dtypes)}")
    if reference and own_index_dtypes != ["int64"]:
        raise OpfuzzError("index_dtypes= is for a catalogue op; with reference=, use input_dtypes=")
    written = [*_listed(mutates), *outputs]
    if name is not None and not (isinstance(name, str) and re.fullmatch(r"\w[\w.+-]*", name)):
        raise OpfuzzError(f"name= takes letters, digits and any of _ . + -, not {name!r}")
    if isinstance(differentiable, str):
        differentiable = [differentiable]

    def refuses(case: Case) -> str | None:
        tensors = case.tensors.values()
        if not empty and any(values.size == 0 for values in tensors):
            return "the kernel says empty=False"
        if finite and not all(np.isfinite(v).all() for v in tensors if is_float(dtype_name(v))):
            return "the kernel says finite=True"
        try:
            return "the kernel's where= is false" if where and not where(case) else None
        except Exception as error:
            raise OpfuzzError(f"the where= of a kernel in {source} raised {error!r}") from error

    def own_spec(
        label: str, parts: modules.AsFunctions, patterns: dict[str, Pattern], is_same: bool
    ) -> spec.Spec:
        tensors, keywords, reference = list(patterns), list(parts.attrs), parts.reference
        lengths = spec.allowed_lengths(patterns, limits or {}, multiples or {})
        wanted = [] if isinstance(differentiable, bool | None) else _listed(differentiable)
        spec.check_keys(
            "tensor", [*(input_dtypes or {}), *(ranges or {}), *(indices or {}), *wanted], tensors
        )
        spec.check_keys("side", (indices or {}).values(), list(lengths))
        spec.check_ranges(ranges or {})
        index_dtype = ["int32" if framework == "jax" else "int64"]
        fixed = dict.fromkeys(indices or {}, index_dtype)
        fixed |= {tensor: _dtype_names(names) for tensor, names in (input_dtypes or {}).items()}
        spec.check_indices(indices or {}, fixed)
        own = convention.parameter_names(reference)
        given = [tensor for tensor in tensors if tensor not in outputs or tensor in own]
        _check_fit("reference", reference, given, keywords)
        in_place = [tensor for tensor in written if tensor in given]
        return spec.Spec(
            name=label,
            is_own_reference=is_same,
            reference=convention.callable_by_position(reference, given, in_place)[0],
            reference_name=convention.name_of(reference),
            reference_inputs=given,
            patterns=patterns,
            lengths=lengths,
            dtypes=own_dtypes,
            input_dtypes=fixed,
            ranges=ranges or {},
            indices=indices or {},
            attrs=parts.attrs,
            differentiable=[tensor for tensor in given if tensor not in (*outputs, *parts.frozen)],
            slots=parts.slots,
            returned=parts.returned,
        )

    def decorate(given: Function) -> Function:
        function: Any = given
        label = name or convention.name_of(function)
        if label in built_in_targets():
            raise OpfuzzError(f"a kernel cannot take the name of the target {label}")
        described, tensors = None, convention.positional_names(function)
        gradients, from_module, imports = differentiable or False, "", []
        if reference is not None and shapes:
            parts = modules.as_functions(function, reference, shapes, attrs or {})
            function, from_module, imports = parts.kernel, parts.script, parts.imports
            gradients = parts.trains if differentiable is None else differentiable
            patterns = _patterns(function, parts.shapes)
            tensors = list(patterns)
            _check_fit("kernel", function, tensors, list(parts.attrs))
            is_same = convention.is_same_function(given, reference)
            described = own_spec(label, parts, patterns, is_same)
        spec.check_keys("tensor", outputs, tensors)
        spec.check_keys("tensor", written, [*tensors, COTANGENTS])
        arguments = [tensor for tensor in written if tensor in tensors]
        called, adapter = convention.callable_by_position(function, tensors, arguments)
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
            device=device,
            preload=[
                *base.preload,
                __name__,
                *imports,
                *_preload(file_globals, framework, gradients),
            ],
            timeout=timeout or base.timeout,
            flushes=base.flushes if flushes is None else flushes,
            source=source,
            own_op=partial(_own_op, described) if described else None,
            spec=described,
            is_kernel=True,
        )
        register(target)
        return given

    return decorate


def _own_op(described: spec.Spec) -> "Op":
    # Workers import the user's file too, and should not pay for Hypothesis and the references.
    from opfuzz.kernels.own_op import own_op

    return own_op(described)


def _preload(file_globals: Mapping[str, Any], framework: str, differentiable: object) -> list[str]:
    """Slow imports that each worker would repeat. Never Triton, which a file may configure."""
    if framework == "torch" and differentiable:
        return ["torch.fx.experimental.symbolic_shapes"]
    return ["torch"] if "torch" in file_globals else []


def _listed(names: Any) -> list[Any]:
    return list(names) if isinstance(names, list | tuple | set) else [names]


def _dtype_names(dtypes: Any) -> list[str]:
    """Names, from names or from any framework's dtype objects."""
    texts = [str(getattr(d, "name", getattr(d, "__name__", d))) for d in _listed(dtypes)]
    names = [text.rpartition(".")[2] for text in texts]
    if not names:
        raise OpfuzzError("a list of dtypes is empty")
    for name in names:
        check_dtype(name)
    return names


def _patterns(function: Callable[..., Any], shapes: Mapping[str, str]) -> dict[str, Pattern]:
    """In the order of the function's parameters, which `shapes` must name."""
    parameters = convention.parameter_names(function)
    unknown = [name for name in shapes if name not in parameters]
    if unknown and convention.positional_names(function):
        raise OpfuzzError(
            f"shapes= names {unknown[0]!r}, but the kernel {convention.name_of(function)} "
            f"takes ({', '.join(parameters)})"
        )
    order = [name for name in dict.fromkeys((*parameters, *shapes)) if name in shapes]
    return {name: parse_pattern(name, shapes[name]) for name in order}


def _check_fit(role: str, function: Any, tensors: list[str], attrs: list[str]) -> None:
    count = convention.positional_count(function, tensors)
    why = f"does not fit shapes= and attrs=, which give it ({', '.join([*tensors, *attrs])})"
    convention.check_call(role, function, count, [*tensors[count:], *attrs], why)
