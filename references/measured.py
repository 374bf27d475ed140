"""The bound for a user's own reference, from measurements of it. docs/oracle.md has the reasons."""

from dataclasses import dataclass

import numpy as np

from opfuzz.dtypes import Array, float_format
from opfuzz.references.arithmetic import Arithmetic
from opfuzz.references.ball import Ball

_ROUNDINGS = 24
_FLOOR_ROUNDINGS = 4


@dataclass(frozen=True)
class Measurement:
    """What was seen of one output. Every array is float64 and has the output's shape."""

    truth: Array
    swing: Array
    """The most that it moved when every input was nudged by about `nudge`, relatively."""
    uncancelled: Array
    """Its size when all inputs are positive, which stands for the size of its intermediates."""
    own_error: Array
    """The reference's own error in float32."""
    narrow_error: Array
    """The same in the tensors' dtype."""
    nudge: float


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


def measured_ball(seen: Measurement, around: Circumstances, arithmetic: Arithmetic) -> Ball:
    truth, unit = seen.truth, arithmetic.roundoff
    finite = np.isfinite(truth)
    size = np.where(finite, np.abs(truth), 0.0)
    uncancelled = np.where(np.isfinite(seen.uncancelled), seen.uncancelled, 0.0)
    scale = np.maximum(np.maximum(size, uncancelled), seen.swing / seen.nudge)
    # The reference's own rounding shows how large the terms are that cancel inside it.
    hidden = seen.own_error / float_format("float32").roundoff
    if around.gradient:
        # A backward pass is mostly differences of terms as large as its largest result.
        scale = np.maximum(np.maximum(scale, hidden / 2), size.max(initial=0.0))
    rad = (_ROUNDINGS + around.terms / 2) * unit * scale + 4 * unit * hidden
    rad = rad + _FLOOR_ROUNDINGS * unit * around.input_scale
    if arithmetic.tf32 and arithmetic.dtype == "float32":
        rad = rad + 4 * 2.0**-10 * scale
    if (stored := float_format(arithmetic.dtype).roundoff) > unit:
        # Room for an intermediate or two in the tensors' dtype, and none for an accumulator.
        steps = 12 if arithmetic.rounds_steps else 4 if around.gradient else 2
        like_reference = np.fmin(2 * seen.narrow_error, 8 * stored * scale)
        rad = rad + np.maximum(steps * stored * scale, like_reference)
        rad = rad + float_format(arithmetic.dtype).smallest_subnormal * around.input_scale
        if around.gradient or arithmetic.rounds_steps:
            rad = rad + stored * around.input_scale
    rad = np.where(np.isnan(rad), np.inf, rad)
    if around.has_inf and np.isnan(truth).any():
        # Where inf - inf arises depends on the algorithm.
        return Ball(truth, np.inf, arithmetic)
    # Only a NaN that was put in must come out. Any other may be an accident of the formula.
    required = np.isnan(truth) & around.has_nan
    return Ball(truth, np.where(finite, rad, np.where(required, 0.0, np.inf)), arithmetic)


def measured_integers(seen: Measurement, around: Circumstances, arithmetic: Arithmetic) -> Ball:
    """Exact, but for what a nudge changes: a tie in an argmax, or a half in a quantiser."""
    moved = np.maximum(seen.swing, seen.own_error)
    if arithmetic.dtype != arithmetic.accumulator:
        moved = np.maximum(moved, np.fmin(seen.narrow_error, 1))
    # What jumps is an index, and a few nudges do not visit every tie.
    unordered = (moved > 1) | around.has_nan | around.has_inf
    return Ball(seen.truth, np.where(unordered, np.inf, moved), arithmetic)
