"""Calling a user's reference on calls that are like its example."""

from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from opfuzz.case import Case
from opfuzz.core.dtypes import Array, dtype_name, is_float
from opfuzz.core.errors import OpfuzzError
from opfuzz.kernels.convention import names_taken
from opfuzz.kernels.measure import Reference, in_float64
from opfuzz.kernels.spec import Spec
from opfuzz.runtime import Runtime, TargetRaised

Axis: TypeAlias = tuple[str, int]
Sizes: TypeAlias = Mapping[Axis, int]
"""The length of each axis. For offsets it is the number of runs."""
Outputs: TypeAlias = list[Array] | None
"""None where the reference refuses the call."""


class Probe:
    def __init__(self, runtime: Runtime, spec: Spec, attrs: Mapping[str, Any]) -> None:
        self._runtime, self._spec = runtime, spec
        self.shapes = {
            name: pattern.shape({}, ())
            for name, pattern in spec.patterns.items()
            if name not in spec.slots
        }
        self.constants = {n: v for n, v in spec.example.items() if n not in spec.patterns}
        self._attrs = {**attrs, **self.constants}
        self.integers = {
            name: self._shown(name)
            for name in self.shapes
            if "int" in str(spec.example[name].dtype)
        }
        self.offsets = {n: total for n in self.integers if (total := self._total_of(n))}
        """For each tensor that looks like offsets, the axis at whose end they end."""
        self.example = {
            (name, axis): length - (name in self.offsets)
            for name, shape in self.shapes.items()
            for axis, length in enumerate(shape)
        }
        self.fillers = {name: int(values.any()) for name, values in self.integers.items()}
        """The one value in each integer tensor."""
        self.copies_values = False
        """It takes the example's own, for a reference that refuses others."""

    def _shown(self, name: str) -> Array:
        value = self._spec.example[name]
        return self._runtime.to_host(value) if self._runtime.is_tensor(value) else np.asarray(value)

    def _total_of(self, name: str) -> Axis | None:
        values = self.integers[name]
        if values.ndim != 1 or values.size < 2 or values[0] or (values[1:] < values[:-1]).any():
            return None
        axes = [
            (other, axis)
            for other, shape in self.shapes.items()
            for axis, length in enumerate(shape)
            if other != name and length == values[-1] > 1
        ]
        return min(axes, key=lambda axis: axis[1], default=None)

    @cached_property
    def _parameters(self) -> dict[str, Array]:
        return {name: slot.initial() for name, slot in self._spec.slots.items()}

    def arrays(self, sizes: Sizes) -> dict[str, Array]:
        arrays, rng = {}, np.random.default_rng(0)
        for name, shown in self.shapes.items():
            shape = [sizes[name, axis] for axis in range(len(shown))]
            dtype = self._spec.input_dtypes.get(name, self._spec.dtypes)[0]
            if name in self.offsets:
                starts = np.arange(shape[0] + 1) * sizes[self.offsets[name]] // max(shape[0], 1)
                arrays[name] = starts.astype(dtype)
            elif self.copies_values and all(shown):
                places = np.ix_(*(np.arange(n) % m for n, m in zip(shape, shown, strict=True)))
                arrays[name] = np.asarray(self._shown(name)[places])
            elif is_float(dtype):
                arrays[name] = rng.uniform(0.25, 1, shape)
            else:
                arrays[name] = np.full(shape, self.fillers.get(name, 1), dtype)
        return arrays

    def run(self, arrays: Mapping[str, Array], **attrs: Any) -> list[Array]:
        case = Case(self._spec.name, arrays, self._attrs | attrs)
        with np.errstate(all="ignore"):
            return Reference(self._runtime, case, ())(in_float64(arrays) | self._parameters)

    def outputs(self, arrays: Mapping[str, Array], **attrs: Any) -> Outputs:
        try:
            return self.run(arrays, **attrs)
        except (TargetRaised, OpfuzzError):
            return None

    def prepared_names(self, arrays: Mapping[str, Array]) -> list[str]:
        """The arguments that `prepare=` replaces. A search will report its faults."""
        given = {**arrays, **self._parameters, **self._attrs}
        with suppress(Exception):
            if prepare := self._spec.prepare:
                return [*prepare(**{name: given[name] for name in names_taken(prepare, [*given])})]
        return []

    def accepts(self, sizes: Sizes) -> bool:
        return self.outputs(self.arrays(sizes)) is not None


def same(one: Outputs, other: Outputs) -> bool:
    if one is None or other is None or [a.shape for a in one] != [b.shape for b in other]:
        return False
    pairs = ((a.astype(np.float64), b.astype(np.float64)) for a, b in zip(one, other, strict=True))
    return all(np.allclose(a, b, rtol=1e-12, atol=0, equal_nan=True) for a, b in pairs)


def count_nans(outputs: list[Array]) -> int:
    return sum(int((v != v).sum()) for v in outputs if is_float(dtype_name(v)))
