"""Calls of recurrent layers: one step of decoding, or sequences of several chunks and a tail."""

import math

import numpy as np
from hypothesis import strategies as st

from opfuzz.core.dtypes import Array, Shape, cast
from opfuzz.strategies.ops.trained import activations, projection, sizes_within
from opfuzz.strategies.recipe import Input, Recipe
from opfuzz.strategies.values import Fill, Generator, Source, choose

_BATCHES = (1, 2, 1, 3, 2, 1, 4, 2, 1, 5, 1, 2, 3, 1, 2, 0)
_LENGTHS = (3, 1, 2, 5, 1, 8, 16, 17, 31, 33, 63, 64, 65, 100, 128, 129, 200, 257)
_LONG = (*_LENGTHS, 513, 1025, 2049)
_CHANNELS = (2, 1, 3, 4, 8, 16, 17, 32, 64, 65, 128, 260, 1536)
_HEAD_SIZES = (4, 8, 16, 1, 2, 3, 17, 32, 64, 96, 128, 256)


@st.composite
def convolutions(draw: st.DrawFn, dtype: str) -> Recipe:
    batch, channels, length = sizes_within(
        draw, 4096, lambda *n: math.prod(n), batch=_BATCHES, channels=_CHANNELS, length=_LONG
    )
    width = draw(st.sampled_from((4, 2, 3, 4, 4, 3, 1, 5, 8)))
    inputs = {
        "x": Input((batch, channels, length), dtype),
        "weight": Input((channels, width), dtype, projection),
        "bias": Input((channels,), dtype, activations),
        "state": Input((batch, channels, width - 1), dtype),
    }
    return Recipe("causal_conv1d", inputs)


def _rates(rng: Generator, shape: Shape) -> Array:
    """How fast a state forgets: in one step or in thousands, never, or only now and then."""
    low, high = choose(rng, ((-3, -1), (-3, -1), (-2, 0), (-1, 1), (-5, -3), (-4, 1.5)))
    rates = np.power(10.0, rng.uniform(low, high, shape))
    return np.asarray(rates * (rng.random(shape) >= choose(rng, (0, 0, 0, 0, 0, 0.5, 0.95, 1))))


def _steps(is_raw: bool) -> Fill:
    def fill(source: Source, shape: Shape, dtype: str) -> Array:
        rng = source.rng
        if not is_raw:
            return cast(_rates(rng, shape), dtype)
        # The widest reach past 20, where softplus is x itself, and past 89, where exp overflows.
        centre, spread = choose(rng, ((0, 1), (-2, 1), (-3, 0.5), (0, 1), (0, 10), (0, 50)))
        return cast(rng.normal(centre, spread, shape), dtype)

    return fill


def _decay_rates(source: Source, shape: Shape, dtype: str) -> Array:
    rng = source.rng
    if rng.random() < 0.3:
        return cast(np.broadcast_to(-np.arange(1, shape[-1] + 1), shape), dtype).copy()
    return cast(-np.exp(rng.normal(choose(rng, (0, 0, -3)), 1, shape)), dtype)


@st.composite
def scans(draw: st.DrawFn, dtype: str) -> Recipe:
    sides = {"batch": _BATCHES, "channels": _CHANNELS, "length": _LONG}
    sides["size"] = (16, 4, 1, 2, 3, 8, 16, 17, 64, 128)
    batch, channels, length, size = sizes_within(draw, 6000, lambda *n: math.prod(n), **sides)
    is_raw = draw(st.booleans())
    signal = Input((batch, channels, length), dtype, activations)
    inputs = {
        "u": signal,
        "delta": Input(signal.shape, dtype, _steps(is_raw)),
        "A": Input((channels, size), "float32", _decay_rates),
        **dict.fromkeys("BC", Input((batch, size, length), dtype, activations)),
        "D": Input((channels,), "float32", activations),
        "z": signal,
        "delta_bias": Input((channels,), "float32", _steps(is_raw)),
        "state": Input((batch, channels, size), "float32", activations),
    }
    return Recipe("selective_scan", inputs, {"delta_softplus": is_raw})


def _unit_vectors(source: Source, shape: Shape, dtype: str) -> Array:
    """In any direction, along the axes, or much alike, so that each step overwrites the last."""
    rng = source.rng
    values = rng.standard_normal(shape)
    style = choose(rng, ("any", "any", "any", "axes", "alike", "signs"))
    if style == "axes":
        values = values * (np.abs(values) == np.abs(values).max(-1, keepdims=True))
    elif style == "alike":
        values = values * choose(rng, (0.0, 0.3, 1.0)) + rng.standard_normal(shape[-1])
    elif style == "signs":
        values = np.sign(values)
    return cast(values / np.linalg.norm(values, axis=-1, keepdims=True), dtype)


def _queries(source: Source, shape: Shape, dtype: str) -> Array:
    return choose(source.rng, (_unit_vectors, activations))(source, shape, dtype)


def _log_decays(source: Source, shape: Shape, dtype: str) -> Array:
    return cast(-_rates(source.rng, shape), dtype)


def _strengths(source: Source, shape: Shape, dtype: str) -> Array:
    """A sigmoid, all or nothing, or twice a sigmoid as in models with negative eigenvalues."""
    rng = source.rng
    beta = 1 / (1 + np.exp(rng.standard_normal(shape)))
    return cast(choose(rng, (beta, beta, beta, 2 * beta, np.rint(beta), np.ones(shape))), dtype)


@st.composite
def delta_rules(draw: st.DrawFn, dtype: str) -> Recipe:
    def cost(batch: int, length: int, heads: int, group: int, dim: int, value_dim: int) -> int:
        chunk = min(length, 64)
        return batch * heads * group * -(-length // 64) * (chunk + dim) * (chunk + dim + value_dim)

    sides = {"batch": _BATCHES, "length": _LENGTHS, "heads": (1, 2, 1, 3, 4, 16)}
    sides |= {"group": (1, 1, 2, 1, 3, 4), "dim": _HEAD_SIZES, "value_dim": _HEAD_SIZES}
    batch, length, heads, group, dim, value_dim = sizes_within(draw, 20_000, cost, **sides)
    if draw(st.sampled_from([*[False] * 19, True])):
        # The sizes that production kernels are built for, which the budget would cut.
        batch, heads, group, length = 1, 1, min(group, 2), min(length, 129)
        dim = value_dim = draw(st.sampled_from((64, 128)))
    gates = (batch, length, heads * group)
    inputs = {
        "q": Input((batch, length, heads, dim), dtype, _queries),
        "k": Input((batch, length, heads, dim), dtype, _unit_vectors),
        "v": Input((*gates, value_dim), dtype, activations),
        "g": Input(gates, "float32", _log_decays),
        "beta": Input(gates, dtype, _strengths),
        "state": Input((batch, heads * group, dim, value_dim), "float32", activations),
    }
    scale = draw(st.sampled_from((*[1 / math.sqrt(dim)] * 4, 1.0, 0.3)))
    return Recipe("gated_delta_rule", inputs, {"scale": scale})
