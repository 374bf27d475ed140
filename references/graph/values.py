"""What is known of a tensor inside a graph, and the rounding between two nodes."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Protocol

import numpy as np

from opfuzz.case import Case
from opfuzz.core.dtypes import Array, Shape, cast, dtype_name, float_format, is_float, numpy_dtype
from opfuzz.core.errors import Unsupported, require
from opfuzz.references.arithmetic import Arithmetic
from opfuzz.references.ball import Ball, concatenate
from opfuzz.references.expected import Bounded
from opfuzz.references.graph.nodes import Number
from opfuzz.references.ops.elementwise import rounded


class Catalogued(Protocol):
    """What a graph needs of a single op."""

    @property
    def reference(self) -> Callable[..., Any]: ...

    def tensor_names(self) -> list[str] | None: ...

    def check_rules(self, case: Case) -> None: ...


@dataclass(frozen=True, eq=False)
class Value:
    dtype: str
    data: Ball | Array
    unsure: Array | None = None
    """Of integers and bools: where rounding or an overflow leaves them open."""
    whole: bool = False
    """Of floats: sums and products of whole numbers, so small that no order rounds them.

    The radius stays, since a later factor such as 0.1 may be moved into their terms.
    """
    given: bool = False
    """Its elements are those of inputs, so even the sign of a zero is known."""
    terms: int = 0
    """Of a product or a convolution: the length of its sums, which a later addend may join."""

    @property
    def shape(self) -> Shape:
        return self.data.shape

    @property
    def ndim(self) -> int:
        return self.data.ndim

    @property
    def is_float(self) -> bool:
        return isinstance(self.data, Ball)

    @property
    def ball(self) -> Ball:
        require(isinstance(self.data, Ball), "the tensors must hold floats")
        assert isinstance(self.data, Ball)
        return self.data

    @property
    def sharp(self) -> Ball:
        """For an output, and for a step that jumps."""
        return Ball(self.ball.mid, 0.0, self.ball.arithmetic) if self.whole else self.ball

    @property
    def array(self) -> Array:
        """One right answer."""
        return cast(self.data.mid, self.dtype) if isinstance(self.data, Ball) else self.data

    @property
    def doubt(self) -> Array:
        """Where anything passes."""
        if isinstance(self.data, Ball):
            return self.data.unknown
        return np.zeros(self.shape, bool) if self.unsure is None else self.unsure

    def open_where(self, mask: Array) -> "Value":
        if not np.any(mask):
            return self
        if isinstance(self.data, Ball):
            if self.data.tracked:
                raise Unsupported("rounding decides which gradient it has")
            return replace(self, data=self.data.undecided_where(mask), whole=False)
        return replace(self, unsure=np.asarray(self.doubt | mask))


def moved(move: Callable[..., Array], first: Value, *others: Value) -> Value:
    """The result of a function that only moves, repeats or drops its operands' elements."""
    if others:
        values = (first, *others)
        require(len({v.dtype for v in values}) == 1, "the tensors must have one dtype")
        ends = np.cumsum([v.data.size for v in values])
        places = (
            np.arange(end - v.data.size, end).reshape(v.shape)
            for v, end in zip(values, ends, strict=True)
        )
        sources = move(*places)
        return moved(lambda flat: flat[sources], _joined(values))
    if isinstance(first.data, Ball):
        return replace(first, data=first.data.rearranged(lambda v: np.asarray(move(v))))
    unsure = None if first.unsure is None else np.asarray(move(first.unsure))
    return replace(first, data=np.asarray(move(first.data)), unsure=unsure)


def _joined(values: tuple[Value, ...]) -> Value:
    whole, given = all(v.whole for v in values), all(v.given for v in values)
    if values[0].is_float:
        flat = concatenate([v.ball.reshape((-1,)) for v in values], 0)
        return Value(values[0].dtype, flat, None, whole, given)
    doubts = np.concatenate([v.doubt.ravel() for v in values])
    data = np.concatenate([v.array.ravel() for v in values])
    return Value(values[0].dtype, data, doubts if doubts.any() else None, given=given)


@dataclass(frozen=True)
class Step:
    """How one node computes."""

    ops: Mapping[str, Catalogued]
    arithmetic: Callable[[str], Arithmetic]

    def given(self, values: Array) -> Value:
        if not is_float(dtype := dtype_name(values)):
            return Value(dtype, values, given=True)
        ball = Ball.input(values, self.plain(dtype))
        return Value(dtype, ball, whole=ball.is_whole, given=True)

    def scalar(self, number: Number, dtype: str) -> Value:
        """A Python number beside a tensor. It may be rounded to the tensor's dtype, or not."""
        if not is_float(dtype):
            limits = np.iinfo(numpy_dtype("uint8" if dtype == "bool" else dtype))
            fits = type(number) is int and limits.min <= number <= limits.max
            require(fits and (dtype != "bool" or number < 2), f"{number!r} is no {dtype}")
            return Value(dtype, np.array(number, dtype), given=True)
        error = abs(float(rounded(np.array(float(number)), dtype)) - number)
        ball = Ball(number, error if math.isfinite(number) else 0.0, self.plain(dtype))
        return Value(dtype, ball, whole=ball.is_whole, given=True)

    def plain(self, dtype: str) -> Arithmetic:
        return _plain(dtype, self.arithmetic(dtype).flushes)

    def operand(self, value: Value) -> Ball:
        """Off by one rounding, even if it is an input.

        Every term of a result then counts with its size, which allows for the compiler that
        reorders sums, distributes a factor or folds constants into each other.
        """
        ball, stored = value.ball, float_format(value.dtype)

        def pullback(g: Ball) -> Ball:
            error = stored.roundoff * g.magnitude + stored.smallest_subnormal
            kept = Ball(g.mid, g.rad + error, ball.arithmetic, limit=stored.largest)
            if not kept.is_ordinary:
                # Whether a mask drops it or multiplies it by zero differs between frameworks.
                raise Unsupported("a gradient inside the graph is not a finite number")
            return kept

        mid, rad = ball.mid, ball.rad + _rounding(ball, value.dtype)
        if not ball.is_ordinary:  # a reference takes a NaN or an infinity for certain
            is_open = ball.unknown & ~np.isfinite(mid)
            mid, rad = np.where(is_open, 1.0, mid), np.where(is_open, np.inf, rad)
        return Ball(mid, rad, self.arithmetic(value.dtype), [(ball, pullback)])

    def result(self, result: Ball | Bounded, dtype: str, whole: bool = False) -> Value:
        """Rounded to its dtype, or kept in a wider one."""
        ball, stored = result.ball if isinstance(result, Bounded) else result, float_format(dtype)
        arithmetic = ball.arithmetic
        error = stored.smallest_subnormal + arithmetic.absolute_error * arithmetic.approximates
        rad = ball.rad + _rounding(ball, dtype, error)
        parents = [(ball, lambda g: Ball(g.mid, g.rad, arithmetic))]
        kept = Ball(ball.mid, rad, self.plain(dtype), parents, limit=stored.largest)
        if not (kept.is_ordinary and ball.is_ordinary):
            kept = kept.undecided_where(kept.unknown | ball.unknown)
        return Value(dtype, kept, whole=whole and is_exactly_whole(kept))


def is_exactly_whole(ball: Ball) -> bool:
    """The radius is at least one rounding of all terms' sizes, so below a half they all fit."""
    return ball.is_ordinary and bool(ball.rad.max(initial=0) < 0.5)


def _rounding(ball: Ball, dtype: str, least: float = 0.0) -> Array:
    # In float64 the reference rounds as much as the compiled code does.
    error = float_format(dtype).roundoff * (1 + (dtype == "float64")) * ball.magnitude + least
    return np.asarray(error if ball.is_ordinary else np.where(np.isfinite(ball.mid), error, 0.0))


@cache
def _plain(dtype: str, flushes: bool) -> Arithmetic:
    return Arithmetic(dtype, rounds_steps=True, flushes=flushes)
