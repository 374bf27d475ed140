"""Sizes and values as they are in a trained language model."""

from collections.abc import Callable, Sequence

import numpy as np
from hypothesis import strategies as st

from opfuzz.core.dtypes import Array, Shape, cast
from opfuzz.strategies.ops import layers
from opfuzz.strategies.shapes import sides, trimmed
from opfuzz.strategies.values import Source, anything, choose

VOCABULARIES = (1000, 32_000, 50_257, 65_537, 32_000, 128_256, 1000, 151_936)
TOKENS = (1, 2, 3, 4, 7, 8, 16, 17, 33, 5, 64, 65, 130, 257, 1, 0)


def sizes_within(
    draw: st.DrawFn, budget: int, cost: Callable[..., int], **options: Sequence[int]
) -> Shape:
    """One of the options for each side. One side is kept, and the others are cut to the budget."""
    sizes = {name: draw(st.sampled_from(lengths)) for name, lengths in options.items()}
    spared = draw(st.sampled_from(list(options)))
    budget //= draw(st.sampled_from((200, 1, 1, 1)))  # tiny calls have sides of 1 in every place
    return tuple(trimmed(sizes, [spared], lambda *sizes: cost(*sizes) > budget).values())


@st.composite
def rows_of_tokens(draw: st.DrawFn) -> Shape:
    """Rows, and a vocabulary that is never empty."""
    if draw(layers.IS_REAL) and draw(st.booleans()):
        vocab = draw(st.sampled_from(VOCABULARIES))
        return draw(st.sampled_from((2, 1, 3) if vocab < 40_000 else (1, 1, 2))), vocab
    rows, vocab = draw(sides(2, budget=4096, very_long=False))
    return (rows, vocab) if vocab else (0, rows)


def projection(source: Source, shape: Shape, dtype: str) -> Array:
    """Mostly weights that keep the size of what they project along their last axis."""
    if source.rng.random() < 0.3:
        return anything(source, shape, dtype)
    return cast(source.rng.standard_normal(shape) / np.sqrt(max(shape[-1], 1)), dtype)


def activations(source: Source, shape: Shape, dtype: str) -> Array:
    """Half of the time of unit size, for ops in which several factors would overflow together."""
    if source.rng.random() < 0.5:
        return anything(source, shape, dtype)
    return cast(source.rng.standard_normal(shape), dtype)


def distributions(source: Source, shape: Shape, dtype: str) -> Array:
    """Along the last axis: flat or peaked, some with ties, zeros or a single token."""
    rng = source.rng
    logits = rng.standard_normal(shape) * choose(rng, (1.0, 1.0, 3.0, 3.0, 8.0, 0.1, 30.0))
    style = choose(rng, ("plain", "plain", "plain", "ties", "zeros", "zeros"))
    if style == "ties":
        logits = np.rint(logits) * np.log(2)
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    if style == "zeros":
        powers *= (powers == 1) | (rng.random(shape) < choose(rng, (0.0, 0.1, 0.5, 0.9)))
    return cast(powers / powers.sum(-1, keepdims=True), dtype)
