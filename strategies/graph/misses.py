"""Near misses: one small change to a graph, which a rewrite may have forgotten to look for.

A change may leave the graph invalid. The caller asks the oracle.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from random import Random
from typing import Any, TypeAlias

import numpy as np

from opfuzz.case import CONSTANTS, Case
from opfuzz.core.dtypes import FLOATS, cast
from opfuzz.references.graph.evaluation import Computed, Evaluation
from opfuzz.references.graph.nodes import OUTPUTS, Node, nodes_of, with_nodes
from opfuzz.references.graph.values import Value

_KIN = (
    ("add", "subtract"),
    ("multiply", "divide"),
    ("maximum", "minimum"),
    ("sum", "mean", "max"),
    ("softmax", "log_softmax"),
    ("sqrt", "rsqrt"),
    ("tanh", "sigmoid", "erf"),
    ("relu", "abs"),
    ("less", "equal"),
    ("logical_and", "logical_or", "logical_xor"),
    ("add_", "subtract_", "copy_"),
)


class _Change:
    def __init__(self, case: Case, evaluation: Evaluation, rng: Random) -> None:
        self.case, self.rng = case, rng
        self.computed = list(evaluation.computed.values())

    def one(self, fits: Callable[[Computed], object]) -> Computed | None:
        found = [each for each in self.computed if fits(each)]
        return self.rng.choice(found) if found else None

    def fresh(self, letter: str) -> str:
        taken = {*self.case.tensors, *(each.node.name for each in self.computed)}
        return next(name for n in range(len(taken) + 1) if (name := f"{letter}{n}") not in taken)

    def swapped(self, *new: Node, case: Case | None = None) -> Case:
        """With these in the place of the node that has the last one's name."""
        nodes = [
            n for old in nodes_of(self.case) for n in (new if old.name == new[-1].name else [old])
        ]
        return with_nodes(case or self.case, nodes, OUTPUTS.of(self.case))

    def with_tensor(self, name: str, values: Any, constant: bool) -> Case:
        others = [other for other in CONSTANTS.of(self.case) if other != name]
        case = self.case.with_tensors(**{name: values})
        return case.with_names(CONSTANTS, others + [name] * constant)


def _with_input(node: Node, place: int, operand: Any) -> Node:
    return replace(node, inputs=(*node.inputs[:place], operand, *node.inputs[place + 1 :]))


def _axis(change: _Change) -> Case | None:
    if not (found := change.one(lambda c: "axis" in c.attrs and c.tensors[0].ndim > 1)):
        return None
    rank, old = found.tensors[0].ndim, found.attrs["axis"]
    others = [a for a in range(-rank, rank) if isinstance(old, tuple) or (a - old) % rank]
    axis = change.rng.choice(others)
    # The reductions of a written-out norm or softmax change together, or alone.
    together = change.rng.random() < 0.3
    nodes = [
        n.with_attrs(axis=axis)
        if n == found.node or (together and n.attrs.get("axis") == old)
        else n
        for n in nodes_of(change.case)
    ]
    return with_nodes(change.case, nodes, OUTPUTS.of(change.case))


def _flag(change: _Change) -> Case | None:
    def flags(computed: Computed) -> list[str]:
        return [key for key, value in computed.node.attrs.items() if isinstance(value, bool)]

    if not (found := change.one(flags)):
        return None
    key = change.rng.choice(flags(found))
    return change.swapped(found.node.with_attrs(**{key: not found.node.attrs[key]}))


def _permutation(change: _Change) -> Case | None:
    if not (found := change.one(lambda c: "perm" in c.attrs)):
        return None
    perm = found.attrs["perm"]
    return change.swapped(found.node.with_attrs(perm=tuple(change.rng.sample(perm, len(perm)))))


def _count(change: _Change) -> Case | None:
    def counts(computed: Computed) -> list[str]:
        keys = ("start", "stop", "step", "size", "k", "low", "high", "value", "correction", "eps")
        return [key for key in keys if type(computed.node.attrs.get(key)) in (int, float)]

    if not (found := change.one(counts)):
        return None
    key = change.rng.choice(counts(found))
    value = found.node.attrs[key] + change.rng.choice((1, -1))
    return change.swapped(found.node.with_attrs(**{key: value}))


def _order(change: _Change) -> Case | None:
    if not (found := change.one(lambda c: len(c.operands) > 1 and not c.node.writes)):
        return None
    *rest, a, b = found.node.inputs
    return change.swapped(replace(found.node, inputs=(*rest, b, a)))


def _kin(change: _Change) -> Case | None:
    if not (found := change.one(lambda c: any(c.node.op in ops for ops in _KIN))):
        return None
    (ops,) = (ops for ops in _KIN if found.node.op in ops)
    op = change.rng.choice([op for op in ops if op != found.node.op])
    return change.swapped(replace(found.node, op=op))


def _numbers(computed: Computed) -> list[int]:
    return [n for n, operand in enumerate(computed.node.inputs) if not isinstance(operand, str)]


def _number(change: _Change) -> Case | None:
    """Another one, or a tensor in its place."""
    rng, found = change.rng, change.one(lambda c: c.tensors and _numbers(c))
    if not found:
        return None
    place = rng.choice(_numbers(found))
    number: Any = found.node.inputs[place]
    if rng.random() < 0.5:
        other = rng.choice((-number, number + 1, number * 2, 1, number * 1.03))
        return change.swapped(_with_input(found.node, place, other))
    shape = found.tensors[-1].shape
    shape = rng.choice(((), (1,), (1,) * (len(shape) + 1), shape[-1:], (*shape[-2:-1], 1)))
    values = np.full(shape, float(number))
    values.flat[-1] *= 2 if values.size > 1 else 1
    name = change.fresh("k")
    case = change.with_tensor(name, cast(values, found.dtype), rng.random() < 0.7)
    return change.swapped(_with_input(found.node, place, name), case=case)


def _broadcast(change: _Change) -> Case | None:
    """An input or a constant along another axis, with more axes, or with a side of 1."""
    if not change.case.tensors:
        return None
    rng = change.rng
    name = rng.choice(list(change.case.tensors)[1:] or list(change.case.tensors))
    values = change.case.tensors[name]
    options = [values[None], values[None, None], values[..., None], np.stack([values, values])]
    options += [values[..., :1], values[:1], values[0]] if values.ndim else []
    return change.with_tensor(
        name, np.array(rng.choice(options)), name in CONSTANTS.of(change.case)
    )


def _constant(change: _Change) -> Case | None:
    if not (small := [name for name, v in change.case.tensors.items() if v.size <= 5000]):
        return None
    name = change.rng.choice(small)
    is_constant = name in CONSTANTS.of(change.case)
    return change.with_tensor(name, change.case.tensors[name], not is_constant)


def _inner(change: _Change) -> Computed | None:
    outputs = OUTPUTS.of(change.case)
    return change.one(
        lambda c: isinstance(c.result, Value) and not c.node.writes and c.node.name not in outputs
    )


def _second_use(change: _Change) -> Case | None:
    """A value from the middle of a pattern is needed elsewhere too."""
    if not (found := _inner(change)):
        return None
    nodes, name = nodes_of(change.case), found.node.name
    if change.rng.random() < 0.5:
        nodes.append(Node(name := change.fresh("u"), "negative", (found.node.name,)))
    return with_nodes(change.case, nodes, [*OUTPUTS.of(change.case), name])


def _other_operand(change: _Change) -> Case | None:
    """Another value of the same form, where a pattern has the same one twice or two others."""
    if not (found := change.one(lambda c: c.tensors)):
        return None
    place = change.rng.choice([n for n, v in enumerate(found.operands) if isinstance(v, Value)])
    old = found.operands[place]
    assert isinstance(old, Value)
    earlier = change.computed[: change.computed.index(found)]
    forms = {c.node.name: c.result.array for c in earlier if isinstance(c.result, Value)}
    alike = [
        name
        for name, values in {**change.case.tensors, **forms}.items()
        if (values.shape, values.dtype) == (old.shape, old.array.dtype)
    ]
    case, name = change.case, change.rng.choice([*alike, change.fresh("y")])
    if name not in alike:
        case = change.with_tensor(name, np.flip(old.array).copy(), constant=False)
    return change.swapped(_with_input(found.node, place, name), case=case)


def _detour(change: _Change) -> Case | None:
    """Through another dtype, or through a node that keeps the form and changes the values."""
    if not (found := _inner(change)) or not isinstance(result := found.result, Value):
        return None
    name, rng = found.node.name, change.rng
    first, second = change.fresh("v"), change.fresh("w")
    nodes = [replace(found.node, name=first)]
    if rng.random() < 0.5:
        dtype = rng.choice((*FLOATS, "int32"))
        nodes.append(Node(second, "cast", (first,), {"dtype": dtype}))
        return change.swapped(*nodes, Node(name, "cast", (second,), {"dtype": result.dtype}))
    perm = tuple(rng.sample(range(result.ndim), result.ndim))
    options: list[tuple[str, dict[str, Any]]] = [
        ("negative", {}),
        ("clone", {}),
        ("flip", {"axis": -1}),
        ("transpose", {"perm": perm}),
    ]
    op, attrs = rng.choice(options)
    return change.swapped(*nodes, Node(name, op, (first,), attrs))


_Miss: TypeAlias = Callable[[_Change], Case | None]
_MISSES: Sequence[_Miss] = (
    *(_axis, _axis, _axis, _flag, _flag, _permutation, _permutation, _count, _order, _kin),
    *(_number, _number, _broadcast, _broadcast, _constant, _second_use, _other_operand, _detour),
)


def near_miss(case: Case, evaluation: Evaluation, rng: Random) -> Case | None:
    return rng.choice(_MISSES)(_Change(case, evaluation, rng))
