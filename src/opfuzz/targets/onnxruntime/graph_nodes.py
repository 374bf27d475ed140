"""The ONNX nodes for those of a graph's ops that no binding has, or has in a fit form."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from opfuzz.core.dtypes import Array, Shape, cast
from opfuzz.references.graph.evaluation import Computed
from opfuzz.target import Tensor
from opfuzz.targets.onnxruntime.graph import node
from opfuzz.targets.padding import widths_by_axis

TYPES = {
    "float32": ("FLOAT", 1),
    "float64": ("DOUBLE", 11),
    "float16": ("FLOAT16", 10),
    "int32": ("INT32", 6),
    "int64": ("INT64", 7),
    "int16": ("INT16", 5),
    "int8": ("INT8", 3),
    "uint8": ("UINT8", 2),
    "bool": ("BOOL", 9),
}
"""ONNX's name and number for each dtype."""


class Site:
    """What a node knows of its first operand."""

    def __init__(self, computed: Computed) -> None:
        self.dtype = computed.dtype
        self.rank = computed.tensors[0].ndim if computed.tensors else 0

    def length(self, x: Tensor, axis: int) -> Tensor:
        """As a vector of one element, which holds for any call."""
        return node("Shape", x, start=axis % self.rank, end=axis % self.rank + 1)


def _ints(*numbers: int) -> Array:
    return np.array(numbers, np.int64)


def _plain(op_type: str, site: Site, *operands: Tensor) -> Tensor:
    return node(op_type, *operands)


def _reduce(op_type: str, site: Site, x: Tensor, *, axis: int | Shape, keepdims: bool) -> Tensor:
    return node(op_type, x, _ints(*np.atleast_1d(axis)), keepdims=int(keepdims))


def _slice(site: Site, x: Tensor, *, axis: int, start: int, stop: int, step: int) -> Tensor:
    return node("Slice", x, *map(_ints, (start, stop, axis, step)))


def _clamp(site: Site, x: Tensor, *, low: Any, high: Any) -> Tensor:
    ends = [None if end is None else cast(end, site.dtype) for end in (low, high)]
    return node("Clip", x, *ends[: 1 if high is None else 2])


def _window(site: Site, x: Tensor, start: Tensor, *, axis: int, size: int) -> Tensor:
    asked = node("Unsqueeze", node("Cast", start, to=TYPES["int64"][1]), _ints(0))
    first = node("Min", asked, node("Sub", site.length(x, axis), _ints(size)))
    return node("Slice", x, first, node("Add", first, _ints(size)), _ints(axis))


def _index_put(site: Site, x: Tensor, index: Tensor, source: Tensor, *, accumulate: bool) -> Tensor:
    shape = node("Concat", node("Shape", index), node("Shape", x, start=1), axis=0)
    rows = node("Unsqueeze", node("Cast", index, to=TYPES["int64"][1]), _ints(1))
    how = {"reduction": "add"} if accumulate else {}
    return node("ScatterND", x, rows, node("Expand", source, shape), **how)  # type: ignore[arg-type]


def _slice_scatter(site: Site, x: Tensor, source: Tensor, *, axis: int, **span: int) -> Tensor:
    order = list(range(site.rank))
    order[0], order[axis] = order[axis], order[0]
    every = node("Range", np.array(0), node("Squeeze", site.length(x, axis)), np.array(1))
    rows = node("Unsqueeze", _slice(site, every, axis=0, **span), _ints(1))
    x, source = (node("Transpose", each, perm=order) for each in (x, source))
    return node("Transpose", node("ScatterND", x, rows, source), perm=order)


def _pad(site: Site, x: Tensor, *, pad: Shape, mode: str, value: float) -> Tensor:
    widths = np.array(widths_by_axis(site.rank, pad), np.int64).T.flatten()
    mode = {"replicate": "edge", "circular": "wrap"}.get(mode, mode)
    return node("Pad", x, widths, *[cast(value, site.dtype)] * bool(value), mode=mode)


def _group_norm(site: Site, *tensors: Tensor, num_groups: int, eps: float) -> Tensor:
    stash = TYPES["float64" if site.dtype == "float64" else "float32"][1]
    return node(
        "GroupNormalization", *tensors, num_groups=num_groups, epsilon=eps, stash_type=stash
    )


def _sort(site: Site, x: Tensor, *, axis: int, descending: bool) -> Tensor:
    return node("TopK", x, site.length(x, axis), outputs=2, axis=axis, largest=int(descending))


def _split(site: Site, x: Tensor, *, axis: int, sections: int) -> Tensor:
    return node("Split", x, outputs=sections, axis=axis, num_outputs=sections)


_PLAIN = {
    "subtract": "Sub",
    "negative": "Neg",
    "abs": "Abs",
    "maximum": "Max",
    "relu": "Relu",
    "less": "Less",
    "equal": "Equal",
    "clone": "Identity",
    **{f"logical_{name}": name.title() for name in ("and", "or", "xor", "not")},
}

EMITTERS: dict[str, Callable[..., Any]] = {
    **{op: partial(_plain, op_type) for op, op_type in _PLAIN.items()},
    **{op: partial(_reduce, f"Reduce{op.title()}") for op in ("sum", "mean", "max")},
    "rsqrt": lambda site, x: node("Reciprocal", node("Sqrt", x)),
    "silu": lambda site, x: node("Mul", x, node("Sigmoid", x)),
    "floor_divide": lambda site, a, b: node("Floor", node("Div", a, b)),
    "cast": lambda site, x, *, dtype, implicit=False: node("Cast", x, to=TYPES[dtype][1]),
    "bitcast": lambda site, x, *, dtype: node("BitCast", x, opset=26, to=TYPES[dtype][1]),
    "reshape": lambda site, x, *, shape: node("Reshape", x, _ints(*shape)),
    "transpose": lambda site, x, *, perm: node("Transpose", x, perm=list(perm)),
    "flip": lambda site, x, *, axis: _slice(site, x, axis=axis, start=-1, stop=-(2**63), step=-1),
    "broadcast": lambda site, x, *, shape: node("Expand", x, _ints(*shape)),
    "copy": lambda site, x, source: node("Expand", source, node("Shape", x)),
    "size": lambda site, x, *, axis: node("Gather", node("Shape", x), np.array(axis, np.int64)),
    "full": lambda site, *, shape, value, dtype: node(
        "ConstantOfShape", _ints(*shape), value=cast([value], dtype)
    ),
    "arange": lambda site, *, start, stop, step, dtype: node(
        "Range", *(cast(number, dtype) for number in (start, stop, step))
    ),
    "slice": _slice,
    "split": _split,
    "dynamic_slice": _window,
    "pad": _pad,
    "clamp": _clamp,
    "index_put": _index_put,
    "slice_scatter": _slice_scatter,
    "group_norm": _group_norm,
    "sort": _sort,
}
