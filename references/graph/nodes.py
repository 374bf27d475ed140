"""A graph as plain data in a case.

The case's tensors are its inputs and constants, and its attributes are Python scalars.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from opfuzz.case import CONSTANTS, Case, PlanKey
from opfuzz.core.errors import require

GRAPH = "graph"
MOST_ELEMENTS = 2**21
_MOST_NODES, _MOST_CALLS = 1000, 8

NODES = PlanKey[Sequence[Mapping[str, Any]]]("nodes", ())
OUTPUTS = PlanKey[Sequence[str]]("outputs", ())
LATER_CALLS = PlanKey[Sequence[Mapping[str, Any]]]("later_calls", ())
"""Further calls of the same compiled function: the `shapes` and `scalars` that differ in each."""
DYNAMIC = PlanKey("dynamic", False)
"""The compiler is told that sizes may change."""
ISOLATED = PlanKey("isolated", False)
"""It has lost the nodes that its failure does not need."""

SCALAR_ATTRS = ("eps", "low", "high", "value", "scale")
"""Those that may hold the name of a Python scalar."""
VIEWS = ("transpose", "slice", "broadcast", "split")
MAYBE_VIEWS = ("reshape", "bitcast", "cast")
INDEXED = ("gather", "scatter_add", "index_put", "dynamic_slice")
"""Their second operand holds indices."""

Number: TypeAlias = int | float
Operand: TypeAlias = str | Number

# Programs are written from a case file's names, so nothing else may pass for one.
_NAME = re.compile(r"[a-z][0-9]*(_[0-9]+)?")


@dataclass(frozen=True)
class Node:
    name: str
    op: str
    inputs: tuple[Operand, ...] = ()
    attrs: Mapping[str, Any] = field(default_factory=dict)
    """Of an op with several results, `part` says which one this is."""

    @property
    def writes(self) -> bool:
        """It has no result of its own, and changes its first operand."""
        return self.op.endswith("_")

    @property
    def pure_op(self) -> str:
        return self.op.removesuffix("_")

    @property
    def reads(self) -> list[str]:
        named = (*self.inputs, *(self.attrs.get(key) for key in SCALAR_ATTRS))
        return [name for name in named if isinstance(name, str)]

    def reading(self, others: Mapping[str, Operand]) -> "Node":
        def other(operand: Any) -> Any:
            return others.get(operand, operand) if isinstance(operand, str) else operand

        attrs = {key: other(v) if key in SCALAR_ATTRS else v for key, v in self.attrs.items()}
        return replace(self, inputs=tuple(map(other, self.inputs)), attrs=attrs)

    def with_attrs(self, **changed: Any) -> "Node":
        return replace(self, attrs={**self.attrs, **changed})


def nodes_of(case: Case) -> list[Node]:
    return [
        Node(
            each["name"],
            each["op"],
            tuple(each["inputs"]),
            {key: tuple(v) if isinstance(v, list) else v for key, v in each["attrs"].items()},
        )
        for each in NODES.of(case)
    ]


def inputs_of(case: Case) -> list[str]:
    return [name for name in case.tensors if name not in CONSTANTS.of(case)]


def check_form(case: Case) -> None:
    """Raise InvalidCall unless it holds only names, numbers and text where a graph has them."""
    nodes, outputs, later = NODES.of(case), OUTPUTS.of(case), LATER_CALLS.of(case)
    lists = (nodes, outputs, later, CONSTANTS.of(case))
    require(all(isinstance(each, list | tuple) for each in lists), "its plan must hold lists")
    require(0 < len(nodes) <= _MOST_NODES, f"a graph has from 1 to {_MOST_NODES} nodes")
    require(len(later) < _MOST_CALLS, f"a graph has at most {_MOST_CALLS} calls")
    for node in nodes:
        require(_is_node(node), f"{str(node)[:80]} is no node")
    names = [*case.tensors, *case.attrs, *(node["name"] for node in nodes)]
    for name in (*names, *outputs):
        require(isinstance(name, str) and _NAME.fullmatch(name), f"{name!r} is no name of a value")
    require(len(set(names)) == len(names), "two values have one name")
    require(outputs and all(map(_is_number, case.attrs.values())), "it needs outputs and numbers")
    for call in later:
        require(_is_call(call, case), f"{str(call)[:80]} is no call of the graph")


def _is_number(value: object) -> bool:
    return type(value) in (int, float)


def _is_node(node: Any) -> bool:
    def is_plain(value: object) -> bool:
        if isinstance(value, list | tuple):
            return all(type(item) is int or type(item) is float for item in value)
        return value is None or type(value) in (int, float, bool, str)

    return (
        isinstance(node, dict)
        and node.keys() == {"name", "op", "inputs", "attrs"}
        and isinstance(node["op"], str)
        and isinstance(node["inputs"], list)
        and all(isinstance(each, str) or _is_number(each) for each in node["inputs"])
        and isinstance(node["attrs"], dict)
        and all(map(is_plain, node["attrs"].values()))
    )


def _is_call(call: Any, case: Case) -> bool:
    def is_shape(sides: Any) -> bool:
        whole = isinstance(sides, list) and all(type(n) is int and n > 0 for n in sides)
        return whole and np.prod(sides, dtype=float) <= MOST_ELEMENTS

    return (
        isinstance(call, dict)
        and all(isinstance(call.get(key), dict) for key in ("shapes", "scalars"))
        and call["shapes"].keys() <= set(inputs_of(case))
        and all(is_shape(s) and len(s) == case.tensors[n].ndim for n, s in call["shapes"].items())
        and call["scalars"].keys() <= case.attrs.keys()
        and all(map(_is_number, call["scalars"].values()))
    )


def calls_of(case: Case) -> list[Case]:
    """Each call, with its own tensors and scalars. Case files rely on how their values come."""
    calls = [case]
    for turn, call in enumerate(LATER_CALLS.of(case), 1):
        tensors = {
            name: np.resize(np.roll(values.ravel(), turn), call["shapes"].get(name, values.shape))
            for name, values in case.tensors.items()
            if name not in CONSTANTS.of(case)
        }
        calls.append(case.with_tensors(**tensors).with_attrs(**call["scalars"]))
    return calls


def with_nodes(case: Case, nodes: Sequence[Node], outputs: Sequence[str]) -> Case:
    """The graph of these, without what neither an output nor a write to an input needs."""
    kept = _needed(nodes, outputs, inputs_of(case))
    used = {*outputs, *(name for node in kept for name in node.reads)}
    later = [
        {key: {name: v for name, v in call[key].items() if name in used} for key in call}
        for call in LATER_CALLS.of(case)
    ]
    pruned = replace(
        case,
        tensors={name: values for name, values in case.tensors.items() if name in used},
        attrs={name: value for name, value in case.attrs.items() if name in used},
        layouts={name: layout for name, layout in case.layouts.items() if name in used},
    ).with_plan(nodes=[_as_data(node) for node in kept], outputs=list(outputs))
    constants = [name for name in CONSTANTS.of(case) if name in used]
    return with_later_calls(pruned, later).with_names(CONSTANTS, constants)


def with_later_calls(case: Case, calls: Sequence[Mapping[str, Any]]) -> Case:
    return LATER_CALLS.set(case, list(calls)) if calls else case.with_names(LATER_CALLS, [])


def _as_data(node: Node) -> dict[str, Any]:
    attrs = {key: list(v) if isinstance(v, tuple) else v for key, v in node.attrs.items()}
    return {"name": node.name, "op": node.op, "inputs": list(node.inputs), "attrs": attrs}


def _needed(nodes: Sequence[Node], outputs: Iterable[str], inputs: Iterable[str]) -> list[Node]:
    homes: dict[Operand, Operand] = {}
    for node in nodes:
        if node.op in (*VIEWS, *MAYBE_VIEWS) and node.inputs:
            homes[node.name] = homes.get(node.inputs[0], node.inputs[0])
    live, kept = set(outputs), []
    watched = {homes.get(name, name) for name in (*outputs, *inputs)}
    for node in reversed(nodes):
        written = node.writes and homes.get(node.inputs[0], node.inputs[0]) in watched
        if written or node.name in live:
            kept.append(node)
            live.update(node.reads)
            watched.update(homes.get(name, name) for name in node.reads)
    return kept[::-1]


def renamed(case: Case, names: Mapping[str, str]) -> Case:
    def keys(mapping: Mapping[str, Any]) -> dict[str, Any]:
        return {names[name]: value for name, value in mapping.items()}

    nodes = [replace(node.reading(names), name=names[node.name]) for node in nodes_of(case)]
    later = [{key: keys(part) for key, part in call.items()} for call in LATER_CALLS.of(case)]
    other = replace(
        case, tensors=keys(case.tensors), attrs=keys(case.attrs), layouts=keys(case.layouts)
    ).with_plan(nodes=list(map(_as_data, nodes)), outputs=[names[n] for n in OUTPUTS.of(case)])
    constants = [names[name] for name in CONSTANTS.of(case)]
    return with_later_calls(other, later).with_names(CONSTANTS, constants)


def tidied(case: Case) -> Case:
    """With the inputs a, b, c, the constants k1, k2, the scalars s1, s2 and the values t1, t2."""
    nodes, inputs = nodes_of(case), inputs_of(case)
    letters = "abcdefhpqr" if len(inputs) <= 10 else [f"x{n}" for n in range(len(inputs))]
    names = dict(zip(inputs, letters, strict=False))
    groups = {
        "k": CONSTANTS.of(case),
        "s": list(case.attrs),
        "t": [node.name for node in nodes if not node.writes],
        "w": [node.name for node in nodes if node.writes],
    }
    for letter, group in groups.items():
        names |= {name: f"{letter}{number}" for number, name in enumerate(group, 1)}
    return renamed(case, names)


def side_by_side(cases: Sequence[Case]) -> Case:
    """One graph that holds all of these, which have one call each and share nothing."""
    parts = []
    for number, case in enumerate(cases):
        own = (*case.tensors, *case.attrs, *(node["name"] for node in NODES.of(case)))
        parts.append(renamed(case, {name: f"{name}_{number}" for name in own}))
    joined = replace(
        parts[0],
        tensors={name: v for part in parts for name, v in part.tensors.items()},
        attrs={name: v for part in parts for name, v in part.attrs.items()},
        layouts={name: v for part in parts for name, v in part.layouts.items()},
    )
    lists: Sequence[PlanKey[Any]] = (NODES, OUTPUTS, CONSTANTS)
    return joined.with_plan(**{key.name: [x for p in parts for x in key.of(p)] for key in lists})
