"""Running a user's reference in float64, and measuring how sensitive it is."""

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import reduce
from itertools import chain, islice
from typing import Any

import numpy as np

from opfuzz.case import Case
from opfuzz.core.dtypes import Array, cast, dtype_name, is_float
from opfuzz.core.errors import OpfuzzError
from opfuzz.kernels.truth import Truth
from opfuzz.runtime import Runtime, TargetRaised

# A float64 function is smooth at this scale, and one that has float32 inside is not.
_FLOAT32_PROBE = 2.0**-22


class Reference:
    """The reference, or its gradients, as a function of named arrays."""

    def __init__(self, runtime: Runtime, case: Case, wanted: Sequence[str]) -> None:
        spec = runtime.target.spec
        assert isinstance(spec, Truth)
        self._runtime, self._case = runtime.for_reference(spec.reference), case
        self._spec = spec
        self._names = list(spec.for_reference(case, case.tensors).tensors)
        self._positions = [self._names.index(name) for name in wanted]

    def __call__(self, arrays: Mapping[str, Array]) -> list[Array]:
        runtime = self._runtime
        case = self._spec.for_reference(self._case, arrays)
        wide = any(values.dtype == np.float64 for values in case.tensors.values())
        with runtime.promoted() if wide else contextlib.nullcontext():
            if not self._positions:
                return runtime.fetch(runtime.run(case, runtime.inputs(case)))
            runtime.configure(case)
            seeds = [runtime.to_device(v) for name, v in arrays.items() if name.isdecimal()]
            _, found = runtime.backward(case, self._positions, seeds)
        return [
            np.zeros_like(arrays[self._names[at]]) if g is None else runtime.fetch([g])[0]
            for g, at in zip(found, self._positions, strict=True)
        ]

    def attempt(self, arrays: Mapping[str, Array], like: Sequence[Array]) -> list[Array] | None:
        """Inputs that we made up may be outside what the reference takes."""
        try:
            outputs = self(arrays)
        except (TargetRaised, OpfuzzError):
            return None
        return outputs if [o.shape for o in outputs] == [o.shape for o in like] else None


def truth_of(
    runtime: Runtime,
    case: Case,
    narrow: bool,
    wanted: Sequence[str] = (),
    cotangents: Sequence[Array] = (),
) -> dict[str, Any]:
    """The outputs in float64, or the gradient of each `wanted` tensor.

    With `narrow` it also runs in the case's own dtypes, to see which it returns.
    """
    reference, given = Reference(runtime, case, wanted), named_arrays(case, cotangents)
    with np.errstate(all="ignore"):
        truth = reference(in_float64(given))
        native = reference.attempt(given, truth) if narrow else None
    return {"truth": truth, "dtypes": native and [dtype_name(values) for values in native]}


def measure(
    runtime: Runtime,
    case: Case,
    nudge: float,
    pairs: int,
    wanted: Sequence[str] = (),
    cotangents: Sequence[Array] = (),
) -> dict[str, Any]:
    """The fields of a `Measurement` for each of those. `pairs` counts opposite nudges."""
    reference, given = Reference(runtime, case, wanted), named_arrays(case, cotangents)
    with np.errstate(all="ignore"):
        wide = in_float64(given)
        truth = reference(wide)

        def distance(outputs: list[Array] | None) -> list[Array]:
            return [_distance(a, b) for a, b in zip(outputs or truth, truth, strict=True)]

        # Zeros move too where that finds kinks or ties.
        at_zero = bool(wanted) or any(values.dtype.kind in "iu" for values in truth)
        near = nudged(wide, nudge, pairs, at_zero=at_zero)
        runs = [reference.attempt(arrays, truth) or truth for arrays in near]
        positive = reference.attempt(map_floats(wide, np.abs), truth) or truth
        native = reference.attempt(given, truth) if pairs > 1 else None
        double = any(values.dtype == np.float64 for values in case.tensors.values())
        # One run may round luckily, so its neighbours are run too. Opposite ones would share
        # their luck: a sum of two is exact in both, or in neither.
        neighbours = islice(nudged(wide, 2.0**-12, 2 * pairs, at_zero=False), 0, None, 2)
        own_error = distance(None)
        for arrays in chain([wide], neighbours) if pairs > 1 else ():
            single = map_floats(arrays, lambda values: cast(values, "float32"))
            exact = reference.attempt(in_float64(single), truth)
            if exact and (rounded := reference.attempt(single, truth)):
                own_error = _larger(own_error, list(map(_distance, rounded, exact)))
        seen = [list(map(_widened, run)) for run in zip(truth, *runs, strict=True)]
        for values, exact_values, narrow in zip(seen, truth, native or (), strict=False):
            if exact_values.dtype.kind in "iu":  # a half-precision step may tip it by one
                values.append(np.clip(_widened(narrow), values[0] - 1, values[0] + 1))
        return {
            "truth": truth,
            "lowest": [reduce(np.minimum, values) for values in seen],
            "highest": [reduce(np.maximum, values) for values in seen],
            "uncancelled": [np.abs(_widened(values)) for values in positive],
            "own_error": own_error,
            "narrow_error": distance(native),
            "hides_float32": pairs > 1 and double and _is_rough(reference, wide, truth),
        }


def named_arrays(case: Case, cotangents: Sequence[Array]) -> dict[str, Array]:
    return {**case.tensors, **{str(index): seed for index, seed in enumerate(cotangents)}}


def in_float64(arrays: Mapping[str, Array]) -> dict[str, Array]:
    return map_floats(arrays, _widened)


def _widened(values: Array) -> Array:
    return values.astype(np.float64)


def map_floats(arrays: Mapping[str, Array], change: Callable[[Array], Array]) -> dict[str, Array]:
    return {n: np.asarray(change(v)) if is_float(dtype_name(v)) else v for n, v in arrays.items()}


def _larger(a: Sequence[Array], b: Sequence[Array]) -> list[Array]:
    return [np.asarray(np.maximum(one, other)) for one, other in zip(a, b, strict=True)]


def _distance(a: Array, b: Array) -> Array:
    a, b = a.astype(np.float64), b.astype(np.float64)
    gap = np.abs(a - b)
    return np.where(np.isnan(gap), np.where(np.isfinite(b), np.inf, 0.0), gap)


def nudged(
    arrays: Mapping[str, Array], nudge: float, pairs: int, *, at_zero: bool
) -> Iterator[dict[str, Array]]:
    """Pairs of opposite nudges. They are relative, so only `at_zero` moves zeros."""
    rng = np.random.default_rng(0)

    def step(values: Array) -> Array:
        draw = rng.uniform(-1, 1, values.shape)
        size = np.where(np.isfinite(values), np.abs(values), 0.0)
        return np.asarray((draw + np.copysign(0.5, draw)) * nudge * (size + at_zero * (size == 0)))

    for _ in range(pairs):
        steps = map_floats(arrays, step)
        for sign in (1, -1):
            yield {
                name: np.asarray(values + sign * steps[name])
                if values.dtype.kind == "f"
                else values
                for name, values in arrays.items()
            }


def _is_rough(reference: Reference, arrays: Mapping[str, Array], truth: list[Array]) -> bool:
    runs = [
        reference.attempt(a, truth) or truth
        for a in nudged(arrays, _FLOAT32_PROBE, 4, at_zero=False)
    ]
    for ups, downs in zip(runs[::2], runs[1::2], strict=True):
        for up, down, middle in zip(ups, downs, truth, strict=True):
            if middle.dtype.kind == "f":
                bend = np.abs(up + down - 2 * middle.astype(np.float64))
                if middle.dtype != np.float64 or (bend > 1e-9 * np.abs(middle)).any():
                    return True
    return False
