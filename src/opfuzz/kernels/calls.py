"""The values of a user's op, in drawn calls and in smaller ones."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from opfuzz.case import Case
from opfuzz.core.dtypes import FLOAT8S, Array, Shape, cast, float_format, is_float, numpy_dtype
from opfuzz.core.shapes import solve
from opfuzz.kernels.spec import Spec
from opfuzz.strategies import values as fills
from opfuzz.strategies.from_shapes import cuts
from opfuzz.strategies.weights import around

# Past this a right kernel's own intermediates may overflow, and no reference says which it has.
_LARGEST = 3e4


def fill_of(spec: Spec, name: str, dtype: str, lengths: Mapping[str, int]) -> fills.Fill:
    if name in spec.indices:
        return fills.indices(min(lengths[spec.indices[name]], np.iinfo(numpy_dtype(dtype)).max))
    if name in spec.ranges:
        return _in_range(*spec.ranges[name])
    if slot := spec.slots.get(name):
        return around(slot.initial(), is_statistic=slot.is_buffer)
    return _moderate


def _moderate(source: fills.Source, shape: Shape, dtype: str) -> Array:
    if not is_float(dtype):
        # Small, so that what a kernel does on overflow, which no reference states, never matters.
        return fills.finite(replace(source, tame=True), shape, dtype)
    values = fills.anything(source, shape, "float32" if dtype in FLOAT8S else dtype)
    wide = values.astype(np.float64)
    largest = min(_LARGEST, float_format(dtype).largest)
    kept = np.where(np.abs(wide) < 1e-12, wide * 0, np.clip(wide, -largest, largest))
    return cast(np.where(np.isinf(wide) & (dtype not in FLOAT8S), wide, kept), dtype)


def _in_range(low: float, high: float) -> fills.Fill:
    def fill(source: fills.Source, shape: Shape, dtype: str) -> Array:
        uniform = fills.within(low, high)(source, shape, dtype)
        if source.rng.random() < 0.5:
            return uniform
        # The usual ties, constants and small values too, where they fit.
        usual = _moderate(source, shape, dtype)
        wide = usual.astype(np.float64)
        return np.where((wide >= low) & (wide <= high), usual, uniform)

    return fill


def smaller(spec: Spec, case: Case) -> Iterator[Case]:
    """Cut one side, in step with its multiple, its expressions and the indices into it."""
    for cut in cuts(spec.patterns, spec.lengths, case):
        lengths, _ = solve(spec.patterns, cut.tensors)
        last = {name: np.int64(lengths[side] - 1) for name, side in spec.indices.items()}
        given = cut.tensors
        yield cut.with_tensors(
            **{n: np.minimum(given[n], last[n]).astype(given[n].dtype) for n in last}
        )
