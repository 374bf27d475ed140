"""Keeping a slow kernel to the sizes that it can afford.

An interpreted kernel or a quadratic reference can take minutes on one very long side. So sizes
ramp up, and a case is passed over if its time, predicted from the longest seen, is over a limit.
"""

import math
from functools import cache

from opfuzz.case import PRODUCTION_SIZE, Case
from opfuzz.properties.base import Property

# Nothing is predicted from calls that are quicker than this, so a seed keeps its meaning.
_NEGLIGIBLE_SECONDS = 0.004
_RAMP_START, _RAMP_STRUCTURES = 256, 10
_MOST_PRODUCTION_SECONDS = 60


class Pace:
    def __init__(self, axis_attr: str) -> None:
        self._axis_attr = axis_attr
        self._times: dict[object, dict[int, list[float]]] = {}
        """For each side, by the bit length of its length: the two least times seen."""
        self._overhead = math.inf
        self._spent = {False: 0.0, True: 0.0}
        """Seconds, by whether the cases were of production size."""
        self._largest: dict[str, int] = {}
        """By property, the most elements of such a case."""

    def is_due(self, case: Case, claim: Property) -> bool:
        """Cases of production size get a third of the time, unless there are no others.

        A larger one than any before is always due, so that a short run reaches the limits.
        """
        if not (PRODUCTION_SIZE.of(case) and self._spent[False]):
            return True
        is_record = case.elements > self._largest.get(claim.name, 0)
        return claim.production_size and (is_record or 2 * self._spent[True] <= self._spent[False])

    def spend(self, case: Case, claim: Property, seconds: float) -> None:
        self._spent[PRODUCTION_SIZE.of(case)] += seconds
        if PRODUCTION_SIZE.of(case):
            self._largest[claim.name] = max(case.elements, self._largest.get(claim.name, 0))

    def affords(self, case: Case, position: int | None, seconds: float) -> bool:
        """Without a position there is no ramp: a user's seeds show what sizes the kernel takes."""
        ramping = position is not None and position < _RAMP_STRUCTURES
        if ramping and case.elements > _RAMP_START << (position or 0):
            return False
        if PRODUCTION_SIZE.of(case):
            # The best rate so far: a small case's time is mostly overhead.
            timed = self._times.get("elements", {}).items()
            rate = min((seen[0] / (16 << size) for size, seen in timed if size > 6), default=0)
            return rate * case.elements <= _MOST_PRODUCTION_SECONDS
        return all(
            self._predict(side, n) <= seconds for side, n in _sides(case, self._axis_attr).items()
        )

    def is_quick(self, case: Case) -> bool:
        """Whether calls of its sizes have been timed, and need no pacing."""
        if PRODUCTION_SIZE.of(case) or case.is_large:
            return False
        sides = _sides(case, self._axis_attr).items()
        seen = (self._times.get(side, {}).get(n.bit_length(), ()) for side, n in sides)
        return all(len(times) > 1 and times[0] < _NEGLIGIBLE_SECONDS for times in seen)

    def _predict(self, side: object, length: int) -> float:
        times, size = self._times.get(side, {}), length.bit_length()
        # A single call may have been the one that compiled.
        nearest = max((s for s, seen in times.items() if s <= size and len(seen) > 1), default=None)
        if nearest is None or size <= 3 or (least := times[nearest][0]) < _NEGLIGIBLE_SECONDS:
            return 0.0
        # Three times for each doubling: between linear and quadratic.
        work = max(least - self._overhead, min(least, 0.02))
        return float(work * 3 ** max(size - max(nearest, 6), 0))

    def record(self, case: Case, seconds: float) -> None:
        self._overhead = min(self._overhead, seconds)
        for side, length in _sides(case, self._axis_attr).items():
            times, size = self._times.setdefault(side, {}), length.bit_length()
            times[size] = sorted([*times.get(size, []), seconds])[:2]

    def give_up(self, case: Case) -> None:
        """The case looked like a hang, but finished once it was small."""
        side, length = max(_sides(case, self._axis_attr).items(), key=lambda item: item[1])
        self._times.setdefault(side, {})[length.bit_length()] = [math.inf, math.inf]


def _sides(case: Case, axis_attr: str) -> dict[object, int]:
    """Lengths by what they mean to a kernel: a loop over rows costs more than a long row."""
    sides: dict[object, int] = {"elements": case.elements // 16}
    for name, values in case.tensors.items():
        if values.size and values.ndim:
            axis = case.attrs.get(axis_attr, -1)
            inner = values.shape[
                axis if type(axis) is int and abs(axis + 0.5) < values.ndim else -1
            ]
            sides |= {(name, "inner"): inner, (name, "outer"): values.size // inner}
    return sides


@cache
def pace_of(target: str, source: str | None, axis_attr: str) -> Pace:
    return Pace(axis_attr)
