"""Seeded draws from a strategy, outside any test."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import hypothesis
import numpy as np
from hypothesis import strategies as st

from opfuzz.case import Case
from opfuzz.strategies.recipe import Recipe

T = TypeVar("T")


def draw_many(strategy: st.SearchStrategy[T], count: int, seed: int) -> list[T]:
    """Up to `count` examples. The first is the strategy's simplest."""
    drawn: list[T] = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        # A CI variable or the user's own profile must not change the search.
        hypothesis.settings.get_profile("default"),
        max_examples=count,
        phases=[hypothesis.Phase.generate],
        database=None,
        deadline=None,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(strategy)
    def collect(example: T) -> None:
        drawn.append(example)

    collect()
    return drawn


def valid_cases(
    recipes: Callable[[str], st.SearchStrategy[Recipe]], dtypes: Sequence[str], count: int = 8
) -> Iterator[Case]:
    """A few tame cases, the smallest first, and always the same ones."""
    rng = np.random.default_rng(0)
    for dtype in dtypes:
        drawn = draw_many(recipes(dtype), count, seed=0)
        sized = [([math.prod(i.shape) for i in r.inputs.values()], r) for r in drawn]
        for sizes, recipe in sorted(sized, key=lambda pair: sum(pair[0])):
            if all(sizes):
                yield recipe.build(rng, tame=True)
