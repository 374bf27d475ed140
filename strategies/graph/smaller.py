"""Smaller graphs: with fewer nodes, then with smaller shapes. Invalid ones are dropped later."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from opfuzz.case import CONSTANTS, Case
from opfuzz.core.dtypes import Array, Shape, cast, dtype_name, is_float
from opfuzz.references.graph.evaluation import Evaluation
from opfuzz.references.graph.nodes import (
    DYNAMIC,
    INDEXED,
    LATER_CALLS,
    OUTPUTS,
    Node,
    inputs_of,
    nodes_of,
    with_later_calls,
    with_nodes,
)
from opfuzz.references.graph.values import Value

_PLAIN = {"step": 1, "stride": (1, 1), "dilation": (1, 1), "padding": (0, 0), "implicit": False}


def without(case: Case, evaluations: Sequence[Evaluation], names: Sequence[str]) -> Case:
    """Each of these nodes gives way to an input that holds its result. A write is dropped."""
    first, *later = evaluations
    results = {n: first.computed[n].result for n in names if not first.computed[n].node.writes}
    tensors = {name: v.array for name, v in results.items() if isinstance(v, Value)}
    numbers = {name: v for name, v in results.items() if not isinstance(v, Value)}
    calls = [
        {**call, "shapes": {**call["shapes"], **_shapes(seen, tensors)}}
        for call, seen in zip(LATER_CALLS.of(case), later, strict=True)
    ]
    nodes = [node.reading(numbers) for node in nodes_of(case) if node.name not in names]
    outputs = [name for name in OUTPUTS.of(case) if name not in tensors]
    read = {name for node in nodes for name in node.reads}
    # What only those nodes read becomes an output, so that it is still tested.
    results = {n.name: first.computed[n.name].result for n in nodes if not n.writes}
    outputs += [
        n for n, v in results.items() if n not in {*read, *outputs} and isinstance(v, Value)
    ]
    outputs = outputs or [name for node in nodes if node.writes for name in node.reads[:1]][-1:]
    return with_nodes(with_later_calls(case.with_tensors(**tensors), calls), nodes, outputs)


def _shapes(evaluation: Evaluation, tensors: Mapping[str, Array]) -> dict[str, list[int]]:
    results = {name: evaluation.computed[name].result for name in tensors}
    shapes = {name: v.shape for name, v in results.items() if isinstance(v, Value)}
    return {name: list(shape) for name, shape in shapes.items() if shape != tensors[name].shape}


def fewer_calls(case: Case) -> Iterator[Case]:
    calls = list(LATER_CALLS.of(case))
    if calls:
        yield with_later_calls(case, [])
    if DYNAMIC.of(case):
        yield case.with_names(DYNAMIC, [])
    for turn in reversed(range(len(calls) if len(calls) > 1 else 0)):
        yield with_later_calls(case, calls[:turn] + calls[turn + 1 :])
    for key in ("shapes", "scalars"):
        if any(call[key] for call in calls):
            yield with_later_calls(case, [{**call, key: {}} for call in calls])


def fewer_outputs(case: Case, suspect: int | None = None) -> Iterator[Case]:
    nodes, outputs = nodes_of(case), list(OUTPUTS.of(case))
    if len(outputs) > 1:
        half = len(outputs) // 2
        parts = [outputs[suspect : suspect + 1]] if suspect is not None else []
        parts += [outputs[:half], outputs[half:]]
        if 2 < len(outputs) < 6:
            parts += [outputs[:n] + outputs[n + 1 :] for n in range(len(outputs))]
        yield from (with_nodes(case, nodes, part) for part in parts)


def fewer_nodes(case: Case, evaluations: Sequence[Evaluation]) -> Iterator[tuple[str, Case]]:
    """Each with a label that stays the same while the graph shrinks."""
    nodes, outputs, first = nodes_of(case), OUTPUTS.of(case), evaluations[0]
    names = [node.name for node in nodes]
    if len(nodes) < 2:
        return
    if len(nodes) > 5:
        half = len(nodes) // 2
        for part in (names[:half], names[half:]):
            yield f"without {part}", without(case, evaluations, part)
    # The ends go first, since a node in the middle leaves two graphs.
    read = {name for node in nodes for name in node.reads}
    last = [name for name in reversed(names) if name not in read]
    for name in dict.fromkeys([*last, *names]):
        ends = "last" if name in last else "inner"
        node = first.computed[name].node
        candidate = without(case, evaluations, [name])
        if name not in last and not node.writes:
            kept = [output for output in outputs if output != name] or OUTPUTS.of(candidate)
            candidate = with_nodes(candidate, nodes_of(candidate), kept)
        yield f"without {name}, {ends}", candidate
    for node in nodes:
        computed = first.computed[node.name]
        if not node.writes and isinstance(result := computed.result, Value):
            alike = [
                name
                for name, v in zip(node.inputs, computed.operands, strict=True)
                if isinstance(v, Value) and (v.shape, v.dtype) == (result.shape, result.dtype)
            ]
            # Around a node whose operand is an input, this would be the step above.
            for name in [str(name) for name in alike if name in names][:1]:
                others = [other.reading({node.name: name}) for other in nodes if other != node]
                kept = [name if output == node.name else output for output in outputs]
                yield f"around {node.name}", with_nodes(case, others, kept)
            if all(name in CONSTANTS.of(case) for name in node.reads) and node.name in read:
                cut = without(case, evaluations, [node.name])
                if result.data.size <= 5000 and not any(c["shapes"] for c in LATER_CALLS.of(cut)):
                    constants = [*CONSTANTS.of(cut), node.name]
                    yield f"constant {node.name}", cut.with_names(CONSTANTS, constants)


def in_dtype(case: Case, old: str, new: str) -> Case:
    """With another dtype in every place of one."""
    tensors = {n: cast(v, new) for n, v in case.tensors.items() if dtype_name(v) == old}
    nodes = [n.with_attrs(dtype=new) if n.attrs.get("dtype") == old else n for n in nodes_of(case)]
    return with_nodes(case.with_tensors(**tensors), nodes, OUTPUTS.of(case))


def dtypes_in(case: Case) -> list[str]:
    named = (node.attrs["dtype"] for node in nodes_of(case) if "dtype" in node.attrs)
    return list(dict.fromkeys([*map(dtype_name, case.tensors.values()), *named]))


def _resized(case: Case, old: int, new: int, from_end: int | None = None) -> Case:
    """Every side of one length gets another, or only those at one place from the end."""

    def sides(shape: Sequence[int]) -> Shape:
        places = range(len(shape), 0, -1)
        return tuple(
            new if side == old and from_end in (None, place) else side
            for side, place in zip(shape, places, strict=True)
        )

    nodes = []
    for node in nodes_of(case):
        attrs = dict(node.attrs)
        if "shape" in attrs:
            attrs["shape"] = sides(attrs["shape"])
            if (
                node.op == "reshape"
                and attrs["shape"] == node.attrs["shape"]
                and -1 not in attrs["shape"]
            ):
                # It may be a product of the side.
                at = [n for n, side in enumerate(attrs["shape"]) if side % old == 0][:1]
                attrs["shape"] = tuple(-1 if [n] == at else s for n, s in enumerate(attrs["shape"]))
        if node.op == "arange" and len(range(attrs["start"], attrs["stop"], attrs["step"])) == old:
            attrs["stop"] = attrs["start"] + new * attrs["step"]
        attrs |= {key: min(attrs[key], new) for key in ("size", "k") if attrs.get(key) == old}
        nodes.append(replace(node, attrs=attrs))
    indices = {node.inputs[1] for node in nodes if node.pure_op in INDEXED[:3]}
    tensors = {}
    for name, values in case.tensors.items():
        cropped = np.array(values[tuple(slice(side) for side in sides(values.shape))])
        tensors[name] = (
            np.array(cropped % new) if name in indices and values.max() < old else cropped
        )
    later = [
        {
            **call,
            "shapes": {
                n: _alongside(case.tensors[n].shape, tensors[n].shape, s)
                for n, s in call["shapes"].items()
            },
        }
        for call in LATER_CALLS.of(case)
    ]
    return with_nodes(
        with_later_calls(case.with_tensors(**tensors), later), nodes, OUTPUTS.of(case)
    )


def _alongside(old: Shape, new: Shape, later: Sequence[int]) -> list[int]:
    """A later call's sides: those that it shared with the first follow it."""
    return [n if side == o else side for o, n, side in zip(old, new, later, strict=True)]


def _without_first_axis(case: Case) -> Case | None:
    rank = max((values.ndim for values in case.tensors.values()), default=0)
    highest = {name: values for name, values in case.tensors.items() if values.ndim == rank}
    if rank < 2 or LATER_CALLS.of(case) or any(len(values) > 1 for values in highest.values()):
        return None

    def lowered(node: Node) -> Node:
        attrs = dict(node.attrs)
        if type(attrs.get("axis")) is int and attrs["axis"] > 0:
            attrs["axis"] -= 1
        if len(attrs.get("perm", ())) == rank:
            attrs["perm"] = tuple(axis - 1 for axis in attrs["perm"] if axis)
        if len(attrs.get("shape", ())) >= rank and attrs["shape"][0] == 1:
            attrs["shape"] = attrs["shape"][1:]
        return replace(node, attrs=attrs)

    lower = case.with_layouts({}).with_tensors(**{n: values[0] for n, values in highest.items()})
    return with_nodes(lower, list(map(lowered, nodes_of(case))), OUTPUTS.of(case))


def smaller_shapes(case: Case) -> Iterator[Case]:
    shapes = [values.shape for values in case.tensors.values()]
    lengths = sorted({side for shape in shapes for side in shape if side > 1}, reverse=True)
    for old in lengths:
        for new in dict.fromkeys((1, 2, old // 8, old // 2 + 1 if old > 4 else 0, old * 3 // 4)):
            if 0 < new < old:
                yield _resized(case, old, new)
    for old in lengths:
        places = {
            len(shape) - at for shape in shapes for at, side in enumerate(shape) if side == old
        }
        for place in sorted(places, reverse=True) if len(places) > 1 else ():
            yield from (_resized(case, old, new, place) for new in (1, 2) if new < old)
    if lower := _without_first_axis(case):
        yield lower


def plainer(case: Case) -> Iterator[Case]:
    """In the commonest dtypes, with plain attributes, and with numbers for scalars."""
    for dtype in dtypes_in(case):
        if dtype not in ("float32", "bool") and (is_float(dtype) or inputs_of(case)):
            yield in_dtype(case, dtype, "float32")
    nodes, outputs = nodes_of(case), OUTPUTS.of(case)
    for node in nodes:
        for key, value in _PLAIN.items():
            if node.attrs.get(key, value) != value and node.op != "arange":
                changed = [n.with_attrs(**{key: value}) if n == node else n for n in nodes]
                yield with_nodes(case, changed, outputs)
    for name, number in case.attrs.items():
        if math.isfinite(number):
            yield with_nodes(case, [node.reading({name: number}) for node in nodes], outputs)
