"""graph: several ops in one compiled function."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import combinations
from random import Random

import numpy as np
from hypothesis import strategies as st

from opfuzz.case import Case
from opfuzz.catalogue import catalogue
from opfuzz.core.dtypes import FLOATS, NUMBERS
from opfuzz.core.errors import InvalidCall, Unsupported
from opfuzz.findings.failure import VALUE_KINDS, Failure
from opfuzz.op import KernelOp, Op
from opfuzz.references.graph.evaluation import Oracle
from opfuzz.references.graph.nodes import (
    DYNAMIC,
    GRAPH,
    LATER_CALLS,
    OUTPUTS,
    VIEWS,
    calls_of,
    check_form,
    nodes_of,
)
from opfuzz.strategies.graph import smaller
from opfuzz.strategies.graph.calls import STYLES, with_new_values
from opfuzz.strategies.graph.draft import Abilities, Sketch
from opfuzz.strategies.graph.sketches import draw_sketch
from opfuzz.strategies.recipe import Recipe
from opfuzz.strategies.values import Source, choose

_ALIKE = {
    **dict.fromkeys(("add", "subtract"), "add"),
    **dict.fromkeys(("multiply", "divide"), "multiply"),
    **dict.fromkeys(("maximum", "minimum", "clamp", "relu"), "bound"),
    **dict.fromkeys(("sum", "mean", "max"), "reduce"),
    **dict.fromkeys(("slice", "split"), "slice"),
}
_PASSIVE = {"clone", "cast", "reshape", "size", "broadcast"}
_REARRANGES = ("flip", "gather", "concat")
# What a long pattern may come with or without.
_TRIMMINGS = [p for n in (1, 2) for p in combinations(("add", "multiply", "transpose", "cast"), n)]


def single_ops() -> dict[str, KernelOp]:
    return {name: op for name, op in catalogue().items() if isinstance(op, KernelOp)}


def _recipe(sketch: Sketch) -> Recipe:
    def filled(_: Case, source: Source) -> Case:
        case = with_new_values(sketch, source.rng, choose(source.rng, STYLES))
        with suppress(InvalidCall, Unsupported):
            _validate(case)
            return case
        return sketch.case

    return Recipe(GRAPH, relate=filled)


def _recipes(dtype: str) -> st.SearchStrategy[Recipe]:
    """With every node. A search draws its own, from what its target has."""
    abilities = Abilities(Oracle(single_ops()))
    sketches = st.integers(0, 2**64).map(lambda seed: draw_sketch(Random(seed), abilities, dtype))
    return sketches.filter(bool).map(_recipe)  # type: ignore[arg-type]


def _validate(case: Case) -> None:
    check_form(case)
    for call in calls_of(case):
        Oracle(single_ops()).evaluate(call)


def _smaller(case: Case) -> Iterator[Case]:
    yield from smaller.fewer_calls(case)
    yield from smaller.smaller_shapes(case)
    yield from smaller.plainer(case)
    yield from smaller.fewer_outputs(case)
    evaluations = [Oracle(single_ops()).evaluate(call) for call in calls_of(case)]
    yield from (candidate for _, candidate in smaller.fewer_nodes(case, evaluations))


def _render(case: Case) -> Iterator[str]:
    for node in nodes_of(case):
        attrs = (f"{key}={v if v in node.reads else repr(v)}" for key, v in node.attrs.items())
        call = f"{node.op}({', '.join([*map(str, node.inputs), *attrs])})"
        yield call if node.writes else f"{node.name} = {call}"
    yield f"return {', '.join(OUTPUTS.of(case))}"
    if DYNAMIC.of(case):
        yield "compiled for dynamic shapes"
    for number, later in enumerate(LATER_CALLS.of(case), 2):
        changes = [f"{name}{shape}" for name, shape in later["shapes"].items()]
        changes += [f"{name}={value!r}" for name, value in later["scalars"].items()]
        yield f"call {number}: {', '.join(changes) or 'other values'}"


def _sorts(case: Case) -> list[str]:
    """Without what only makes a constant, nor the views and the arithmetic that a write takes."""
    nodes = [node for node in nodes_of(case) if node.op != "full"] or nodes_of(case)
    if not any(node.writes for node in nodes):
        return [_ALIKE.get(node.op, node.op) for node in nodes]
    kept = [n for n in nodes if n.op not in (*VIEWS, "reshape")]
    kept = [n for n in kept if not n.writes or n.pure_op == "index_put"] or kept
    return ["flip" if n.op in _REARRANGES else _ALIKE.get(n.pure_op, n.pure_op) for n in kept]


def _causes(case: Case, failure: Failure) -> Iterator[tuple[str, ...]]:
    """An error goes by its words, and a wrong result by the sorts of node that it needs.

    One rewrite may give wrong values, wrong shapes and errors, and may need a node or two around
    it to show. So a graph that holds the nodes of an earlier finding has that one's cause.
    """
    sorts = _sorts(case)
    is_repeated = len(set(sorts) - _PASSIVE) == 1 and len(set(sorts)) < len(sorts)
    marks = ["a write"] * any(node.writes for node in nodes_of(case))
    sorts = sorted({*sorts, *["twice"] * (is_repeated and not marks)})
    marks += ["several calls"] * bool(LATER_CALLS.of(case))
    if failure.kind not in (*VALUE_KINDS, "wrong-shape", "wrong-dtype"):
        yield failure.kind, failure.symptom, *(() if failure.symptom else sorts)
    if failure.kind in (*VALUE_KINDS, "wrong-shape", "wrong-dtype", "raised"):
        if failure.facts.get("step") and all(c["scalars"] for c in LATER_CALLS.of(case)):
            yield "wrong", "after another scalar"  # whichever node it is that keeps the old one
        floats = [v for v in case.tensors.values() if v.dtype.name in FLOATS]
        if failure.kind == "lost-nan" or not all(np.isfinite(v).all() for v in floats):
            yield "wrong", *marks, "non-finite", *sorts
        yield "wrong", *marks, *sorts
        for count in (len(sorts) - 1, len(sorts) - 2):
            for part in combinations(sorts, max(count, 0)):
                if len(part) > 1 or (part and set(sorts) - set(part) <= _PASSIVE):
                    yield "wrong", *marks, *part
        for extra in _TRIMMINGS if len(sorts) > 2 else ():
            yield "wrong", *marks, *sorted({*sorts, *extra})


OPS = [
    Op(
        name=GRAPH,
        kind=GRAPH,
        dtypes=NUMBERS,
        recipes=_recipes,
        validate=_validate,
        smaller=_smaller,
        crops=False,
        simplifies_attrs=False,
        render=_render,
        causes=_causes,
    )
]
