"""What a reference may return for one output."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from opfuzz.dtypes import Array
from opfuzz.references.ball import Ball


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


@dataclass(frozen=True)
class AnyOf:
    """All outputs of an op that has several right answers, as where ties go either way."""

    example: Sequence[Array]
    """One right answer. Outputs have its dtypes, though any integer type may hold an index."""
    objection: Callable[[Sequence[Array]], str | None]
    """Why these outputs are wrong, in one line; None if they are right."""
    same_shape: bool = True
    """Whether every right answer has the example's shapes."""
    floats: Sequence[Ball] = ()
    """Its float outputs, where they are the same in every right answer and have a gradient."""


Output: TypeAlias = Bounded | Array
"""A plain array is exact: its dtype and every value are required. NaN equals NaN, and 0 is -0."""

Expected: TypeAlias = Sequence[Output] | AnyOf


def differentiable_outputs(expected: Expected) -> Sequence[Output]:
    if isinstance(expected, AnyOf):
        return [Bounded(ball, ball.arithmetic.dtype) for ball in expected.floats]
    return expected
