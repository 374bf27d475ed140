"""quantize and mx_quantize."""

from collections.abc import Iterator

from hypothesis import strategies as st

from opfuzz.case import Case
from opfuzz.core.dtypes import HALVES
from opfuzz.op import Items, KernelOp
from opfuzz.references.ops.quantising import MICROSCALED, MX_BLOCK, QUANTISED, mx_quantize, quantize
from opfuzz.strategies.invalid import Break, wrong_attr, wrong_rank, wrong_size
from opfuzz.strategies.ops.quantised import TOKENS, in_groups
from opfuzz.strategies.recipe import Input, Recipe
from opfuzz.strategies.shapes import sides

_DTYPES = ("float32", *HALVES)
_GROUP_SIZES = (128, 32, 64, 128, 16, 256, 128, 48)
_GROUPS = (1, 2, 3, 4, 2, 5, 8, 7, 9, 16, 32, 56)
_MOST_ELEMENTS = 16_000


@st.composite
def _groups(draw: st.DrawFn, dtype: str, size: int, to: str) -> Input:
    cols = size * draw(st.sampled_from(_GROUPS))
    rows = min(draw(st.sampled_from((*TOKENS, 0))), _MOST_ELEMENTS // cols)
    return Input((rows, cols), dtype, in_groups(size, to))


@st.composite
def _calls(draw: st.DrawFn, dtype: str) -> Recipe:
    to = draw(st.sampled_from(QUANTISED))
    if draw(st.sampled_from((False, True, False))):  # a scale for each token
        rows, cols = draw(sides(2))
        size = max(cols, 1)
        x = Input((rows, cols), dtype, in_groups(size, to))
    else:
        size = draw(st.sampled_from(_GROUP_SIZES))
        x = draw(_groups(dtype, size, to))
    return Recipe("quantize", {"x": x}, {"dtype": to, "group_size": size})


@st.composite
def _mx_calls(draw: st.DrawFn, dtype: str) -> Recipe:
    to = draw(st.sampled_from(MICROSCALED))
    return Recipe("mx_quantize", {"x": draw(_groups(dtype, MX_BLOCK, to))}, {"dtype": to})


def _fewer_groups(case: Case) -> Iterator[Case]:
    """One group, and then a part of it."""
    x, size = case.tensors["x"], case.attrs.get("group_size", MX_BLOCK)
    if case.fault:
        return
    if x.shape[1] > size:
        starts = range(0, x.shape[1], size)
        yield from (case.with_tensors(x=x[:, start : start + size].copy()) for start in starts)
    if "group_size" in case.attrs and size > 1:
        groups = x.reshape(len(x), x.shape[1] // size, size)
        for kept in (slice(size // 2), slice(size // 2, None), slice(size - 1), slice(1, None)):
            part = groups[..., kept].copy()
            shorter = part.reshape(len(x), part.shape[1] * part.shape[2])
            yield case.with_tensors(x=shorter).with_attrs(group_size=part.shape[2])


def _too_long(case: Case, rng: object) -> Case:
    return case.with_attrs(group_size=case.tensors["x"].shape[1] + 1)


OPS = [
    KernelOp(
        reference=quantize,
        shapes={"x": "rows cols"},
        recipes=_calls,
        dtypes=_DTYPES,
        breaks=[
            wrong_rank("x", 0),
            Break("value", "group_size", _too_long),
            wrong_attr("group_size", 0, -32),
            wrong_attr("dtype", "int7"),
        ],
        smaller=_fewer_groups,
        items=lambda case: Items({"x": 0}),
    ),
    KernelOp(
        reference=mx_quantize,
        shapes={"x": f"rows {MX_BLOCK}*blocks"},
        recipes=_mx_calls,
        dtypes=_DTYPES,
        breaks=[wrong_rank("x", 0), wrong_size("x", 1), wrong_attr("dtype", "float7")],
        smaller=_fewer_groups,
        items=lambda case: Items({"x": 0}),
    ),
]
