"""Simpler variants of a case, for any op. The shrinker drops those that are no longer valid."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from opfuzz.case import BROKEN_ARGUMENT, LEFT_OUT, Case, Side
from opfuzz.core.dtypes import Array, cast, dtype_name, is_float
from opfuzz.core.large import kept, mapped, pool_of, with_pool
from opfuzz.op import Op
from opfuzz.search.traits import has_non_finite

_LENGTHS = (1, 2, 3, 4, 5, *(2**power + step for power in range(3, 17) for step in (0, 1)))


def without_traits(case: Case, op: Op, dtypes: tuple[str, ...]) -> Iterator[Case]:
    """Each drops one thing that is unusual, so that what is left names the cause."""
    if case.threads > 1:
        yield from (replace(case, threads=count) for count in (1, 2) if count < case.threads)
    if case.layouts:
        yield case.with_layouts({})
        for name in case.layouts:
            yield case.with_layouts({n: lay for n, lay in case.layouts.items() if n != name})
    unusual = {name: v for name, v in case.tensors.items() if has_non_finite(v)}
    for stand_in in (0, 1) if unusual else ():
        mended = {name: _where(np.isfinite(v), v, stand_in) for name, v in unusual.items()}
        yield case.with_tensors(**mended)
        yield from (case.with_tensors(**{name: values}) for name, values in mended.items())
    if not op.crops:
        return
    if (tested := op.tested_dtype(case)) != "float32" and "float32" in dtypes:
        own = {*op.indices, *op.own_dtypes}
        same = {n: v for n, v in case.tensors.items() if dtype_name(v) == tested and n not in own}
        yield case.with_tensors(
            **{name: mapped(v, partial(cast, dtype="float32")) for name, v in same.items()}
        )
    if empty := {name: values for name, values in case.tensors.items() if values.size == 0}:
        filled = {n: np.ones([s or 1 for s in v.shape], v.dtype) for n, v in empty.items()}
        yield case.with_tensors(**filled)


def sides_of(case: Case, op: Op) -> list[Side]:
    """Groups of axes to crop together, the longest first."""
    groups: dict[object, dict[str, int]] = defaultdict(dict)
    for name, values in case.tensors.items():
        for axis, length in enumerate(values.shape):
            from_end = axis - values.ndim
            for key in ((length, "from end", from_end), (length, axis), length, (name, axis)):
                groups[key][name] = axis
    declared = [
        {name: axis % case.tensors[name].ndim for name, axis in side.items()}
        for side in op.sides(case)
        if all(
            name in case.tensors and -case.tensors[name].ndim <= axis < case.tensors[name].ndim
            for name, axis in side.items()
        )
    ]
    distinct = {tuple(sorted(side.items())): side for side in (*declared, *groups.values()) if side}
    return sorted(distinct.values(), key=lambda side: (-length_of(case, side), -len(side)))


def length_of(case: Case, side: Side) -> int:
    return int(max(case.tensors[name].shape[axis] for name, axis in side.items()))


def cropped(case: Case, side: Side, start: int, stop: int) -> Case:
    """Keep `start:stop` of a side. A tensor that is broadcast along it stays as it is."""
    return case.with_tensors(
        **{
            name: kept(case.tensors[name][(slice(None),) * axis + (slice(start, stop),)])
            for name, axis in side.items()
            if case.tensors[name].shape[axis] > 1
        }
    )


def crops(case: Case, side: Side) -> Iterator[Case]:
    """Shorter and shorter cuts. Tile edges come first, since failure need not grow with length."""
    length = length_of(case, side)
    if length < 2:
        return
    spans = [(0, 1), (length - 1, length), *((0, n) for n in _LENGTHS if n < length)]
    cut = length // 2
    while cut:
        spans += [(0, length - cut), (cut, length)]
        cut //= 2
    yield from (cropped(case, side, start, stop) for start, stop in dict.fromkeys(spans))


def all_crops(case: Case, op: Op) -> Iterator[Case]:
    return (crop for side in sides_of(case, op) for crop in crops(case, side))


def plain_attrs(case: Case, op: Op) -> dict[str, Case]:
    """For each attribute that is not at its plain value, the case in which it is."""
    flags = {name: False for name, value in case.attrs.items() if value is True}
    plain = flags | {name: o.default for name, o in op.optional.items()} | dict(op.plain)
    changed = {
        name: value(case) if callable(value) else case.with_attrs(**{name: value})
        for name, value in plain.items()
        if name in case.attrs and op.simplifies_attrs and not case.fault
    }
    # It is passed, since leaving it out would mean the old value.
    return {
        name: other.with_names(LEFT_OUT, [n for n in LEFT_OUT.of(case) if n != name])
        for name, other in changed.items()
        if other.attrs != case.attrs
    }


def simpler_attrs(case: Case, op: Op) -> Iterator[Case]:
    for name, value in case.attrs.items():
        if name not in (BROKEN_ARGUMENT.of(case), op.axis):
            yield from (case.with_attrs(**{name: simpler}) for simpler in _simpler(value))


def _simpler(value: Any) -> Iterator[Any]:
    if isinstance(value, bool):
        yield from [False] if value else []
    elif isinstance(value, int):
        yield from (n for n in dict.fromkeys((0, 1, 2, value // 2, value - 1)) if 0 <= n < value)
    elif isinstance(value, float):
        yield from [1.0] if value not in (0.0, 1.0) and abs(value) > 0.01 else []
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from ((*value[:index], new, *value[index + 1 :]) for new in _simpler(item))


def plain_values(case: Case) -> Iterator[Case]:
    """Whole tensors made constant, or rounded."""
    for name, values in case.tensors.items():
        for simpler in _plainer(pool_of(values)):
            yield case.with_tensors(**{name: with_pool(values, simpler)})


def _plainer(values: Array) -> Iterator[Array]:
    if not (values != 0).any():
        return
    yield np.zeros_like(values)
    if not (values != 1).any():
        return
    yield np.ones_like(values)
    if is_float(dtype_name(values)):
        with np.errstate(all="ignore"):
            wide = values.astype(np.float64)
            finite = np.isfinite(wide)
            options = [np.where(finite, 0, wide), np.where(finite, np.sign(wide), wide)]
            options += [
                np.where(np.abs(wide) < 1e9, wide.round(digits), wide) for digits in (0, 1, 3)
            ]
        for option in options:
            if (rounded := cast(option + 0.0, dtype_name(values))).tobytes() == values.tobytes():
                return
            yield rounded


def zeroed(case: Case, name: str, start: int, stop: int) -> Case | None:
    values = case.tensors[name].copy()
    part = values.reshape(-1)[start:stop]
    if not (part != 0).any():
        return None
    part[...] = 0
    return case.with_tensors(**{name: values})


def _where(keep: Array, values: Array, other: int) -> Array:
    return np.where(keep, values, np.full((), other, values.dtype))
