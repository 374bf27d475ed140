"""Calls on guarded tensors, and on a tensor whose rows lie very far apart."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from opfuzz import targets
from opfuzz.case import Case
from opfuzz.core.dtypes import Array, Shape
from opfuzz.core.errors import Unsupported
from opfuzz.core.layout import Geometry, geometry
from opfuzz.runtime import Runtime
from opfuzz.target import COTANGENTS
from opfuzz.worker.guards import Guards


def guarded_call(
    runtime: Any,
    case: Case,
    poison: str,
    regions: Sequence[str] | None,
    names: Sequence[str],
    cotangents: Sequence[Array],
) -> dict[str, Any]:
    """The results by name, and the stray writes. With `names`, the backward pass runs too."""
    guards = getattr(runtime, "guards", Guards)(runtime, poison, regions)
    runtime.configure(case)
    inputs = [
        guards.place(name, values, geometry(values.shape, case.layouts.get(name)))
        for name, values in case.tensors.items()
    ]
    seeds = [guards.place(COTANGENTS, c, geometry(c.shape, None)) for c in cotangents]
    # The built-in ops allocate in C++, and a compiler must see the framework as it is.
    kernel = runtime.target.bindings[case.op].function
    with nullcontext() if is_built_in(kernel) else guards.on_allocations():
        if names:
            positions = [list(case.tensors).index(name) for name in names]
            outputs, gradients = runtime.differentiate(case, inputs, positions, seeds)
        else:
            outputs, gradients = runtime.run(case, inputs), []
    results = {f"out{index or ''}": output for index, output in enumerate(outputs)}
    results |= {f"grad_{n}": g for n, g in zip(names, gradients, strict=True) if g is not None}
    return {
        "results": dict(zip(results, runtime.fetch(list(results.values())), strict=True)),
        "writes": guards.writes(results),
    }


def is_built_in(function: object) -> bool:
    return str(getattr(function, "__module__", "")).startswith(f"{targets.__name__}.")


def spread(shape: Shape, axis: int, reach: int) -> Geometry:
    """`axis` is outermost, and its last row starts at least `reach` elements in."""
    row = (*shape[:axis], *shape[axis + 1 :])
    step = max(math.prod(row) + 1, math.ceil(reach / (shape[axis] - 1)))
    strides = list(geometry(row, None).strides)
    strides.insert(axis, math.ceil(step / 64) * 64)
    return Geometry(shape, tuple(strides), 0)


def behind_rows(shape: Shape, rows: int) -> Geometry:
    """Of a contiguous tensor with so many more rows."""
    return geometry((rows + shape[0], *shape[1:]), None)


def far_rows_call(runtime: Runtime, case: Case, tables: Sequence[str], rows: int) -> list[Array]:
    """The tables lie behind so many rows. Outputs that are as long are read from there on."""
    inputs = runtime.inputs(case)
    for at, (name, values) in enumerate(case.tensors.items()):
        if name in tables:
            inputs[at] = runtime.place_sparsely(values, behind_rows(values.shape, rows))
    if not all(map(runtime.is_tensor, inputs)):
        raise Unsupported("the framework cannot use untouched virtual memory")
    outputs = runtime.run(case, inputs)
    return runtime.fetch([o[rows:] if o.ndim and len(o) > rows else o for o in outputs])


def spread_call(runtime: Runtime, case: Case, name: str, axis: int, reach: int) -> list[Array]:
    inputs, values = runtime.inputs(case), case.tensors[name]
    view = spread(values.shape, axis, reach)
    inputs[list(case.tensors).index(name)] = tensor = runtime.place_sparsely(values, view)
    if not runtime.is_tensor(tensor):
        raise Unsupported("the framework cannot use untouched virtual memory")
    return runtime.fetch(runtime.run(case, inputs))
