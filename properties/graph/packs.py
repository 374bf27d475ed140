"""Several graphs in one compilation, for a compiler whose cost is mostly fixed."""

from collections.abc import Mapping, Sequence
from typing import Any

from opfuzz.case import Case
from opfuzz.core.errors import Unsupported
from opfuzz.findings.failure import TargetFailed
from opfuzz.properties.graph.judging import Seen
from opfuzz.properties.graph.runs import Expectation, Runs, arguments_of
from opfuzz.references.graph.nodes import DYNAMIC, LATER_CALLS, side_by_side
from opfuzz.targets.graph.backend import UNOPTIMISED


class Pack:
    """Each graph comes with its sets of values."""

    def __init__(self, runs: Runs, graphs: Sequence[Sequence[Case]]) -> None:
        self._runs = runs
        # Among others, a graph that lacks a guard would be compiled anew for one of theirs.
        self._waiting = [cases for cases in graphs if not LATER_CALLS.of(cases[0])]
        self._seen: dict[Case, tuple[Seen, Case]] = {}
        self.rewrites: list[tuple[list[Case], list[str]]] = []

    def take(self, case: Case) -> tuple[Seen, Case] | None:
        """What it gave, and the graph in which it ran. None if it must run alone."""
        if any(case in cases for cases in self._waiting):
            group = [g for g in self._waiting if DYNAMIC.of(g[0]) == DYNAMIC.of(case)]
            self._waiting = [graph for graph in self._waiting if graph not in group]
            self._run([graph for graph in group if self._runs_unoptimised(graph[0])])
        return self._seen.pop(case, None)

    def _runs_unoptimised(self, case: Case) -> bool:
        try:
            self._runs.observe(case, UNOPTIMISED)
        except TargetFailed:
            self._runs.bench.saw_trouble = False
            return False
        return True

    def _run(self, graphs: Sequence[Sequence[Case]]) -> None:
        if len(graphs) < 2:
            return
        runs = self._runs
        first = side_by_side([cases[0] for cases in graphs])
        program = runs.program(first, runs.oracle.evaluate(first))
        try:
            for turn in range(max(map(len, graphs))):
                cases = [own[min(turn, len(own) - 1)] for own in graphs]
                expected = [runs.expect(case)[0] for case in cases]
                joined = side_by_side(cases)
                call = arguments_of(joined, [c for each in expected for c in each.cotangents])
                (seen,) = runs.call(program, [call], peeks=turn == 0)
                if len(seen["results"]) != sum(len(each.results) for each in expected):
                    return  # each will show that alone
                for case, part in zip(cases, _parts(seen, expected), strict=True):
                    self._seen.setdefault(case, ([part], joined))
            self.rewrites.append(([cases[0] for cases in graphs], runs.rewrites))
        except (TargetFailed, Unsupported):
            runs.bench.saw_trouble = False
            size = (len(graphs) + 3) // 4
            for start in range(0, len(graphs), size):
                self._run(graphs[start : start + size])


def _parts(seen: Mapping[str, Any], expected: Sequence[Expectation]) -> list[dict[str, Any]]:
    """The outputs of all graphs come before the gradients of all."""
    parts, output, gradient = [], 0, sum(len(each.evaluation.outputs) for each in expected)
    for number, each in enumerate(expected):
        outputs = len(each.evaluation.outputs)
        gradients = len(each.results) - outputs
        places = [*range(output, output + outputs), *range(gradient, gradient + gradients)]
        output, gradient = output + outputs, gradient + gradients
        inputs = {f"{name}_{number}": name for name in each.evaluation.inputs}
        own: dict[Any, Any] = {**inputs, **{place: n for n, place in enumerate(places)}}
        parts.append(
            {
                "results": [seen["results"][place] for place in places],
                "inputs": {inputs[name]: v for name, v in seen["inputs"].items() if name in inputs},
                "again": [[again[place] for place in places] for again in seen["again"]],
                "shared": [[own[a], own[b]] for a, b in seen["shared"] if a in own and b in own],
            }
        )
    return parts
