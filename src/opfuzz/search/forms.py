"""Ways to make one call: with narrower indices, with constants, or leaving something out."""

from collections.abc import Iterator

import numpy as np

from opfuzz.bench import Bench
from opfuzz.case import CONSTANTS, IMPLEMENTATION, LEFT_OUT, Case
from opfuzz.core.dtypes import Array, dtype_name
from opfuzz.properties.declared import differentiable_tensors
from opfuzz.strategies.values import choose


class Form:
    """How the cases of one structure are called. They share it, and so share a compilation."""

    def __init__(self, bench: Bench, seed: int) -> None:
        self._bench = bench
        rng = np.random.default_rng(seed)
        dtypes = bench.binding.index_dtypes
        self._index_dtype = choose(rng, (dtypes[0], choose(rng, dtypes), None, None))
        self._leaves_out = rng.random() < 0.6
        # A compiler rewrites an op with constant indices, and only runs one with others.
        share = 0.75 if bench.op.indices else 0.5
        self._has_constants = bench.target.constant is not None and rng.random() < share
        self._constants: dict[str, Array] = {}
        self._absent = [name for name in bench.op.optional_tensors if rng.random() < 0.4]
        several = bench.binding.implementations
        candidates = [name for name, each in several.items() if rng.random() < each.share]
        self._implementations = sorted(candidates, key=lambda name: rng.random())

    def with_tensors(self, case: Case) -> Case:
        for name in self._absent:
            case = self._bench.op.prepared(self._bench.op.drawn(case).without(name))
        for name in self._bench.op.indices_in(case):
            values = case.tensors[name]
            # The narrowest dtype puts the indices near the end of its range.
            self._index_dtype = self._index_dtype or self._narrowest(values)
            limits = np.iinfo(self._index_dtype)
            if limits.bits < 64 and values.min(initial=0) >= limits.min:
                wrapped = np.where(values > limits.max, values % (limits.max + 1), values)
                case = case.with_tensors(**{name: wrapped.astype(self._index_dtype)})
        return self._with_implementation(case)

    def _with_implementation(self, case: Case) -> Case:
        """The first of its candidates that takes the call."""
        if not self._implementations:
            return case
        taking = self._bench.binding.implementations_taking(case)
        name = min(self._implementations, key=lambda name: name not in taking)
        return IMPLEMENTATION.set(case, name)

    def _narrowest(self, values: Array) -> str:
        dtypes = sorted(self._bench.binding.index_dtypes, key=lambda dtype: np.iinfo(dtype).max)
        low, high = values.min(initial=0), values.max(initial=0)
        fitting = (d for d in dtypes if np.iinfo(d).min <= low and high <= np.iinfo(d).max)
        return next(fitting, dtypes[-1])

    def spelt(self, case: Case) -> Case:
        """For a valid call that its property does not go on to edit."""
        bench = self._bench
        if self._leaves_out and (names := bench.parameters.may_leave_out(case)):
            case = case.with_names(LEFT_OUT, names)
        if not self._has_constants:
            return case
        wanted = differentiable_tensors(bench, case)
        candidates = (*bench.op.indices, *bench.binding.constants)
        names = [name for name in candidates if name in case.tensors and name not in wanted]
        held = {name: self._constants.setdefault(name, case.tensors[name]) for name in names}
        return case.with_tensors(**held).with_names(CONSTANTS, names)


def plainer_forms(bench: Bench, case: Case) -> Iterator[Case]:
    for key in (CONSTANTS, LEFT_OUT):
        if names := key.of(case):
            yield case.with_names(key, [])
            yield from (case.with_names(key, [n for n in names if n != name]) for name in names)
    yield from (case.without(name) for name in bench.op.optional_tensors if name in case.tensors)
    for name in _narrow_indices(bench, case):
        yield case.with_tensors(**{name: case.tensors[name].astype(bench.binding.index_dtypes[0])})


def form_traits(bench: Bench, case: Case) -> set[str]:
    return {
        *(f"constant {name}" for name in CONSTANTS.of(case)),
        *(f"default {name}" for name in LEFT_OUT.of(case)),
        *(f"with {name}" for name in bench.op.optional_tensors if name in case.tensors),
        *(f"narrow {name}" for name in _narrow_indices(bench, case)),
        *(f"implementation {name}" for name in [IMPLEMENTATION.of(case)] if name),
    }


def _narrow_indices(bench: Bench, case: Case) -> list[str]:
    others = bench.binding.index_dtypes[1:]
    return [name for name in bench.op.indices_in(case) if dtype_name(case.tensors[name]) in others]
