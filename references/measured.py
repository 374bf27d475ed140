"""The bound for a user's reference that cannot be seen into, and the rules that hold for any.

docs/oracle.md has the reasons.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opfuzz.core.dtypes import Array, float_format
from opfuzz.references import long_sums
from opfuzz.references.arithmetic import Arithmetic
from opfuzz.references.ball import ANY_NUMBER, Ball

_ROUNDINGS = 24
_FLOOR_ROUNDINGS = 4
_LEAST_ROUNDINGS = 8


@dataclass(frozen=True)
class Measurement:
    """What was seen of one output. Every array is float64 and has the output's shape."""

    truth: Array
    lowest: Array
    highest: Array
    """Its extremes when every input was nudged by about `nudge`, relatively."""
    uncancelled: Array
    """Its size when all inputs are positive, which stands for the size of its intermediates."""
    own_error: Array
    """The reference's own error in float32."""
    narrow_error: Array
    """The same in the tensors' dtype."""
    nudge: float
    inputs: Sequence[Array]
    """The call's float tensors, in their own shapes."""

    @property
    def swing(self) -> Array:
        """Infinite where a nudge made a finite value NaN or infinite."""
        swing = np.maximum(self.highest - self.truth, self.truth - self.lowest)
        return np.where(np.isnan(swing), np.where(np.isfinite(self.truth), np.inf, 0.0), swing)


@dataclass(frozen=True)
class Circumstances:
    terms: int
    """The longest sum that the shapes suggest."""
    input_scale: float
    has_nan: bool
    has_inf: bool
    gradient: bool


def nudge_for(arithmetic: Arithmetic) -> float:
    """Large enough to cross a discontinuity that a kernel's rounding could cross."""
    return 8 * max(arithmetic.roundoff, arithmetic.step_roundoff / 4)


def least_radius(truth: Array, around: Circumstances, arithmetic: Arithmetic) -> Array:
    """What every bound allows, so that an output this close needs no look at the reference."""
    relative = _LEAST_ROUNDINGS * arithmetic.roundoff
    if arithmetic.dtype != arithmetic.accumulator:
        relative += 2 * float_format(arithmetic.dtype).roundoff
    return np.asarray(np.abs(truth) * relative + _underflow(around, arithmetic))


def _underflow(around: Circumstances, arithmetic: Arithmetic) -> float:
    """A kernel's steps may underflow where the reference's do not, and then be scaled up."""
    flushed = float_format(arithmetic.accumulator).smallest_normal * around.terms
    stored = float_format(arithmetic.dtype).smallest_subnormal
    return flushed * min(max(around.input_scale, 1), 1e9) ** 2 + stored * around.input_scale


def with_special_values(truth: Array, rad: Array, around: Circumstances) -> Array:
    """The radius, with the rules for where the truth is NaN or infinite."""
    if (finite := np.isfinite(truth)).all():
        return rad
    if around.has_inf and np.isnan(truth).any():
        return np.full(truth.shape, np.inf)  # where inf - inf arises depends on the algorithm
    # Only a NaN that was put in must come out. Any other may be an accident of the formula.
    return np.where(finite, rad, np.where(np.isnan(truth) & around.has_nan, 0.0, np.inf))


def _sum_roundings(seen: Measurement, around: Circumstances, unit: float) -> float:
    """Of the longest sum. Where the output keeps its axis, the tensors show its terms' kind.

    Otherwise they may all be equal, which is the worst case.
    """
    worst = around.terms / 2
    if around.terms <= long_sums.LONG or around.terms not in seen.truth.shape:
        return worst
    counts = []
    for values in (seen.truth, *seen.inputs):
        if around.terms in values.shape and values.size:
            axis, sizes = values.shape.index(around.terms), np.abs(np.nan_to_num(values))
            errors = long_sums.scaled_sum_error(sizes, axis, unit)
            counts.append(
                float(np.nan_to_num(errors / sizes.sum(axis, keepdims=True)).max()) / unit
            )
    return min(worst, max(counts, default=worst))


def measured_ball(seen: Measurement, around: Circumstances, arithmetic: Arithmetic) -> Ball:
    truth, unit = seen.truth, arithmetic.roundoff
    size = np.where(np.isfinite(truth), np.abs(truth), 0.0)
    uncancelled = np.where(np.isfinite(seen.uncancelled), seen.uncancelled, 0.0)
    scale = np.maximum(np.maximum(size, uncancelled), seen.swing / seen.nudge)
    # The reference's own rounding shows how large the terms are that cancel inside it.
    hidden = seen.own_error / float_format("float32").roundoff
    if around.gradient:
        # A backward pass is mostly differences of terms as large as its largest result.
        scale = np.maximum(np.maximum(scale, hidden / 2), size.max(initial=0.0))
    sums = _sum_roundings(seen, around, unit)
    rad = measured_radius(np, scale, hidden, seen.narrow_error, sums, around, arithmetic)
    # Only where the reference itself fails in float32 may a kernel give NaN.
    rad = np.where(rad < ANY_NUMBER, rad, np.where(np.isinf(hidden), np.inf, ANY_NUMBER))
    return Ball(truth, with_special_values(truth, rad, around), arithmetic)


def measured_radius(
    xp: Any,
    scale: Any,
    hidden: Any,
    narrow_error: Any,
    sums: float,
    around: Circumstances,
    arithmetic: Arithmetic,
) -> Any:
    """For arrays of NumPy or of a framework like it. `narrow_error` may be None."""
    unit = arithmetic.roundoff
    rad = (_ROUNDINGS + sums) * unit * scale + 4 * unit * hidden
    if around.gradient or arithmetic.approximates:
        rad = rad + _FLOOR_ROUNDINGS * unit * around.input_scale
    if arithmetic.tf32 and arithmetic.dtype == "float32":
        rad = rad + 4 * 2.0**-10 * scale
    if (stored := float_format(arithmetic.dtype).roundoff) > unit:
        # Room for an intermediate or two in the tensors' dtype, and none for an accumulator.
        every_step = around.gradient or arithmetic.rounds_steps
        room = (4 if every_step else 2) * stored * scale
        if narrow_error is not None:
            most = (12 if every_step else 8) * stored * scale
            room = xp.maximum(room, xp.fmin(2 * narrow_error, most))
        rad = rad + room
        if around.gradient:
            rad = rad + stored * around.input_scale
    return rad + _underflow(around, arithmetic)


def measured_integers(
    seen: Measurement, around: Circumstances, arithmetic: Arithmetic
) -> tuple[Ball, Array, Array]:
    """Exact, but for the values that a nudge gives: a tie in an argmax, or a half in a quantiser.

    Returns the lowest and the highest of those too.
    """
    # What jumps is an index, and a few nudges do not visit every tie.
    unordered = (seen.highest - seen.lowest > 1) | around.has_nan | around.has_inf
    ball = Ball(seen.truth, np.where(unordered, np.inf, seen.swing), arithmetic)
    return (
        ball,
        np.where(unordered, -np.inf, seen.lowest),
        np.where(unordered, np.inf, seen.highest),
    )
