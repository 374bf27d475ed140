"""memory: a call touches nothing outside its tensors, and writes all of its output."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from opfuzz.bench import Bench
from opfuzz.case import Case, PlanKey
from opfuzz.core.dtypes import Array, identical
from opfuzz.core.errors import Unsupported
from opfuzz.core.layout import INT32_RANGE
from opfuzz.findings.failure import VALUE_KINDS, Facts, Failure, TargetFailed, gist
from opfuzz.op import Op
from opfuzz.properties.base import Property
from opfuzz.properties.compare import judge, judge_gradients
from opfuzz.properties.declared import differentiable_tensors
from opfuzz.properties.kernel import far_rows
from opfuzz.properties.kernel.gradient import cotangents_for
from opfuzz.properties.kernel.guarded_calls import guarded_call, spread, spread_call
from opfuzz.properties.kernel.layout import why_contiguous_only, with_drawn_layouts
from opfuzz.properties.kernel.memory_scripts import SPREAD, guarded_script, spread_script
from opfuzz.references.expected import Expected
from opfuzz.strategies.values import Generator, choose
from opfuzz.target import COTANGENTS, Target
from opfuzz.worker.calls import backward
from opfuzz.worker.guards import AROUND_ALLOCATIONS, INSIDE_ALLOCATIONS, POISONS

# With fewer rows the stride itself would need 64 bits; each further row touches a page.
_SPREAD_ROWS = range(3, 65)
_POISON, _BACKWARD = PlanKey("poison", "nan"), PlanKey("backward", False)


def call_keeps_to_its_tensors(bench: Bench, case: Case) -> list[Failure]:
    expected = bench.expect(case)
    if SPREAD.of(case):
        return _far_rows_are_reached(bench, case, expected)
    if far_rows.FAR.of(case):
        return far_rows.indices_reach_them(bench, case, expected)
    call = _GuardedCall(bench, case, expected)
    try:
        seen = call.run()
    except TargetFailed as failed:
        if failed.failure.kind != "raised":
            raise
        return [call.explain_exception(failed.failure)]
    failures = [_stray_write(write) for write in seen["writes"]]
    wrong = call.wrong_values(seen["results"])
    return failures + [found for w in wrong if (found := call.blame_poison(w, seen["results"]))]


class _GuardedCall:
    def __init__(self, bench: Bench, case: Case, expected: Expected) -> None:
        self._bench, self._case, self._expected = bench, case, expected
        self.poison = _POISON.of(case) if _POISON.of(case) in POISONS else POISONS[0]
        wanted = _BACKWARD.of(case) and differentiable_tensors(bench, case)
        self.cotangents = cotangents_for(case, expected) if wanted else []
        self.names = differentiable_tensors(bench, case) if self.cotangents else []

    def run(self, regions: Sequence[str] | None = None) -> Any:
        """`regions` are poisoned and the others hold zeros; None poisons all."""
        return self._bench.call(
            guarded_call,
            case=self._case,
            poison=self.poison,
            regions=regions,
            names=self.names,
            cotangents=self.cotangents,
        )

    def wrong_values(self, results: dict[str, Array]) -> list[Failure]:
        bench = self._bench
        outputs = [values for name, values in results.items() if name.startswith("out")]
        wrong = judge(bench, outputs, self._expected)
        if self.names and not wrong:
            right = bench.expect_gradients(self._case, self.cotangents, self.names)
            gradients = {name: results.get(f"grad_{name}") for name in self.names}
            wrong = judge_gradients(bench, outputs, gradients, right)
        return [failure for failure in wrong if failure.kind in VALUE_KINDS]

    def blame_poison(self, wrong: Failure, poisoned: dict[str, Array]) -> Failure | None:
        """A wrong value is this property's only if it changes with the poison, and only with it."""
        output, index = wrong.facts["output"], tuple(wrong.facts.get("index", ()))

        def same(a: Array, b: Array) -> bool:
            return a.shape == b.shape and bool(identical(a[index], b[index]).all())

        def result(regions: Sequence[str]) -> Array:
            return np.asarray(self.run(regions)["results"][output])

        clean = result([])
        if same(clean, poisoned[output]):
            return None
        regions = (*self._case.tensors, COTANGENTS, AROUND_ALLOCATIONS, INSIDE_ALLOCATIONS)
        region = next((name for name in regions if not same(result([name]), clean)), None)
        if region is None or not same(result([]), clean):
            return None
        if region == INSIDE_ALLOCATIONS:
            kind, source = "unwritten-output", "memory that was allocated and never written"
        else:
            around = "a tensor that it allocated" if region == AROUND_ALLOCATIONS else region
            kind, source = "read-out-of-bounds", f"the poison outside {around}"
        return replace(
            wrong,
            kind=kind,
            message=f"{wrong.message}\nit comes from {source}",
            symptom=f"{output} {region}",
            facts={**wrong.facts, "region": region},
        )

    def explain_exception(self, raised: Failure) -> Failure:
        try:
            self.run([])
        except TargetFailed:
            # This raises, in turn, if the guards have nothing to do with it.
            if self.names:
                self._bench.call(
                    backward,
                    case=self._case,
                    names=self.names,
                    cotangents=self.cotangents,
                    layout="",
                )
            else:
                self._bench.run(self._case)
            raise Unsupported("the kernel does not run on guarded memory") from None
        message = f"it raises only when unowned or unwritten memory holds poison\n{raised.message}"
        return replace(raised, kind="read-out-of-bounds", message=message)


def _stray_write(write: Facts) -> Failure:
    name, offset, span = write["tensor"], write["offset"], write["span"]
    if offset < 0:
        place = f"before the start of {name}"
    elif offset < span:
        place = f"in a gap between the elements of {name}"
    else:
        place = f"past the end of {name}, whose last element is at {span - 1}"
    more = f"; {write['places']} places changed" if write["places"] > 1 else ""
    message = f"wrote {write['value']:.6g} at offset {offset}, {place}{more}"
    return Failure(
        "write-out-of-bounds", message, name if name.isidentifier() else gist(name), write
    )


def _far_rows_are_reached(bench: Bench, case: Case, expected: Expected) -> list[Failure]:
    name, axis = SPREAD.of(case)
    if why_contiguous_only(bench.op, bench.target) or (name, axis) not in _spreadable(case):
        raise Unsupported("the tensor cannot be spread over 2^31 elements")

    def failures(reach: int) -> list[Failure]:
        return judge(
            bench, bench.call(spread_call, case=case, name=name, axis=axis, reach=reach), expected
        )

    if failures(0):
        raise Unsupported("the call is wrong with ordinary strides too")
    return [
        replace(failure, kind="offset-overflow", symptom=name)
        for failure in failures(INT32_RANGE)[:1]
    ]


def _spreadable(case: Case) -> list[tuple[str, int]]:
    return [
        (name, axis)
        for name, values in case.tensors.items()
        for axis, side in enumerate(values.shape)
        if side in _SPREAD_ROWS and values.size
    ]


def _prepare(bench: Bench, case: Case, rng: Generator) -> Case | None:
    strided = not why_contiguous_only(bench.op, bench.target)
    if bench.settings.huge_offsets and (far := far_rows.drawn(bench, case, rng)):
        return far
    if strided and bench.settings.huge_offsets and rng.random() < 0.25 and _spreadable(case):
        return SPREAD.set(case, list(choose(rng, _spreadable(case))))
    if strided and rng.random() < 0.3:
        case = with_drawn_layouts(bench, case, rng) or case
    # A built-in backward pass allocates in C++, where there are no guards.
    guardable = bench.target.source and all(np.isfinite(v).all() for v in case.tensors.values())
    if guardable and differentiable_tensors(bench, case) and rng.random() < 0.3:
        case = _BACKWARD.set(case, True)
    return _POISON.set(case, choose(rng, ("nan", *POISONS)))


def _smaller(case: Case) -> Iterator[Case]:
    if _BACKWARD.of(case):
        yield _BACKWARD.set(case, False)
    if _POISON.of(case) != "nan":
        yield _POISON.set(case, "nan")


def _render(case: Case) -> list[str]:
    if far_rows.FAR.of(case):
        return far_rows.render(case)
    if not SPREAD.of(case):
        return ["forward and backward pass"] if _BACKWARD.of(case) else []
    name, axis = SPREAD.of(case)
    strides = spread(case.tensors[name].shape, axis, INT32_RANGE).strides
    return [f"{name} is given strides {strides}, so that its offsets pass 2^31"]


def _script(bench: Bench, case: Case, failure: Failure) -> str | None:
    if SPREAD.of(case):
        return spread_script(bench, case, failure)
    if far_rows.FAR.of(case):
        return far_rows.script(bench, case, failure)
    call = _GuardedCall(bench, case, bench.expect(case))
    return guarded_script(bench, case, failure, call.poison, call.names, call.cotangents)


def _refuses(op: Op, target: Target) -> str | None:
    return None if target.strided else "the framework copies its inputs"


PROPERTIES = [
    Property(
        name="memory",
        check=call_keeps_to_its_tensors,
        refuses=_refuses,
        prepare=_prepare,
        smaller=_smaller,
        render=_render,
        traits=lambda case: [key.name for key in (SPREAD, far_rows.FAR, _BACKWARD) if key.of(case)],
        script=_script,
    )
]
