"""Sizes and values for quantisers and for products in few bits."""

from collections.abc import Callable, Sequence

import numpy as np
from hypothesis import strategies as st

from opfuzz.case import Case
from opfuzz.core.dtypes import Array, Shape, cast, dtype_name, float_format
from opfuzz.references.ops.quantising import largest_of, spacing_at
from opfuzz.strategies.shapes import sides
from opfuzz.strategies.values import Fill, Generator, Source, anything, choose

# Decoding has a few rows, and prefill any number.
TOKENS = (1, 2, 4, 17, 1, 3, 7, 16, 24, 32, 33, 20, 48, 64, 65, 100, 128, 130, 257)
_INNER = (32, 64, 128, 16, 256, 48, 128, 80, 256, 272, 384, 512, 512, 1024, 1536, 4096)
_COLUMNS = (16, 32, 16, 48, 64, 16, 8, 24, 80, 128, 32, 144, 256, 272)
_MOST_WEIGHTS, _MOST_PRODUCTS = 40_000, 2**20


@st.composite
def product_sizes(draw: st.DrawFn, inner: Sequence[int] = ()) -> Shape:
    """Rows, inner side and columns. Most are aligned, as tensor cores need them."""
    if draw(st.sampled_from((True, False, False, False))):
        m, k, n = draw(sides(3, budget=60_000))
        if not inner:
            return m, k, n
    else:
        m, n = draw(st.sampled_from(TOKENS)), draw(st.sampled_from(_COLUMNS))
    k = draw(st.sampled_from(inner or _INNER))
    n = min(n, max(_MOST_WEIGHTS // max(k, 1) // 16, 1) * 16)
    return min(m, max(min(_MOST_PRODUCTS // max(n, 1), _MOST_WEIGHTS) // max(k, 1), 1)), k, n


def in_groups(size: int, to: str) -> Fill:
    """Groups of very different sizes, with outliers, zeros, or values at the ties of `to`."""

    def fill(source: Source, shape: Shape, dtype: str) -> Array:
        rng, values = source.rng, anything(source, shape, dtype)
        style = choose(rng, ("plain", "outliers", "sizes", "ties", "outliers"))
        if style == "plain" or not values.size:
            return values
        groups = values.astype(np.float64).reshape(-1, size)
        count, largest = len(groups), largest_of(to)
        one_each = np.arange(count), np.minimum(rng.integers(size + 1, size=count), size - 1)
        if style == "outliers":
            groups[one_each] *= np.where(rng.random(count) < 0.5, choose(rng, (20, -100, 3000)), 1)
        elif style == "sizes":
            groups *= np.exp2(rng.integers(choose(rng, (-8, -8, -45)), 8, (count, 1)))
        else:
            # The scale is a power of two, so the quotients are exact.
            sizes = largest * rng.uniform(-1, 1, groups.shape) ** choose(rng, (1, 5))
            half = spacing_at(sizes, to) / 2
            groups = np.rint(sizes / half) * half
            groups[one_each] = largest * choose(rng, (1, -1))
            groups *= np.exp2(rng.integers(-8, 1, (count, 1)))
        groups[rng.random(count) < choose(rng, (0, 0.1, 0.5))] = 0
        limit = float_format(dtype).largest
        return cast(np.where(np.isinf(groups), groups, groups.clip(-limit, limit)), dtype).reshape(
            shape
        )

    return fill


def levels(source: Source, shape: Shape, dtype: str) -> Array:
    """Of int8 or float8: often as a quantiser leaves them, with the whole range in use."""
    if source.rng.random() < 0.5:
        return anything(source, shape, dtype)
    largest = largest_of(dtype)
    values = source.rng.standard_normal(shape) * largest / choose(source.rng, (2, 4, 40))
    return cast(values.clip(-largest - (dtype == "int8"), largest), dtype)


def scales(source: Source, shape: Shape, dtype: str) -> Array:
    """From alike to far apart. Some formats have negative ones, and 0 for a group of zeros."""
    rng = source.rng
    exponents = rng.normal(choose(rng, (-10, -7, -4, 0)), choose(rng, (0.3, 1, 2)), shape)
    values = np.exp2(np.rint(exponents) if rng.random() < 0.2 else exponents)
    unusual = rng.random(shape) < choose(rng, (0, 0, 0.2))
    return cast(np.where(unusual, values * choose(rng, (0, -1, 2**-8)), values), dtype)


def sometimes_exact(
    sparse: str, whole: Sequence[str] = (), powers: Sequence[str] = ()
) -> Callable[[Case, Source], Case]:
    """Few small whole terms, scaled by powers of two. No kernel rounds, so each term shows."""

    def relate(case: Case, source: Source) -> Case:
        rng, shapes = source.rng, {name: v.shape for name, v in case.tensors.items()}
        if rng.random() > 0.4:
            return case
        drawn = {name: rng.integers(-4, 5, shapes[name]) for name in whole}
        drawn |= {name: np.exp2(rng.integers(-3, 2, shapes[name])) for name in powers}
        drawn[sparse] = _sparse_rows(rng, shapes[sparse])
        return case.with_tensors(
            **{name: cast(v * 1.0, dtype_name(case.tensors[name])) for name, v in drawn.items()}
        )

    return relate


def _sparse_rows(rng: Generator, shape: Shape) -> Array:
    kept = rng.random(shape) * shape[-1] < choose(rng, (1, 4, 16, 256))
    kept[:, -1:] |= rng.random((len(kept), 1)) < 0.5
    return np.asarray(kept * np.array([1, -1, 2, -2])[rng.integers(4, size=shape)])
