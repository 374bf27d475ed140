"""The calls of a drawn graph: new values for its inputs, and further calls with other sizes."""

import math
from random import Random
from typing import Any

import numpy as np

from opfuzz.case import Case
from opfuzz.core.dtypes import Array, Shape, cast, dtype_name, is_float, numpy_dtype
from opfuzz.references.graph.nodes import DYNAMIC, inputs_of, nodes_of, with_later_calls
from opfuzz.strategies.graph.draft import MOST_DRAWN, Sketch
from opfuzz.strategies.values import Generator, choose, plant

STYLES = ("whole", "normal", "special", "whole", "wide", "small", "offset", "normal")
"""Whole numbers make most faults of structure exact, and bring ties and zeros."""
SMOOTH_STYLES = ("normal", "whole", "wide", "normal")
_INDEXED = ("gather", "scatter_add", "index_put")


def _floats(rng: Generator, shape: Shape, style: str) -> Array:
    if style == "whole":
        return rng.integers(*choose(rng, ((-3, 4), (-3, 4), (0, 3), (-8, 9))), shape).astype(float)
    scale, shift = {"wide": (6, 0), "small": (0.01, 0), "offset": (1, 8)}.get(style, (1, 0))
    return np.array(rng.standard_normal(shape) * scale + shift * choose(rng, (1, -1)))


def _integers(rng: Generator, shape: Shape, dtype: str, style: str) -> Array:
    if dtype == "bool":
        return np.asarray(rng.random(shape) < choose(rng, (0.5, 0.5, 0.1, 0.9)))
    limits = np.iinfo(numpy_dtype(dtype))
    # Past what float32, and then int32 and float64, can hold.
    reach = {"wide": 300, "offset": 2**26, "special": 2**55}.get(style, 6)
    return np.asarray(rng.integers(max(-reach, limits.min), min(reach, limits.max), shape))


def with_new_values(sketch: Sketch, rng: Generator, style: str) -> Case:
    case, changed = sketch.case, {}
    second = {n.inputs[1]: n.pure_op for n in nodes_of(case) if len(n.inputs) > 1}
    for name in inputs_of(case):
        old, use = case.tensors[name], second.get(name)
        if name in sketch.fixed:
            continue
        if is_float(dtype := dtype_name(old)):
            values = _floats(rng, old.shape, style)
        elif use in _INDEXED:
            values = rng.permutation(old.ravel()).reshape(old.shape)
        elif use == "dynamic_slice":
            # One that fits, or one that is moved back.
            values = np.asarray(rng.integers(0, choose(rng, (2, 6, 40)), old.shape))
        else:
            values = _integers(rng, old.shape, dtype, style)
        if name in sketch.positive:
            values = np.array(
                np.abs(values) + (0.01 if is_float(dtype) and style != "whole" else 1)
            )
        if style == "special" and is_float(dtype) and rng.random() < 0.6:
            plant(rng, values, choose(rng, ((np.nan,), (np.inf, -np.inf), (0.0, -0.0))))
        changed[name] = cast(values, dtype)
    return case.with_tensors(**changed)


def called_again(case: Case, rng: Random, *, dynamic: bool) -> Case:
    """Two or three more calls. A compiler often makes a general version at the second."""
    shapes = {name: case.tensors[name].shape for name in inputs_of(case)}
    sides = sorted({side for shape in shapes.values() for side in shape if side > 1})
    old = rng.choice(sides) if sides and (not case.attrs or rng.random() < 0.3) else 0
    calls: list[dict[str, Any]] = []
    for turn in range(1, rng.choice((3, 4, 4))):
        new = rng.choice((old + turn, old + turn, 2 * old, old + 16, old, 1))
        resized = {n: [new if s == old else s for s in shape] for n, shape in shapes.items()}
        if any(math.prod(shape) > MOST_DRAWN for shape in resized.values()):  # many axes grew
            resized = {name: list(shape) for name, shape in shapes.items()}
        calls.append(
            {
                "shapes": {name: resized[name] for name, shape in shapes.items() if old in shape},
                "scalars": {name: value + turn for name, value in case.attrs.items()},
            }
        )
    return with_later_calls(DYNAMIC.set(case, True) if dynamic else case, calls)
