"""The heads, lengths and masks of language models' attention."""

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from hypothesis import strategies as st

from opfuzz.case import Case
from opfuzz.core.dtypes import Array, Shape, cast, float_format
from opfuzz.strategies.shapes import long_sides, short_sides, trimmed
from opfuzz.strategies.values import Generator, Source, anything, choose

DIMS = st.sampled_from(
    (8, 16, 64, 32, 64, 128, 16, 4, 64, 128, 80, 96, 256, 1, 2, 3, 7, 24, 33, 40, 72, 112, 160, 192)
)
_KV_HEADS = st.sampled_from((1, 2, 1, 2, 3, 2, 4, 8))
_GROUPS = st.sampled_from((1, 2, 4, 1, 2, 3, 8, 1, 5, 6, 7, 12, 16))
_SPARED = st.sampled_from((("dim",), ("dim", "group"), ("dim", "kv_heads"), ("group", "kv_heads")))
# One call in eight may cost five times as much as the others.
_BUDGETS = st.sampled_from((*[12_000] * 7, 60_000))
_SCALES = st.sampled_from((None, None, None, None, None, 1.0, 0.5, 0.3, 0.02, 2.0))
_PHASES = st.sampled_from(
    (
        *("prefill", "short", "decode", "chunk", "prefill", "decode", "short", "cross") * 4,
        *("long prefill", "long decode"),
    )
)
_PROMPTS = st.one_of(short_sides(), long_sides(35), long_sides(131))


@st.composite
def lengths(draw: st.DrawFn) -> tuple[int, int]:
    """Of the queries and the keys."""
    phase = draw(_PHASES)
    if phase == "prefill":
        return (length := draw(_PROMPTS)), length
    if phase == "decode":
        return draw(st.sampled_from((1, 1, 1, 1, 2, 4, 1, 0))), draw(long_sides(600))
    if phase == "chunk":
        return (length := draw(long_sides(35))), length + draw(_PROMPTS)
    if phase == "long prefill":
        return (length := draw(st.sampled_from((200, 256, 257, 300)))), length
    if phase == "long decode":
        return 1, draw(st.sampled_from((1025, 2048, 2500, 4097)))
    sides = short_sides() if phase == "short" else _PROMPTS
    return draw(sides), draw(sides)


@st.composite
def heads(draw: st.DrawFn, queries: int, keys: int, batch: int = 1) -> Shape:
    """The batch, heads, kv_heads and dim of an affordable call with these lengths."""
    budget = draw(_BUDGETS)
    sizes = {"batch": batch, "kv_heads": draw(_KV_HEADS), "group": draw(_GROUPS), "dim": draw(DIMS)}

    def costs_over(most: int) -> Callable[..., bool]:
        def too_costly(batch: int, kv_heads: int, group: int, dim: int) -> bool:
            scores, vectors = group * queries * keys, (group * queries + keys) * dim // 2
            return batch * kv_heads * (scores + vectors) > max(most, queries * keys + most // 2)

        return too_costly

    sizes = trimmed(sizes, draw(_SPARED), costs_over(budget))
    batch, kv_heads, group, dim = trimmed(sizes, (), costs_over(2 * budget)).values()
    return batch, kv_heads * group, kv_heads, dim


def scale(draw: st.DrawFn, dim: int) -> float:
    return draw(_SCALES) or 1 / math.sqrt(dim)


def usual_scale(case: Case) -> dict[str, float]:
    return {"scale": 1 / math.sqrt(case.tensors["q"].shape[-1] or 1)}


def fewer_heads(case: Case, shared: Sequence[str], axis: int) -> Iterator[Case]:
    """With only the first or last of the `shared` tensors' heads, or of each group of q's."""
    if case.fault:
        return
    groups = np.arange(case.tensors["q"].shape[1]).reshape(case.tensors[shared[0]].shape[axis], -1)
    for kept in (slice(1), slice(-1, None), slice(2)):
        for kv_heads, members in ((kept, slice(None)), (slice(None), kept)):
            if (chosen := groups[kv_heads, members].ravel()).size < groups.size:
                own = {n: v for n, v in case.tensors.items() if n in ("q", "mask")}
                changed = {n: v[:, chosen] for n, v in own.items() if v.shape[1] > 1}
                for name in shared:
                    changed[name] = case.tensors[name].take(np.arange(len(groups))[kv_heads], axis)
                yield case.with_tensors(**changed)


def compacted(index: Array, count: int) -> Iterator[tuple[Array, Array]]:
    """Fewer of `count` rows, with all that `index` names among them, and the index into those."""
    # Shrinking first looks for a call whose sides are still ordinary.
    for others in (np.arange(0), np.array([0, 1, count - 1])):
        if 0 < len(kept := np.union1d(index, others[others < count])) < count:
            yield kept, np.searchsorted(kept, index).astype(index.dtype)


def masks(source: Source, shape: Shape, dtype: str) -> Array:
    """True or 0 where a key is seen. An additive one hides as models do, and may hold a bias."""
    rng = source.rng
    seen = np.broadcast_to(_seen(rng, shape), shape)
    if dtype == "bool":
        return seen.copy()
    hidden = choose(rng, (-np.inf, -np.inf, -float_format(dtype).largest, -1e4))
    style = choose(rng, ("none", "none", "distance", "any"))
    if style == "any":
        bias = anything(source, shape, dtype).astype(np.float64)
    else:
        slopes = np.exp2(-np.arange(1.0, shape[1] + 1))[:, None, None] * (style == "distance")
        bias = slopes * (np.arange(shape[3]) - shape[3] + 1) + 0.0
    return cast(np.where(seen, bias, hidden), dtype)


def _seen(rng: Generator, shape: Shape) -> Array:
    batch, _, queries, keys = shape
    style = choose(rng, ("all", "random", "random", "left padded", "right padded", "documents"))
    places, cuts = np.arange(keys), rng.integers(0, keys + 1, (batch, 1, 1, 1))
    if style == "random":
        return rng.random(shape) < choose(rng, (0.5, 0.9, 0.1))
    if style == "documents":
        return np.asarray((np.arange(keys - queries, keys)[:, None] < cuts) == (places < cuts))
    return np.asarray({"all": places >= 0, "left padded": places >= cuts}.get(style, places < cuts))
