"""batch: an item's result does not depend on its neighbours, its position or the batch size."""

from dataclasses import replace

import numpy as np

from opfuzz.bench import Bench
from opfuzz.case import Case, PlanKey
from opfuzz.core.dtypes import Array, identical
from opfuzz.core.errors import InvalidCall, Unsupported, require
from opfuzz.findings.failure import Facts, Failure, TargetFailed
from opfuzz.op import KernelOp, Op, no_items
from opfuzz.properties.base import Property
from opfuzz.properties.compare import judge, output_name
from opfuzz.properties.mismatch import mismatches
from opfuzz.properties.schedule import Schedule
from opfuzz.references.expected import AnyOf, Bounded, Expected
from opfuzz.repro.scripts import forward_script, program
from opfuzz.strategies.values import Generator, choose
from opfuzz.target import Target

_REGROUPINGS = {
    "last": "the last item alone",
    "first": "the first item alone",
    "reversed": "the items in reverse order",
    "doubled": "every item twice",
}
_REGROUP, _BITWISE = PlanKey("regroup", "last"), PlanKey("bitwise", False)


def items_are_independent(bench: Bench, case: Case) -> list[Failure]:
    if case.is_large:  # its limits may allow no other size, which is quicker to learn
        bench.kernel_op.check_rules(_regroup(bench, case)[0])
    expected = bench.expect(case)
    regrouped, picks, axis = _regroup(bench, case)
    expected_apart = bench.expect(regrouped)
    together = bench.run(case)
    if wrong := judge(bench, together, expected):
        return wrong
    try:
        apart = bench.run(regrouped)
    except TargetFailed as failed:
        # Known bugs and scripts must be about the call that failed.
        facts: Facts = {**failed.failure.facts, "regrouped": True}
        return [replace(failed.failure, facts=facts, call=regrouped)]
    if (wrong := judge(bench, apart, expected_apart)) and bench.target.is_own:
        bench.worker.stop()  # what only the first call made wrong is for `sequence`
        wrong = judge(bench, apart := bench.run(regrouped), expected_apart)
    if not wrong and _BITWISE.of(case):
        if not _separable(expected, expected_apart, picks, axis):
            raise Unsupported("the reference itself mixes the items")
        for index, (got, whole) in enumerate(zip(apart, together, strict=True)):
            wrong += _bit_differences(got, whole.take(picks, axis), output_name(index))
    how = _REGROUPINGS[_REGROUP.of(case)]
    return [
        replace(
            f,
            message=f"with {how}, {f.message}",
            facts={**f.facts, "regrouped": True},
            call=regrouped,
        )
        for f in wrong
    ]


def _bit_differences(got: Array, expected: Array, name: str) -> list[Failure]:
    got, expected = got.astype(np.float64), expected.astype(np.float64)
    found = mismatches(~identical(got, expected), got, expected, np.zeros(got.shape), name)
    return [replace(failure, kind="batch-dependent") for failure in found[:1]]


def _separable(whole: Expected, part: Expected, picks: list[int], axis: int) -> bool:
    """A user's op has items only by the look of its shapes; its reference has the last word."""
    if isinstance(whole, AnyOf) or isinstance(part, AnyOf):
        return True
    return all(
        -a.ball.ndim <= axis < a.ball.ndim
        and max(picks) < a.ball.shape[axis]
        and (picked := a.ball.mid.take(picks, axis)).shape == b.ball.shape
        and np.allclose(picked, b.ball.mid, rtol=1e-6, atol=1e-9, equal_nan=True)
        for a, b in zip(whole, part, strict=True)
        if isinstance(a, Bounded) and isinstance(b, Bounded)
    )


def _regroup(bench: Bench, case: Case) -> tuple[Case, list[int], int]:
    """The other call, which of the original items it holds, and their axis in the outputs."""
    require(_REGROUP.of(case) in [*_REGROUPINGS], "its plan names no regrouping")
    items = bench.kernel_op.items(drawn := bench.op.drawn(case))
    if items is None or (count := items.count(drawn)) == 0:
        raise Unsupported("the call has no separate items")
    picks = {
        "last": [count - 1],
        "first": [0],
        "reversed": list(reversed(range(count))),
        "doubled": list(range(count)) * 2,
    }[_REGROUP.of(case)]
    regrouped, rows = items.picked(drawn, picks)
    if not rows:
        raise Unsupported("the items that were picked are empty")
    regrouped, axis = bench.op.prepared(regrouped), items.output_axis
    if items.offsets and _BITWISE.of(case):  # an output may have one place for each run
        rows = (
            rows if _separable(bench.expect(case), bench.expect(regrouped), rows, axis) else picks
        )
    return regrouped, rows, axis


def _prepare(bench: Bench, case: Case, rng: Generator) -> Case | None:
    if bench.kernel_op.items(bench.op.drawn(case)) is None:
        return None
    # Each new batch size costs a compiled target a compilation.
    options = ("last", "first", "reversed") if bench.target.slow else tuple(_REGROUPINGS)
    case = _REGROUP.set(case, choose(rng, options))
    if _REGROUP.of(case) == "doubled":
        try:
            bench.kernel_op.check_rules(_regroup(bench, case)[0])
        except InvalidCall:  # it passes a limit, or repeats what must be distinct
            case = _REGROUP.set(case, "reversed")
    return _BITWISE.set(case, bench.settings.bitwise_batch)


def _script(bench: Bench, case: Case, failure: Failure) -> str | None:
    if not failure.facts.get("regrouped"):
        return forward_script(bench, case, failure)
    regrouped, picks, axis = _regroup(bench, case)
    if failure.kind != "batch-dependent":
        return forward_script(bench, regrouped, failure)
    body = f"""
for whole, part in zip(outputs(call(inputs)), outputs(call(regrouped))):
    np.testing.assert_array_equal(part, whole.take({picks}, {axis}))
"""
    return program(bench, failure, body, inputs=case, regrouped=regrouped)


def _refuses(op: Op, target: Target) -> str | None:
    has_items = isinstance(op, KernelOp) and op.items is not no_items
    return None if has_items else "the op has no separate items"


PROPERTIES = [
    Property(
        name="batch",
        check=items_are_independent,
        schedule=Schedule(share=0.6),
        refuses=_refuses,
        prepare=_prepare,
        script=_script,
    )
]
