"""The bounds that a user's reference gives one call, from the cheapest to the costliest.

Each is only asked for when an output fails the one before.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

import numpy as np

from opfuzz.bench import Bench
from opfuzz.case import Case
from opfuzz.core.dtypes import FLOAT8S, FLOATS, INTEGERS, Array, dtype_name, float_format, is_float
from opfuzz.core.errors import BadReference, OpfuzzError, Unsupported
from opfuzz.findings.failure import Failure, TargetFailed
from opfuzz.findings.render import describe_case
from opfuzz.kernels.inside import look_inside
from opfuzz.kernels.measure import measure, truth_of
from opfuzz.kernels.tallies import BlackBox, Width
from opfuzz.kernels.truth import Truth
from opfuzz.references.arithmetic import Arithmetic
from opfuzz.references.ball import Ball
from opfuzz.references.expected import Bounded
from opfuzz.references.inside.result import Sight
from opfuzz.references.measured import (
    Circumstances,
    Measurement,
    least_radius,
    measured_ball,
    measured_integers,
    nudge_for,
    with_special_values,
)
from opfuzz.worker.client import Worker

_QUICK_PAIRS, _THOROUGH_PAIRS = 1, 12
_FIELDS = ("truth", "lowest", "highest", "uncancelled", "own_error", "narrow_error")
_TIGHTNESS_EVERY = 32
REFERENCE_SECONDS = 30


def reference_worker(bench: Bench) -> Worker:
    """Its own, on the CPU: a kernel that damages memory must not damage the truth."""
    target = bench.target
    on_cpu = replace(target, device="cpu") if target.device else target
    return bench.pool.worker(on_cpu, role="reference")


def dtypes_key(case: Case) -> object:
    """What the dtypes of a reference's results may depend on."""
    return *case.tensors, *map(dtype_name, case.tensors.values()), repr(case.attrs)


class OwnBounds:
    def __init__(
        self,
        spec: Truth,
        bench: Bench,
        case: Case,
        output_dtypes: dict[object, list[str] | None],
        names: Sequence[str] = (),
        cotangents: Sequence[Array] = (),
    ) -> None:
        """With `names`, they are the bounds of these tensors' gradients."""
        self._spec, self._bench, self._case, self._names = spec, bench, case, names
        self._call: dict[str, Any] = {"case": case, "wanted": names, "cotangents": cotangents}
        self._cotangents, self._output_dtypes = cotangents, output_dtypes
        self._dtypes = [dtype_name(values) for values in case.tensors.values()]
        self._arithmetic = bench.arithmetic(_working_dtype(self._dtypes))
        self._key = dtypes_key(case)
        self._looks: dict[Arithmetic, tuple[object, list[Bounded] | None]] = {}
        self._measurements: dict[tuple[Arithmetic, int], list[Bounded]] = {}

    def outputs(self) -> list[Bounded]:
        return self.from_truth(self._ask(truth_of, narrow=self._needs_native_dtypes))

    def from_truth(self, seen: Any) -> list[Bounded]:
        """`seen` is the answer of `truth_of`."""
        self._truth: list[Array] = seen["truth"]
        self._settle_dtypes(list(map(dtype_name, self._truth)), seen["dtypes"])
        given = self._spec.for_reference(self._case, self._case.tensors).tensors
        self._floats = {
            n: v.astype(np.float64) for n, v in given.items() if is_float(dtype_name(v))
        }
        self._around = self._circumstances(self._cotangents)
        with np.errstate(all="ignore"):
            outputs = [self._least(index) for index in range(len(self._truth))]
            if not self._names:
                self._count_tightness()
        return outputs

    @property
    def _needs_native_dtypes(self) -> bool:
        return not self._names and self._key not in self._output_dtypes

    def _settle_dtypes(self, wide: Sequence[str], native: list[str] | None) -> None:
        """From those that the reference returned in float64, and in the case's own dtypes."""
        spec, count = self._spec, len(wide)
        if self._names:
            self._accepted = [[dtype_name(self._case.tensors[name])] for name in self._names]
            return
        native = self._output_dtypes.setdefault(self._key, native) or []
        self._accepted = [
            _accepted_dtypes(dtype, native[index : index + 1], self._dtypes)
            for index, dtype in enumerate(wide)
        ]
        # A module's buffers follow its outputs in training mode.
        if spec.output_dtypes and len(spec.output_dtypes) not in (
            count,
            count - len(spec.returned),
        ):
            raise BadReference(
                f"the output_dtypes= of {spec.name} must have one entry for each output, and the "
                f"reference returned {count}"
            )
        for index, dtype in enumerate(spec.output_dtypes):
            self._accepted[index] = [dtype] if dtype else self._accepted[index]

    @staticmethod
    def _fields(arithmetic: Arithmetic) -> dict[str, Any]:
        return {k: v for k, v in asdict(arithmetic).items() if k != "conventions"}

    def _bounded(self, index: int, ball: Ball, **more: Any) -> Bounded:
        return Bounded(ball, self._accepted[index][0], self._accepted[index], **more)

    def _least(self, index: int) -> Bounded:
        # An absolute error may leave the op's range, which only a closer look knows.
        if (arithmetic := self._arithmetic).approximates:
            arithmetic = replace(arithmetic, approximates=False)
        truth = self._truth[index].astype(np.float64)
        rad: Array | float = 0.0
        if is_float(self._accepted[index][0]):
            least = least_radius(truth, self._around, arithmetic)
            rad = with_special_values(truth, least, self._around)
        return self._bounded(
            index,
            Ball(truth, rad, arithmetic),
            second_opinion=partial(self._closer, index),
            approximate=partial(self._approximate, index),
        )

    def _closer(self, index: int) -> Bounded:
        arithmetic = self._arithmetic
        if inside := self._inside(arithmetic, self._bench.results):
            return inside[index]
        # A quick measurement can only be too tight.
        return replace(
            self._measured(arithmetic, _QUICK_PAIRS)[index],
            second_opinion=lambda: self._measured(arithmetic, _THOROUGH_PAIRS)[index],
        )

    def _approximate(self, index: int) -> Bounded:
        arithmetic = replace(self._arithmetic, approximates=True)
        inside = self._inside(arithmetic, self._bench.results)
        return (inside or self._measured(arithmetic, _THOROUGH_PAIRS))[index]

    def _inside(self, arithmetic: Arithmetic, got: list[Array | None]) -> list[Bounded] | None:
        """It depends on the kernel's results, whose ties it adopts."""
        if not self._bench.target.traces:
            return None
        if arithmetic not in self._looks or self._looks[arithmetic][0] is not got:
            fields = self._fields(arithmetic)
            sights, unseen = self._ask(look_inside, arithmetic=fields, around=self._around, got=got)
            if unseen:
                self._bench.count(BlackBox(unseen))
            bounds = None
            if sights and [s.mid.shape for s in sights] == [truth.shape for truth in self._truth]:
                bounds = [self._from_sight(*pair, arithmetic, unseen) for pair in enumerate(sights)]
            self._looks[arithmetic] = got, bounds
        return self._looks[arithmetic][1]

    def _from_sight(
        self, index: int, sight: Sight, arithmetic: Arithmetic, unseen: str | None
    ) -> Bounded:
        ball = Ball(sight.mid, sight.rad, arithmetic)
        bounded = self._bounded(index, ball, low=sight.low, high=sight.high, totals=sight.totals)
        if unseen and is_float(bounded.dtype):
            thorough = partial(self._measured, arithmetic, _THOROUGH_PAIRS)
            return replace(bounded, second_opinion=lambda: thorough()[index])
        return bounded

    def _measured(self, arithmetic: Arithmetic, pairs: int) -> list[Bounded]:
        if (arithmetic, pairs) not in self._measurements:
            used = arithmetic
            seen = self._ask(measure, pairs=pairs, nudge=nudge_for(used))
            if not all(map(_repeats, self._truth, seen["truth"])):
                raise BadReference(
                    f"the reference {self._spec.reference_name} of {self._spec.name} is random, so "
                    "no answer is the right one; turn dropout off, as .eval() does for a module"
                )
            if seen["hides_float32"] and arithmetic.dtype == "float64":
                used = replace(arithmetic, dtype="float32")
                seen = self._ask(measure, pairs=pairs, nudge=nudge_for(used))
            self._measurements[arithmetic, pairs] = [
                self._from_measurement(index, seen, used) for index in range(len(self._truth))
            ]
        return self._measurements[arithmetic, pairs]

    def _from_measurement(self, index: int, seen: Any, arithmetic: Arithmetic) -> Bounded:
        arrays = {name: np.asarray(seen[name][index], np.float64) for name in _FIELDS}
        measurement = Measurement(
            **arrays, nudge=nudge_for(arithmetic), inputs=[*self._floats.values()]
        )
        if is_float(self._accepted[index][0]):
            return self._bounded(index, measured_ball(measurement, self._around, arithmetic))
        ball, low, high = measured_integers(measurement, self._around, arithmetic)
        if ball.is_exact:
            return self._bounded(index, ball)
        return self._bounded(index, ball, low=low, high=high)

    def _count_tightness(self) -> None:
        """Most outputs pass the least bound, so the width of the real one is sampled."""
        bench, dtype = self._bench, self._accepted[0][0]
        bench.count("bounds:asked")
        # The samples thin out, since each costs as much as several cases.
        sample, place = divmod(bench.counts["bounds:asked"], _TIGHTNESS_EVERY)
        if place != 2 or sample.bit_count() > 1 or not is_float(dtype):
            return
        arithmetic = self._arithmetic
        bounds = self._inside(arithmetic, []) or self._measured(arithmetic, _QUICK_PAIRS)
        if (ball := bounds[0].ball).is_ordinary and (size := float(np.abs(ball.mid).sum())):
            relative = float(ball.rad.sum()) / size + float_format(dtype).roundoff
            bench.count(Width(str(self._case.dtype), round(2 * math.log10(min(relative, 1e9)))))

    def _ask(self, routine: Callable[..., Any], **arguments: Any) -> Any:
        worker = reference_worker(bench := self._bench)
        try:
            with worker.scaled_limits(bench.room_for(self._case)):
                return worker.call(routine, self._call | arguments, REFERENCE_SECONDS)
        except TargetFailed as failed:
            raise self._refusal(failed.failure) from None
        except OpfuzzError as error:
            raise BadReference(str(error)) from None

    def _refusal(self, failure: Failure) -> Exception:
        case, spec = self._case, self._spec
        tensors = case.tensors.values()
        if any(values.size == 0 for values in tensors):
            return Unsupported("the reference does not take empty tensors")
        if not all(np.isfinite(values).all() for values in tensors):
            return Unsupported("the reference does not take NaN or infinity")
        too_large = failure.kind == "out-of-memory" or "allocate" in failure.message
        if case.elements > 1000 and (too_large or failure.kind == "hang"):
            return Unsupported("the reference is too slow or too large at this size")
        if spec.inferred and not self._names:
            return Unsupported("the reference refuses them, which example= could not foresee")
        what = "be differentiated" if self._names else "run"
        lines = [
            f"the reference {spec.reference_name} of {spec.name} could not {what} in float64, "
            "so the kernel was not judged:",
            *failure.message.splitlines(),
            "It was given, with every float tensor as float64:",
            *(f"  {line}" for line in describe_case(case)),
            "If it should not get such a call, correct shapes=, limits=, multiples= or ranges=.",
        ]
        return BadReference("\n  ".join(lines))

    def _circumstances(self, cotangents: Sequence[Array]) -> Circumstances:
        case, spec = self._case, self._spec
        fewest = max(min(truth.size for truth in self._truth), 1)
        names, floats = list(self._floats), self._floats.values()
        # Formulas add constants such as 1, unless the user says that all values are smaller.
        unit = [min(1, max(map(abs, spec.ranges.get(name, (1,))))) for name in names]
        largest = [float(np.abs(v[np.isfinite(v)]).max(initial=0)) for v in floats]
        tensors = [*case.tensors.values(), *cotangents]
        longest = max((side for values in tensors for side in values.shape), default=1)
        return Circumstances(
            terms=max(longest, max(values.size for values in tensors) // fewest),
            input_scale=max([*unit, *largest], default=0) * (2 if cotangents else 1),
            has_nan=any(np.isnan(values).any() for values in floats),
            has_inf=any(np.isinf(values).any() for values in floats),
            gradient=bool(cotangents),
        )


def _repeats(first: Array, second: Array) -> bool:
    """Atomics may move the last bits, and a reference may have float32 inside."""
    slack = 1e-4 * float(np.abs(first[np.isfinite(first)].astype(np.float64)).max(initial=0))
    return first.shape == second.shape and np.allclose(first, second, 0, slack, equal_nan=True)


def _working_dtype(dtypes: Sequence[str]) -> str:
    """The narrowest dtype to which a kernel may round. float8 is only ever stored."""
    floats = [dtype for dtype in dtypes if dtype in FLOATS] or ["float32"]
    return max(floats, key=lambda dtype: float_format(dtype).roundoff)


def _accepted_dtypes(wide: str, native: Sequence[str], inputs: Sequence[str]) -> list[str]:
    """The reference's own dtype; or the first input's, since plain functions promote freely."""
    if not is_float(wide):
        return [wide, *INTEGERS, "uint32"] if wide == "int64" else [wide]
    first = [dtype for dtype in inputs if is_float(dtype)][:1]
    if native and native[0] in FLOAT8S:
        return list(native)
    if native and first and first[0] not in FLOAT8S:
        return [*first, *native] if native[0] == "float64" else [*native, *first]
    return [*native, *first, *FLOATS]
