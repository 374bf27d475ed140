"""The bound of a large call: that of a black box, computed where the reference ran.

`xp` is NumPy, or a framework with the same few functions. docs/oracle.md has the reasons.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opfuzz.core.dtypes import FLOAT8S, float_format, is_float
from opfuzz.references.arithmetic import Arithmetic
from opfuzz.references.measured import Circumstances, measured_radius

# Up to here a side counts as a sum in the worst order. Longer ones hold mixed values.
_WORST_CASE_TERMS = 8192


@dataclass(frozen=True)
class Deviation:
    """How one result of a kernel lies to its bound."""

    decided: bool
    count: int = 0
    """Of its elements outside. The rest describes the first of them."""
    index: Sequence[int] = ()
    got: float = 0
    expected: float = 0
    bound: float = 0


@dataclass(frozen=True)
class Form:
    shape: Sequence[int]
    dtypes: Sequence[str]
    """A result's own, or those that it may have."""


@dataclass(frozen=True)
class Comparison:
    """All that leaves the device of a large call's outputs, or of its gradients."""

    got: Sequence[Form]
    expected: Sequence[Form]
    deviations: Sequence[Deviation]


class GrowingBound:
    """Of one result. It starts from the truth alone, and each further run can only widen it."""

    def __init__(
        self,
        xp: Any,
        truth: Any,
        dtype: str,
        most_inputs: int,
        around: Circumstances,
        arithmetic: Arithmetic,
    ) -> None:
        """`most_inputs` is the size of the largest tensor, and `around.terms` the longest side."""
        self.truth, self._xp, self._is_whole = truth, xp, not is_float(dtype)
        self._around, self._arithmetic = around, arithmetic
        size, longest = math.prod(truth.shape), around.terms
        along = min(longest, _WORST_CASE_TERMS + 6 * math.sqrt(longest))
        self._sums = max(most_inputs // max(size, 1), along) / 2
        self._scale = truth * 0 if self._is_whole else abs(truth)
        if around.gradient and size:
            self._scale = xp.fmax(self._scale, self._finite(self._scale).max())
        self._hidden: Any = None
        self._narrow_error: Any = None

    def see_positive(self, run: Any) -> None:
        if not self._is_whole:
            self._scale = self._xp.fmax(self._scale, self._finite(abs(run)))

    def see_nudged(self, run: Any, nudge: float) -> None:
        swing = self._gap(run, self.truth)
        self._scale = self._xp.fmax(self._scale, swing if self._is_whole else swing / nudge)

    def see_float32(self, rounded: Any, exact: Any) -> None:
        hidden = self._gap(rounded, exact) / float_format("float32").roundoff
        self._hidden = hidden if self._hidden is None else self._xp.fmax(self._hidden, hidden)
        if self._around.gradient:
            self._scale = self._xp.fmax(self._scale, hidden / 2)

    def see_native(self, run: Any) -> None:
        self._narrow_error = self._gap(run, self.truth)

    def _finite(self, values: Any) -> Any:
        return self._xp.nan_to_num(values, posinf=0)

    def _gap(self, one: Any, other: Any) -> Any:
        return self._xp.nan_to_num(abs(one - other), nan=math.inf, posinf=math.inf)

    def radius(self) -> Any:
        """Not finite where the truth is not."""
        if self._is_whole:  # what jumps by more than 1 is an index at a tie
            return self._xp.where(self._scale > 1, math.inf, self._scale)
        errors = 0.0 if self._hidden is None else self._hidden, self._narrow_error
        return measured_radius(
            self._xp, self._scale, *errors, self._sums, self._around, self._arithmetic
        )

    def deviation(self, got: Any, dtype: str) -> Deviation:
        truth, bound = self.truth, self.radius()
        if is_float(dtype):
            stored = float_format(dtype)
            bound += abs(truth) * stored.roundoff
            bound += stored.smallest_subnormal / 2
        decided = bound < math.inf
        wrong = ~(abs(got - truth) <= bound) & decided
        if is_float(dtype) and wrong.any():
            overflows = abs(truth) + bound > stored.largest
            wrong &= ~(overflows & ((got * truth == math.inf) | (dtype in FLOAT8S)))
        if not wrong.any():
            return Deviation(bool(decided.any()))
        place = int(self._xp.asarray(wrong, dtype=self._xp.uint8).argmax())
        index = tuple(map(int, np.unravel_index(place, tuple(truth.shape))))
        found = (float(values[index]) for values in (got, truth, bound))
        return Deviation(True, int(self._xp.count_nonzero(wrong)), index, *found)
