"""causal_conv1d, selective_scan and gated_delta_rule: layers that carry a state."""

import math

import numpy as np

from opfuzz.case import Case
from opfuzz.catalogue.activations import silu, softplus
from opfuzz.core.dtypes import HALVES
from opfuzz.core.errors import require
from opfuzz.op import Items, KernelOp, OptionalAttr
from opfuzz.references.ball import Ball, concatenate
from opfuzz.references.expected import Bounded, exactly
from opfuzz.references.ops import delta_rule
from opfuzz.references.ops.convolution import as_bias
from opfuzz.references.ops.factors import as_factor
from opfuzz.references.ops.linear_scan import linear_scan
from opfuzz.references.ops.rounding import Rounding, computed_in, in_float32
from opfuzz.strategies.invalid import wrong_rank
from opfuzz.strategies.ops import sequences

_DTYPES = ("float32", *HALVES)
# A scan multiplies four factors in any order. Up to this size, no order overflows float32.
_LARGEST_FACTOR = 1e8


def causal_conv1d(
    x: Ball, weight: Ball, bias: Ball | None, state: Ball | None, *, activation: str | None = None
) -> tuple[Ball, Bounded]:
    require(activation in (None, "silu"), "activation must be None or silu")
    (batch, channels, length), width = x.shape, weight.shape[1]
    require(min(channels, length, width) > 0, "only the batch may be empty")
    past = x.exact(np.zeros((batch, channels, width - 1))) if state is None else state
    line, windows = concatenate([past, x], 2), np.add.outer(np.arange(length), np.arange(width))
    taps = as_factor(weight)[..., None]
    out = as_factor(line)[..., windows].matmul(taps, exact_if_whole=False).reshape(x.shape)
    if state is None and not weight.is_ordinary:
        # The zeros before the start may be multiplied or skipped.
        spoilt = ~np.isfinite(weight.mid).all(-1, keepdims=True)
        out = out.undecided_where(spoilt & (np.arange(length) < width - 1))
    if bias is not None:
        out = out.stored() + as_bias(bias, width)[:, None]
    return silu(out.stored()).ball if activation else out, exactly(line[..., length:])


def selective_scan(
    u: Ball,
    delta: Ball,
    A: Ball,
    B: Ball,
    C: Ball,
    D: Ball | None,
    z: Ball | None,
    delta_bias: Ball | None,
    state: Ball | None,
    *,
    delta_softplus: bool,
) -> tuple[Ball, Bounded]:
    (batch, channels, length), size = u.shape, A.shape[1]
    require(min(channels, length, size) > 0, "only the batch may be empty")
    narrow, stored = u.arithmetic, Rounding.to(u.arithmetic.dtype)
    step, rate, inputs, writes, reads = map(_factor, (delta, A, u, B, C))
    # A fused kernel keeps all that feeds the state in float32.
    rounded = stored if narrow.rounds_steps else Rounding.to("float32")
    if delta_bias is not None:
        step = rounded(step + rounded(_factor(delta_bias))[:, None])
    step = rounded(softplus(step).ball if delta_softplus else step)
    require(not (rate.mid > 0).any(), "A must not be positive")
    require(not (step.mid < 0).any(), "without softplus, delta and its bias must not be negative")

    def by_step(x: Ball, axis: int) -> Ball:
        """As (length, batch, channels, size), where `axis` is the one that x lacks."""
        return x.rearranged(lambda values: np.expand_dims(np.moveaxis(values, 2, 0), axis))

    start = rate.exact(np.zeros((batch, channels, size))) if state is None else _factor(state)
    # The step may meet u or B first, and B may meet C before anything else.
    drive = rounded(by_step(rounded(step * inputs), 3) * by_step(writes, 2)).nudged(size)
    states = linear_scan(by_step(step, 3) * rate, drive, rounded(start))
    out = (stored(states) * by_step(reads, 2)).sum(-1).swapaxes(0, 1).swapaxes(1, 2)
    # In another order, a product may underflow before it meets the larger factors.
    others = math.prod(1 + _largest(x) for x in (step, inputs, writes, reads))
    flushed = length * size * rate.arithmetic.underflow * others
    out = out.widened(flushed)
    if D is not None:
        out = stored(out) + stored(inputs * _factor(D)[:, None])
    if z is not None:
        out = stored(out) * stored(computed_in(out.arithmetic, silu(z).ball))
    return computed_in(narrow, out), _final_state(states[-1].widened(flushed), u)


def _factor(x: Ball) -> Ball:
    return in_float32(x).undecided_where(x.absolute > _LARGEST_FACTOR)


def _largest(x: Ball) -> float:
    return float(x.absolute.max(where=~x.unknown & np.isfinite(x.mid), initial=0.0))


def gated_delta_rule(
    q: Ball, k: Ball, v: Ball, g: Ball, beta: Ball, state: Ball | None, *, scale: float | None
) -> tuple[Ball, Bounded]:
    out, final = delta_rule.gated_delta_rule(q, k, v, g, beta, state, scale)
    return out, _final_state(final, q)


def _final_state(state: Ball, like: Ball) -> Bounded:
    return Bounded(state, "float32", [like.arithmetic.dtype])


def _sequences(case: Case) -> Items:
    shared = ("weight", "bias", "A", "D", "delta_bias")
    return Items({name: 0 for name in case.tensors if name not in shared})


_WITH_SILU = OptionalAttr(None, lambda recipe, rng: recipe.with_attrs(activation="silu"))

OPS = [
    KernelOp(
        shapes={
            "x": "batch channels length",
            "weight": "channels width",
            "bias": "channels",
            "state": "batch channels width-1",
        },
        recipes=sequences.convolutions,
        reference=causal_conv1d,
        optional_tensors=["bias", "state"],
        optional={"activation": _WITH_SILU},
        breaks=[wrong_rank("x", 1)],
        differentiable=["x", "weight", "bias", "state"],
        items=_sequences,
    ),
    KernelOp(
        shapes={
            **dict.fromkeys(("u", "delta"), "batch channels length"),
            "A": "channels size",
            **dict.fromkeys("BC", "batch size length"),
            "D": "channels",
            "z": "batch channels length",
            "delta_bias": "channels",
            "state": "batch channels size",
        },
        recipes=sequences.scans,
        reference=selective_scan,
        dtypes=_DTYPES,
        input_dtypes=dict.fromkeys(("A", "D", "delta_bias", "state"), ("float32",)),
        optional_tensors=["D", "z", "delta_bias", "state"],
        breaks=[wrong_rank("u", 1)],
        differentiable=["u", "delta", "A", "B", "C", "D", "z", "delta_bias", "state"],
        items=_sequences,
    ),
    KernelOp(
        shapes={
            **dict.fromkeys("qk", "batch length heads dim"),
            "v": "batch length heads*group value_dim",
            **dict.fromkeys(("g", "beta"), "batch length heads*group"),
            "state": "batch heads*group dim value_dim",
        },
        recipes=sequences.delta_rules,
        reference=gated_delta_rule,
        dtypes=_DTYPES,
        input_dtypes=dict.fromkeys(("g", "state"), ("float32",)),
        optional_tensors=["state"],
        plain={"scale": 1.0},
        implied=lambda case: {"scale": 1 / math.sqrt(case.tensors["q"].shape[-1] or 1)},
        breaks=[wrong_rank("q", 2)],
        differentiable=["q", "k", "v", "g", "beta", "state"],
        items=_sequences,
    ),
]
