"""moe_route and fused_moe: a mixture of experts."""

from collections.abc import Iterator

import numpy as np
from hypothesis import strategies as st

from opfuzz.case import Case
from opfuzz.catalogue.activations import silu
from opfuzz.core.dtypes import Array, Shape, cast, float_format
from opfuzz.core.errors import require
from opfuzz.op import Items, KernelOp
from opfuzz.references.ball import Ball
from opfuzz.references.ops.factors import as_factor
from opfuzz.references.ops.routing import moe_route
from opfuzz.strategies.invalid import Break, planted_index, wrong_attr, wrong_dtype, wrong_rank
from opfuzz.strategies.ops.trained import TOKENS, activations, projection, sizes_within
from opfuzz.strategies.recipe import Input, Recipe
from opfuzz.strategies.values import Generator, Source, choose

_EXPERTS = (8, 4, 2, 3, 16, 8, 5, 1, 32, 60, 64, 128, 160, 256, 384)
_PER_TOKEN = (2, 1, 2, 3, 4, 6, 8, 10)
_WIDTHS = (4, 8, 16, 1, 2, 3, 5, 17, 32, 33, 64, 96, 128, 130, 256, 768)


def fused_moe(x: Ball, w_in: Ball, w_out: Ball, weights: Ball, ids: Array) -> Ball:
    (experts, hidden, inner), (tokens, k) = w_out.shape, ids.shape
    require(min(experts, hidden, inner, k) > 0, "only the tokens may be empty")
    ids = ids.astype(np.int64)
    require(bool(((ids >= 0) & (ids < experts)).all()), "each id must be an expert")
    require(bool(np.diff(np.sort(ids)).all()), "a token's experts must be distinct")
    used, queue, place, longest = _queues(ids)

    def queued(values: Array) -> Array:
        lines = np.zeros((len(used), longest, *values.shape[2:]), values.dtype)
        lines[queue, place] = values
        return lines

    copies = np.broadcast_to(x.mid[:, None], (tokens, k, hidden))
    rows = Ball(copies, x.rad[:, None], x.arithmetic, [(x, _added_up)])
    first, second = (as_factor(w[used]).swapaxes(1, 2) for w in (w_in, w_out))
    both = (as_factor(rows).rearranged(queued) @ first).stored()
    active = (silu(both[..., :inner]).ball.stored() * both[..., inner:]).stored()
    # The routing weight may go on the activations, which are then stored again.
    stored, size = float_format(x.arithmetic.dtype), queued(weights.absolute)[..., None]
    smallest = max(stored.smallest_subnormal, x.arithmetic.underflow)
    active = active.stored().widened(np.where(size > 0, smallest / size, 0.0))
    active = active.undecided_where(active.magnitude * size > stored.largest)
    return _added_up((active @ second).stored()[queue, place] * weights[..., None])


def _queues(ids: Array) -> tuple[Array, Array, Array, int]:
    """The experts in use, each id's queue and its place in that, and the longest queue's length."""
    used, queue, counts = np.unique(ids.ravel(), return_inverse=True, return_counts=True)
    place = np.argsort(np.argsort(queue, kind="stable")) - (counts.cumsum() - counts)[queue]
    return used, queue.reshape(ids.shape), place.reshape(ids.shape), int(counts.max(initial=0))


def _added_up(parts: Ball) -> Ball:
    """Over a token's experts. Each may add its part to the output, which rounds it every time."""
    stored, parts = float_format(parts.arithmetic.dtype), parts.stored()
    size = np.where(np.isfinite(parts.mid), parts.magnitude, 0.0).sum(1)
    total = parts.sum(1).widened((parts.shape[1] - 1) * stored.roundoff * size)
    return total.undecided_where((size > stored.largest) & ~total.surely_nan)


@st.composite
def _routing_calls(draw: st.DrawFn, dtype: str) -> Recipe:
    tokens, experts = sizes_within(draw, 4096, int.__mul__, tokens=TOKENS, experts=_EXPERTS)
    k = min(draw(st.sampled_from(_PER_TOKEN)), experts)
    inputs = {"logits": Input((tokens, experts), dtype, activations)}
    return Recipe("moe_route", inputs, {"k": k, "renormalize": draw(st.booleans())})


def _routing_weights(source: Source, shape: Shape, dtype: str) -> Array:
    """They add up to 1, to less, or to the factor by which some models scale them."""
    rng = source.rng
    powers = np.exp(rng.standard_normal(shape) * choose(rng, (1.0, 1.0, 0.0, 2.0)))
    weights = powers / powers.sum(-1, keepdims=True) * choose(rng, (1.0, 1.0, 0.4, 2.5))
    return cast(weights * (rng.random(shape) >= choose(rng, (0,) * 7 + (0.3,))), dtype)


@st.composite
def _expert_calls(draw: st.DrawFn, dtype: str) -> Recipe:
    k = draw(st.sampled_from(_PER_TOKEN))

    def cost(tokens: int, experts: int, hidden: int, inner: int) -> int:
        return experts * hidden * inner + min(experts, 2 * k) * tokens * (hidden + inner)

    options = {"tokens": TOKENS, "experts": _EXPERTS, "hidden": _WIDTHS, "inner": _WIDTHS}
    tokens, experts, hidden, inner = sizes_within(draw, 8000, cost, **options)
    k = min(k, experts)

    def ids(source: Source, shape: Shape, dtype: str) -> Array:
        """Even, or so lopsided that the same few experts get all tokens."""
        rng = source.rng
        favour = rng.random(experts) * choose(rng, (0.0, 0.0, 1.0, 3.0, 100.0))
        return np.argsort(rng.random((tokens, experts)) + favour, -1)[:, :k].astype(dtype)

    inputs = {
        "x": Input((tokens, hidden), dtype, activations),
        "w_in": Input((experts, 2 * inner, hidden), dtype, projection),
        "w_out": Input((experts, hidden, inner), dtype, projection),
        "weights": Input((tokens, k), dtype, _routing_weights),
        "ids": Input((tokens, k), "int64", ids),
    }
    return Recipe("fused_moe", inputs)


def _no_such_expert(case: Case, rng: Generator) -> Case | None:
    experts = len(case.tensors["w_in"])
    return planted_index(case, rng, "ids", (experts + 1, -experts - 2, 10**8, 2**32))


def _too_many_experts(case: Case, rng: Generator) -> Case:
    return case.with_attrs(k=case.tensors["logits"].shape[1] + 1)


def _used_experts(case: Case) -> Iterator[Case]:
    """Cropping the experts alone would leave ids out of range."""
    if case.fault or not case.tensors["ids"].size:
        return
    ids = case.tensors["ids"]
    used, renamed = np.unique(ids, return_inverse=True)
    if len(used) < len(case.tensors["w_in"]):
        kept = {name: case.tensors[name][used] for name in ("w_in", "w_out")}
        yield case.with_tensors(**kept, ids=renamed.reshape(ids.shape).astype(ids.dtype))


OPS = [
    KernelOp(
        shapes={"logits": "tokens experts"},
        recipes=_routing_calls,
        reference=moe_route,
        plain={"k": 1},
        breaks=[Break("value", "k", _too_many_experts), wrong_attr("k", -1)],
        differentiable=["logits"],
        items=lambda case: Items({"logits": 0}),
    ),
    KernelOp(
        shapes={
            "x": "tokens hidden",
            "w_in": "experts 2*inner hidden",
            "w_out": "experts hidden inner",
            "weights": "tokens k",
            "ids": "tokens k",
        },
        recipes=_expert_calls,
        reference=fused_moe,
        indices=["ids"],
        breaks=[
            *[Break("index", "ids", _no_such_expert)] * 2,
            wrong_rank("w_in", 2),
            wrong_dtype("ids", "float32"),
        ],
        differentiable=["x", "w_in", "w_out", "weights"],
        smaller=_used_experts,
        items=lambda case: Items({"x": 0, "weights": 0, "ids": 0}),
    ),
]
