"""The first thing that is wrong with the calls of a graph."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from opfuzz.case import Case
from opfuzz.core.dtypes import Array, dtype_name
from opfuzz.core.errors import Unsupported
from opfuzz.core.tallies import Remark
from opfuzz.findings.failure import VALUE_KINDS, Failure, TargetFailed, gist
from opfuzz.properties.compare import judge_tensor
from opfuzz.properties.graph.runs import Expectation, Runs
from opfuzz.properties.mismatch import difference
from opfuzz.references import flaws
from opfuzz.references.expected import Bounded
from opfuzz.references.graph.evaluation import LIKE
from opfuzz.references.graph.nodes import nodes_of
from opfuzz.references.graph.values import Value
from opfuzz.targets.graph.backend import UNOPTIMISED

Seen: TypeAlias = Sequence[Mapping[str, Any]]

WRONG_RESULTS = (*VALUE_KINDS, "wrong-shape", "wrong-dtype")


def attempt(runs: Runs, case: Case, without: str = "", peeks: bool = False) -> Seen | Failure:
    """Raises Unsupported for an error that is not the compiler's."""
    try:
        return runs.observe(case, without, peeks)
    except TargetFailed as failed:
        failure = failed.failure
    if failure.kind != "raised":
        return failure
    if without:
        return _with_telling_line(failure)
    if runs.dialect.lacks_when_compiled and runs.says_no_kernel(failure):
        raise Unsupported("the compiler has no kernel for one of its nodes")
    if runs.bench.target.compiler and "does not require grad" in failure.message:
        raise Unsupported("the compiled function has no backward pass")
    if isinstance(attempt(runs, case, UNOPTIMISED), Failure):
        raise Unsupported("the graph raises without the compiler too")
    return _with_telling_line(failure)


def _with_telling_line(failure: Failure) -> Failure:
    """A compiler wraps its errors, so their first words are the same whatever the cause."""
    text, exception = failure.facts["text"], failure.facts["exception"]
    if found := re.search(r"\berror: (.+)", text):
        line = found[1][:400]
        return replace(failure, message=f"{exception}: {line}", symptom=f"{exception} {gist(line)}")
    lines = [line for line in text.splitlines() if line.strip() and not line.endswith("raised:")]
    return replace(failure, symptom=f"{exception} {gist(next(iter(lines), ''))}")


@np.errstate(all="ignore")
def first_failure(
    runs: Runs, case: Case, seen: Seen | Failure, slack: Mapping[str, float] | None = None
) -> Failure | None:
    """`slack` is what nodes are off by when they run alone."""
    if isinstance(seen, Failure):
        return seen
    expected = runs.expect_with(case, slack) if slack else runs.expect(case)
    failure = next(_failures(runs, case, expected, seen), None)
    if failure is None or failure.kind not in VALUE_KINDS:
        return failure
    ops = sorted({LIKE.get(node.pure_op, node.pure_op) for node in nodes_of(case)})
    known = {flaw: op for op in (*ops, "add") for flaw in runs.bench.known.flaws_of(op)}
    if not known:
        return failure
    # A sum in half precision errs with the terms that it gets here, and perhaps with no others.
    with flaws.taking_on(*known, flaws.OVERFLOW):
        failure = next(_failures(runs, case, runs.expect_with(case, slack or {}), seen), None)
    if failure is None:
        runs.bench.count(Remark("showed known flaws of single ops in", "graphs"))
    return failure


def _failures(
    runs: Runs, case: Case, expected: Sequence[Expectation], seen: Seen
) -> Iterator[Failure]:
    for turn, (call, found) in enumerate(zip(expected, seen, strict=True)):
        for failure in _of_call(runs, case, call, found, turn):
            when = f", in call {turn + 1}" * (len(expected) > 1)
            head, newline, rest = failure.message.partition("\n")
            # Which output it is changes as the graph shrinks.
            symptom = failure.symptom if failure.kind == "aliased-output" else ""
            message = f"{head}{when}{newline}{rest}"
            yield replace(
                failure, message=message, symptom=symptom, facts={**failure.facts, "step": turn}
            )


def _of_call(
    runs: Runs, case: Case, expected: Expectation, seen: Mapping[str, Any], turn: int
) -> Iterator[Failure]:
    results, evaluation = expected.results, expected.evaluation
    if len(seen["results"]) != len(results):
        yield Failure("wrong-shape", f"{len(seen['results'])} outputs, expected {len(results)}")
        return
    for (name, value), got in zip(results.items(), seen["results"], strict=True):
        yield from _judged(runs, got, value, name)
    for name, before in evaluation.inputs.items():
        if (got := seen["inputs"].get(name)) is None:
            continue
        if (after := evaluation.tensor(name)) is not before:
            yield from _judged(runs, got, after, name)
        elif changed := difference(
            "mutated-input", name, got, expected.call.tensors[name], "before"
        ):
            yield changed
    kind, when = "changed-output", "before a later call"
    if runs.mode.again == "same":
        kind, when = "nondeterministic", "on the first call"
    # Frameworks leave the order of a scatter's additions open.
    is_free = any(n.op == "scatter_add" or n.attrs.get("accumulate") for n in nodes_of(case))
    for again in seen["again"]:
        for (name, value), now, then in zip(results.items(), again, seen["results"], strict=True):
            if is_free and kind == "nondeterministic":
                yield from _judged(runs, now, value, name)
            elif changed := difference(kind, name, now, then, when):
                yield changed
    if seen["shared"]:
        yield from _new_aliases(runs, case, list(results), seen["shared"], turn)


def _judged(runs: Runs, got: Array, value: Value, name: str) -> list[Failure]:
    if value.is_float:
        return judge_tensor(runs.bench, got, Bounded(value.sharp, value.dtype, exact=True), name)
    if value.unsure is not None and (got.shape, dtype_name(got)) == (value.shape, value.dtype):
        got = np.where(value.unsure, value.array, got)
    return judge_tensor(runs.bench, got, value.array, name)


def _new_aliases(
    runs: Runs, case: Case, names: Sequence[str], shared: Sequence[Any], turn: int
) -> Iterator[Failure]:
    plain = attempt(runs, case, UNOPTIMISED)
    if isinstance(plain, Failure):
        raise Unsupported("the graph raises without the compiler")
    for position, other in shared:
        if [position, other] not in plain[turn]["shared"]:
            sort, name = ("input", other) if isinstance(other, str) else ("output", names[other])
            message = (
                f"{names[position]} shares memory with the {sort} {name}, but not when unoptimised"
            )
            yield Failure(
                "aliased-output", message, sort, {"output": names[position], "tensor": other}
            )
