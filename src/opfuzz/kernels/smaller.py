"""Smaller calls of a user's op, in which offsets, indices and lengths stay valid."""

from collections.abc import Iterator, Mapping
from typing import TypeAlias

import numpy as np

from opfuzz.case import Case
from opfuzz.core.dtypes import Array, cast, dtype_name, is_float
from opfuzz.core.errors import InvalidCall
from opfuzz.core.shapes import terms_of
from opfuzz.kernels.items import runs_of
from opfuzz.kernels.spec import Spec
from opfuzz.kernels.structure import Structure, value_of
from opfuzz.strategies.from_shapes import cuts_from, shorter_lengths

Lengths: TypeAlias = Mapping[str, int]

_FEW = 16


def smaller(spec: Spec, case: Case) -> Iterator[Case]:
    if case.fault:
        return
    try:
        old = spec.lengths_in(case)
    except InvalidCall:  # it only passes for what prepare= gives
        return
    given = {name: each for name, each in spec.structures.items() if name in case.tensors}
    yield from _fewer_runs(spec, case)
    yield from _without_unused_slots(spec, case, given, old)
    for cut, new in cuts_from(spec.patterns, spec.lengths, case, old):
        cut = cut.with_attrs(**{side: new[side] for side in spec.side_attrs})
        # Scaling keeps a length at the end of a page, and a cut between the same tokens.
        for scales in (False, True) if given else (False,):
            mended = {n: _mended(s, cut.tensors[n], old, new, scales) for n, s in given.items()}
            yield cut.with_tensors(**mended)
    for name, structure in given.items():
        for values in _plainer(structure, case.tensors[name], old):
            yield case.with_tensors(**{name: values})


def _fewer_runs(spec: Spec, case: Case) -> Iterator[Case]:
    """Whole runs dropped, with their places in the ragged tensors; then all runs cut short."""
    if not (items := runs_of(spec, case)):
        return
    every = range(count := items.count(case))
    longest = max(
        int(np.diff(case.tensors[name]).max(initial=0)) for name in items.offsets.values()
    )
    options = [[*every[: count // 2]], [*every[count // 2 :]]]
    options += [[n for n in every if n != dropped] for dropped in every if count <= _FEW]
    for picks in options if count > 1 else ():
        yield items.picked(case, picks)[0]
    for shorter in shorter_lengths(longest, range(longest + 2)):
        yield items.picked(case, [*every], shorter)[0]


def _without_unused_slots(
    spec: Spec, case: Case, given: Mapping[str, Structure], lengths: Lengths
) -> Iterator[Case]:
    """Each index still reads the same values."""
    for term, axes in terms_of(spec.patterns).items():
        readers = {n: s for n, s in given.items() if s.indexed == term and n not in axes}
        live = {name: s.live(case.tensors[name], lengths) for name, s in readers.items()}
        if not (term.side and readers):
            continue
        used = np.unique(np.concatenate([case.tensors[name][live[name]] for name in readers]))
        if not 0 < used.size < lengths[term.side]:
            continue
        tensors, new = dict(case.tensors), {**lengths, term.side: used.size}
        for name, structure in readers.items():
            sentinel = structure.sentinel.value(new) if structure.sentinel else 0
            renumbered = np.where(live[name], used.searchsorted(tensors[name]), sentinel)
            tensors[name] = renumbered.astype(tensors[name].dtype)
        kept = {name: tensors[name].take(used, axes[name]) for name in axes.keys() & tensors.keys()}
        yield case.with_tensors(**tensors | kept)


def _mended(structure: Structure, values: Array, old: Lengths, new: Lengths, scales: bool) -> Array:
    """Within its new ends."""
    dtype = dtype_name(values)
    low, high = value_of(structure.low, new), value_of(structure.high, new)
    wide: Array = values.astype(np.float64 if is_float(dtype) else np.int64)
    before = value_of(structure.high, old)
    if scales and before > max(high, 0):
        wide = wide * high / before if is_float(dtype) else -(-wide * int(high) // int(before))
    mended, live = np.array(np.clip(wide, low, high)), structure.live(values, old)
    if structure.keyword == "offsets" and mended.size:
        mended[0], mended[-1] = 0, high
    elif structure.distinct:
        mended[live] = _apart(mended[live], int(low))
    if structure.sentinel:
        mended[~live | (mended > high)] = structure.sentinel.value(new)
    return cast(mended, dtype)


def _apart(values: Array, low: int) -> Array:
    """Repeats take the lowest free values, which pass the high end if there are too few."""
    repeats = np.setdiff1d(np.arange(values.size), np.unique(values, return_index=True)[1])
    values[repeats] = np.setdiff1d(low + np.arange(2 * values.size), values)[: repeats.size]
    return values


def _plainer(structure: Structure, values: Array, lengths: Lengths) -> Iterator[Array]:
    """Without sentinels, and nearer to the low end."""
    if structure.keyword == "offsets" or is_float(dtype := dtype_name(values)):
        return
    low, high = structure.whole_ends(lengths, dtype)
    lowest = cast(low + np.arange(values.size).reshape(values.shape) * structure.distinct, dtype)
    if (values == lowest).all():
        return
    yield lowest
    live = structure.live(values, lengths)
    yield np.where(live, lowest, values)
    for place in range(values.size if values.size <= _FEW else 0):
        value = int(values.flat[place]) if live.flat[place] else high + 1
        for lower in dict.fromkeys((low, (low + value) // 2, value - 1)):
            if low <= lower < value:
                (changed := values.copy()).flat[place] = lower
                yield changed
