"""Bulk values from a seeded generator, with special values planted among them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TypeAlias, TypeVar

import numpy as np

from opfuzz.core.dtypes import Array, Shape, cast, float_format, is_float, numpy_dtype

T = TypeVar("T")
Generator: TypeAlias = np.random.Generator
Distribution: TypeAlias = Callable[[Generator, int, str], Array]


def choose(rng: Generator, options: Sequence[T]) -> T:
    """`rng.choice` for Python objects, at a tenth of its cost."""
    return options[int(rng.random() * len(options))]


def _sign(rng: Generator) -> int:
    return choose(rng, (1, -1))


def _normal(rng: Generator, n: int, dtype: str) -> Array:
    return rng.standard_normal(n)


def _whole(rng: Generator, n: int, dtype: str) -> Array:
    """Sums and products of these are exact in any order, and they hold ties and zeros."""
    low, high = choose(rng, ((-3, 4), (0, 4), (-8, 9), (0, 2), (1, 3)))
    return rng.integers(low, high, n).astype(np.float64)


def _positive(rng: Generator, n: int, dtype: str) -> Array:
    """Nothing cancels, so a narrow accumulator stalls."""
    return rng.uniform(choose(rng, (0.0, 0.5)), choose(rng, (1.0, 2.0, 8.0)), n)


def _negative(rng: Generator, n: int, dtype: str) -> Array:
    """Shows a maximum that starts at zero, or a masked lane that is read as zero."""
    return -rng.uniform(0.5, 4.0, n)


def _constant(rng: Generator, n: int, dtype: str) -> Array:
    return np.full(n, choose(rng, (1.0, 1.0, 0.0, -1.0, 0.1, 3.0)))


def _few_units(rng: Generator, n: int, dtype: str) -> Array:
    return rng.uniform(-1, 1, n) * choose(rng, (0.25, 4.0, 4.0, 8.0))


def _decimals(rng: Generator, n: int, dtype: str) -> Array:
    """Tenths and halves: ties in rounding, and quotients that are nearly whole."""
    return rng.integers(-40, 41, n) / choose(rng, (10.0, 10.0, 2.0, 4.0))


def _ramp(rng: Generator, n: int, dtype: str) -> Array:
    """A running maximum changes at every step, or never."""
    return np.linspace(-1, 1, n) * _sign(rng) * choose(rng, (1.0, 8.0))


def _sparse(rng: Generator, n: int, dtype: str) -> Array:
    """Mostly zeros, so one term that a long sum drops or reads twice is much of its answer."""
    kept = rng.random(n) < choose(rng, (0.0, 4 / max(n, 1), 0.02, 0.2))
    if n:
        kept[[0, n // 2, -1]] |= rng.random(3) < 0.7
    return np.where(kept, np.array([1.0, -1.0, 2.0, -2.0])[rng.integers(0, 4, n)], 0.0)


def _hundreds(rng: Generator, n: int, dtype: str) -> Array:
    return rng.uniform(-1, 1, n) * choose(rng, (30.0, 100.0, 400.0, 900.0))


def _scaled(rng: Generator, n: int, dtype: str) -> Array:
    return rng.standard_normal(n) * math.pow(10, rng.uniform(-5, 3.5))


def _exponents(rng: Generator, n: int, dtype: str) -> Array:
    """Around where exp overflows in each format."""
    return rng.uniform(-1, 1, n) * choose(rng, (15.0, 30.0, 120.0, 120.0, 800.0))


def _far_from_zero(rng: Generator, n: int, dtype: str) -> Array:
    """A large mean with a small spread, which unstable formulas cancel away."""
    most = {"float64": 9.0, "float32": 4.3}.get(dtype, 2.7)
    return rng.standard_normal(n) + _sign(rng) * math.pow(10, rng.uniform(1, most))


def _large_whole(rng: Generator, n: int, dtype: str) -> Array:
    return np.rint(rng.uniform(-1, 1, n) * choose(rng, (30, 1000, 1000, 50_000)))


def _any_magnitude(rng: Generator, n: int, dtype: str) -> Array:
    reach = math.log2(float_format(dtype).largest) * choose(rng, (0.2, 0.45, 0.999))
    return np.asarray(np.exp2(rng.uniform(-reach, reach, n)) * (rng.integers(0, 2, n) * 2 - 1))


# No distribution passes this, except one that keeps to the format's own range.
_WIDEST_DRAW = 1e10
_TAME: tuple[Distribution, ...] = (
    *(_normal, _normal, _normal, _whole, _whole, _positive, _negative, _constant),
    *(_few_units, _few_units, _decimals, _ramp, _sparse),
)
_ANY: tuple[Distribution, ...] = (
    *_TAME,
    *(_scaled, _scaled, _exponents, _exponents, _far_from_zero, _far_from_zero, _far_from_zero),
    *(_large_whole, _any_magnitude),
)


@dataclass(frozen=True)
class Source:
    """The randomness behind one case. Its tensors mostly share one distribution."""

    rng: Generator
    distribution: Distribution
    tame: bool
    special: bool
    """Whether this case gets NaN, infinities and extremes."""
    smooth: bool = False
    """Its values are tame, and seldom tie or sit at a kink."""

    @classmethod
    def pick_smooth(cls, rng: Generator) -> "Source":
        return cls(rng, choose(rng, (_normal, _normal, _positive, _few_units)), True, False, True)

    @classmethod
    def pick(cls, rng: Generator, *, tame: bool = False, hundreds: bool = False) -> "Source":
        special = not tame and rng.random() < 0.25
        options = (*_TAME, *[_hundreds] * 2 * hundreds) if tame else _ANY
        return cls(rng, choose(rng, options), tame, special)


Fill: TypeAlias = Callable[[Source, Shape, str], Array]
"""Makes one tensor of the given shape and dtype."""


def finite(source: Source, shape: Shape, dtype: str) -> Array:
    """Values of any size, without NaN or infinity."""
    rng, size = source.rng, math.prod(shape)
    if not is_float(dtype):
        return _integers(source, size, dtype).reshape(shape)
    own = rng.random() < 0.25 and not source.smooth
    distribution = choose(rng, _TAME if source.tame else _ANY) if own else source.distribution
    values, largest = distribution(rng, size, dtype), float_format(dtype).largest
    if largest < _WIDEST_DRAW:
        values = np.minimum(np.maximum(values, -largest), largest)
    return values.astype(numpy_dtype(dtype)).reshape(shape)


def anything(source: Source, shape: Shape, dtype: str) -> Array:
    """Like `finite`; some cases also get special values."""
    values = finite(source, shape, dtype)
    if source.special and dtype != "bool" and source.rng.random() < 0.7:
        if is_float(dtype) and values.size > 1 and source.rng.random() < 0.2:
            _mask(source.rng, values)
        else:
            plant(source.rng, values, special_values(dtype))
    return values


def within(low: float, high: float) -> Fill:
    """Values from `low` to `high`, both ends included now and then."""

    def fill(source: Source, shape: Shape, dtype: str) -> Array:
        if not is_float(dtype):
            whole = source.rng.integers(math.ceil(low), math.floor(high), shape, endpoint=True)
            return cast(whole, dtype)
        values = np.asarray(source.rng.uniform(low, high, shape))
        if source.special:
            plant(source.rng, values, (low, high))
        rounded = cast(values, dtype)
        wide = rounded.astype(np.float64)
        return np.where((wide < low) | (wide > high), cast((low + high) / 2, dtype), rounded)

    return fill


def indices(count: int) -> Fill:
    """Indices into `count` places: spread out, crowded on a few, or at the two ends."""

    def fill(source: Source, shape: Shape, dtype: str) -> Array:
        rng, last = source.rng, max(count - 1, 0)
        style = choose(rng, ("spread", "spread", "crowded", "ends"))
        if style == "ends":
            return cast(rng.integers(0, 2, shape) * last, dtype)
        low = max(last - 1, 0) if style == "crowded" else 0
        return cast(rng.integers(low, last, shape, endpoint=True), dtype)

    return fill


def nibbles(source: Source, shape: Shape, dtype: str) -> Array:
    """Packed four-bit values: any, or only those at which a range ends or a sign turns."""
    pool = np.array(choose(source.rng, (range(16), range(16), (0, 7, 8, 15))))
    low, high = pool[source.rng.integers(len(pool), size=(2, *shape))]
    return cast(low + 16 * high, dtype)


@cache
def special_values(dtype: str) -> tuple[float, ...]:
    if not is_float(dtype):
        info = np.iinfo(numpy_dtype(dtype))
        return (info.min, info.max, info.min + 1, info.max - 1, 0, 1, max(-1, info.min))
    limits = float_format(dtype)
    return (
        *(math.nan, math.nan, math.nan, math.inf, math.inf, -math.inf, -math.inf, -math.inf),
        *(0.0, -0.0, limits.largest, -limits.largest),
        *(limits.smallest_normal, limits.smallest_subnormal),
    )


def plant(rng: Generator, values: Array, specials: Sequence[float]) -> None:
    """Overwrite single places, runs or whole lines of a contiguous array."""
    flat = values.reshape(-1)
    if flat.size == 0:
        return
    for _ in range(choose(rng, (1, 1, 2, 3))):
        special, place = choose(rng, specials), int(rng.integers(flat.size))
        style = choose(rng, ("one", "one", "one", "first", "last", "run", "leading"))
        if style == "leading" and values.ndim:
            # A masked start of every line, or one whole slice: what attention masks look like.
            lines = np.moveaxis(values, choose(rng, (-1, int(rng.integers(values.ndim)))), 0)
            lines[: int(rng.integers(len(lines))) + 1] = special
        elif style == "run":
            flat[place : place + choose(rng, (2, 8, 17, 64, 300))] = special
        else:
            flat[{"first": 0, "last": -1}.get(style, place)] = special


def _mask(rng: Generator, values: Array) -> None:
    """-inf at the start or end of the longest lines and nothing else: padded or masked logits."""
    lines = np.moveaxis(values, int(np.argmax(values.shape)), 0)[:: choose(rng, (1, 1, -1))]
    lines[: choose(rng, (len(lines) - 1, int(rng.integers(1, len(lines)))))] = -np.inf


def _integers(source: Source, size: int, dtype: str) -> Array:
    rng = source.rng
    if dtype == "bool":
        return rng.random(size) < choose(rng, (0.5, 0.5, 0.05, 0.95))
    info = np.iinfo(numpy_dtype(dtype))
    reach = choose(rng, (3, 10) if source.tame else (3, 10, 100, 2**15, 2**25, 2**64))
    low, high = max(-reach, info.min), min(reach, info.max)
    return rng.integers(low, high, size, dtype=numpy_dtype(dtype), endpoint=True)
