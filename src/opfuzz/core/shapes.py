"""The shape language of catalogue ops and of `@opfuzz.kernel`: "... rows heads*dim"."""

import re
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

from opfuzz.core.dtypes import Array, Shape
from opfuzz.core.errors import InvalidCall, OpfuzzError, require
from opfuzz.core.terms import Allowed, Condition, Term, parse_term, satisfy

LEADING = "..."
ANY_LENGTH = range(2**31)


@dataclass(frozen=True)
class Pattern:
    terms: tuple[Term, ...]
    leading: bool
    """It starts with "...": leading axes that all such tensors share."""

    def __str__(self) -> str:
        return " ".join([*[LEADING] * self.leading, *map(str, self.terms)])

    def shape(self, lengths: Mapping[str, int], leading: Shape) -> Shape:
        return (*(leading if self.leading else ()), *(term.value(lengths) for term in self.terms))


Patterns: TypeAlias = Mapping[str, Pattern]


def parse_pattern(name: str, text: object) -> Pattern:
    if isinstance(text, tuple | list):
        text = " ".join(map(str, text))
    if not isinstance(text, str):
        raise OpfuzzError(f'the shape of {name} must be text such as "rows cols", not {text!r}')
    words = re.sub(r"\s*([*/+-])\s*|(?<=\()\s+|\s+(?=\))", r"\1", text).replace(",", " ").split()
    leading = words[:1] == [LEADING]
    terms = []
    for word in words[leading:]:
        if not (term := parse_term(word)):
            raise OpfuzzError(
                f"cannot read {word!r} in the shape of {name}; an axis is a name, a number or "
                'something like heads*group, n+1 or k//2, and "..." may come first'
            )
        terms.append(term)
    return Pattern(tuple(terms), leading)


def terms_of(patterns: Patterns) -> dict[Term, dict[str, int]]:
    """For each term that is no constant, its axis in each tensor, counted from the end."""
    axes: dict[Term, dict[str, int]] = {}
    for name, pattern in patterns.items():
        for axis, term in enumerate(pattern.terms, -len(pattern.terms)):
            if term.sides:
                axes.setdefault(term, {})[name] = axis
    return axes


def axes_of(patterns: Patterns) -> dict[str, dict[str, int]]:
    """For each side, the axis that depends on it in each tensor, counted from the end."""
    axes: dict[str, dict[str, int]] = {}
    for name, pattern in patterns.items():
        for axis, term in enumerate(pattern.terms, -len(pattern.terms)):
            for side in term.sides:
                axes.setdefault(side, {})[name] = axis
    return axes


def conditions_of(patterns: Patterns) -> list[Condition]:
    """No axis is negative, and every quotient has a value."""
    terms = (term for pattern in patterns.values() for term in pattern.terms if term.operands)
    return [each for term in terms for each in (*term.conditions(), Condition(term))]


def lengths_of(patterns: Patterns) -> dict[str, range]:
    """What each side may be, as far as that does not depend on the others."""
    allowed, conditions = {}, conditions_of(patterns)
    for side in axes_of(patterns):
        own = [condition for condition in conditions if condition.term.sides == (side,)]
        allowed[side] = ANY_LENGTH[(satisfy(own, {side: ANY_LENGTH}) or {}).get(side, 0) :]
    return allowed


def solve(
    patterns: Patterns,
    tensors: Mapping[str, Array],
    allowed: Allowed | None = None,
    rules: Iterable[tuple[str, Condition]] = (),
) -> tuple[dict[str, int], Shape]:
    """Lengths of the sides that give these shapes, and the leading axes.

    They are the shortest where several do. `rules` are further conditions, each with the words for
    its being broken. Raises InvalidCall if there are none.
    """
    if rules:
        return _solve(patterns, tensors, allowed, rules)
    # Many sets of values in a row have one structure.
    asked = patterns, allowed, [(name, values.shape) for name, values in tensors.items()]
    if not (found := next((answer for earlier, answer in _lately if earlier == asked), None)):
        _lately.append((asked, found := _solve(patterns, tensors, allowed, ())))
    return dict(found[0]), found[1]


_lately: deque[tuple[object, tuple[dict[str, int], Shape]]] = deque(maxlen=2)


def _solve(
    patterns: Patterns,
    tensors: Mapping[str, Array],
    allowed: Allowed | None,
    rules: Iterable[tuple[str, Condition]],
) -> tuple[dict[str, int], Shape]:
    stated: list[tuple[str, Condition]] = []
    leading: Shape | None = None
    for name, values in tensors.items():
        shape, pattern = values.shape, patterns[name]
        extra, wanted = len(shape) - len(pattern.terms), f" (it is declared as {str(pattern)!r})"
        has_rank = extra == 0 or (extra > 0 and pattern.leading)
        require(has_rank, f"{name} has the wrong rank{wanted}")
        misfit = f"the shape of {name} does not fit the other tensors{wanted}"
        if pattern.leading:
            leading = shape[:extra] if leading is None else leading
            require(leading == shape[:extra], misfit)
        for term, length in zip(pattern.terms, shape[extra:], strict=True):
            stated += [(misfit, c) for c in (*term.conditions(), Condition(term, length, length))]
    stated += rules
    conditions = [condition for _, condition in stated]
    free = dict.fromkeys(allowed or axes_of(patterns), ANY_LENGTH)
    if (lengths := satisfy(conditions, allowed or free)) is not None:
        return lengths, leading or ()
    for count, (broken, _) in enumerate(stated, 1):
        require((lengths := satisfy(conditions[:count], free)) is not None, broken)
    assert allowed and lengths
    side = next(side for side, length in lengths.items() if length not in allowed[side])
    raise InvalidCall(f"{side} may not be {lengths[side]}")
