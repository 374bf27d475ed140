"""Tensors whose values depend on the sides or on each other: offsets, indices and lengths."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Literal, TypeAlias

import numpy as np

from opfuzz.core.dtypes import Array, Shape, is_float
from opfuzz.core.errors import require
from opfuzz.core.shapes import Pattern
from opfuzz.core.terms import Condition, Term

End: TypeAlias = Term | float


def value_of(end: End, lengths: Mapping[str, int]) -> float:
    return end.value(lengths) if isinstance(end, Term) else end


def _between(end: End, low: float = -math.inf, high: float = math.inf) -> Condition:
    if isinstance(end, Term):
        return Condition(end, low, high)
    return Condition(Term(0), low - end, high - end)


@dataclass(frozen=True)
class Structure:
    """Values from `low` to `high`, both included. Only a float tensor has a float for an end."""

    keyword: Literal["offsets", "indices", "ranges"]
    low: End
    high: End
    distinct: bool = False
    sentinel: Term | None = None

    @property
    def terms(self) -> list[Term]:
        return [end for end in (self.low, self.high, self.sentinel) if isinstance(end, Term)]

    @property
    def indexed(self) -> Term | None:
        """The length that it indexes."""
        is_index = self.keyword == "indices" and isinstance(self.high, Term)
        return self.terms[1].operands[0] if is_index else None

    def whole_ends(self, lengths: Mapping[str, int], dtype: str) -> tuple[int, int]:
        """As far as an integer dtype reaches."""
        limits = np.iinfo(dtype)
        low, high = (int(value_of(end, lengths)) for end in (self.low, self.high))
        return max(low, limits.min), min(high, limits.max)

    def live(self, values: Array, lengths: Mapping[str, int]) -> Array:
        """Where it holds no sentinel."""
        if self.sentinel is None:
            return np.ones(values.shape, bool)
        return np.asarray(values != self.sentinel.value(lengths))

    def rules(
        self, name: str, values: Array, lengths: Mapping[str, int]
    ) -> Iterator[tuple[str, Condition]]:
        """What these values ask of the sides. Raises InvalidCall if no lengths would do.

        `lengths` only tell which value the sentinel has.
        """
        outside = f"{name} is out of range"
        yield from ((outside, each) for term in self.terms for each in term.conditions())
        if self.keyword == "offsets":
            require(values.size and values[0] == 0, f"{name} must start at 0")
            require((values[1:] >= values[:-1]).all(), f"{name} must ascend")
            last = int(values[-1])
            yield f"{name} must end at {self.high}", _between(self.high, last, last)
        elif (live := values[self.live(values, lengths)]).size:
            live = live if live.dtype.kind in "iu" else live.astype(np.float64)
            require(np.isfinite(live).all(), outside)
            yield outside, _between(self.low, high=live.min().item())
            yield outside, _between(self.high, low=live.max().item())
            is_repeated = self.distinct and np.unique(live).size < live.size
            require(not is_repeated, f"{name} holds a value twice")

    def needs(self, pattern: Pattern, leading: Shape, dtypes: Sequence[str]) -> Iterator[Condition]:
        """What the sides must meet for there to be such values."""
        low, high = self.low, self.high
        yield from (each for term in self.terms for each in term.conditions())
        if not isinstance(low, Term):
            yield _between(high, low=low)
        elif not isinstance(high, Term):
            yield _between(low, high=high)
        elif self.distinct and self.sentinel is None:
            rows = Term(math.prod(leading) if pattern.leading else 1)
            yield Condition(high - low)
            yield Condition(high - low - reduce(Term.__mul__, pattern.terms, rows), -1)
        else:
            yield Condition(high - low)
        if self.keyword == "offsets":
            yield Condition(pattern.terms[0], 2)
        # Other values stop at the end of their dtype.
        exact = [low, *[high] * (self.distinct or self.keyword == "offsets")]
        for limits in (np.iinfo(dtype) for dtype in dtypes if not is_float(dtype)):
            for end in [*exact, *filter(None, [self.sentinel])]:
                yield _between(end, limits.min, limits.max)
