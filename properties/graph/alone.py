"""The nodes of a graph that fail by themselves, as calls of the catalogue's ops."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from opfuzz.bench import Bench
from opfuzz.case import Case
from opfuzz.catalogue.graph import single_ops
from opfuzz.core.errors import InvalidCall, Unsupported
from opfuzz.findings.failure import VALUE_KINDS, Failure, TargetFailed
from opfuzz.properties.graph.runs import Runs
from opfuzz.properties.kernel.gradient import gradients_match_reference
from opfuzz.properties.kernel.parity import outputs_match_reference
from opfuzz.references.graph.arithmetic import single_call
from opfuzz.references.graph.evaluation import Computed, Evaluation
from opfuzz.references.graph.values import Value


def failing_alone(
    runs: Runs, case: Case, failure: Failure, skipped: Collection[str] = ()
) -> Iterator[tuple[str, list[Failure]]]:
    """By node, failures of the same sort as the graph's. Each has its call."""
    kinds = VALUE_KINDS if failure.kind in VALUE_KINDS else (failure.kind,)
    backward = runs.mode.backward and not failure.facts.get("output", "").startswith("out")
    expected = runs.expect(case)[failure.facts.get("step", 0)]
    for name, computed in expected.evaluation.computed.items():
        call = name not in skipped and _call_of(runs, expected.call, expected.evaluation, computed)
        if call and (found := [f for f in _check(runs.bench, call, backward) if f.kind in kinds]):
            yield name, found


def _call_of(runs: Runs, case: Case, evaluation: Evaluation, computed: Computed) -> Case | None:
    node = computed.node
    if node.op not in runs.bench.target.bindings or not computed.tensors:
        return None
    step = evaluation.step(node.op)
    operands = [
        v if isinstance(v, Value) else step.scalar(v, computed.dtype) for v in computed.operands
    ]
    attrs = {key: value for key, value in computed.attrs.items() if key not in ("part", "implicit")}
    call = single_call(step, node.op, operands, attrs)
    if isinstance(axes := attrs.get("axis"), tuple):  # the catalogue's ops take one
        x = np.moveaxis(call.tensors["x"], axes, range(len(axes)))
        return call.with_tensors(x=x.reshape(-1, *x.shape[len(axes) :])).with_attrs(axis=0)
    names = zip(call.tensors, node.inputs, strict=True)
    layouts = {
        own: case.layouts[name]
        for own, name in names
        if isinstance(name, str) and name in case.layouts
    }
    return replace(call.with_layouts(layouts), threads=case.threads)


def _check(graph_bench: Bench, call: Case, backward: bool) -> Sequence[Failure]:
    op, target = single_ops()[call.op], graph_bench.target
    bench = Bench(op, target, graph_bench.pool, graph_bench.settings)
    call, name = bench.parameters.fitted(call), "layout" if call.layouts else "parity"
    if op.tested_dtype(call) not in bench.dtypes or graph_bench.known.avoids(call):
        return []
    try:
        found = outputs_match_reference(bench, call)
        if backward and not found:
            name, found = "gradient", gradients_match_reference(bench, call)
    except TargetFailed as failed:
        name, found = "gradient" if backward else name, [failed.failure]
    except (Unsupported, InvalidCall):
        return []
    return [replace(f, call=call, facts={**f.facts, "property": name}) for f in found]


def slack_for(failures: Sequence[Failure]) -> float:
    """Twice what the node is off by, or infinity if that is no number."""
    worst = 0.0
    for failure in failures:
        evidence = failure.evidence
        if "bound" not in evidence:
            return np.inf
        with np.errstate(all="ignore"):
            errors = np.abs(evidence["got"].astype(np.float64) - evidence["expected"])
        worst = max(
            worst, float(np.nan_to_num(errors[failure.wrong], nan=np.inf, posinf=np.inf).max())
        )
    return 2 * worst
