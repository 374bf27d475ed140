"""What a reference may return for one output."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

from opfuzz.core.dtypes import Array, is_float
from opfuzz.references.ball import ANY_NUMBER as ANY_NUMBER
from opfuzz.references.ball import Ball


@dataclass(frozen=True)
class Total:
    """Sums that elements must meet, as the shares of a gradient at a tie must."""

    groups: Array
    """For each element of the output, the number of its sum, or -1."""
    mid: Array
    rad: Array
    """One entry for each sum. The rounding of its elements into their dtype comes on top."""
    others: Mapping[str, Array] = field(default_factory=dict)
    """By name, the groups of further outputs whose elements are part of the same sums."""


@dataclass(frozen=True)
class Ties:
    """Groups of inputs that share the gradient of groups of outputs. They are numbered from 0."""

    outputs: Array
    inputs: Sequence[tuple[Ball, Array]]


@dataclass(frozen=True)
class Bounded:
    """A Ball that is stored in `dtype`. A bare Ball is stored in its arithmetic's dtype."""

    ball: Ball
    dtype: str
    other_dtypes: Sequence[str] = ()
    """Dtypes that would do as well."""
    second_opinion: "Callable[[], Bounded] | None" = None
    """A costlier and perhaps wider bound, which must fail too before an output does."""
    exact: bool = False
    """The midpoint is a value of `dtype` already, so storing it rounds nothing."""
    approximable: bool = True
    """Whether `approximates` allows an absolute error. It never does for an exact output."""
    approximate: "Callable[[], Bounded] | None" = None
    """The bound under `approximates`, without the absolute error of the output itself."""
    low: float | Array = -math.inf
    high: float | Array = math.inf
    """The op's range. A value outside it fails, whatever the bound."""
    totals: Sequence[Total] = ()
    ties: Callable[[], Ties | None] | None = None
    """Of a forward output, for the totals of its inputs' gradients."""

    @property
    def is_approximable(self) -> bool:
        return self.approximable and not self.exact and is_float(self.dtype)

    @property
    def has_range(self) -> bool:
        ends = (self.low, self.high)
        return not all(isinstance(end, float) and math.isinf(end) for end in ends)


@dataclass(frozen=True)
class AnyOf:
    """All outputs of an op that has several right answers, as where ties go either way."""

    example: Sequence[Array]
    """One right answer. Outputs have its dtypes, though any integer type may hold an index."""
    objection: Callable[[Sequence[Array]], str | None]
    """Why these outputs are wrong, in one line; None if they are right."""
    same_shape: bool = True
    """Whether every right answer has the example's shapes."""
    floats: Sequence[Ball | Bounded] = ()
    """Its float outputs, where they are the same in every right answer and have a gradient."""
    other_dtypes: Sequence[str] = ()
    """Dtypes that would do as well for its float outputs."""


Output: TypeAlias = Bounded | Array
"""A plain array is exact: its dtype and every value are required. NaN equals NaN, and 0 is -0."""

Expected: TypeAlias = Sequence[Output] | AnyOf


def within(values: Ball, low: float | Array = -math.inf, high: float | Array = math.inf) -> Bounded:
    """An output that has a range."""
    return Bounded(values, values.arithmetic.dtype, low=low, high=high)


def moved(values: Ball, ties: Callable[[], Ties | None] | None = None) -> Bounded:
    """An output whose values are picked or moved. No library function can have touched them."""
    return Bounded(values, values.arithmetic.dtype, approximable=False, ties=ties)


def exactly(values: Ball, tied: Callable[[], Ties | None] | None = None) -> Bounded:
    """An output whose values its dtype can hold, so that no rounding is allowed for."""
    return Bounded(values, values.arithmetic.dtype, exact=True, ties=tied)


def differentiable_outputs(expected: Expected) -> Sequence[Output]:
    if isinstance(expected, AnyOf):
        return [moved(each) if isinstance(each, Ball) else each for each in expected.floats]
    return expected
