"""Valid calls, and smaller ones, from shapes that are written in the shape language."""

import bisect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
from hypothesis import strategies as st

from opfuzz.case import PRODUCTION_SIZE, Case
from opfuzz.core.dtypes import Array, Shape
from opfuzz.core.errors import OpfuzzError
from opfuzz.core.large import MOST_ELEMENTS, ORDINARY, taken
from opfuzz.core.shapes import ANY_LENGTH, Patterns, conditions_of, solve, terms_of
from opfuzz.core.terms import Allowed, Condition, Term, satisfy
from opfuzz.strategies.recipe import Input, Recipe
from opfuzz.strategies.shapes import sides
from opfuzz.strategies.values import Fill

_AT_LIMITS = (*[""] * 20, "at", "at", "just below", "in the upper half")


@st.composite
def recipes(
    draw: st.DrawFn,
    dtype: str,
    *,
    op: str,
    patterns: Patterns,
    allowed: Allowed,
    own_dtypes: Mapping[str, Sequence[str]],
    fill: Callable[[str, str, Mapping[str, int]], Fill],
    attrs: Mapping[str, Any],
    needs: Callable[[Shape], Sequence[Condition]] = lambda leading: (),
    reaches_limits: bool = False,
) -> Recipe:
    """`fill` gets a tensor's name, its dtype and the sides' lengths. An attr may be a strategy.

    `needs` tells, for some leading axes, what else the lengths must meet. With `reaches_limits`,
    some calls have the longest sides that are allowed, however large that makes them.
    """
    has_leading = any(pattern.leading for pattern in patterns.values())
    extra = draw(st.sampled_from([1, 0, 2, 1])) if has_leading else 0
    count = extra + len(allowed)
    drawn = draw(sides(count, budget=8192 if count < 3 else 50_000))
    leading = drawn[:extra]
    if leading and satisfy(needs(leading), allowed) is None:
        leading = ()
    lengths = {
        side: _allowed_near(length, allowed[side])
        for side, length in zip(allowed, drawn[extra:], strict=True)
    }
    most, longest = ORDINARY, _at_limits(lengths, allowed)
    if (
        reaches_limits
        and _largest(patterns, longest, ()) > most
        and (where := draw(st.sampled_from(_AT_LIMITS)))
    ):
        most, leading = MOST_ELEMENTS, (1,) * len(leading)
        for side, length in longest.items():
            shorter = {"at": 0, "just below": 1}.get(where)
            shorter = draw(st.integers(0, length // 2)) if shorter is None else shorter
            lengths[side] = _at_most(length - shorter, allowed[side])
    lengths = fitted(lengths, leading, patterns, allowed, needs(leading), most)
    inputs = {}
    for name, pattern in patterns.items():
        own = draw(st.sampled_from(own_dtypes.get(name, [dtype])))
        inputs[name] = Input(pattern.shape(lengths, leading), own, fill(name, own, lengths))
    given = {n: draw(v) if isinstance(v, st.SearchStrategy) else v for n, v in attrs.items()}
    is_large = reaches_limits and _largest(patterns, lengths, leading) > ORDINARY
    return Recipe(op, inputs, given, {PRODUCTION_SIZE.name: True} if is_large else {})


def _at_limits(lengths: Mapping[str, int], allowed: Allowed) -> dict[str, int]:
    """The sides that have no limit are short."""
    return {
        side: own[-1] if own[-1] < len(ANY_LENGTH) // 2 else _at_most(min(lengths[side], 3), own)
        for side, own in allowed.items()
    }


def _largest(patterns: Patterns, lengths: Mapping[str, int], leading: Shape) -> int:
    return max((math.prod(p.shape(lengths, leading)) for p in patterns.values()), default=0)


def fitted(
    wishes: Mapping[str, int],
    leading: Shape,
    patterns: Patterns,
    allowed: Allowed,
    conditions: Sequence[Condition] = (),
    most: int = ORDINARY,
) -> dict[str, int]:
    """Lengths near these that meet the conditions and, if their limits let them, the budget."""
    wishes, conditions = dict(wishes), [*conditions_of(patterns), *conditions]
    while True:
        at_least = [Condition(Term(side), length) for side, length in wishes.items()]
        # Otherwise n-m and k//size would be 0 in half of all calls.
        filled = [
            Condition(term, 1)
            for term in terms_of(patterns)
            if term.sides[1:] and all(wishes.values()) and term.value(wishes) < (term.head != "-")
        ]
        lengths = satisfy([*conditions, *at_least, *filled], allowed)
        lengths = lengths or satisfy([*conditions, *at_least], allowed)
        halves = {side: _at_most((n + 1) // 2, allowed[side]) for side, n in wishes.items()}
        to_cut = [side for side in wishes if halves[side] < wishes[side]]
        if lengths is not None:
            sizes = {p: math.prod(p.shape(lengths, leading)) for p in patterns.values()}
            largest = max(sizes, key=sizes.__getitem__)
            own = [side for side in to_cut if any(side in term.sides for term in largest.terms)]
            # A side of the largest tensor may have been raised for the sake of any other.
            to_cut = own if lengths == wishes else to_cut
            if sizes[largest] <= most or not to_cut:
                return lengths
        if not to_cut:
            return shortest(conditions, allowed)
        longest = max(to_cut, key=lambda side: wishes[side] / max(allowed[side][0], 1))
        wishes[longest] = halves[longest]


def shortest(conditions: Sequence[Condition], allowed: Allowed) -> dict[str, int]:
    if (lengths := satisfy(conditions, allowed)) is None:
        raise OpfuzzError("whatever the lengths of the sides, an axis would be negative")
    return lengths


def _allowed_near(length: int, allowed: Sequence[int]) -> int:
    if length in allowed or allowed[-1] == 0:
        return min(length, allowed[-1])
    positive = allowed[1:] if allowed[0] == 0 else allowed
    if isinstance(positive, range) and 12 < length <= positive[-1]:
        return positive[bisect.bisect_left(positive, length)]
    if length > positive[-1] and length % 2 == 0:
        return positive[-1]
    # Short lengths count steps of the multiple; the rest wrap around.
    return positive[(max(length, 1) - 1) % len(positive)]


def _at_most(length: int, allowed: Sequence[int]) -> int:
    positive = allowed[1:] if allowed[0] == 0 < allowed[-1] else allowed
    return positive[max(bisect.bisect_right(positive, length) - 1, 0)]


def shorter_lengths(length: int, allowed: Sequence[int]) -> list[int]:
    """The shortest first, with the edges of tiles among them."""
    wanted = [1, 2, 3, *(2**power + step for power in range(2, 29) for step in (0, 1))]
    wanted += [length - (length >> shift) for shift in range(1, length.bit_length())]
    return sorted(n for n in {_at_most(n, allowed) for n in wanted} if n < length)


def cuts(patterns: Patterns, allowed: Allowed, case: Case) -> Iterator[Case]:
    """With one of the `allowed` sides shorter, in every axis that depends on it."""
    if not case.fault:
        lengths, _ = solve(patterns, case.tensors)
        yield from (cut for cut, _ in cuts_from(patterns, allowed, case, lengths))


def cuts_from(
    patterns: Patterns, allowed: Allowed, case: Case, lengths: Mapping[str, int]
) -> Iterator[tuple[Case, dict[str, int]]]:
    """The cuts of a case whose sides have these lengths, each with its own.

    A packed or grouped axis stays in step with the others. Its last group alone is tried too.
    """
    conditions = conditions_of(patterns)
    longest_first = sorted(filter(allowed.__contains__, lengths), key=lambda side: -lengths[side])
    options = [
        (side, n) for side in longest_first for n in shorter_lengths(lengths[side], allowed[side])
    ]
    # Most sides do not matter, so each gets its bold cuts before any gets its careful ones.
    options.sort(key=lambda option: option[1] > max(3, allowed[option[0]][0]))
    for side, shorter in options:
        new = {**lengths, side: shorter}
        if not all(condition.holds(new) for condition in conditions):
            continue
        is_compound = any(side in condition.term.sides for condition in conditions)
        for from_end, by_parts in product({False, shorter == 1}, {False, is_compound}):
            kept = {}
            for name, values in case.tensors.items():
                terms = patterns[name].terms
                for axis, term in enumerate(terms, -len(terms)):
                    if side in term.sides:
                        places = _kept(term, lengths, new, from_end, by_parts)
                        kept[name] = values = taken(values, places, axis)
            yield case.with_tensors(**kept), new


def _kept(
    term: Term, old: Mapping[str, int], new: Mapping[str, int], from_end: bool, by_parts: bool
) -> Array:
    """The places of an axis that a cut keeps.

    `by_parts` reads `m+n` as two runs, and `heads*group` as `heads` runs of `group` places.
    """
    before, after = term.value(old), term.value(new)
    has_parts = term.head in ("+", "*") and all(
        0 <= part.value(new) <= part.value(old) for part in term.operands
    )
    if not (by_parts and has_parts):
        # An axis such as n-m grows when m is cut, and its values then repeat if it has any.
        return np.arange(after if before else 0) + (before - after) * from_end
    left, right = term.operands
    first, second = (_kept(part, old, new, from_end, by_parts) for part in term.operands)
    if term.head == "+":
        return np.concatenate([first, left.value(old) + second])
    return np.ravel(np.add.outer(first * right.value(old), second))
