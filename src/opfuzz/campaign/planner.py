"""Which slice runs next: every cell gets a first look, then the time is shared out."""

import random
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field

from opfuzz.campaign.results import Results
from opfuzz.properties import ORDER
from opfuzz.search.cells import Candidate
from opfuzz.search.slice import Cell, Slice, SliceResult
from opfuzz.search.trial import STALLS
from opfuzz.settings import Settings

_FIRST_LOOK_SECONDS = 0.2
_LONGEST_SLICE_SECONDS = 5.0


@dataclass
class _Progress:
    candidate: Candidate
    examples: int | None
    positions: dict[int, int] = field(default_factory=dict)
    busy: set[int] = field(default_factory=set)
    spent: float = 0.0
    done: bool = False


class Planner:
    def __init__(
        self,
        candidates: Sequence[Candidate],
        settings: Settings,
        results: Results,
        seed: int,
        examples: int | None,
    ) -> None:
        self._settings, self._results, self._seed = settings, results, seed
        self._cells = {
            c.cell: _Progress(
                c, examples and max(examples // (1 if settings.examples else c.cost), 1)
            )
            for c in candidates
            if c.status == "not-run"
        }
        rng = random.Random(seed)
        many = len(self._cells) > 40

        def order(cell: Cell) -> float:
            # A short run samples across ops and targets, and favours parity.
            rank = ORDER.index(cell.property)
            return rng.random() * (1 if rank else 0.3) if many else rank

        self._unseen = deque(sorted(self._cells, key=order))
        self._owners: dict[str, int] = {}

    def next_slice(self, job: int, deadline: float | None) -> Slice | None:
        progress = self._first_look(job) or self._least_searched()
        if progress is None:
            return None
        cell = progress.candidate.cell
        lane = min(set(range(len(progress.busy) + 1)) - progress.busy)
        progress.busy.add(lane)
        rank = ORDER.index(cell.property)
        causes = [
            finding
            for finding in self._results.new_findings
            if (finding.stored.case.op, finding.stored.target) == (cell.op, cell.target)
            and finding.shrunk
            and ORDER.index(finding.stored.property) <= rank
        ]
        return Slice(
            cell=cell,
            settings=self._settings,
            seed=self._seed,
            lane=lane,
            position=progress.positions.get(lane, 0),
            examples=progress.examples and progress.examples - self._results.cells[cell].cases,
            seconds=min(max(progress.spent, _FIRST_LOOK_SECONDS), _LONGEST_SLICE_SECONDS),
            deadline=deadline,
            causes=[finding.id for finding in causes],
            stalls=any(finding.failure.kind in STALLS for finding in causes),
        )

    def _first_look(self, job: int) -> _Progress | None:
        """Each job keeps to the frameworks that it has imported, while they have work."""
        waiting = (self._cells[cell] for cell in self._unseen if not self._cells[cell].done)
        first = chosen = next(waiting, None)
        while chosen and self._owners.setdefault(chosen.candidate.family, job) != job:
            chosen = next(waiting, None)
        if chosen := chosen or first:
            self._unseen.remove(chosen.candidate.cell)
        return chosen

    def _least_searched(self) -> _Progress | None:
        # A cell with a count to reach stays on one lane, so that a seed gives the same cases.
        open_cells = [p for p in self._cells.values() if not p.done and not (p.busy and p.examples)]
        return min(open_cells, key=lambda p: (len(p.busy), p.spent), default=None)

    def finish(self, work: Slice, result: SliceResult, seconds: float) -> None:
        """Call it after the results have absorbed the slice."""
        progress, total = self._cells[work.cell], self._results.cells[work.cell]
        progress.busy.discard(work.lane)
        progress.positions[work.lane] = result.position
        progress.spent += seconds
        reached = progress.examples is not None and total.cases >= progress.examples
        progress.done |= reached or result.exhausted or total.status == "unsupported"
        if result.error:
            progress.done = True
            # A worker that cannot start fails the same way for the target's other cells.
            for cell, other in self._cells.items() if not result.environment else ():
                if cell.target == work.cell.target and not other.done and not other.spent:
                    other.done = True
                    self._results.cells[cell].status = "unavailable"
                    self._results.cells[cell].reason = result.error
