"""The calls of a user's op: valid ones, and ones with one broken argument."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from hypothesis import strategies as st

from opfuzz.case import Case
from opfuzz.core.dtypes import FLOAT8S, Array, Shape, cast, dtype_name, float_format, is_float
from opfuzz.core.errors import OpfuzzError
from opfuzz.core.large import pooled
from opfuzz.core.shapes import axes_of, conditions_of
from opfuzz.core.terms import Condition, Term, satisfy
from opfuzz.kernels.spec import Spec
from opfuzz.kernels.structure import Structure, value_of
from opfuzz.strategies import from_shapes, structured
from opfuzz.strategies import values as fills
from opfuzz.strategies.draws import draw_many
from opfuzz.strategies.invalid import Break, planted_index, wrong_size
from opfuzz.strategies.recipe import Recipe
from opfuzz.strategies.values import Generator
from opfuzz.strategies.weights import around

# Past this a right kernel's own intermediates may overflow, and no reference says which it has.
_LARGEST = 3e4


def recipes(spec: Spec, dtype: str, prepared: Callable[[Case], Case]) -> st.SearchStrategy[Recipe]:
    def with_sides(given: Mapping[str, int]) -> st.SearchStrategy[Recipe]:
        return from_shapes.recipes(
            dtype,
            op=spec.name,
            patterns=spec.patterns,
            allowed={**spec.lengths, **{side: [length] for side, length in given.items()}},
            own_dtypes=spec.input_dtypes,
            fill=partial(fill_of, spec),
            attrs={**spec.attrs, **given},
            needs=spec.needs,
            reaches_limits=True,
        )

    calls = _side_attrs(spec).flatmap(with_sides) if spec.side_attrs else with_sides({})
    return calls.map(lambda recipe: replace(recipe, relate=lambda case, _: prepared(case)))


@cache
def _side_attrs(spec: Spec) -> st.SearchStrategy[dict[str, int]]:
    """Those of the user's values that leave a valid call."""
    needs = [*conditions_of(spec.patterns), *spec.needs()]
    drawn = draw_many(strategy_of({side: spec.attrs[side] for side in spec.side_attrs}), 200, 0)
    valid = [
        given
        for given in drawn
        if all(type(length) is int for length in given.values())
        and satisfy([*(Condition(Term(s), n, n) for s, n in given.items()), *needs], spec.lengths)
    ]
    if not valid:
        raise OpfuzzError(f"{spec.name} has no valid call whose sides have the lengths {drawn[0]}")
    return st.sampled_from(valid)


def strategy_of(attrs: Mapping[str, Any]) -> st.SearchStrategy[dict[str, Any]]:
    return st.fixed_dictionaries(
        {name: v if isinstance(v, st.SearchStrategy) else st.just(v) for name, v in attrs.items()}
    )


def fill_of(spec: Spec, name: str, dtype: str, lengths: Mapping[str, int]) -> fills.Fill:
    if name in spec.structures:
        return _structured(spec.structures[name], dtype, lengths)
    if name in spec.ranges:
        return _pooled(_in_range(*spec.ranges[name]))
    if slot := spec.slots.get(name):
        return around(slot.initial(), is_statistic=slot.is_buffer)
    return _pooled(moderate)


def _pooled(fill: fills.Fill) -> fills.Fill:
    return lambda source, shape, dtype: pooled(shape, lambda small: fill(source, small, dtype))


def _structured(structure: Structure, dtype: str, lengths: Mapping[str, int]) -> fills.Fill:
    if is_float(dtype):
        return _in_range(value_of(structure.low, lengths), value_of(structure.high, lengths))
    low, high = structure.whole_ends(lengths, dtype)
    sentinel = structure.sentinel.value(lengths) if structure.sentinel else 0
    if structure.keyword == "offsets":
        plain = structured.offsets(high)
    elif structure.distinct:
        plain = structured.distinct(low, high, sentinel)
    elif structure.keyword == "indices":
        plain = fills.indices(high + 1)
    else:
        steps = [part.value(lengths) for part in _parts(structure.terms[1])]
        plain = structured.lengths(low, high, steps or list(lengths.values()))
    return structured.with_sentinels(plain, sentinel) if structure.sentinel else plain


def _parts(term: Term) -> list[Term]:
    return [part for operand in term.operands for part in (operand, *_parts(operand))]


def moderate(source: fills.Source, shape: Shape, dtype: str) -> Array:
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
        usual = moderate(source, shape, dtype)
        wide = usual.astype(np.float64)
        return np.where((wide >= low) & (wide <= high), usual, uniform)

    return fill


def breaks(spec: Spec) -> Iterator[Break]:
    # A user's kernel may take a side's length from any tensor, so the first is broken too.
    firsts = (next(iter(side.items())) for side in axes_of(spec.patterns).values() if len(side) > 1)
    yield from (wrong_size(*axis) for axis in dict.fromkeys(firsts))
    for name, structure in spec.structures.items():
        if structure.keyword == "offsets":
            yield Break("value", name, partial(_descending, name))
        if structure.distinct:  # too costly for a kernel to check, so it need only do no harm
            yield Break("undefined", name, partial(_repeated, name))
        yield Break("index", name, partial(_out_of_range, spec, name))


def _descending(name: str, case: Case, rng: Generator) -> Case | None:
    starts = case.tensors[name].copy()
    inner = np.flatnonzero(np.diff(starts[1:-1]) > 0) + 1
    if not inner.size:
        return None
    place = rng.choice(inner)
    starts[[place, place + 1]] = starts[[place + 1, place]]
    return case.with_tensors(**{name: starts})


def _repeated(name: str, case: Case, rng: Generator) -> Case:
    values = case.tensors[name].copy()
    values.flat[rng.integers(values.size)] = values.max()
    return case.with_tensors(**{name: values})


def _out_of_range(spec: Spec, name: str, case: Case, rng: Generator) -> Case | None:
    """Only where a read would leave its tensor, which that of the index -1 need not."""
    structure, values = spec.structures[name], case.tensors[name].copy()
    if is_float(dtype := dtype_name(values)):
        return None
    low, high = structure.whole_ends(spec.lengths_in(case), dtype)
    largest = np.iinfo(values.dtype).max
    if structure.keyword == "offsets":
        place, value = fills.choose(rng, [(-1, high + 1), (-1, largest), (0, -1)])
        values[place] = cast(value, dtype)
        return case.with_tensors(**{name: values})
    is_length = structure.keyword == "ranges"
    if is_length and not structure.terms[1].sides:
        return None
    options = [high + 1, largest, largest // 2, *[-1] * (is_length and low >= 0)]
    return planted_index(case, rng, name, options)
