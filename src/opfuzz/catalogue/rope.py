"""rope: rotary position embedding, from tables of cosines and sines."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from hypothesis import strategies as st

from opfuzz.case import Case
from opfuzz.core.dtypes import Array, Shape, cast
from opfuzz.core.errors import require
from opfuzz.op import Items, KernelOp
from opfuzz.references.ball import Ball, concatenate
from opfuzz.strategies.invalid import Break, planted_index
from opfuzz.strategies.ops.heads import DIMS, compacted
from opfuzz.strategies.recipe import Input, Recipe
from opfuzz.strategies.shapes import long_sides, short_sides, trimmed
from opfuzz.strategies.values import Source, choose, indices

_TOKENS = st.one_of(short_sides(), long_sides(131), st.sampled_from((1, 1, 1, 1, 300, 1025, 0)))
_HEADS = st.sampled_from((1, 2, 4, 3, 2, 8, 1, 5, 9, 12, 32))
# Past 256 and 2,048 a half-precision float loses positions, and past 65,535 so does a short.
_POSITIONS = st.sampled_from((*(8, 32, 64, 128, 300, 512) * 4, 2, 1, 2100, 4096, 33_000, 131_072))
_MOST_ANGLES = 140_000


def rope(x: Ball, positions: Array, cos: Ball, sin: Ball, *, interleaved: bool) -> Ball:
    (count, half), dim = cos.shape, x.shape[2]
    require(0 < 2 * half <= dim, "cos must have from 1 to dim / 2 columns")
    require(((positions >= 0) & (positions < count)).all(), "a position must be a row of cos")
    places = np.arange(2 * half)
    pairs = places // 2 if interleaved else places % half
    partners = places ^ 1 if interleaved else (places + half) % (2 * half)
    c, s = (table[positions[:, None, None], pairs] for table in (cos, sin))
    s = s.where(partners < places, -s)
    # A kernel may multiply in the tensors' dtype, as models that are written out do.
    turned = (x[..., : 2 * half] * c).stored() + (x[..., partners] * s).stored()
    return concatenate([turned, x[..., 2 * half :]], 2)


@lru_cache(maxsize=4)
def _tables(shape: Shape, base: float, dtype: str) -> dict[str, Array]:
    angles = np.arange(shape[0])[:, None] * base ** -(np.arange(shape[1]) / shape[1])
    return {"cos": cast(np.cos(angles), dtype), "sin": cast(np.sin(angles), dtype)}


@st.composite
def _calls(draw: st.DrawFn, dtype: str) -> Recipe:
    dim, count = max(draw(DIMS), 2), draw(_POSITIONS)
    half = max(dim // draw(st.sampled_from((2, 2, 2, 2, 4, 8, 5))), 1)
    table = (count, min(half, _MOST_ANGLES // count))
    sizes = {"tokens": draw(_TOKENS), "heads": draw(_HEADS), "dim": dim}
    shape = tuple(trimmed(sizes, ["dim"], lambda t, h, d: t * h * d > 12_000).values())
    base = draw(st.sampled_from((10_000.0, 500_000.0)))

    def positions(source: Source, shape: Shape, dtype: str) -> Array:
        """A prompt has a run of them, and a batch that decodes has any."""
        if source.rng.random() < 0.5:
            return indices(count)(source, shape, dtype)
        start = choose(source.rng, (0, count - shape[0], int(source.rng.integers(count))))
        return cast((start + np.arange(shape[0])) % count, dtype)

    inputs = {
        "x": Input(shape, dtype),
        "positions": Input(shape[:1], "int64", positions),
        "cos": Input(table, dtype, lambda *_: _tables(table, base, dtype)["cos"].copy()),
        "sin": Input(table, dtype, lambda *_: _tables(table, base, dtype)["sin"].copy()),
    }
    return Recipe("rope", inputs, {"interleaved": draw(st.booleans())})


def _smaller_tables(case: Case) -> Iterator[Case]:
    """Only the rows that are read, or fewer pairs."""
    if case.fault:
        return
    x, positions, cos, sin = case.tensors.values()
    for rows, renamed in compacted(positions, len(cos)):
        yield case.with_tensors(positions=renamed, cos=cos[rows], sin=sin[rows])
    half = cos.shape[1]
    for fewer in sorted({1, 2, half // 2, half - 1} & {*range(1, half)}):
        yield case.with_tensors(
            x=x[..., 2 * (half - fewer) :], cos=cos[:, :fewer], sin=sin[:, :fewer]
        )


def _missing_position(case: Case, rng: np.random.Generator) -> Case | None:
    count = len(case.tensors["cos"])
    return planted_index(case, rng, "positions", (count, count + 100_000))


def _too_many_pairs(case: Case, rng: np.random.Generator) -> Case:
    columns = np.arange(case.tensors["x"].shape[2] // 2 + 1) % case.tensors["cos"].shape[1]
    return case.with_tensors(**{name: case.tensors[name][:, columns] for name in ("cos", "sin")})


OPS = [
    KernelOp(
        recipes=_calls,
        reference=rope,
        shapes={
            "x": "tokens heads dim",
            "positions": "tokens",
            **dict.fromkeys(("cos", "sin"), "max_position half"),
        },
        indices=["positions"],
        breaks=[
            Break("index", "positions", _missing_position),
            Break("size", "cos", _too_many_pairs),
        ],
        differentiable=["x"],
        smaller=_smaller_tables,
        items=lambda case: Items({"x": 0, "positions": 0}),
    )
]
