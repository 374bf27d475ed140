"""The order in which cells get their first look."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence

from opfuzz.properties import ORDER
from opfuzz.search.slice import Candidate, Cell

_FEW = 40
# A first look at every slow cell takes hours, which the quick ones should not have to wait out.
_SLOW_SHARE = 1 / 3
_MOST_OVERTAKEN = 200


class FirstLooks:
    def __init__(
        self,
        unseen: Sequence[Candidate],
        urgent: Collection[Cell],
        seed: int,
        *,
        brief: bool,
        missed: Mapping[Cell, int] | None = None,
    ) -> None:
        """In a `brief` run, each job keeps to the frameworks that it has imported.

        `missed` counts the runs in a row that have left a cell out.
        """
        few = len(unseen) <= _FEW
        waits = {c.cell: (missed or {}).get(c.cell, 0) for c in unseen}
        least = min(waits.values(), default=0)
        self._overdue = {cell for cell, wait in waits.items() if wait > least and not brief}
        ordered, self._leading = sorted(unseen, key=_rank), set[Cell]()
        if not few:
            sampled = _sampled(unseen, random.Random(seed))
            ordered, self._leading = _broadest_first(sampled, waits, brief)
        ordered.sort(key=lambda candidate: candidate.cell not in urgent)
        slow = {c.cell for c in ordered if c.slow and not few and c.cell not in urgent}
        slow -= self._leading
        self._quick = [candidate for candidate in ordered if candidate.cell not in slow]
        self._slow = [candidate for candidate in ordered if candidate.cell in slow]
        self.waiting = {candidate.cell for candidate in ordered}
        self._owners: dict[str, int] | None = {} if brief else None
        self._seconds = self._slow_seconds = 0.0

    def charge(self, candidate: Candidate, seconds: float) -> None:
        """Note the time of any slice, a first look or not."""
        self._seconds += seconds
        self._slow_seconds += seconds * candidate.slow

    def try_elsewhere(self, op: str) -> None:
        """An op has had no case from a first look, so its next primary cell goes first."""
        if other := next((c for c in self._quick if c.primary and c.cell.op == op), None):
            self._quick.remove(other)
            self._quick.insert(0, other)

    def holds_back(self, candidate: Candidate) -> bool:
        """No slow cell gets a second look while another has had none."""
        return candidate.cell in self.waiting or (candidate.slow and bool(self._slow))

    def take(
        self,
        job: int,
        is_open: Callable[[Cell], bool],
        *,
        idle: bool = False,
        has_room: Callable[[str], bool] = lambda target: True,
    ) -> Cell | None:
        """The next cell that is due. For a job that would be `idle`, any slow one is."""
        # A closed cell gets no look, and must not hold back the others for ever.
        self._slow = [candidate for candidate in self._slow if is_open(candidate.cell)]
        slow_is_due = idle or self._slow_is_due(is_open)
        for queue in (self._slow, self._quick) if slow_is_due else (self._quick,):
            index = self._choose(queue, job, lambda cell: is_open(cell) and has_room(cell.target))
            if index is not None:
                self.waiting.remove(cell := queue.pop(index).cell)
                return cell
        return None

    def _slow_is_due(self, is_open: Callable[[Cell], bool]) -> bool:
        """Only one that earlier runs left out may go before a leading cell."""
        if not self._slow or self._slow_seconds >= _SLOW_SHARE * self._seconds:
            return False
        is_early = any(map(is_open, self._leading & self.waiting))
        return self._slow[0].cell in self._overdue or not is_early

    def _choose(
        self, queue: list[Candidate], job: int, is_open: Callable[[Cell], bool]
    ) -> int | None:
        places = (index for index, candidate in enumerate(queue) if is_open(candidate.cell))
        first = place = next(places, None)
        while place is not None and self._owners is not None:
            if self._owners.setdefault(queue[place].family, job) == job:
                return place
            # The order matters more than an import, once another job has fallen far behind.
            place = next(places, None) if place < _MOST_OVERTAKEN else None
        return first


def _rank(candidate: Candidate) -> int:
    return ORDER.index(candidate.cell.property)


def _broadest_first(
    sampled: Sequence[Candidate], waits: Mapping[Cell, int], brief: bool
) -> tuple[list[Candidate], set[Cell]]:
    """Their order, and the primary cells that lead: one for each op, and in a night all.

    What has waited longer goes before those. In a brief run, which leaves most out, it goes after.
    """
    primary, openers = [c for c in sampled if c.primary and not c.aside], dict[str, Cell]()
    for candidate in sorted(primary, key=lambda c: (c.slow, -waits[c.cell])):
        openers.setdefault(candidate.cell.op, candidate.cell)

    def place(candidate: Candidate) -> tuple[int, ...]:
        cell = candidate.cell
        follows = openers.get(cell.op) != cell
        if brief:
            return follows, -waits[cell] * follows
        return -waits[cell], not candidate.primary, candidate.slow, follows

    return sorted(sampled, key=place), set(openers.values() if brief else (c.cell for c in primary))


def _sampled(unseen: Sequence[Candidate], rng: random.Random) -> list[Candidate]:
    """A short run samples across ops and targets. Each property says how soon it wants to run."""
    streaks: dict[object, float] = defaultdict(rng.random)
    placed: Counter[object] = Counter()

    def place(candidate: Candidate) -> float:
        schedule, group = candidate.schedule, (candidate.family, candidate.cell.property)
        placed[group] += 1
        return schedule.delay * streaks[group, placed[group] // schedule.streak]

    return sorted(rng.sample(unseen, len(unseen)), key=place)
