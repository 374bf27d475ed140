"""gradient: the backward pass agrees with the derivative of the reference."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from opfuzz.bench import Bench
from opfuzz.case import Case, PlanKey
from opfuzz.core.dtypes import Array, Shape, cast, is_float
from opfuzz.core.errors import Unsupported
from opfuzz.core.large import LARGE, kept, pooled
from opfuzz.findings.failure import Failure, TargetFailed
from opfuzz.op import KernelOp, Op
from opfuzz.properties.base import Property
from opfuzz.properties.compare import judge, judge_gradients
from opfuzz.properties.declared import differentiable_tensors
from opfuzz.properties.kernel.layout import why_contiguous_only, with_drawn_layouts
from opfuzz.properties.kernel.overwrites import (
    COTANGENT_LAYOUT,
    OVERWRITE_KINDS,
    overwrite_script,
    training_step,
)
from opfuzz.properties.large import judge_large
from opfuzz.properties.schedule import Schedule
from opfuzz.references.expected import AnyOf, Bounded, differentiable_outputs
from opfuzz.repro.scripts import forward_script, gradient_script
from opfuzz.strategies.values import Generator, choose
from opfuzz.target import Target

_PATTERN = PlanKey("cotangent", 1)


def gradients_match_reference(bench: Bench, case: Case) -> list[Failure]:
    if case.is_large and (found := _large_gradients(bench, case)) is not None:
        return found
    expected = bench.expect(case)
    names, cotangents = differentiable_tensors(bench, case), cotangents_for(case, expected)
    if not names or not cotangents:
        raise Unsupported("the call has no float input or output")
    try:
        got, overwrites = training_step(bench, case, cotangents)
    except TargetFailed as failed:
        # A wrong output may be why the backward pass refused its cotangent.
        if failed.failure.kind == "raised" and (wrong := judge(bench, bench.run(case), expected)):
            return wrong
        raise
    if wrong := judge(bench, got["outputs"], expected):
        return wrong + overwrites
    wanted = bench.expect_gradients(case, cotangents, names)
    gradients = dict(zip(names, got["gradients"], strict=True))
    return judge_gradients(bench, got["outputs"], gradients, wanted) + overwrites


def _large_gradients(bench: Bench, case: Case) -> list[Failure] | None:
    if not (outputs := bench.compare_large(case)):
        return None
    if wrong := judge_large(bench, outputs):
        return wrong
    names = differentiable_tensors(bench, case)
    cotangents = _cotangents(case, [(form.shape, form.dtypes[0]) for form in outputs.expected])
    if not names or not cotangents:
        return None
    seen = bench.compare_large(case, names, cotangents, COTANGENT_LAYOUT.of(case))
    return judge_large(bench, seen, names) if seen else None


def cotangent(shape: Shape, dtype: str, pattern: int, broadcast: bool = False) -> Array:
    """Ones for pattern 0; otherwise eighths from -2 to 2. Case files rely on this formula."""
    if broadcast and shape:
        return kept(np.broadcast_to(cotangent((1, *shape[1:]), dtype, pattern), shape))
    if math.prod(shape) > LARGE:
        return pooled(shape, lambda small: cotangent(small, dtype, pattern))
    place = np.arange(1, math.prod(shape) + 1, dtype=np.int64) + 97 * pattern
    values = ((place * place % 1_000_003 * 31 + place * 7) % 33 - 16) / 8
    return cast(values if pattern else np.ones(place.shape), dtype).reshape(shape)


def cotangents_for(case: Case, expected: Sequence[Bounded | Array] | AnyOf) -> list[Array]:
    forms = [
        (output.ball.shape, output.dtype) if isinstance(output, Bounded) else ((), "")
        for output in differentiable_outputs(expected)
    ]
    return _cotangents(case, forms)


def _cotangents(case: Case, forms: Sequence[tuple[Sequence[int], str]]) -> list[Array]:
    pattern = _PATTERN.of(case)
    broadcast = COTANGENT_LAYOUT.of(case) == "broadcast"
    return [
        cotangent(tuple(shape), dtype, pattern + index * bool(pattern), broadcast)
        for index, (shape, dtype) in enumerate(forms)
        if is_float(dtype)
    ]


def _prepare(bench: Bench, case: Case, rng: Generator) -> Case | None:
    if not differentiable_tensors(bench, case):
        return None
    case = _PATTERN.set(case, choose(rng, (0, 1, 2, 3)))
    if why_contiguous_only(bench.op, bench.target):
        return case
    # A compiled target would compile anew for each layout.
    if rng.random() < 1 / bench.target.value_sets and not bench.target.slow:
        if rng.random() < 0.5:
            return with_drawn_layouts(bench, case, rng)
        # `out.sum().backward()` sends a broadcast cotangent, and `out.T` a transposed one.
        return COTANGENT_LAYOUT.set(case, choose(rng, ("broadcast", "transposed", "sliced")))
    return case


def _smaller(case: Case) -> Iterator[Case]:
    if COTANGENT_LAYOUT.of(case):
        yield COTANGENT_LAYOUT.set(case, "")
    if _PATTERN.of(case):
        yield _PATTERN.set(case, 0)


def _render(case: Case) -> list[str]:
    values = "eighths from -2 to 2" if _PATTERN.of(case) else "all 1"
    layout = COTANGENT_LAYOUT.of(case)
    return [f"gradient of the output: {values}" + (f", {layout} along axis 0" if layout else "")]


def training_script(bench: Bench, case: Case, failure: Failure) -> str | None:
    if failure.kind in OVERWRITE_KINDS:
        return overwrite_script(bench, case, failure, cotangents_for(case, bench.expect(case)))
    if failure.facts.get("output", "").startswith("out"):
        return forward_script(bench, case, failure)
    cotangents = cotangents_for(case, bench.expect(case))
    layout = COTANGENT_LAYOUT.of(case)
    return gradient_script(
        bench, case, failure, differentiable_tensors(bench, case), cotangents, layout
    )


def _refuses(op: Op, target: Target) -> str | None:
    if not (isinstance(op, KernelOp) and op.differentiable):
        return "the op has no gradient"
    if not target.differentiates or not target.bindings[op.name].differentiable:
        own = "the kernel does not say differentiable=True"
        return own if target.is_kernel else "the target has no backward pass for the op"
    return None


PROPERTIES = [
    Property(
        name="gradient",
        check=gradients_match_reference,
        backward=True,
        schedule=Schedule(share=2),
        refuses=_refuses,
        prepare=_prepare,
        smaller=_smaller,
        render=_render,
        traits=lambda case: ["strided cotangent"] if COTANGENT_LAYOUT.of(case) else [],
        script=training_script,
        production_size=True,
        tame=True,
        hundreds=True,
    )
]
