"""grouped_matmul: each run of rows has a matrix of its own."""

from collections.abc import Iterator

import numpy as np
from hypothesis import strategies as st

from opfuzz.case import Case
from opfuzz.core.dtypes import Array, Shape
from opfuzz.core.errors import require
from opfuzz.op import Items, KernelOp
from opfuzz.references.ball import Ball
from opfuzz.references.ops.factors import as_factor
from opfuzz.strategies.invalid import Break, wrong_dtype, wrong_rank
from opfuzz.strategies.ops.quantised import TOKENS, sometimes_exact
from opfuzz.strategies.recipe import Input, Recipe
from opfuzz.strategies.shapes import sides, trimmed
from opfuzz.strategies.values import Fill, Generator, Source, choose

_GROUPS = (2, 3, 4, 8, 1, 2, 5, 4, 8, 16, 33, 64, 128)
_ALIGNED = (8, 16, 32, 8, 16, 24, 64, 72, 128, 136, 256)
_MOST_ELEMENTS = 30_000
_EXACT = sometimes_exact("x", whole=["weights"])


def grouped_matmul(x: Ball, weights: Ball, offsets: Array) -> Ball:
    total, sizes = x.shape[0], offsets[1:].astype(np.int64) - offsets[:-1]
    require(offsets[0] == 0 and offsets[-1] == total, "offsets must run from 0 to the rows of x")
    require(bool((sizes >= 0).all()), "offsets must not fall")
    groups = np.arange(len(sizes)).repeat(sizes)
    places = groups, np.arange(total) - offsets[groups]

    def by_group(rows: Array) -> Array:
        padded = np.zeros((len(sizes), sizes.max(initial=0), x.shape[1]), rows.dtype)
        padded[places] = rows
        return padded

    return (as_factor(x).rearranged(by_group) @ as_factor(weights))[places]


def _offsets(total: int) -> Fill:
    """Even loads, loads with many empty groups, or loads that end at the edges of tiles."""

    def fill(source: Source, shape: Shape, dtype: str) -> Array:
        rng, count = source.rng, shape[0] - 1
        shares = rng.dirichlet(np.full(count, choose(rng, (0.1, 1.0, 20.0))))
        ends = np.cumsum(rng.multinomial(total, shares))[:-1]
        tile = choose(rng, (1, 1, 1, 16, 64))
        return np.array([0, *(ends // tile * tile), total], np.int32)

    return fill


@st.composite
def _calls(draw: st.DrawFn, dtype: str) -> Recipe:
    if draw(st.sampled_from((True, False, False, False))):
        total, k, n = draw(sides(3, budget=20_000, very_long=False))
    else:
        total = draw(st.sampled_from((*TOKENS, 128, 256, 384, 0)))
        k, n = (draw(st.sampled_from(_ALIGNED)) for _ in range(2))

    def too_costly(groups: int) -> bool:
        return groups * (k * n + total * (k + n) // 4) > _MOST_ELEMENTS and groups > 3

    (groups,) = trimmed({"groups": draw(st.sampled_from(_GROUPS))}, (), too_costly).values()
    inputs = {
        "x": Input((total, k), dtype),
        "weights": Input((groups, k, n), dtype),
        "offsets": Input((groups + 1,), "int32", _offsets(total)),
    }
    return Recipe("grouped_matmul", inputs, relate=_EXACT)


def _past_the_end(case: Case, rng: Generator) -> Case:
    offsets = case.tensors["offsets"].copy()
    offsets[-1] += choose(rng, (1, 100, 10**6))
    return case.with_tensors(offsets=offsets)


def _fewer_rows_or_groups(case: Case) -> Iterator[Case]:
    if case.fault:
        return
    x, weights, offsets = case.tensors.values()

    def spans(length: int) -> list[tuple[int, int]]:
        cuts = [length >> shift for shift in range(1, length.bit_length())]
        return [span for cut in cuts for span in ((0, length - cut), (cut, length))]

    def rows(ends: Array, start: int, stop: int) -> dict[str, Array]:
        return {"x": x[start:stop].copy(), "offsets": ends.clip(start, stop) - start}

    for first, last in spans(len(weights)):
        kept = rows(offsets[first : last + 1], offsets[first], offsets[last])
        yield case.with_tensors(weights=weights[first:last].copy(), **kept)
    yield from (case.with_tensors(**rows(offsets, *span)) for span in spans(len(x)))


OPS = [
    KernelOp(
        reference=grouped_matmul,
        shapes={"x": "total k", "weights": "groups k n", "offsets": "groups+1"},
        recipes=_calls,
        input_dtypes={"offsets": ["int32"]},
        breaks=[
            Break("undefined", "offsets", _past_the_end),
            wrong_rank("x", 0),
            wrong_dtype("offsets", "float32"),
        ],
        differentiable=["x", "weights"],
        smaller=_fewer_rows_or_groups,
        items=lambda case: Items({"weights": -1}, -1),
    )
]
