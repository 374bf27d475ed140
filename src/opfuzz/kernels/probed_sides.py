"""Finding the sides of an example: the sets of axes that a reference lets grow or shrink as one."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, combinations, islice
from typing import TypeAlias

import numpy as np

from opfuzz.kernels.probe import Axis, Probe, Sizes, same

Axes: TypeAlias = tuple[Axis, ...]

_SMALL = 2**14
_MOST_SETS = 400
_PRIMES = (3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47)


@dataclass(eq=False)
class FreeSide:
    """A factor in the length of each of its axes."""

    axes: Axes
    length: int = 1
    step: int = 1
    least: int = 1
    most: int | None = None


class SideSearch:
    """`sizes` are always those of a call that the reference takes."""

    def __init__(self, probe: Probe) -> None:
        self._probe, self.sizes = probe, dict(probe.example)
        self.sides: list[FreeSide] = []
        self._held: set[Axis] = set()

    def run(self) -> None:
        self._start()
        blocks = self._blocks()
        groups = _grouped(blocks, lambda block: self.sizes[block[0]])
        for group in groups:
            self._split(group)
        self._join(blocks)
        for group in groups:  # the example may be as long as a table in the reference
            left = _joined(block for block in group if not self._is_free(block))
            if left and self._shrinks(left):
                self.sides.append(FreeSide(left))
        # Where one axis is a multiple of another, the side that both have comes first.
        rest = dict(self.sizes)
        for side in sorted(self.sides, key=lambda side: -len(side.axes)):
            side.length = math.gcd(*(rest[axis] for axis in side.axes))
            rest |= {axis: rest[axis] // side.length for axis in side.axes}
        self._free_ones()
        self.sides.sort(key=lambda side: min(map([*self.sizes].index, side.axes)))
        for side in self.sides:
            self._find_step(side)

    def _start(self) -> None:
        """Get to a small call. An axis stays as it is if an argument may only repeat its length."""
        probe = self._probe
        suspects = {name: self._told_by(n) for name, n in probe.constants.items() if type(n) is int}
        self._held = set(chain(*suspects.values()))
        self._shrink()
        if not probe.accepts(self.sizes):
            probe.copies_values = True
        whole = probe.run(arrays := probe.arrays(self.sizes))
        computed = probe.prepared_names(arrays)
        self._held = {
            axis
            for name, axes in suspects.items()
            if axes
            and name not in computed
            and same(whole, probe.outputs(arrays, **{name: probe.constants[name] - 1}))
            for axis in axes
        }
        self._shrink()

    def _told_by(self, number: int) -> list[Axis]:
        sizes = {name: math.prod(shape) for name, shape in self._probe.shapes.items()}
        return [a for a, n in self._probe.example.items() if 1 < number in (n, sizes[a[0]])]

    def _shrink(self) -> None:
        """A real example may be far too large for hundreds of calls."""

        def smaller() -> Iterator[Sizes]:
            free = {axis: n for axis, n in self.sizes.items() if axis not in self._held}
            for factor in (16, 4, 2):
                even = {axis: n for axis, n in free.items() if n % factor == 0 and n >= 4 * factor}
                lengths = sorted(set(even.values()))
                sets = [tuple(a for a in even if even[a] >= length) for length in lengths]
                sets += [tuple(a for a in even if even[a] == length) for length in lengths[::-1]]
                yield from (self._scaled(axes, 1, factor) for axes in dict.fromkeys(sets))

        while self._elements() > _SMALL and (
            new := next(filter(self._probe.accepts, smaller()), None)
        ):
            self.sizes = dict(new)

    def _elements(self) -> int:
        tensors = _grouped([(axis,) for axis in self.sizes], lambda block: block[0][0])
        return sum(math.prod(self.sizes[axis] for (axis,) in axes) for axes in tensors)

    def _blocks(self) -> list[Axes]:
        """Axes that never part. Slices forgive offsets that pass the end, and kernels do not."""
        example, offsets = self._probe.example, self._probe.offsets
        totals = {example[axis] for axis in offsets.values()}

        def key(block: Axes) -> object:
            length = example[axis := block[0]]
            if axis[0] in offsets:
                return "runs", length
            is_total = length in totals and axis[1] in [place for _, place in offsets.values()]
            return ("total", length) if is_total else axis

        free = [(axis,) for axis, n in self.sizes.items() if n > 1 and axis not in self._held]
        return [_joined(group) for group in _grouped(free, key)]

    def _scaled(self, axes: Iterable[Axis], times: int, over: int) -> Sizes:
        return self.sizes | {axis: self.sizes[axis] * times // over for axis in axes}

    def _grown(self, axes: Iterable[Axis]) -> Sizes:
        """By a factor that no length has, so that nothing divides evenly by chance."""
        new = (p for p in _PRIMES[:3] if all(length % p for length in self.sizes.values()))
        return self._scaled(axes, next(new, _PRIMES[3]), 1)

    def _grows(self, axes: Axes) -> bool:
        common = math.gcd(*(self.sizes[axis] for axis in axes))
        return common > 1 and self._probe.accepts(self._grown(axes))

    def _shrinks(self, axes: Axes) -> bool:
        """Of axes that have one length. It never tries 1, which would be broadcast."""
        length = self.sizes[axes[0]]
        shorter = length // 2 if length % 2 == 0 and length > 2 else length - 1
        return shorter > 1 and self._probe.accepts(self._scaled(axes, shorter, length))

    def _parts_from(self, axes: Axes, others: Axes) -> bool:
        """Whether they may be longer than the others, and shorter too."""
        if self.sizes[axes[0]] == 2:
            return self._grows(axes) and (self._grows(others) or not self._grows(axes + others))
        return self._grows(axes) and self._shrinks(axes)

    def _is_read_in_part(self, axes: Axes) -> bool:
        """Whether the outputs stay the same when places are added, as in a table."""
        probe, long = self._probe, self._probe.arrays(self._grown(axes))
        short = {
            name: values if name in probe.offsets else long[name][np.ix_(*map(range, values.shape))]
            for name, values in probe.arrays(self.sizes).items()
        }
        return same(probe.outputs(short), probe.outputs(long))

    def _split(self, blocks: list[Axes]) -> None:
        """Among axes of one length, which may be equal by accident."""
        left, parts = list(blocks), []
        sets = (chosen for count in range(1, len(blocks)) for chosen in combinations(left, count))
        for chosen in islice((each for each in sets if set(each) < set(left)), _MOST_SETS):
            others = [block for block in left if block not in chosen]
            if self._parts_from(_joined(chosen), _joined(others)):
                parts.append(_joined(chosen))
                left = others
        parts += [_joined(left)] * self._grows(_joined(left))
        # Two tables that one index reads seem independent, and are not.
        tables = [axes for axes in parts if len(parts) > 1 and self._is_read_in_part(axes)]
        parts = [*(axes for axes in parts if axes not in tables), _joined(tables)]
        self.sides += [FreeSide(axes) for axes in parts if axes]

    def _is_free(self, block: Axes) -> bool:
        return any(block[0] in side.axes for side in self.sides)

    def _join(self, blocks: Sequence[Axes]) -> None:
        """Axes that are in a ratio, or of which one is a product."""

        def key(block: Axes) -> object:
            return self.sizes[block[0]], *(block[0] in side.axes for side in self.sides)

        alike = [_joined(group) for group in _grouped(blocks, key)]
        for units in (alike, blocks) if len(alike) < len(blocks) else (alike,):
            sets = chain(*(combinations(units, count) for count in (2, 3, 4)))
            new = (_joined(chosen) for chosen in sets if not all(map(self._is_free, chosen)))
            for axes in islice(new, _MOST_SETS):
                unequal = len({self.sizes[axis] for axis in axes}) > 1
                if unequal and self._grows(axes):
                    self.sides.append(FreeSide(axes))

    def _free_ones(self) -> None:
        """An axis of 1 may be meant for broadcasting, so it is only varied where it cannot be."""
        ones = [axis for axis, n in self.sizes.items() if n == 1]
        primes = [n for n in _PRIMES if n not in self.sizes.values()]
        alone = [axis for axis in ones if self._probe.accepts(self._scaled([axis], primes[0], 1))]
        apart = dict(zip(alone, primes, strict=False))
        if self._probe.accepts(self.sizes | apart):
            self.sides += [FreeSide((axis,)) for axis in apart]
        first = tuple(axis for axis in ones if axis[1] == 0)
        is_open = len(first) > 1 and not set(first) <= set(alone)
        is_new = not any(set(first) & set(side.axes) for side in self.sides)
        if is_open and is_new and self._probe.accepts(self._scaled(first, primes[0], 1)):
            self.sides.append(FreeSide(first))

    def takes(self, side: FreeSide, length: int) -> bool:
        return length > 0 and self._probe.accepts(self._scaled(side.axes, length, side.length))

    def _find_step(self, side: FreeSide) -> None:
        length = side.length
        way = 1 if self.takes(side, 2 * length) else -1
        side.most = None if way > 0 else length
        for side.step in (n for n in range(1, length + 1) if length % n == 0):
            # Two tries, since the halves of 3 broadcast.
            others = [length + way * count * side.step for count in (1, 3)]
            if all(self.takes(side, other) for other in others if other > 0):
                break

    def move_apart(self) -> None:
        """To short sides whose products all differ, so that a number tells which it is."""
        for side, prime in zip(self.sides, _PRIMES, strict=False):
            if self.takes(side, length := prime * side.step):
                self.sizes = dict(self._scaled(side.axes, length, side.length))
                side.length = length

    def find_least(self, side: FreeSide) -> None:
        low, high = 1, side.length // side.step
        high = 1 if self.takes(side, side.step) else high
        while low < high:
            middle = (low + high) // 2
            low, high = (
                (low, middle) if self.takes(side, middle * side.step) else (middle + 1, high)
            )
        side.least = high * side.step


def _joined(blocks: Iterable[Axes]) -> Axes:
    return tuple(chain(*blocks))


def _grouped(blocks: Iterable[Axes], key: Callable[[Axes], object]) -> list[list[Axes]]:
    groups: dict[object, list[Axes]] = {}
    for block in blocks:
        groups.setdefault(key(block), []).append(block)
    return list(groups.values())
