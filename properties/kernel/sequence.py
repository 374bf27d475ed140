"""sequence: a call that is right alone is right after another call, and leaves that one right."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from opfuzz.bench import Bench
from opfuzz.case import ABSENT, EARLIER, Case, PlanKey
from opfuzz.core.dtypes import Array
from opfuzz.core.errors import Unsupported, require
from opfuzz.findings.failure import STALE, Failure, TargetFailed
from opfuzz.findings.render import describe_case
from opfuzz.properties.base import Property
from opfuzz.properties.compare import judge, judge_gradients, output_name
from opfuzz.properties.declared import differentiable_tensors
from opfuzz.properties.kernel import sequence_calls as routines
from opfuzz.properties.kernel.gradient import cotangents_for
from opfuzz.properties.kernel.layout import why_contiguous_only, with_drawn_layouts
from opfuzz.properties.kernel.sequence_script import sequence_script
from opfuzz.properties.mismatch import difference
from opfuzz.properties.schedule import Schedule
from opfuzz.references.expected import AnyOf
from opfuzz.strategies.values import Generator
from opfuzz.target import CONFIGURATION

_REFILLS, _TRAINING = PlanKey("refills", False), PlanKey("training", False)
_WRONG_ALONE = "one of the calls is wrong alone, which is for parity or gradient to report"
_PASSED, _LEFT = "sequences:right", "sequences:wrong alone"
# Each such case costs fresh workers, and says nothing about sequences.
_MOST_LEFT = 4
_ROLES = ("earlier", "later")


def earlier_calls_do_not_matter(bench: Bench, case: Case) -> list[Failure]:
    calls = _TwoCalls(bench, case)
    failure = calls.in_a_row()
    if failure and failure.kind not in ("changed-output", "hang"):
        bench.worker.stop()  # what other cases left behind is no part of this one
        failure = calls.in_a_row()
    if failure is None:
        bench.count(_PASSED)
        return []
    if failure.kind == "changed-output":
        return [failure]
    role = failure.facts.get("call")
    if any(map(calls.fails_alone, [_ROLES.index(role)] if role else (1, 0))):
        bench.count(_LEFT, _MOST_LEFT if failure.kind == "hang" else 1)
        raise Unsupported(_WRONG_ALONE)
    if failure.kind == "hang":
        return [failure]
    where = f"in the {role} call, " if role else ""
    why = "each call is right alone, so" if not role else "that call is right alone, so"
    message = f"{where}{failure.message}\n{why} the kernel keeps something from call to call"
    facts = failure.facts | {"rule": failure.kind}
    return [replace(failure, kind=STALE, message=message, symptom="", facts=facts)]


class _TwoCalls:
    def __init__(self, bench: Bench, case: Case) -> None:
        earlier = EARLIER.of(case)
        require(isinstance(earlier, Case), "its plan has no earlier call")
        assert earlier is not None
        require(ABSENT.of(earlier) == ABSENT.of(case), "both calls must have the same tensors")
        earlier = replace(earlier, threads=case.threads)
        self._bench, self._refills = bench, _REFILLS.of(case) and bench.target.strided
        self.calls = CONFIGURATION.set(earlier, CONFIGURATION.of(case)), EARLIER.set(case, None)
        self._expected = [bench.expect(call) for call in self.calls]
        first = self._expected[0]
        self.outputs = len(first.example if isinstance(first, AnyOf) else first)
        self.names: list[str] = []
        self.cotangents: list[list[Array]] = [[], []]
        if _TRAINING.of(case):
            self.names = differentiable_tensors(bench, case)
            self.cotangents = list(map(cotangents_for, self.calls, self._expected))
            require(_have_same_dtypes(earlier, case), "calls in one network have the same dtypes")
            if not (self.names and all(self.cotangents)):
                raise Unsupported("the call has no float input or output")

    @property
    def refilled(self) -> list[int]:
        """The positions at which the later call gets the earlier one's tensor."""
        names = _alike(*self.calls) if self._refills else []
        return [at for at, name in enumerate(self.calls[1].tensors) if name in names]

    def in_a_row(self) -> Failure | None:
        try:
            seen = self._run()
        except TargetFailed as failed:
            return failed.failure
        for index, (now, then) in enumerate(
            zip(seen.get("outputs_later", ()), seen["calls"][0]["outputs"], strict=False)
        ):
            name = output_name(index)
            if changed := difference("changed-output", name, now, then, "before the later call"):
                return changed
        for index, role in enumerate(_ROLES):
            for wrong in self._judge(index, seen["calls"][index]):
                return replace(wrong, facts=wrong.facts | {"call": role})
        return None

    def fails_alone(self, index: int) -> bool:
        self._bench.worker.stop()
        step: dict[str, Any] = {"case": self.calls[index], "names": self.names}
        try:
            seen = self._bench.call(routines.one_call, **step, cotangents=self.cotangents[index])
        except TargetFailed:
            return True
        return bool(self._judge(index, seen))

    def _run(self) -> Any:
        calls: dict[str, Any] = {"earlier": self.calls[0], "case": self.calls[1]}
        if not (self.refilled or self.names):
            return self._bench.call(routines.with_new_tensors, **calls)
        calls |= {"names": self.names, "cotangents": self.cotangents}
        if self.refilled:
            return self._bench.call(routines.with_same_tensors, **calls, positions=self.refilled)
        return self._bench.call(routines.with_one_backward_pass, **calls, outputs=self.outputs)

    def _judge(self, index: int, seen: Mapping[str, Sequence[Array]]) -> list[Failure]:
        bench, outputs = self._bench, seen["outputs"]
        if (wrong := judge(bench, outputs, self._expected[index])) or not self.names:
            return wrong
        right = bench.expect_gradients(self.calls[index], self.cotangents[index], self.names)
        gradients = dict(zip(self.names, seen["gradients"], strict=True))
        return judge_gradients(bench, outputs, gradients, right)


def _alike(earlier: Case, case: Case) -> list[str]:
    return [
        name
        for name, values in case.tensors.items()
        if name in earlier.tensors
        and (values.shape, values.dtype)
        == (earlier.tensors[name].shape, earlier.tensors[name].dtype)
        and name not in {*case.layouts, *earlier.layouts}
    ]


def _have_same_dtypes(*calls: Case) -> bool:
    return len({tuple(values.dtype for values in call.tensors.values()) for call in calls}) == 1


def _prepare(bench: Bench, case: Case, rng: Generator) -> Case | None:
    if bench.counts[_LEFT] >= max(_MOST_LEFT, bench.counts[_PASSED] // 4):
        raise Unsupported(_WRONG_ALONE)
    if (
        differentiable_tensors(bench, case)
        and _have_same_dtypes(*case.calls)
        and rng.random() < 0.5
    ):
        case = _TRAINING.set(case, True)
    if not why_contiguous_only(bench.op, bench.target) and rng.random() < 0.1:
        case = with_drawn_layouts(bench, case, rng) or case
    # Only a framework that takes views as they are has tensors that can be written to.
    return _REFILLS.set(case, bench.target.strided and bool(rng.random() < 0.5))


def _smaller(case: Case) -> Iterator[Case]:
    if _TRAINING.of(case):
        yield _TRAINING.set(case, False)
    if not (earlier := EARLIER.of(case)):
        return
    # What then still differs between the calls is what the kernel fails to notice.
    for name in _alike(earlier, case):
        yield EARLIER.set(case, earlier.with_tensors(**{name: case.tensors[name]}))
    yield EARLIER.set(case, replace(earlier, attrs=case.attrs))


def _render(case: Case) -> list[str]:
    if not (earlier := EARLIER.of(case)):
        return []
    own = describe_case(case)
    others = [f"  {line}" for line in describe_case(earlier) if line not in own]
    lines = [f"after a call that {'differs in' if others else 'is the same'}", *others]
    if refilled := _REFILLS.of(case) and _alike(earlier, case):
        lines.append(f"both get the same objects for {', '.join(refilled)}, overwritten in between")
    if _TRAINING.of(case):
        order = "each has its backward pass" if refilled else "both come before the backward passes"
        lines.append(f"{order}, with eighths from -2 to 2 as the gradient of the output")
    return lines


def _script(bench: Bench, case: Case, failure: Failure) -> str | None:
    calls = _TwoCalls(bench, case)
    return sequence_script(
        bench, failure, calls.calls, calls.refilled, calls.names, calls.cotangents, calls.outputs
    )


PROPERTIES = [
    Property(
        name="sequence",
        check=earlier_calls_do_not_matter,
        # The libraries keep nothing by a tensor's identity, and parity's thousands of calls in one
        # worker already meet their caches by shape.
        applies=lambda op, target: target.is_own,
        after_earlier_call=True,
        prepare=_prepare,
        smaller=_smaller,
        render=_render,
        script=_script,
        schedule=Schedule(share=0.6, delay=0.5),
        tame=True,
        value_sets=3,
        cost=4,
    )
]
