"""paged_attention and append_kv: reading and writing a cache of pages."""

from collections.abc import Iterator

import numpy as np
from hypothesis import strategies as st

from opfuzz.case import Case
from opfuzz.core.dtypes import Array, Shape, cast
from opfuzz.core.errors import require
from opfuzz.op import Items, KernelOp
from opfuzz.references.ball import Ball, concatenate
from opfuzz.references.expected import Bounded, exactly
from opfuzz.references.ops.lm_attention import held_slots, paged_attention
from opfuzz.strategies.invalid import Break, planted_index, wrong_dtype, wrong_size
from opfuzz.strategies.ops import heads
from opfuzz.strategies.recipe import Input, Recipe
from opfuzz.strategies.shapes import long_sides, short_sides, trimmed
from opfuzz.strategies.values import Source, choose

_PAGE_SIZES = st.sampled_from((2, 16, 4, 16, 32, 1, 8, 16, 64, 3, 5, 48, 128, 256))
_BATCHES = st.sampled_from((2, 1, 3, 2, 1, 4, 5, 2, 3, 1, 9, 17, 0))
_CONTEXTS = st.one_of(
    short_sides(), long_sides(67), long_sides(300), st.sampled_from((40, 70, 130, 513, 1100, 4097))
)
_MOST_SLOTS = 4200
_JUNK = 30_000.0
_CACHES = ("k_cache", "v_cache")


def append_kv(cache: Ball, values: Ball, slots: Array) -> Bounded:
    pages, page_size, kv_heads, dim = cache.shape
    count, tokens = pages * page_size, np.flatnonzero(slots != -1)
    written = slots[tokens].astype(np.int64)
    require(((written >= 0) & (written < count)).all(), "a slot must be -1, or lie in the cache")
    require(len(np.unique(written)) == len(written), "no slot may be written twice")
    sources = np.arange(count)
    sources[written] = count + tokens
    rows = concatenate([cache.reshape((count, kv_heads, dim)), values], 0)
    return exactly(rows[sources].reshape(cache.shape))


@st.composite
def _paged_calls(draw: st.DrawFn, dtype: str) -> Recipe:
    page_size, longest = draw(_PAGE_SIZES), draw(_CONTEXTS)
    width = -(-longest // page_size)
    batch = min(draw(_BATCHES), max(_MOST_SLOTS // (width * page_size), 1))
    pages = batch * width + draw(st.sampled_from((1, 0, 2, 5)))
    # Slots are filled and copied, which costs about half of attending to them.
    _, q_heads, kv_heads, dim = draw(heads.heads(1, (batch * longest + pages * page_size) // 2))
    inputs = {
        "q": Input((batch, q_heads, dim), dtype),
        **dict.fromkeys(_CACHES, Input((pages, page_size, kv_heads, dim), dtype)),
        "block_table": Input((batch, width + draw(st.sampled_from((0, 0, 1, 3)))), "int32"),
        "seq_lens": Input((batch,), "int32"),
    }
    attrs = {"scale": heads.scale(draw, dim)}
    return Recipe("paged_attention", inputs, attrs, relate=lambda c, s: _allocated(c, s, longest))


def _allocated(case: Case, source: Source, longest: int) -> Case:
    """Give each sequence a length and pages, and spoil the slots that none holds."""
    rng = source.rng
    (batch, columns), (pages, page_size, *_) = (
        case.tensors[name].shape for name in ("block_table", "k_cache")
    )
    width = -(-longest // page_size)
    lengths: Array = rng.integers(1, longest + 1, (int(batch),))
    edges = (lengths // page_size * page_size + rng.integers(0, 2, batch)).clip(1, longest)
    lengths = np.where(rng.random(batch) < 0.3, edges, lengths)
    if batch:
        lengths[rng.integers(batch)] = longest
        lengths[rng.random(batch) < choose(rng, (0, 0, 0, 0.3))] = 0
    # Past a sequence's end, servers leave page 0 or a page of an earlier request.
    table = rng.integers(0, max(pages, 1), (batch, columns)) * choose(rng, (0, 1))
    order = rng.permutation(pages) if rng.random() < 0.85 else np.arange(pages)
    own = order[: batch * width].reshape(batch, width)
    if batch and rng.random() < 0.35:
        prefix = rng.integers(1, width + 1)
        own[rng.random(batch) < 0.7, :prefix] = own[0, :prefix]
    used = np.arange(width) * page_size < lengths[:, None]
    table[:, :width][used] = own[used]

    slots, unused = held_slots(table, lengths, page_size), np.ones(pages * page_size, bool)
    unused[slots[slots >= 0]] = False
    junk = _JUNK if source.tame else choose(rng, (np.nan, _JUNK))
    caches = {name: case.tensors[name].copy() for name in _CACHES}
    for cache in caches.values():
        cache[unused.reshape(pages, page_size)] = junk
    return case.with_tensors(
        **caches, block_table=cast(table, "int32"), seq_lens=cast(lengths, "int32")
    )


def _smaller_cache(case: Case) -> Iterator[Case]:
    """Without the pages that are not named, with shorter sequences, or with smaller pages."""
    if case.fault:
        return
    table, lengths = case.tensors["block_table"], case.tensors["seq_lens"]
    pages, page_size, *rest = case.tensors["k_cache"].shape
    for named, renamed in heads.compacted(table, pages):
        kept = {name: case.tensors[name][named] for name in _CACHES}
        yield case.with_tensors(**kept, block_table=renamed)
    longest = int(lengths.max(initial=0))
    for most in (longest // 2, longest - page_size, longest - 1):
        if most > 0:
            yield case.with_tensors(seq_lens=np.minimum(lengths, most))
    if longest > page_size:
        rest_of_each = np.maximum(lengths - page_size, 0)
        yield case.with_tensors(block_table=table[:, 1:], seq_lens=rest_of_each)
    if page_size % 2 == 0:
        halves = {n: case.tensors[n].reshape(2 * pages, page_size // 2, *rest) for n in _CACHES}
        split = 2 * table.repeat(2, 1) + np.arange(2 * table.shape[1], dtype=np.int32) % 2
        yield case.with_tensors(**halves, block_table=split)


def _missing_page(case: Case, rng: np.random.Generator) -> Case | None:
    """In a place that is read."""
    table = case.tensors["block_table"].copy()
    table[:, 0] = len(case.tensors["k_cache"]) + choose(rng, (0, 1, 100_000))
    return case.with_tensors(block_table=table) if case.tensors["seq_lens"].any() else None


def _too_long(case: Case, rng: np.random.Generator) -> Case | None:
    room = case.tensors["block_table"].shape[1] * case.tensors["k_cache"].shape[1]
    return planted_index(case, rng, "seq_lens", (room + 1, room + 1000))


@st.composite
def _append_calls(draw: st.DrawFn, dtype: str) -> Recipe:
    page_size, kv_heads, dim = draw(_PAGE_SIZES), draw(short_sides()), draw(heads.DIMS)
    tokens = draw(st.one_of(short_sides(), long_sides(131), _BATCHES))
    pages = -(-tokens // page_size) + draw(st.sampled_from((1, 2, 0, 3, 9, 1, 2, 300)))
    sizes = {"kv_heads": kv_heads, "dim": dim}
    sizes = trimmed(sizes, ["dim"], lambda *head: pages * page_size * head[0] * head[1] > 12_000)
    head = trimmed(sizes, (), lambda *head: pages * page_size * head[0] * head[1] > 40_000).values()

    def slots(source: Source, shape: Shape, dtype: str) -> Array:
        rng, count = source.rng, pages * page_size
        in_pages = (rng.permutation(pages)[:, None] * page_size + np.arange(page_size)).ravel()
        start = choose(rng, (0, count - tokens, int(rng.integers(count - tokens + 1))))
        chosen = choose(rng, (in_pages, rng.permutation(count), np.arange(count)))
        padding = choose(rng, (np.arange(tokens) / max(tokens, 1), rng.random(tokens)))
        is_padding = padding >= choose(rng, (1, 1, 0.5, 0.5, 0.8, 0))
        return cast(np.where(is_padding, -1, chosen[start : start + tokens]), dtype)

    inputs = {
        "cache": Input((pages, page_size, *head), dtype),
        "values": Input((tokens, *head), dtype),
        "slots": Input((tokens,), "int64", slots),
    }
    return Recipe("append_kv", inputs)


def _fewer_slots(case: Case) -> Iterator[Case]:
    """Only the pages, or the places in a page, that are written."""
    if case.fault:
        return
    cache, slots = case.tensors["cache"], case.tensors["slots"]
    for axis in (0, 1):
        places = np.divmod(slots[slots >= 0].astype(np.int64), cache.shape[1] or 1)
        for kept, renamed in heads.compacted(places[axis], cache.shape[axis]):
            page, place = (places[0], renamed) if axis else (renamed, places[1])
            smaller, moved = cache.take(kept, axis), slots.copy()
            moved[slots >= 0] = page * smaller.shape[1] + place
            yield case.with_tensors(cache=smaller, slots=moved)


def _missing_slot(case: Case, rng: np.random.Generator) -> Case | None:
    count = case.tensors["cache"].shape[0] * case.tensors["cache"].shape[1]
    return planted_index(case, rng, "slots", (count, count + 1000))


OPS = [
    KernelOp(
        recipes=_paged_calls,
        reference=paged_attention,
        shapes={
            "q": "batch heads dim",
            **dict.fromkeys(_CACHES, "pages page_size kv_heads dim"),
            "block_table": "batch width",
            "seq_lens": "batch",
        },
        input_dtypes=dict.fromkeys(("block_table", "seq_lens"), ("int32",)),
        plain={"scale": 1.0},
        implied=heads.usual_scale,
        breaks=[
            *(wrong_size("q", 1), wrong_dtype("k_cache", "float32", "float64")),
            *(Break("index", "block_table", _missing_page), Break("index", "seq_lens", _too_long)),
        ],
        smaller=lambda case: [*heads.fewer_heads(case, _CACHES, 2), *_smaller_cache(case)],
        items=lambda case: Items(dict.fromkeys(("q", "block_table", "seq_lens"), 0)),
    ),
    KernelOp(
        recipes=_append_calls,
        reference=append_kv,
        shapes={
            "cache": "pages page_size kv_heads dim",
            "values": "tokens kv_heads dim",
            "slots": "tokens",
        },
        indices=["slots"],
        breaks=[Break("index", "slots", _missing_slot)],
        smaller=_fewer_slots,
        items=lambda case: Items({"cache": 2, "values": 1}, output_axis=2),
    ),
]
