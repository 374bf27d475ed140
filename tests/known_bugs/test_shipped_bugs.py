"""Each shipped bug excuses its own cases, and no gross error that its cause cannot explain."""

import re
import runpy
from collections import Counter
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random

import numpy as np
import pytest

from opfuzz.bench import arithmetic_of
from opfuzz.case import Case
from opfuzz.catalogue import catalogue
from opfuzz.catalogue.graph import single_ops
from opfuzz.core.dtypes import cast, dtype_name, is_float
from opfuzz.core.errors import Unsupported
from opfuzz.findings.failure import KINDS, Failure
from opfuzz.known_bugs import SHIPPED, cases_of, check_names, known_bugs, places_of
from opfuzz.op import KernelOp
from opfuzz.properties.compare import judge, judge_tensor
from opfuzz.properties.graph.isolating import facts_of
from opfuzz.properties.kernel.gradient import cotangents_for
from opfuzz.references.expected import AnyOf, Bounded
from opfuzz.references.graph.evaluation import Oracle
from opfuzz.references.graph.nodes import nodes_of, with_nodes
from opfuzz.registry import built_in_targets, find_target
from opfuzz.strategies.draws import valid_cases
from opfuzz.strategies.graph.draft import Abilities
from opfuzz.strategies.graph.sketches import draw_sketch
from support import ROOT, judging_bench, needs

every_bug = pytest.mark.parametrize("bug", known_bugs(), ids=lambda bug: bug.id)
ON_VALUES = [bug for bug in known_bugs() if "wrong-value" in bug.kind and not bug.arbitrary]
every_bug_on_values = pytest.mark.parametrize("bug", ON_VALUES, ids=lambda bug: bug.id)
OF_GRAPHS = [bug for bug in known_bugs() if "graph" in bug.op]
BENCH = judging_bench()


@every_bug
def test_it_is_complete_and_covers_its_own_case_files(bug):
    check_names(bug)
    assert bug.severity
    assert {label.partition(":")[0] for label in bug.target} <= set(built_in_targets())
    assert {stored.failure.kind for stored in cases_of(bug)} <= set(KINDS)
    for stored in cases_of(bug):
        assert bug.covers(stored.case.op, stored.target, stored.property)
        assert bug.explains(stored.case, stored.failure)
        assert not bug.avoid or bug.explains(stored.case, None)
        op = catalogue()[stored.case.op]
        if isinstance(op, KernelOp) and stored.property != "errors":
            op.check_signature(stored.case)
            op.check_valid(stored.case)
    assert not any("site-packages" in Path(p).read_text() for p in (bug.case, *bug.more_cases))


def test_every_case_file_belongs_to_a_bug_and_each_cause_has_one_file():
    bugs = known_bugs()
    named = {Path(path) for bug in bugs for path in (bug.case, *bug.more_cases)}
    assert named == set(SHIPPED.rglob("*.json"))
    assert {bug.same_as or bug.id for bug in bugs} == {p.stem for p in SHIPPED.rglob("*.toml")}


def test_every_kind_of_failure_can_be_named():
    sources = [*(ROOT / "properties").rglob("*.py"), *(ROOT / "src").rglob("*.py")]
    made = r'(?:Failure|difference|_broken)\(\s*"([a-z-]+)"|kind(?:, source)? ?= ?"(\w+-[\w-]+)"'
    kinds = {a or b for path in sources for a, b in re.findall(made, path.read_text())}
    assert len(kinds) > 20
    assert kinds - {"earlier"} <= set(KINDS)


@every_bug_on_values
def test_a_gross_error_in_its_own_case_is_not_excused(bug):
    stored = cases_of(bug)[0]
    failure = stored.failure
    if "objection" in failure.facts:
        got = failure.evidence["got"] * 0 + 12345
        facts = {**failure.facts, "objection": "out[] = 12345 is no index into 2 elements"}
        gross = replace(failure, facts=facts, evidence={**failure.evidence, "got": got})
    else:
        # A flawed reference knows the case's true value, which may be large.
        right = failure.facts["expected"] if bug.flaw else 0.5
        numbers = {"got": 12345.0 * max(abs(right), 1), "expected": right, "bound": 1e-7}
        gross = replace(failure, facts={**failure.facts, **numbers})
    assert not bug.explains(stored.case, replace(gross, kind="wrong-value"))


@cache
def ordinary_calls(op, dtype):
    """Not the very long ones, whose sums really can stall at anything below their terms' total."""
    drawn = valid_cases(catalogue()[op].recipes, [dtype], count=16)
    return [case for case in drawn if case.elements < 250]


def right_values(expected):
    return expected.ball.mid if isinstance(expected, Bounded) else expected.astype(np.float64)


def faulty_failures(op, target, case, fault):
    """Of a kernel that applies `fault` to each right output, and then to each gradient."""
    arithmetic = arithmetic_of(target, op.name)
    expected = op.evaluate(case, arithmetic)
    if isinstance(expected, AnyOf):
        got = [cast(fault(v.astype(np.float64)), dtype_name(v)) for v in expected.example]
        yield judge(BENCH, got, expected)
        return
    outputs = {"out": expected[0]}
    names = [n for n in op.differentiable if is_float(dtype_name(case.tensors.get(n, np.int8())))]
    if names and (seeds := cotangents_for(case, expected)):
        gradients = op.differentiate(case, arithmetic, seeds, names)
        outputs |= {f"grad_{name}": found for name, found in zip(names, gradients, strict=True)}
    for name, output in outputs.items():
        dtype = output.dtype if isinstance(output, Bounded) else dtype_name(output)
        yield judge_tensor(BENCH, cast(fault(right_values(output)), dtype), output, name)


def excused_and_not(bug, fault):
    """Counts the faulty outputs, over ordinary calls of each of the bug's ops and dtypes."""
    counts = Counter()
    for op in (catalogue()[name] for name in bug.op):
        target = next(t for t in map(find_target, bug.target) if op.name in t.bindings)
        for case in (c for d in target.dtypes_of(op) for c in ordinary_calls(op.name, d)):
            try:
                outputs = list(faulty_failures(op, target, case, fault))
            except Unsupported:
                continue
            for failures in filter(None, outputs):
                asked = ((bug.excuse(case, f, target), f) for f in failures)
                counts[all(f.kind in bug.kind and all(map(e, places_of(f))) for e, f in asked)] += 1
    return counts[True], counts[False]


@pytest.mark.parametrize("bug", [b for b in ON_VALUES if b not in OF_GRAPHS], ids=lambda b: b.id)
def test_a_gross_error_on_ordinary_values_is_not_excused(bug):
    def gross(right):
        return np.where(np.isfinite(right), np.where(right > 1000, -12345, 12345), np.nan)

    excused, flagged = excused_and_not(bug, gross)
    assert (excused, bool(flagged)) == (0, True)


@cache
def wrong_graphs():
    """Small ones, as isolation leaves them, each with a gross error."""
    oracle, found = Oracle(single_ops()), []
    for seed in range(700):
        dtype = ("float32", "float16", "float32", "int8")[seed % 4]
        case = draw_sketch(Random(seed), Abilities(oracle), dtype).case
        case = with_nodes(case, nodes_of(case), case.plan["outputs"][-1:])
        element = {"output": "out", "index": [], "got": 12345.0, "expected": 0.5, "bound": 1e-7}
        facts = element | {"step": 0, **facts_of(case, oracle.evaluate(case))}
        found.append((case, Failure("wrong-value", "out[] = 12345", facts=facts)))
    return found


@pytest.mark.parametrize("bug", OF_GRAPHS, ids=lambda bug: bug.id)
def test_a_bug_of_graphs_excuses_few_of_all_graphs(bug):
    excused = sum(bug.explains(case, failure) for case, failure in wrong_graphs())
    assert excused <= 0.025 * len(wrong_graphs())


@pytest.mark.parametrize("bug", [b for b in ON_VALUES if b.flaw], ids=lambda bug: bug.id)
def test_a_flaw_seldom_allows_a_wrong_sign(bug):
    """Where the terms of a sum cancel, a narrow accumulator really can give either sign."""
    excused, flagged = excused_and_not(bug, lambda right: -right)
    assert excused * 4 < flagged


@pytest.mark.parametrize(("got", "excused"), [(256, True), (-256, False), (12345, False)])
def test_a_long_sum_may_stall_and_not_change_its_sign_or_grow(got, excused):
    (bug,) = [bug for bug in known_bugs() if bug.id == "tf-cumsum-half-accumulator"]
    case = Case("cumsum", {"x": cast(np.ones(3000), "bfloat16")}, {"axis": 0})
    values = np.minimum(np.arange(1, 3001), 256)
    values[-1] = got
    (failure,) = judge(BENCH, [cast(values, "bfloat16")], catalogue()["cumsum"].evaluate(case))
    assert bug.explains(case, failure) is excused


def test_the_ledger_is_up_to_date_and_the_readme_has_its_counts():
    needs("ai_edge_litert")  # to describe the models
    ledger = runpy.run_path(str(ROOT / "benchmarks/ledger.py"))
    assert ledger["LEDGER"].read_text() == ledger["ledger"](), "run benchmarks/ledger.py"
    causes = Counter(bug.severity for bug in known_bugs() if not bug.same_as)
    readme = " ".join((ROOT / "README.md").read_text().split())
    assert f"{causes['serious']} serious bugs" in readme
    assert f"{causes.total() - causes['serious']} lesser" in readme
