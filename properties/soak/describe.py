"""A history in words, and as a stand-alone script."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from opfuzz.bench import Bench
from opfuzz.case import Case
from opfuzz.findings.failure import Failure
from opfuzz.repro.scripts import array_literal, assertion, program
from opfuzz.strategies.edits import edited
from opfuzz.strategies.histories import History

_MOST_SHOWN = 4

_STEPS = """
CALLS = [
{calls}]
ORDER = {order}

def step(number):
    global ATTRS
    arrays, ATTRS = CALLS[ORDER[(number - 1) % len(ORDER)]]
    return outputs(call([tensor(values) for values in arrays]))
"""

_LEAK = """
import gc, psutil

def level():
    gc.collect()
    return psutil.Process().{gauge}

for number in range(1, 1001):
    step(number)
    if number == 200:
        before = level()
assert level() - before < {most}, "it grew from %d to %d" % (before, level())
"""
_GAUGES = {
    "host memory": "memory_info().vms",
    "threads": "num_threads()",
    "file descriptors": "num_fds()",
}


def render(case: Case) -> Iterator[str]:
    history = History.of(case.plan)
    order = ", ".join(map(str, history.order[:12])) + ", ..." * (len(history.order) > 12)
    passes = "forward, backward and Adam" if history.trains else "forward only"
    if len(history.calls) == 1 and not history.calls[0]:
        yield f"steps: {history.steps} of this call, {passes}"
        return
    yield f"steps: {history.steps}, {passes}, with the calls {order}"
    for index, edits in enumerate(history.calls[:_MOST_SHOWN]):
        call = edited(case, edits)
        parts = [f"{name}{list(values.shape)}" for name, values in call.tensors.items()]
        parts += [f"{k}={v!r}" for k, v in call.attrs.items() if v != case.attrs[k]]
        parts += ["with the values moved"] * any("roll" in edit for edit in edits)
        yield f"call {index}: {', '.join(parts)}"


def soak_script(bench: Bench, case: Case, failure: Failure) -> str | None:
    history, facts = History.of(case.plan), failure.facts
    # A script would need opfuzz for these: its optimiser, its counters, or its graphs.
    if history.trains or failure.kind == "retracing" or not bench.target.source:
        return None
    calls = "".join(
        f"    ([{', '.join(map(array_literal, call.tensors.values()))}], {dict(call.attrs)!r}),\n"
        for call in (bench.op.changed(case, partial(edited, edits=e)) for e in history.calls)
    )
    body = _STEPS.format(calls=calls, order=list(history.order))
    last, position = facts.get("step", 1), failure.output_position
    if failure.kind == "leak":
        if facts["resource"] not in _GAUGES:
            return None
        body += _LEAK.format(gauge=_GAUGES[facts["resource"]], most=facts["per_step"] * 400)
    elif facts.get("sometimes"):
        check = assertion(failure).strip().replace("\n", "\n        ")
        body += f"""
for number in range(1, {history.steps * facts["tries"] * len(history.calls) + 1}):
    got = step(number)[{position}]
    if ORDER[(number - 1) % len(ORDER)] == {history.call_at(last)}:
        {check}
"""
    else:
        body += f"\nfor number in range(1, {last + 1}):\n    got = step(number)[{position}]\n"
        body += assertion(failure)
    return program(bench, failure, body, _=replace(case, tensors={}, layouts={}))
