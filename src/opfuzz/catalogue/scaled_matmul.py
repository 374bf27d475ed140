"""scaled_matmul."""

from collections.abc import Iterator

from hypothesis import strategies as st

from opfuzz.case import Case, Side
from opfuzz.core.dtypes import FLOAT8S
from opfuzz.op import Items, KernelOp, OptionalAttr
from opfuzz.references.ops.quantised_products import BLOCK, OUT_DTYPES, blocks_in, scaled_matmul
from opfuzz.strategies.invalid import wrong_attr, wrong_dtype, wrong_rank, wrong_size
from opfuzz.strategies.ops.quantised import levels, product_sizes, scales, sometimes_exact
from opfuzz.strategies.recipe import Input, Recipe

# How many scales there are along the rows of a, the inner side and the columns of b.
_SCHEMES = (
    *[("one", "one", "one"), ("each", "one", "each")] * 3,
    *[("each", "blocks", "blocks")] * 2,
    *(("each", "one", "one"), ("one", "one", "each")),
    *(("each", "blocks", "each"), ("blocks", "blocks", "each")),
)
_BLOCKED = (256, 512, 128, 384, 512, 272, 1024, 200)
_EXACT = sometimes_exact("a", whole=["b"], powers=["a_scales", "b_scales"])


@st.composite
def _calls(draw: st.DrawFn, dtype: str) -> Recipe:
    scheme = draw(st.sampled_from(_SCHEMES))
    m, k, n = sizes = draw(product_sizes(_BLOCKED if "blocks" in scheme else ()))
    if scheme[2] == "blocks" and draw(st.sampled_from((False, True, False))):
        m, k, n = sizes = min(m, 20), min(k, 512), draw(st.sampled_from((128, 256, 144)))
    rows, inner, columns = (
        {"one": 1, "each": length, "blocks": blocks_in(length)}[how]
        for how, length in zip(scheme, sizes, strict=True)
    )
    # A backward pass multiplies gradients in e5m2 by weights in e4m3.
    other = draw(st.sampled_from(FLOAT8S)) if dtype == "float8_e5m2" else dtype
    inputs = {
        "a": Input((m, k), dtype, levels),
        "b": Input((k, n), other, levels),
        "a_scales": Input((rows, inner), "float32", scales),
        "b_scales": Input((inner, columns), "float32", scales),
    }
    attrs = {"out_dtype": draw(st.sampled_from(OUT_DTYPES))}
    return Recipe("scaled_matmul", inputs, attrs, relate=_EXACT)


def _sides(case: Case) -> list[Side]:
    return [{"a": 0, "a_scales": 0}, {"a": 1, "b": 0}, {"b": 1, "b_scales": 1}]


def _fewer_scales(case: Case) -> Iterator[Case]:
    if case.fault:
        return
    a, b, left, right = case.tensors.values()
    for rows, inner, columns in ((1, 1, 1), (1, None, None), (None, None, 1), (None, 1, None)):
        kept = left[:rows, :inner].copy(), right[:inner, :columns].copy()
        if kept[0].size + kept[1].size < left.size + right.size:
            yield case.with_tensors(a_scales=kept[0], b_scales=kept[1])
    for start, stop in ((0, len(right) - 1), (1, len(right))) if len(right) > 1 else ():
        terms = slice(start * BLOCK, stop * BLOCK)
        parts = a[:, terms], b[terms], left[:, start:stop], right[start:stop]
        yield case.with_tensors(**{n: v.copy() for n, v in zip(case.tensors, parts, strict=True)})


def _rows(case: Case) -> Items | None:
    count = len(case.tensors["a_scales"])
    if count == len(case.tensors["a"]) and case.tensors["b_scales"].size * count != 1:
        return Items({"a": 0, "a_scales": 0})
    return Items({"a": 0}) if case.tensors["a_scales"].size == 1 else None


OPS = [
    KernelOp(
        reference=scaled_matmul,
        recipes=_calls,
        dtypes=(*FLOAT8S, "int8"),
        input_dtypes={"a_scales": ["float32"], "b_scales": ["float32"]},
        optional={
            "fast_accum": OptionalAttr(False, lambda call, rng: call.with_attrs(fast_accum=True))
        },
        plain={"out_dtype": "float32"},
        breaks=[
            *(wrong_size("b", 0), wrong_size("a_scales", 0), wrong_size("b_scales", 1)),
            *(wrong_rank("a", 0), wrong_dtype("b", "int32"), wrong_attr("out_dtype", "float33")),
        ],
        sides=_sides,
        smaller=_fewer_scales,
        items=_rows,
    )
]
