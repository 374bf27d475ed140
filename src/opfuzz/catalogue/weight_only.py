"""int4_matmul and int8_matmul: float activations times quantised weights."""

from collections.abc import Iterator

import numpy as np
from hypothesis import strategies as st

from opfuzz.case import Case
from opfuzz.core.dtypes import HALVES, Array, Shape
from opfuzz.op import Items, KernelOp
from opfuzz.references.ops.quantised_products import int4_matmul, int8_matmul
from opfuzz.strategies.invalid import Break, wrong_attr, wrong_dtype, wrong_rank
from opfuzz.strategies.ops.quantised import levels, product_sizes, scales, sometimes_exact
from opfuzz.strategies.recipe import Input, Recipe
from opfuzz.strategies.values import Generator, Source, choose, nibbles

_DTYPES = ("float32", *HALVES)
_GROUP_SIZES = (32, 128, 64, 32, 128, 16, 256, 64, 2, 96)
_EXACT = sometimes_exact("x", powers=["scales"])


def _zeros(source: Source, shape: Shape, dtype: str) -> Array:
    low, high = choose(source.rng, ((0, 15), (0, 15), (8, 8), (6, 9)))
    return source.rng.integers(low, high, shape, np.uint8, endpoint=True)


@st.composite
def _int4_calls(draw: st.DrawFn, dtype: str) -> Recipe:
    size = draw(st.sampled_from(_GROUP_SIZES))
    counts = (1, 2, 3, 4, 2, 1, 5, 8, 2, 4, 9, 3, 32)
    m, k, n = draw(product_sizes(tuple(size * count for count in counts if size * count <= 4096)))
    if draw(st.sampled_from((*[False] * 9, True))):  # a scale for each channel
        size = k
    inputs = {
        "x": Input((m, k), dtype),
        "packed": Input((n, k // 2), "uint8", nibbles),
        "scales": Input((n, k // size), dtype, scales),
        "zeros": Input((n, k // size), "uint8", _zeros),
    }
    return Recipe("int4_matmul", inputs, {"group_size": size}, relate=_EXACT)


@st.composite
def _int8_calls(draw: st.DrawFn, dtype: str) -> Recipe:
    m, k, n = draw(product_sizes())
    inputs = {
        "x": Input((m, k), dtype),
        "weight": Input((n, k), "int8", levels),
        "scales": Input((n,), dtype, scales),
    }
    return Recipe("int8_matmul", inputs, relate=_EXACT)


def _with_groups(case: Case, picks: Array) -> Case:
    return case.with_tensors(**{n: case.tensors[n].take(picks, 1) for n in ("scales", "zeros")})


def _wrong_group_count(case: Case, rng: Generator) -> Case:
    """Scales and zeros that agree, and were made for another group size or another layer."""
    count = case.tensors["scales"].shape[1]
    return _with_groups(case, np.arange(choose(rng, (count // 2, count - 1, count * 2))) % count)


def _fewer_groups(case: Case) -> Iterator[Case]:
    """Some of the groups, or the first half of each."""
    x, packed, scales, _ = case.tensors.values()
    if case.fault or case.attrs["group_size"] % 2:
        return
    size, every = case.attrs["group_size"], np.arange(scales.shape[1])
    options = [(every[:1], size), (every[-1:], size), (every[:-1], size), (every[1:], size)]
    for picks, length in [*options, (every, size // 4 * 2)]:
        terms = (picks[:, None] * size + np.arange(length)).ravel()
        if 0 < len(terms) < x.shape[1]:
            cut = case.with_tensors(x=x.take(terms, 1), packed=packed.take(terms[::2] // 2, 1))
            yield _with_groups(cut, picks).with_attrs(group_size=length)


OPS = [
    KernelOp(
        reference=int4_matmul,
        shapes={"x": "m 2*half", "packed": "n half", "scales": "n groups", "zeros": "n groups"},
        recipes=_int4_calls,
        dtypes=_DTYPES,
        packed={"packed": "uint4"},
        input_dtypes={"zeros": ["uint8"]},
        breaks=[
            *[Break("size", "scales", _wrong_group_count)] * 2,
            wrong_rank("x", 0),
            wrong_attr("group_size", 0, -32),
        ],
        differentiable=["x"],
        smaller=_fewer_groups,
        items=lambda case: Items({"x": 0}),
    ),
    KernelOp(
        reference=int8_matmul,
        shapes={"x": "m k", "weight": "n k", "scales": "n"},
        recipes=_int8_calls,
        dtypes=_DTYPES,
        input_dtypes={"weight": ["int8"]},
        breaks=[wrong_rank("x", 0), wrong_dtype("weight", "int32", "float32")],
        differentiable=["x"],
        items=lambda case: Items({"x": 0}),
    ),
]
