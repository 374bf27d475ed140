"""pow, with the special cases of C: x^0 and 1^y are 1 even for NaN."""

import math

import numpy as np

from opfuzz.case import Case
from opfuzz.catalogue.broadcasting import (
    MIXED_NUMBERS,
    binary,
)
from opfuzz.core.dtypes import (
    Array,
    Shape,
    cast,
    dtype_name,
    is_float,
    numpy_dtype,
)
from opfuzz.core.errors import require
from opfuzz.references.ball import FUNCTION_ROUNDINGS, Ball, Parents
from opfuzz.references.expected import Bounded, within
from opfuzz.references.ops.elementwise import product, require_pair
from opfuzz.references.rules import dtype_of
from opfuzz.strategies.invalid import (
    Break,
    planted,
)
from opfuzz.strategies.ops.operands import (
    mostly_positive,
    varied,
)
from opfuzz.strategies.values import Generator, Source, choose


def pow(a: Ball | Array, b: Ball | Array) -> Bounded | Array:
    require_pair(a, b)
    require(dtype_of(a) != "bool", "the tensors must hold numbers")
    if not (isinstance(a, Ball) and isinstance(b, Ball)):
        assert not isinstance(a, Ball) and not isinstance(b, Ball)
        require(bool((b >= 0).all()), "an integer exponent must not be negative")
        return np.asarray(np.power(a, b))  # it wraps

    def for_base(g: Ball) -> Ball:
        # Some kernels take b * a^b / a, so a^b must be in range too.
        doubtful = result.unknown | ((a.mid == 0) & (b.mid < 1))
        return product(g, b, _power(a, b - 1)).undecided_where(doubtful)

    def for_exponent(g: Ball) -> Ball:
        return product(g, result, a.log()).undecided_where(a.mid <= 0)

    result = _power(a, b, [(a, for_base), (b, for_exponent)])
    return within(result, np.where(a.mid > 0, 0.0, -np.inf))


def _power(a: Ball, b: Ball, parents: Parents = ()) -> Ball:
    arithmetic = a.arithmetic
    mid = np.float_power(a.mid, b.mid)  # np.power takes a square root for 0.5, which differs
    logarithm = np.abs(np.log(np.abs(a.mid)))
    # Kernels compute exp2(b * log2(a)), where the exponent's error becomes a relative one.
    drift = logarithm * (b.rad + FUNCTION_ROUNDINGS * arithmetic.roundoff * np.abs(b.mid))
    if not a.is_exact:
        drift = drift - b.magnitude * np.log1p(-np.minimum(a.rad / a.absolute, 1))
    relative = np.expm1(np.where(np.isfinite(drift) & (mid != 0), drift, 0.0))
    relative = relative + FUNCTION_ROUNDINGS * arithmetic.roundoff + arithmetic.step_roundoff
    rad = np.where(np.isfinite(mid), np.abs(mid) * relative + arithmetic.underflow, 0.0)
    # A subnormal that is read as zero may meet any of the special cases.
    flushed = a.maybe_zero | (b.maybe_zero & (b.mid != 0) & ~(np.isfinite(a.mid) & (a.mid > 0)))
    rad = np.where(flushed, np.inf, rad)
    return Ball(mid, rad, arithmetic, parents, limit=arithmetic.step_limit)


def _exponents(source: Source, shape: Shape, dtype: str) -> Array:
    """Mostly small enough for a finite power. Kernels have short cuts for wholes and halves."""
    rng = source.rng
    style = choose(rng, ("any", "any", "whole", "halves", "one value", "real"))
    if not is_float(dtype):
        if style == "any":
            return np.asarray(varied(source, shape, dtype) & np.iinfo(numpy_dtype(dtype)).max)
        return cast(rng.integers(0, choose(rng, (4, 4, 12, 70)), shape), dtype)
    if style == "any":
        return varied(source, shape, dtype)
    if style == "real":
        return cast(rng.uniform(-4, 4, shape), dtype)
    steps = rng.integers(-4, 7, () if style == "one value" else shape)
    return cast(np.broadcast_to(steps / (1 if style == "whole" else 2), shape), dtype)


def _in_range(case: Case, source: Source) -> Case:
    """Half of the time, choose integer bases whose powers use the dtype's width and do not wrap."""
    a, b = case.tensors["a"], case.tensors["b"]
    if is_float(dtype_name(a)) or source.rng.random() < 0.5:
        return case
    info = np.iinfo(a.dtype)
    reach = int(math.pow(info.max * 0.99, 1 / int(b.max(initial=1))))
    bases = source.rng.integers(max(-reach, info.min), reach, a.shape, a.dtype, endpoint=True)
    return case.with_tensors(a=bases)


def _negative_exponent(case: Case, rng: Generator) -> Case | None:
    signed = case.tensors["b"].dtype.kind == "i"
    return planted(case, rng, "b", choose(rng, (-1, -2, -101))) if signed else None


_NEGATIVE = Break("undefined", "b", _negative_exponent)

OPS = [binary(pow, MIXED_NUMBERS, _NEGATIVE, fills=(mostly_positive, _exponents), relate=_in_range)]
