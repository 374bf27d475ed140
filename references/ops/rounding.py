"""Rounding to the tensors' dtype, for ops that compute in float32 or have several right answers."""

from dataclasses import dataclass, replace

import numpy as np

from opfuzz.core.dtypes import Array, dtype_name, float_format
from opfuzz.references.arithmetic import Arithmetic
from opfuzz.references.ball import Ball, Parents


def computed_in(arithmetic: Arithmetic, x: Ball) -> Ball:
    """The same value. The steps that follow, and their gradients, round as `arithmetic` does."""
    parents: Parents = [(x, lambda g: Ball(g.mid, g.rad, x.arithmetic))]
    return Ball(x.mid, x.rad, arithmetic, parents)


def in_float32(x: Ball) -> Ball:
    """An input of a recurrence. Where NaN or infinity spreads to depends on the chunks."""
    wide = computed_in(replace(x.arithmetic, dtype="float32", rounds_steps=False), x)
    return wide if x.is_ordinary else wide.undecided_where(~np.isfinite(x.mid))


@dataclass(frozen=True)
class Rounding:
    """A narrower format in which a kernel may keep a value, and its gradient."""

    roundoff: float
    smallest: float
    largest: float

    @classmethod
    def to(cls, dtype: str) -> "Rounding":
        stored = float_format(dtype)
        return cls(stored.roundoff, stored.smallest_subnormal, stored.largest)

    def __call__(self, x: Ball, times: int = 1) -> Ball:
        def rounded(value: Ball) -> Ball:
            error = times * (self.roundoff * value.absolute + self.smallest)
            return value.widened(error, limit=self.largest)

        kept = rounded(x.detached())
        return Ball(kept.mid, kept.rad, x.arithmetic, [(x, rounded)], limit=self.largest)


def first_miss(got: Array, expected: Ball) -> str | None:
    """For an objection: the first element of the first output that is outside its bound."""
    stored, values = float_format(dtype_name(got)), got.astype(np.float64)
    bound = expected.rad + stored.roundoff * expected.magnitude + stored.smallest_subnormal
    bound = bound + expected.arithmetic.absolute_error * expected.arithmetic.approximates
    right = (np.abs(values - expected.mid) <= bound) | np.isinf(expected.rad)
    if right.all():
        return None
    place = np.argwhere(~right)[0].tolist()
    wanted = f"{expected.mid[*place]:.9g} ± {bound[*place]:.2g}"
    return f"out{place} = {values[*place]:.9g}, expected {wanted}"
