"""grouped_attention, varlen_attention and merge_attention."""

from collections.abc import Iterator

import numpy as np
from hypothesis import strategies as st

from opfuzz.case import Case, Side
from opfuzz.core.dtypes import Array, Shape
from opfuzz.op import Items, KernelOp
from opfuzz.references.ops.lm_attention import grouped_attention, merge_attention, varlen_attention
from opfuzz.strategies.invalid import Break, wrong_dtype, wrong_rank, wrong_size
from opfuzz.strategies.ops import heads
from opfuzz.strategies.ops.windows import BATCHES
from opfuzz.strategies.recipe import Input, Recipe
from opfuzz.strategies.shapes import sides, trimmed
from opfuzz.strategies.values import Source, choose

_WINDOWS = st.sampled_from((*[None] * 20, 1, 2, 3, 4, 8, 16, 17, 32, 64, 128))
_SOFTCAPS = st.sampled_from((*[None] * 16, 50.0, 30.0, 5.0, 1.0))
_MASKS = st.sampled_from([(b, h, a) for b in (0, 1, 1) for h in (0, 0, 1) for a in (0, 1)])
_SEQUENCES = st.sampled_from((2, 3, 1, 2, 4, 3, 5, 2, 9))
_BY_SEQUENCE = Items(
    dict.fromkeys("qkv", 0), offsets={"q": "cu_seqlens_q", **dict.fromkeys("kv", "cu_seqlens_k")}
)
_MOST_SCORES = 40_000


@st.composite
def _grouped_calls(draw: st.DrawFn, dtype: str) -> Recipe:
    queries, keys = draw(heads.lengths())
    batch, count, kv_heads, dim = draw(heads.heads(queries, keys, draw(st.sampled_from(BATCHES))))
    by_item, by_head, is_additive = draw(_MASKS)
    mask = (batch if by_item else 1, count if by_head else 1, queries, keys)
    inputs = {
        "q": Input((batch, count, queries, dim), dtype),
        **dict.fromkeys("kv", Input((batch, kv_heads, keys, dim), dtype)),
        "mask": Input(mask, dtype if is_additive else "bool", heads.masks),
    }
    attrs = {
        "is_causal": draw(st.booleans()),
        "window": draw(_WINDOWS),
        "softcap": draw(_SOFTCAPS),
        "scale": heads.scale(draw, dim),
    }
    return Recipe("grouped_attention", inputs, attrs)


def _grouped_sides(case: Case) -> list[Side]:
    every: list[Side] = [
        *({"q": axis, "k": axis, "v": axis, "mask": axis} for axis in (0, 1)),
        *({"q": axis, "mask": axis} for axis in (1, 2)),
        {"k": 2, "v": 2, "mask": 3},
        dict.fromkeys("qkv", 3),
    ]
    return [{name: side[name] for name in side if name in case.tensors} for side in every]


def _grouped_items(case: Case) -> Items:
    has_items = "mask" in case.tensors and len(case.tensors["mask"]) == len(case.tensors["q"])
    return Items(dict.fromkeys(["q", "k", "v", *["mask"] * has_items], 0))


def _shorter_prompt(case: Case) -> Iterator[Case]:
    """A mask has the length of a prompt twice, which no side can say."""
    if "mask" in case.tensors and case.tensors["mask"].ndim == 4:
        shortest = min(case.tensors["mask"].shape[2:])
        for cut in {shortest // 2, min(shortest - 1, 1)} - {0, -1}:
            cropped = {name: case.tensors[name][:, :, cut:] for name in "qkv"}
            yield case.with_tensors(**cropped, mask=case.tensors["mask"][:, :, cut:, cut:])


@st.composite
def _varlen_calls(draw: st.DrawFn, dtype: str) -> Recipe:
    count, is_prefill = draw(_SEQUENCES), draw(st.booleans())
    pairs = [draw(heads.lengths()) for _ in range(count)]
    if is_prefill:
        pairs = [(queries, queries) for queries, _ in pairs]
    if count > 1 and (empty := draw(st.sampled_from((None, None, None, (0, 0), (0, 1), (1, 0))))):
        pairs[0] = (0, 0) if is_prefill else (pairs[0][0] * empty[0], pairs[0][1] * empty[1])
    while count * (longest := np.max(pairs, 0)).prod() > _MOST_SCORES and count > 1:
        pairs, count = pairs[:-1], count - 1
    _, q_heads, kv_heads, dim = draw(heads.heads(int(longest[0]), count * int(longest[1])))
    queries, keys = (int(total) for total in np.sum(pairs, 0))
    inputs = {
        "q": Input((queries, q_heads, dim), dtype),
        **dict.fromkeys("kv", Input((keys, kv_heads, dim), dtype)),
        **dict.fromkeys(("cu_seqlens_q", "cu_seqlens_k"), Input((count + 1,), "int32")),
    }

    def with_offsets(case: Case, source: Source) -> Case:
        ends = np.cumsum([(0, 0), *source.rng.permutation(pairs)], 0).astype(np.int32)
        return case.with_tensors(cu_seqlens_q=ends[:, 0].copy(), cu_seqlens_k=ends[:, 1].copy())

    attrs = {"is_causal": draw(st.booleans()), "scale": heads.scale(draw, dim)}
    return Recipe("varlen_attention", inputs, attrs, relate=with_offsets)


def _fewer_rows(case: Case) -> Iterator[Case]:
    """Without a sequence, or without the first rows of one."""
    if case.fault:
        return
    items = range(_BY_SEQUENCE.count(case))
    for gone in items if len(items) > 1 else ():
        yield _BY_SEQUENCE.picked(case, [item for item in items if item != gone])[0]
    for item in items:
        for names in ("qkv", "kv", "q"):
            ends = {name: case.tensors[_BY_SEQUENCE.offsets[name]] for name in names}
            length = min(int(each[item + 1] - each[item]) for each in ends.values())
            for cut in sorted({length - 1, length // 2, 1} & {*range(1, length)}, reverse=True):
                changed = {}
                for name, each in ends.items():
                    changed[name] = np.delete(case.tensors[name], each[item] + np.arange(cut), 0)
                    moved = np.where(np.arange(len(each)) > item, each - cut, each)
                    changed[_BY_SEQUENCE.offsets[name]] = moved
                yield case.with_tensors(**changed)


def _past_the_end(name: str) -> Break:
    def apply(case: Case, rng: np.random.Generator) -> Case:
        ends = case.tensors[name].copy()
        ends[-1] += choose(rng, (1, 7, 1000))
        return case.with_tensors(**{name: ends})

    return Break("index", name, apply)


@st.composite
def _merge_calls(draw: st.DrawFn, dtype: str) -> Recipe:
    sizes = dict(zip("thd", (*draw(sides(2, very_long=False)), draw(heads.DIMS)), strict=True))
    shape: Shape = tuple(trimmed(sizes, "d", lambda t, h, d: t * h * d > 8192).values())
    out, lse = Input(shape, dtype), Input(shape[:2], "float32")
    inputs = {"out_a": out, "lse_a": lse, "out_b": out, "lse_b": lse}
    return Recipe("merge_attention", inputs, relate=_with_empty_parts)


def _with_empty_parts(case: Case, source: Source) -> Case:
    """A part that saw no key has an output of 0, and a logsumexp of -inf."""
    rng = source.rng
    if source.tame or rng.random() < 0.6:
        return case
    changed: dict[str, Array] = {}
    for out, lse in (("out_a", "lse_a"), ("out_b", "lse_b")):
        changed |= {name: case.tensors[name].copy() for name in (out, lse)}
        empty = rng.random(changed[lse].shape) < choose(rng, (0.0, 0.3, 0.3, 1.0))
        changed[out][empty], changed[lse][empty] = 0, -np.inf
    return case.with_tensors(**changed)


OPS = [
    KernelOp(
        recipes=_grouped_calls,
        reference=grouped_attention,
        optional_tensors=["mask"],
        plain={"scale": 1.0, "window": None, "softcap": None},
        implied=heads.usual_scale,
        breaks=[
            *(wrong_size("k", 3), wrong_size("v", 2), wrong_size("k", 0), wrong_size("q", 1)),
            *(wrong_size("mask", 3), wrong_size("mask", 2), wrong_rank("q", 1)),
            *(wrong_dtype("k", "float32", "float64"), wrong_dtype("mask", "int32")),
        ],
        differentiable=["q", "k", "v"],
        sides=_grouped_sides,
        smaller=lambda case: [*heads.fewer_heads(case, "kv", 1), *_shorter_prompt(case)],
        items=_grouped_items,
    ),
    KernelOp(
        recipes=_varlen_calls,
        reference=varlen_attention,
        shapes={
            "q": "queries heads dim",
            **dict.fromkeys("kv", "keys kv_heads dim"),
            **dict.fromkeys(("cu_seqlens_q", "cu_seqlens_k"), "batch+1"),
        },
        input_dtypes=dict.fromkeys(("cu_seqlens_q", "cu_seqlens_k"), ("int32",)),
        plain={"scale": 1.0},
        implied=heads.usual_scale,
        breaks=[
            *(wrong_size("q", 1), wrong_dtype("k", "float32", "float64")),
            *(_past_the_end("cu_seqlens_q"), _past_the_end("cu_seqlens_k")),
        ],
        differentiable=["q", "k", "v"],
        smaller=lambda case: [*heads.fewer_heads(case, "kv", 1), *_fewer_rows(case)],
        items=lambda case: _BY_SEQUENCE,
    ),
    KernelOp(
        recipes=_merge_calls,
        reference=merge_attention,
        shapes={
            "out_a": "tokens heads dim",
            "lse_a": "tokens heads",
            "out_b": "tokens heads dim",
            "lse_b": "tokens heads",
        },
        dtypes=["float32", "float16", "bfloat16"],
        input_dtypes=dict.fromkeys(("lse_a", "lse_b"), ("float32",)),
        differentiable=["out_a", "lse_a", "out_b", "lse_b"],
        items=lambda case: Items(dict.fromkeys(case.tensors, 0)),
    ),
]
