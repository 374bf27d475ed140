"""Lengths that are written in terms of sides, such as `heads*group`, and solving for the sides."""

import bisect
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

from opfuzz.core.errors import Unsupported

Allowed: TypeAlias = Mapping[str, Sequence[int]]
"""What each side may be, in rising order."""

_SUMS, _PRODUCTS = ("+", "-"), ("*", "//")
_TOKEN = re.compile(r"[A-Za-z_]\w*|\d+|//|\S")
_MOST_STEPS = 20_000


@dataclass(frozen=True)
class Term:
    """A number, a side's name, or an operator with its two operands."""

    head: int | str
    operands: tuple["Term", ...] = ()

    def __str__(self) -> str:
        if not self.operands:
            return str(self.head)
        left, right = self.operands
        first = f"({left})" if left._binding < self._binding else left
        second = f"({right})" if right._binding <= self._binding else right
        return f"{first}{self.head}{second}"

    @property
    def _binding(self) -> int:
        return 0 if self.head in _SUMS else 1 if self.operands else 2

    def __sub__(self, other: "Term") -> "Term":
        return Term("-", (self, other))

    def __mul__(self, other: "Term") -> "Term":
        return Term("*", (self, other))

    @cached_property
    def side(self) -> str | None:
        """Its name, if it is one side and no more."""
        return self.head if isinstance(self.head, str) and not self.operands else None

    @cached_property
    def sides(self) -> tuple[str, ...]:
        inner = (side for operand in self.operands for side in operand.sides)
        return (self.side,) if self.side else tuple(dict.fromkeys(inner))

    def value(self, lengths: Mapping[str, int]) -> int:
        return self.span({side: (lengths[side],) for side in self.sides})[0]

    def span(self, allowed: Allowed) -> tuple[int, int]:
        """Two ends between which it stays."""
        if isinstance(self.head, int):
            return self.head, self.head
        if not self.operands:
            return allowed[self.head][0], allowed[self.head][-1]
        (a, b), (c, d) = self.operands[0].span(allowed), self.operands[1].span(allowed)
        if self.head in _SUMS:
            return (a + c, b + d) if self.head == "+" else (a - d, b - c)
        if self.head == "*":
            corners = (a * c, a * d, b * c, b * d)
        else:  # a divisor below 1 is ruled out by `conditions`
            c, d = max(c, 1), max(d, 1)
            corners = (a // c, a // d, b // c, b // d)
        return min(corners), max(corners)

    def conditions(self) -> Iterator["Condition"]:
        """What must hold for it to have a value."""
        for operand in self.operands:
            yield from operand.conditions()
        if self.head == "//":
            yield Condition(self.operands[1], 1)


class Condition(NamedTuple):
    """A term lies from `low` to `high`."""

    term: Term
    low: float = 0
    high: float = math.inf

    def holds(self, lengths: Mapping[str, int]) -> bool:
        return self.low <= self.term.value(lengths) <= self.high

    def may_hold(self, allowed: Allowed) -> bool:
        least, most = self.term.span(allowed)
        return least <= self.high and most >= self.low


def parse_term(text: str) -> Term | None:
    """None for text that is no term."""
    tokens = ["", *reversed(_TOKEN.findall(text))]

    def chain(operators: Sequence[str]) -> Term:
        def operand() -> Term:
            return chain(_PRODUCTS) if operators is _SUMS else atom()

        term = operand()
        while tokens[-1] in operators:
            term = Term(tokens.pop(), (term, operand()))
            if term.head in _PRODUCTS and Term(0) in term.operands:
                raise ValueError
        return term

    def atom() -> Term:
        if (token := tokens.pop()) != "(":
            return Term(token if token.isidentifier() else int(token))
        inner = chain(_SUMS)
        if tokens.pop() != ")":
            raise ValueError
        return inner

    try:
        term = chain(_SUMS)
    except ValueError:
        return None
    return term if tokens == [""] else None


def satisfy(conditions: Sequence[Condition], allowed: Allowed) -> dict[str, int] | None:
    """Lengths that meet every condition, short ones where there is a choice. None if none do."""
    box, ends = dict(allowed), dict[Term, Condition]()
    for term, low, high in conditions:
        if side := term.side:
            start, stop = bisect.bisect_left(box[side], low), bisect.bisect_right(box[side], high)
            box[side] = box[side][start:stop]
        else:
            _, also_low, also_high = ends.get(term, (term, low, high))
            ends[term] = Condition(term, max(low, also_low), min(high, also_high))
    if not all(box.values()) or any(low > high for _, low, high in ends.values()):
        return None
    boxes = [box]
    for _ in range(_MOST_STEPS):
        if not boxes:
            return None
        box = boxes.pop()
        if not all(condition.may_hold(box) for condition in ends.values()):
            continue
        lengths = {side: options[0] for side, options in box.items()}
        unmet = [condition.term for condition in ends.values() if not condition.holds(lengths)]
        if not unmet:
            return lengths
        free = min(([side for side in term.sides if len(box[side]) > 1] for term in unmet), key=len)
        side = max(free, key=lambda side: (box[side][-1] + 1) / (box[side][0] + 1))
        cut = min(len(box[side]) // 2, 16 + 4 * box[side][0])  # most lengths are short
        boxes += [{**box, side: box[side][cut:]}, {**box, side: box[side][:cut]}]
    raise Unsupported("the lengths of the sides cannot be worked out from the shapes")
