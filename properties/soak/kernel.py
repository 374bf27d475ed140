"""soak, for a kernel: hundreds of steps in one worker stay right, and use no more as they go."""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from opfuzz.bench import Bench
from opfuzz.case import Case
from opfuzz.core.errors import BadReference, InvalidCall, Unsupported
from opfuzz.findings.failure import STALLS, Facts, Failure, TargetFailed
from opfuzz.properties.base import Property
from opfuzz.properties.declared import differentiable_tensors
from opfuzz.properties.schedule import Schedule
from opfuzz.properties.soak import in_worker as soak
from opfuzz.properties.soak.describe import render, soak_script
from opfuzz.properties.soak.levels import Levels
from opfuzz.properties.soak.run import Run, StepFailed
from opfuzz.properties.soak.steps import Step, Steps
from opfuzz.strategies.edits import Edit, draw_edits, edited
from opfuzz.strategies.histories import STEPS, History, draw_order
from opfuzz.strategies.values import Generator, choose

_MOST_ELEMENTS = 10_000
_SORTS = ("trade", "resize", "roll", "resize", "attr", "resize", "trade", "resize")
_LEAK_WINDOW = 250
_MOST_SECONDS = 120


def long_run_stays_right(bench: Bench, case: Case) -> list[Failure]:
    history = History.of(case.plan)
    plain = replace(case, plan={k: v for k, v in case.plan.items() if k not in history.as_plan()})
    calls = {
        call: bench.op.changed(plain, partial(edited, edits=history.calls[call]))
        for call in set(history.order)
    }
    steps, skipped = Steps(bench, history.trains), set[int]()
    for call in calls.values():
        steps.of(call)  # an invalid one is refused before any work
    start = partial(Run, bench, history, calls, steps, skipped)
    try:
        while len(skipped) < len(calls):
            try:
                run = start()
                Levels(bench, _within_reason(bench, run.advance), _LEAK_WINDOW).run(history.steps)
            except StepFailed as failed:
                if not (alone := _failures_alone(bench, failed.step)):
                    call = replace(failed.step.case, plan=case.plan)
                    return [replace(_characterised(failed, start, history), call=call)]
                if bench.target.source and failed.step is steps.of(plain):
                    return alone
                # It needs no history, so it is for parity or gradient to find.
                skipped.add(history.call_at(failed.number))
                bench.count("soak:calls left out")
            else:
                bench.count("soak:training steps" if history.trains else "soak:steps", run.done)
                return []
    finally:
        bench.worker.stop()  # other cells must not inherit what the run left behind
    raise Unsupported("every call fails by itself, which is for parity or gradient to report")


def _within_reason(bench: Bench, advance: Callable[[], None]) -> Callable[[], None]:
    """A built-in op that compiles on every call would keep a night's job for itself."""
    end = math.inf if bench.target.source else time.monotonic() + _MOST_SECONDS

    def step() -> None:
        if time.monotonic() > end:
            raise Unsupported("its steps are too slow for a run of hundreds")
        advance()

    return step


def _failures_alone(bench: Bench, step: Step) -> list[Failure]:
    """As the first call of a worker, twice over, so that it is no chance."""
    for _ in range(2):
        bench.worker.stop()
        try:
            failures = step.wrong(bench.call(soak.passes, **step.arguments))
        except TargetFailed as failed:
            failures = [failed.failure]
        if not failures or failures[0].kind in STALLS:
            break
    return failures


def _characterised(first: StepFailed, start: Callable[[], Run], history: History) -> Failure:
    """Run the history again, to tell a failure that follows from it from one of chance."""
    failure, number = first.failure, first.number
    facts: Facts = {**failure.facts, "step": number}
    message, symptom = f"at step {number}: {failure.message}", f"{failure.symptom} in a run"
    if number > history.steps:  # in the steps that were added to look for a leak
        symptom += " that went on"
    if failure.kind in STALLS:
        return replace(failure, message=message, symptom=symptom, facts=facts)
    run = start()
    again = run.failures_until(max(history.steps, number, STEPS), most=STEPS)
    count, total = len(again), run.done
    if again and again[0].number == number:
        third = start().failures_until(number, most=1)
        if third and third[0].number == number:
            if count > 1:
                message += f"\nwhen the run goes on, it fails at a rate of {count} in {total} steps"
            facts["rate"] = [count, total]
            return replace(failure, message=message, symptom=symptom, facts=facts)
    count, total = count + 1, total + number
    message += (
        f"\ncomes only sometimes, at a rate of {count} in {total} steps ({count / total:.1%})"
    )
    tries = min(math.ceil(7 * total / count / history.steps), 20)
    facts |= {"rate": [count, total], "sometimes": True, "tries": tries}
    return replace(failure, message=message, symptom=f"{symptom} sometimes", facts=facts)


def _guided(case: Case, failure: Failure) -> Iterator[Case]:
    history, step = History.of(case.plan), failure.facts.get("step")
    if step is None:  # a leak, or a call that fails by itself
        lengths = (steps for steps in (1, 4, 16, 64) if steps < history.steps)
        simpler = [*history.plainer(history.call_at(1))]
        simpler += [replace(history, steps=steps) for steps in lengths]
    elif failure.facts.get("sometimes") or step > history.steps:  # it would fail only by luck
        simpler = [*history.plainer(history.call_at(step))]
    else:
        simpler = [*history.shorter(step)]
    return (case.with_plan(**other.as_plan()) for other in simpler)


def _prepare(bench: Bench, case: Case, rng: Generator) -> Case | None:
    if case.elements > _MOST_ELEMENTS or not all(values.size for values in case.tensors.values()):
        return None
    bench.admit(case)
    trains = bool(differentiable_tensors(bench, case)) and rng.random() < 0.6
    # A target's value_sets grows with what a new shape costs it.
    most = max(160 // bench.target.value_sets, 4)
    wanted = min(choose(rng, (8, 12) if trains else (8, 16, 40)), most)
    found: dict[object, list[Edit]] = {_fingerprint(case): []}
    sides = [s for s in bench.op.sides(case) if s and set(s) <= set(case.tensors)]
    # An op whose reference cannot tell a bad shape or attribute must not get one.
    allowed = {"attr": bench.op.simplifies_attrs, "roll": True}
    for sort in [sort for sort in _SORTS if allowed.get(sort, bench.op.crops)] * 5:
        for _ in range(6 if len(found) < wanted else 0):
            edits = draw_edits(case, sides, sort, rng)
            try:
                other = bench.op.changed(case, partial(edited, edits=edits))
                if _fingerprint(other) in found or other.elements > 2 * case.elements + 4000:
                    continue
                bench.expect(other)
            except (InvalidCall, Unsupported, BadReference):
                continue
            found[_fingerprint(other)] = edits
            break
    history = History(list(found.values()), draw_order(len(found), rng), STEPS, trains)
    return case.with_plan(**history.as_plan())


def _fingerprint(case: Case) -> object:
    return repr(case.attrs), *((v.shape, hash(v.tobytes())) for v in case.tensors.values())


def summary(counts: dict[str, int]) -> Iterator[str]:
    forward, trained = counts.get("soak:steps", 0), counts.get("soak:training steps", 0)
    if forward or trained:
        yield f"{forward + trained:,} steps passed, {trained:,} of them with a backward pass"
    if left_out := counts.get("soak:calls left out"):
        yield f"{left_out} calls fail by themselves and were left out; run parity and gradient"


PROPERTIES = [
    Property(
        name="soak",
        check=long_run_stays_right,
        runs_workloads=True,
        schedule=Schedule(delay=4),
        prepare=_prepare,
        guided=_guided,
        render=render,
        script=soak_script,
        summary=summary,
        tame=True,
        slow=True,
        value_sets=1,
        cost=30,
    )
]
