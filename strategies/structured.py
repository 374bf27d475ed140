"""Offsets, lengths and slots that reach their edges."""

import math
from collections.abc import Sequence

import numpy as np

from opfuzz.core.dtypes import Array, Shape, cast
from opfuzz.strategies.values import Fill, Generator, Source, choose

_TILES = (2, 4, 8, 16, 16, 32, 64, 128)


def offsets(total: int) -> Fill:
    """Ascending from 0 to `total`."""

    def fill(source: Source, shape: Shape, dtype: str) -> Array:
        rng, runs = source.rng, shape[0] - 1
        style = choose(rng, ("any", "any", "even", "filled", "one long", "empties", "tiles"))
        cuts = rng.integers(0, total, runs - 1, endpoint=True)
        if style == "even":
            cuts = np.arange(1, runs) * total // runs
        elif style == "filled" and total >= runs:
            cuts = 1 + rng.choice(total - 1, runs - 1, replace=False)
        elif style == "one long":
            lengths = np.full(runs, choose(rng, (0, 1)) * (total >= runs))
            lengths[choose(rng, (0, -1, int(rng.integers(runs))))] += total - lengths.sum()
            cuts = np.cumsum(lengths)[:-1]
        elif style == "empties":
            cuts = rng.choice([0, total, *cuts[: runs // 3 + 1]], runs - 1)
        elif style == "tiles":
            cuts = _near_multiples(rng, cuts, choose(rng, _TILES)).clip(0, total)
        return cast(np.concatenate([[0], np.sort(cuts), [total]]), dtype)

    return fill


def lengths(low: int, high: int, steps: Sequence[int]) -> Fill:
    """From `low` to `high`: often an end, or a multiple of one of `steps`, as of a page's size."""

    def fill(source: Source, shape: Shape, dtype: str) -> Array:
        rng = source.rng
        spread = rng.integers(low, high, shape, endpoint=True)
        step = max(choose(rng, choose(rng, (steps, steps, _TILES)) or _TILES), 1)
        filled = _near_multiples(rng, spread, step)
        ends = np.where(rng.random(shape) < 0.5, low, high)
        mixed = np.choose(rng.integers(0, 3, shape), [spread, filled, ends])
        chosen = choose(rng, (spread, filled, filled, mixed, mixed, ends, np.full(shape, high)))
        return cast(np.clip(chosen, low, high), dtype)

    return fill


def _near_multiples(rng: Generator, values: Array, step: int) -> Array:
    beside = rng.choice([0, 0, 0, 1, -1], np.shape(values))
    return np.asarray(-(-values // step) * step + beside)


def distinct(low: int, high: int, filler: int = 0) -> Fill:
    """No value from `low` to `high` occurs twice. If they run out, `filler` takes other places."""

    def fill(source: Source, shape: Shape, dtype: str) -> Array:
        rng, size, slots = source.rng, math.prod(shape), high - low + 1
        count = min(size, slots)
        style = choose(rng, ("any", "any", "any", "rising", "falling", "last"))
        values = np.full(size, filler)
        places = np.sort(rng.choice(size, count, replace=False))
        if style == "any":
            values[places] = low + rng.choice(slots, count, replace=False)
        elif style == "last":
            values[places] = high - rng.permutation(count)
        else:
            values[places] = (
                low + np.arange(count) if style == "rising" else high - np.arange(count)
            )
        return cast(values.reshape(shape), dtype)

    return fill


def with_sentinels(plain: Fill, sentinel: int) -> Fill:
    """It takes no place, one, some, the end of each row, or all."""

    def fill(source: Source, shape: Shape, dtype: str) -> Array:
        rng, values = source.rng, plain(source, shape, dtype)
        style = choose(rng, ("none", "none", "one", "some", "some", "padding", "padding", "all"))
        taken = rng.random(shape) < {"some": choose(rng, (0.1, 0.5)), "all": 1}.get(style, 0)
        if style == "one" and values.size:
            place = choose(rng, (0, values.size - 1, rng.integers(values.size)))
            taken = np.arange(values.size).reshape(shape) == place
        elif style == "padding" and shape:
            taken = np.arange(shape[-1]) >= rng.integers(shape[-1] + 1, size=(*shape[:-1], 1))
        return np.where(taken, cast(sentinel, dtype), values)

    return fill
