"""Which slice runs next: every cell gets a first look, then time goes where it still pays."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from opfuzz.campaign.first_looks import FirstLooks
from opfuzz.campaign.results import CellResult, Results
from opfuzz.core.settings import PROFILES, Settings
from opfuzz.findings.casefile import CaseFile
from opfuzz.findings.failure import STALE, STALLS
from opfuzz.findings.finding import Finding
from opfuzz.properties import ORDER, properties
from opfuzz.search.slice import Candidate, Cell, Slice, SliceResult

_FIRST_LOOK_SECONDS = 0.2
_LONGEST_SLICE_SECONDS = 5.0
_CLASSES_PER_FINDING = 20
# So many causes on one op and target are one broken kernel, and more would only fill the disk.
_MOST_CAUSES = 25
# With a profile's own count, a cell that has shown the same causes this often has made its point.
_ENOUGH_REPEATS = 200

_HasRoom = Callable[[str], bool]


@dataclass
class _Lead:
    """A cell that may still be searched."""

    candidate: Candidate
    total: CellResult
    examples: int | None
    busy: set[int] = field(default_factory=set)
    clock: float = 0.0
    """Its time so far, each slice divided by its worth. The lowest runs next."""
    novelty: float = 0.0
    """New input classes and findings per second, lately."""
    repeats: int = 0
    done: bool = False


class Planner:
    def __init__(
        self,
        candidates: Sequence[Candidate],
        settings: Settings,
        results: Results,
        examples: int | None,
        missed: Mapping[Cell, int] | None = None,
    ) -> None:
        """`missed` counts the runs in a row that have left a cell out."""
        self._settings, self._results, self._seed = settings, results, results.seed or 0
        self._effort_was_named = bool(settings.examples) or examples is None
        self._leads: dict[Cell, _Lead] = {}
        for candidate in (c for c in candidates if c.status == "not-run"):
            total = results.cells[candidate.cell]
            count = examples and max(examples // (1 if settings.examples else candidate.cost), 1)
            lead = self._leads[candidate.cell] = _Lead(candidate, total, count, clock=total.spent)
            lead.done = _has_enough(lead)
        self.unreached = _first_cells(self._leads.values())
        """For each kernel that has not been tested yet, the cell that will test it first."""
        self._inherited: dict[Cell, list[Finding]] = {}
        by_name = {(c.op, c.target, c.property): c for c in self._leads}
        for finding in results.inherited.values():
            stored = finding.stored
            if cell := by_name.get((stored.case.op, stored.target or "", stored.property)):
                self._inherited.setdefault(cell, []).append(finding)
        unseen = [lead.candidate for lead in self._leads.values() if not lead.total.spent]
        # Over a night, every job imports every framework anyway.
        brief = not PROFILES[settings.profile].slow
        self._unseen = FirstLooks(
            unseen, {*self._inherited, *self.unreached}, self._seed, brief=brief, missed=missed
        )

    def next_slice(
        self, job: int, deadline: float | None, has_room: _HasRoom = lambda target: True
    ) -> Slice | None:
        """Cells of a target that has no room just now keep their place."""
        lead = (
            self._first_look(job, has_room)
            or self._most_promising(has_room)
            or self._first_look(job, has_room, idle=True)
        )
        if lead is None:
            return None
        cell, total = lead.candidate.cell, lead.total
        lane = min(set(range(len(lead.busy) + 1)) - lead.busy)
        lead.busy.add(lane)
        position = total.positions[lane] if lane < len(total.positions) else 0
        causes = [
            finding
            for finding in self._causes(cell)
            if _is_settled(finding, cell) or (finding.shrunk and lead.candidate.isolates)
        ]
        # A search of one op may come upon the bugs of others.
        others = [f for f in self._results.new_findings if f.stored.case.op != cell.op]
        return Slice(
            cell=cell,
            settings=self._settings,
            seed=self._seed,
            lane=lane,
            position=position,
            examples=lead.examples and max(lead.examples - total.cases, 1),
            seconds=min(max(total.spent, _FIRST_LOOK_SECONDS), _LONGEST_SLICE_SECONDS),
            deadline=deadline,
            causes=[f.id for f in (*causes, *others) if f.stored.target == cell.target],
            stalls=any(finding.failure.kind in STALLS for finding in causes),
            stop_at_finding=self._settings.exit_first,
            until_decided=lead.candidate.own and not total.decided,
            stored=[] if position or lane else [f.stored for f in self._inherited.get(cell, ())],
        )

    def follow_up(self, cell: Cell, seen: CaseFile, deadline: float) -> Slice:
        """The slice that confirms a failure for which another had no time."""
        return Slice(
            cell=cell, settings=self._settings, seed=self._seed, deadline=deadline, unconfirmed=seen
        )

    def _causes(self, cell: Cell) -> list[Finding]:
        return [
            finding
            for finding in self._results.new_findings
            if (finding.stored.case.op, finding.stored.target) == (cell.op, cell.target)
        ]

    def _first_look(self, job: int, has_room: _HasRoom, idle: bool = False) -> _Lead | None:
        cell = self._unseen.take(
            job, lambda cell: not self._leads[cell].done, idle=idle, has_room=has_room
        )
        return self._leads[cell] if cell else None

    def _most_promising(self, has_room: _HasRoom) -> _Lead | None:
        # A cell with a count to reach stays on one lane, so that a seed gives the same cases.
        leads = [x for x in self._leads.values() if not x.done and not (x.busy and x.examples)]
        leads = [lead for lead in leads if not self._unseen.holds_back(lead.candidate)]
        leads = [lead for lead in leads if has_room(lead.candidate.cell.target)]
        return min(leads, key=lambda lead: (len(lead.busy), lead.clock), default=None)

    def finish(self, work: Slice, result: SliceResult, seconds: float) -> None:
        """Call it after the results have absorbed the slice."""
        lead = self._leads[work.cell]
        total = lead.total
        lead.busy.discard(work.lane)
        total.positions += [0] * (work.lane + 1 - len(total.positions))
        total.positions[work.lane] = result.position
        self._unseen.charge(lead.candidate, seconds)
        if lead.candidate.primary and not (
            total.cases or total.spent or self._has_run(work.cell.op)
        ):
            self._unseen.try_elsewhere(work.cell.op)
        seconds = max(seconds - result.startup_seconds, 0.01)
        total.spent += seconds
        news = (result.classes & ~total.classes).bit_count()
        news += _CLASSES_PER_FINDING * sum(not finding.known for finding in result.findings)
        total.classes |= result.classes
        lead.novelty = (lead.novelty + news / seconds) / 2
        lead.clock += seconds / _worth(lead, result)
        lead.done |= result.exhausted or _has_enough(lead) or bool(result.error)
        if lead.done or total.decided or not result.cut_short:
            self.unreached.discard(work.cell)
        lead.done |= bool(result.findings) and len(self._causes(work.cell)) >= _MOST_CAUSES
        # Whatever else that cell could find has the same cause, and costs fresh workers.
        lead.done |= any(f.failure.kind == STALE and f.shrunk for f in result.findings)
        lead.repeats += sum(sum(counts.values()) for counts in result.repeats.values())
        lead.done |= lead.repeats > _ENOUGH_REPEATS and not self._effort_was_named
        if result.error and not result.environment:
            self._give_up_on(work.cell.target, result.error)

    def _has_run(self, op: str) -> bool:
        leads = (lead for cell, lead in self._leads.items() if cell.op == op)
        return any(lead.candidate.primary and lead.total.cases for lead in leads)

    def _give_up_on(self, target: str, reason: str) -> None:
        """A worker that cannot start fails the same way for the target's other cells."""
        for cell, lead in self._leads.items():
            if cell.target == target and not lead.done and not lead.total.spent:
                lead.done, lead.total.status, lead.total.reason = True, "unavailable", reason
                self.unreached.discard(cell)


def _is_settled(finding: Finding, cell: Cell) -> bool:
    """A cause is shrunk again for a property that states it more plainly."""
    stored = finding.stored
    if stored.history:  # which is not shrunk, as a case that holds its earlier call is
        return not any(
            p.after_earlier_call for p in properties().values() if p.name == cell.property
        )
    comes_first = ORDER.index(stored.property) <= ORDER.index(cell.property)
    return finding.shrunk and (comes_first or finding.failure.kind == STALE)


def _first_cells(leads: Iterable[_Lead]) -> set[Cell]:
    firsts: dict[str, _Lead] = {}
    for lead in sorted(
        leads, key=lambda x: (x.candidate.aside, ORDER.index(x.candidate.cell.property))
    ):
        if lead.candidate.own:
            firsts.setdefault(lead.candidate.cell.target, lead)
    return {x.candidate.cell for x in firsts.values() if not (x.done or x.total.decided)}


def _has_enough(lead: _Lead) -> bool:
    counted = lead.examples is not None and lead.total.cases >= lead.examples
    return counted or lead.total.status == "unsupported"


def _worth(lead: _Lead, result: SliceResult) -> float:
    """Up to eight times that of a cell that has gone quiet; a tenth if it keeps failing."""
    repeats = sum(count for counts in result.repeats.values() for count in counts.values())
    repeats += sum(finding.count for finding in result.findings if finding.known)
    failing = min(2 * repeats / max(result.cases, 1), 1)
    return lead.candidate.schedule.share * (1 + min(lead.novelty, 7)) * (1 - 0.9 * failing)
