"""Running a graph on one target, and what the oracle expects of that."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import Any
from weakref import WeakKeyDictionary

from opfuzz.bench import Bench
from opfuzz.case import Case
from opfuzz.catalogue.graph import single_ops
from opfuzz.core.dtypes import Array, dtype_name
from opfuzz.core.errors import InvalidCall, Unsupported
from opfuzz.findings.failure import Failure
from opfuzz.properties.compare import output_name
from opfuzz.properties.kernel.gradient import cotangent
from opfuzz.references.arithmetic import Arithmetic
from opfuzz.references.graph.arithmetic import single_call
from opfuzz.references.graph.evaluation import LIKE, Computed, Evaluation, Oracle
from opfuzz.references.graph.jumps import FINITE_BOUNDS
from opfuzz.references.graph.nodes import GRAPH, calls_of, check_form, inputs_of
from opfuzz.references.graph.values import Value
from opfuzz.registry import built_in_targets
from opfuzz.target import Target
from opfuzz.targets.graph.backend import Program, run_graph
from opfuzz.targets.graph.dialect import Dialect, Draw, GraphBinding


@dataclass(frozen=True)
class Mode:
    """What a property asks of each call."""

    backward: bool = False
    again: str = ""
    """As in `run_graph`."""


@dataclass(frozen=True)
class Expectation:
    """Of one call."""

    call: Case
    evaluation: Evaluation
    cotangents: Sequence[Array]
    results: Mapping[str, Value]
    """Its outputs and then its gradients, by name."""


def dialect_of(target: Target) -> Dialect:
    binding = target.bindings[GRAPH]
    assert isinstance(binding, GraphBinding)
    return binding.dialect


@cache
def oracle_for(target: Target, backward: bool) -> Oracle:
    dialect = dialect_of(target)
    bindings = {**built_in_targets()[dialect.eager].bindings, **target.bindings}

    @cache
    def arithmetic(op: str, dtype: str) -> Arithmetic:
        binding = bindings.get(op) or bindings.get(LIKE.get(op, ""))
        loose = [FINITE_BOUNDS] * (op in ("relu", "clamp", "maximum") and not dialect.keeps_nan)
        return Arithmetic(
            dtype,
            # An op that has no binding is written out, and a backward pass may save any step.
            rounds_steps=backward or binding is None or binding.rounds_steps,
            flushes=target.flushes,
            tf32=bool(binding and binding.tf32),
            approximates=bool(binding and binding.approximates),
            conventions=frozenset((*(binding.conventions if binding else ()), *loose)),
        )

    return Oracle(single_ops(), arithmetic, backward)


class Runs:
    def __init__(self, bench: Bench, mode: Mode) -> None:
        self.bench, self.mode, self.dialect = bench, mode, dialect_of(bench.target)
        self.oracle = oracle_for(bench.target, mode.backward)
        self.screen = "" if bench.target.compiler else self.dialect.screen
        self.rewrites: list[str] = []
        """Those of the last run that asked for them."""
        self._expected: WeakKeyDictionary[Case, list[Expectation]] = WeakKeyDictionary()

    def expect(self, case: Case) -> list[Expectation]:
        """Raises InvalidCall, or Unsupported if the target or the property cannot take it."""
        if case not in self._expected:
            check_form(case)
            expected = self.expect_with(case, {})
            for computed in expected[0].evaluation.computed.values():
                if reason := self.refusal(computed):
                    raise Unsupported(reason)
            if case.layouts and not self.bench.target.strided:
                raise Unsupported("the target takes no strided tensors")
            if case.attrs and not self.dialect.scalars:
                raise Unsupported("the target takes no Python scalars")
            if not set(map(dtype_name, case.tensors.values())) <= set(self.dtypes):
                raise Unsupported("the target has not all of its dtypes")
            self._expected[case] = expected
        return self._expected[case]

    def expect_with(self, case: Case, slack: Mapping[str, float]) -> list[Expectation]:
        return [self._of_call(replace(call), slack) for call in calls_of(case)]

    def _of_call(self, call: Case, slack: Mapping[str, float]) -> Expectation:
        evaluation = self.oracle.evaluate(call, slack)
        results = {output_name(n): value for n, value in enumerate(evaluation.outputs)}
        if not self.mode.backward:
            return Expectation(call, evaluation, (), results)
        if not evaluation.seeded:
            raise Unsupported("no output of the graph has a gradient")
        seeded = [evaluation.outputs[n] for n in evaluation.seeded]
        seeds = [cotangent(out.shape, out.dtype, n) for n, out in enumerate(seeded, 1)]
        gradients = {f"grad_{name}": v for name, v in evaluation.gradients(seeds).items()}
        return Expectation(call, evaluation, seeds, results | gradients)

    @cached_property
    def dtypes(self) -> list[str]:
        return [dtype for dtype in self.dialect.dtypes if dtype not in self.bench.target.lacks]

    def refusal(self, computed: Computed) -> str | None:
        op, result = computed.node.op, computed.result
        if isinstance(result, Value) and result.dtype not in self.dtypes:
            return f"the target has no {result.dtype}"
        if self.mode.backward and op in ("floor_divide", "bitcast"):
            return f"{op} has no gradient"
        if op == "batch_norm" and any(v.ball.tracked for v in computed.tensors[1:3]):
            return "running statistics have no gradient"
        if (reason := self.dialect.refuses(computed)) or len(computed.tensors) < len(
            computed.operands
        ):
            return reason
        if op not in (*self.dialect.borrowed, *self.dialect.leading):
            return None
        binding = built_in_targets()[self.dialect.eager].bindings[op]
        if op != "where" and binding.dtypes and computed.dtype not in binding.dtypes:
            return f"the target has no {op} in {computed.dtype}"
        attrs = {key: value for key, value in computed.attrs.items() if key != "part"}
        try:
            step = self.oracle.evaluate(Case(GRAPH)).step(op)
            return binding.refuses(single_call(step, op, computed.tensors, attrs))
        except InvalidCall as rule:
            return str(rule)

    def program(self, case: Case, evaluation: Evaluation, name: str = "program") -> Program:
        return self.dialect.program(Draw(case, evaluation, self.bench.target, name))

    def observe(self, case: Case, without: str = "", peeks: bool = False) -> list[dict[str, Any]]:
        """What `run_graph` saw of each call. Raises TargetFailed."""
        expected = self.expect(case)
        calls = [arguments_of(each.call, each.cotangents) for each in expected]
        return self.call(self.program(case, expected[0].evaluation), calls, without, peeks)

    def call(
        self, program: Program, calls: Sequence[Case], without: str = "", peeks: bool = False
    ) -> list[dict[str, Any]]:
        seen = self.bench.call(
            run_graph,
            timeout=max(self.bench.settings.timeout or 20, self.bench.target.timeout),
            backend=self.dialect.backend,
            program=program,
            calls=calls,
            without=without,
            watches=self.dialect.writes,
            again=self.mode.again,
            peeks=peeks,
        )
        if peeks:
            self.rewrites = sorted(set(seen["rewrites"]))
        found: list[dict[str, Any]] = seen["calls"]
        return found

    def says_no_kernel(self, failure: Failure) -> bool:
        text = failure.facts.get("text", "")
        return bool(self.dialect.lacks and re.search(self.dialect.lacks, text))


def arguments_of(call: Case, cotangents: Sequence[Array]) -> Case:
    """What the program's function gets, in order."""
    tensors = {name: call.tensors[name] for name in inputs_of(call)}
    tensors |= {f"grad_out{n}": values for n, values in enumerate(cotangents)}
    return Case(GRAPH, tensors, call.attrs, call.layouts, call.threads)
