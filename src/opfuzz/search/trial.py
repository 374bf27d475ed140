"""Running one case of one cell, with the known bugs set aside."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import TypeAlias

from opfuzz.bench import Bench, KnownBugs, OpWithWorker
from opfuzz.case import Case
from opfuzz.core.errors import BadReference, InvalidCall, OpfuzzError, Unsupported
from opfuzz.findings.casefile import CaseFile
from opfuzz.findings.failure import VALUE_KINDS, Failure, TargetFailed
from opfuzz.known_bugs import KnownBug, cases_of, known_bugs
from opfuzz.op import KernelOp
from opfuzz.properties.base import Property
from opfuzz.registry import find_target
from opfuzz.search.cells import resolve
from opfuzz.search.excuses import Verdict, apportion
from opfuzz.search.slice import Cell
from opfuzz.search.tuning import in_each_configuration
from opfuzz.target import CONFIGURATION, Target
from opfuzz.worker.calls import forward
from opfuzz.worker.environment import cpu_flags
from opfuzz.worker.pool import WorkerPool

Drawn: TypeAlias = Case | Unsupported


# A crash that damages the heap may not come at once.
_SPARE_TRIES = 2
_MOST_ASKINGS = 5
_HARMLESS = {*VALUE_KINDS, "wrong-shape", "wrong-dtype", "raised"}


class Trial(KnownBugs):
    def __init__(self, cell: Cell, bench: Bench, claim: Property) -> None:
        self.cell, self.bench, self.property = cell, bench, claim
        bugs = () if bench.settings.no_known else known_bugs(*bench.settings.known)
        self._labels = [bench.target.on_the_same_device(name) for name in bench.target.inherits]
        self._labels.append(cell.target)
        self.known = [
            bug
            for bug in bugs
            if (claim.isolates or self._covers(bug, cell.op, cell.property))
            and bug.is_on(self._labels)
            and bug.shows_on(cpu_flags())
        ]
        """Where a failure may turn out to be another op's, those of every op."""
        bench.known = self
        self.probes = 0
        self.ahead: set[Case] = set()
        """The cases that were sent together, and so cannot be timed one by one."""
        self.known_seen: dict[str, Failure] = {}
        """What known bugs excused in the last case, by their ids."""

    @classmethod
    def of(cls, cell: Cell, pool: WorkerPool) -> "Trial":
        op, target, claim = resolve(cell)
        return cls(cell, Bench(op, target, pool, pool.settings), claim)

    def all_failures(self, case: Case, exhaustive: bool = False) -> Sequence[Failure]:
        """Raises Unsupported or InvalidCall for a case that cannot be judged."""
        return in_each_configuration(self.bench, case, self._check, exhaustive)

    def _check(self, case: Case) -> Sequence[Failure]:
        bench = self.bench
        bench.pool.check_time()
        try:
            with bench.worker.scaled_limits(bench.worker.patience * bench.room_for(case)):
                return self.property.check(bench, case)
        except TargetFailed as failed:
            # On a GPU, a kernel that takes seconds is stuck.
            is_slow = failed.failure.kind == "hang" and not bench.target.is_on_gpu
            if (
                case.is_large
                and bench.target.own_op
                and (is_slow or failed.failure.is_out_of_memory)
            ):
                raise Unsupported("the kernel is too slow or too large at this size") from None
            return [failed.failure]

    def dtypes_of(self, case: Case) -> list[str]:
        """For a finding: the tested one, if the case has tensors."""
        return [dtype] if (dtype := self.bench.op.tested_dtype(case)) else []

    def _covers(self, bug: KnownBug, op: str, property_name: str) -> bool:
        return any(bug.covers(op, label, property_name) for label in self._labels)

    def bugs_for(self, case: Case, failure: Failure | None = None) -> list[KnownBug]:
        if not self.property.isolates:
            return self.known
        op = ((failure and failure.call) or case).op
        name = (failure and failure.facts.get("property")) or self.cell.property
        return [bug for bug in self.known if self._covers(bug, op, name)]

    def excuses(self, case: Case, failure: Failure) -> bool:
        return self.verdict(case, failure).new is None

    def flaws_of(self, op: str) -> list[str]:
        return [bug.flaw for bug in self.known if bug.flaw and op in bug.op and self.is_live(bug)]

    def verdict(self, case: Case, failure: Failure) -> Verdict:
        self.bench.saw_trouble = True
        bugs = self.bugs_for(case, failure)
        return apportion(case, failure, self.bench.target, bugs, self.is_live)

    def is_live(self, bug: KnownBug) -> bool:
        """Whether it is still there. If it is not, what looks like it is another bug."""
        bench = self.bench
        python = bench.settings.python.get(bench.target.name)
        key = (repr(bug), self.cell.target, self.cell.source, python)
        answers = bench.pool.live_bugs.setdefault(key, [])
        # A race may stay away for as long as the cores are busy.
        is_flaky = any(stored.tries > 1 for stored in cases_of(bug))
        if not any(answers) and len(answers) < (_MOST_ASKINGS if is_flaky else 1):
            shown = (_shows(bug, case, target, bench.pool) for case, target in self._witnesses(bug))
            answers.append(not self.is_fixed(bug) and any(shown))
        return any(answers)

    def _witnesses(self, bug: KnownBug) -> list[tuple[CaseFile, Target]]:
        """Each case on this target, and on its own if that runs the same library or kernel file."""
        here, python = self.bench.target, self.bench.settings.python
        pairs = [(stored, here) for stored in cases_of(bug)]
        for stored in cases_of(bug):
            with suppress(OpfuzzError):
                own = find_target(stored.target or "", [here.source] if here.source else [])
                same = [(t.extra, t.source, python.get(t.name)) for t in (own, here)]
                if own.label != here.label and same[0] == same[1]:
                    pairs.append((stored, own))
        return sorted(pairs, key=lambda pair: (pair[1].slow, pair[0].target != pair[1].label))

    def is_fixed(self, bug: KnownBug) -> bool:
        """In a release that has the fix, the same failure is a regression."""
        worker = self.bench.worker
        if bug.fixed_in and not worker.description:
            worker.start()
        return bug.is_fixed(worker.description.get("versions", {}))

    def avoids(self, case: Case) -> KnownBug | None:
        avoided = (bug for bug in self.bugs_for(case) if bug.avoid and bug.explains(case, None))
        return next(filter(self.is_live, avoided), None)

    def _refuse_known_stall(self, case: Case) -> None:
        if avoided := self.avoids(case):
            raise Unsupported(f"it would stall on the known bug {avoided.id}")

    @contextmanager
    def running_ahead(
        self, drawn: Iterable[Drawn], is_quick: Callable[[Case], bool]
    ) -> Iterator[Iterable[Drawn]]:
        """Let the worker start on the cases of one structure, which the block is about to check.

        A user's kernel is paced by the time of each call, until the first of them `is_quick`.
        """
        bench, rest = self.bench, iter(drawn)
        first = list(islice(rest, 1))
        together = self.property.forward and not bench.target.compiles_shapes
        if together and bench.target.is_kernel:
            # A worker's output must tell which configuration each single call had.
            together = any(
                isinstance(case, Case) and CONFIGURATION.of(case) is None and is_quick(case)
                for case in first
            )
        if not together:
            yield chain(first, rest)
            return
        drawn, cases = [*first, *rest], []
        for case in (item for item in drawn if isinstance(item, Case)):
            with suppress(Unsupported):
                self._refuse_known_stall(case)
                bench.admit(case)
                cases.append(case)
        if isinstance(bench.op, OpWithWorker):
            cases = bench.op.ask_ahead(bench, cases)
        self.ahead = set(cases)
        try:
            with bench.worker.working_ahead(forward, [{"case": case} for case in cases]):
                yield drawn
        finally:
            self.ahead = set()

    def new_failures(self, case: Case) -> list[Failure]:
        self._refuse_known_stall(case)
        verdicts = [self.verdict(case, failure) for failure in self.all_failures(case)]
        excused = [pair for verdict in verdicts for pair in verdict.excused.items()]
        self.known_seen = dict(sorted(excused, key=lambda pair: pair[1].excess))
        return [verdict.new for verdict in verdicts if verdict.new]

    def probe(self, case: Case) -> list[Failure] | None:
        """Like `new_failures`, but None for a case that cannot be judged."""
        self.probes += 1
        try:
            return self.new_failures(case)
        except (Unsupported, InvalidCall, BadReference):
            return None

    def afresh(self, history: Sequence[Case] = ()) -> None:
        """Replace the worker, and run `history` in the new one."""
        self.bench.worker.stop()
        for earlier in history:
            self.probe(earlier)


def _shows(bug: KnownBug, stored: CaseFile, target: Target, pool: WorkerPool) -> bool:
    """Whether the bug's own case fails on the target, in a way that its cause explains."""
    case, cause = stored.case, bug.same_as or bug.id
    kin = [b for b in known_bugs(*pool.settings.known) if cause in (b.id, b.same_as)]
    try:
        trial = Trial.of(Cell(case.op, target.label, stored.property, target.source), pool)
        trial.known = []
        op, worker = trial.bench.op, trial.bench.worker
        if isinstance(op, KernelOp):
            op.check_signature(case)
        kin = [b for b in kin if b.covers(case.op, target.label, stored.property)] or [bug]
        with worker.scaled_limits(1):
            if stored.history:
                trial.afresh(stored.history)
            attempts = (trial.all_failures(case, True) for _ in range(stored.tries + _SPARE_TRIES))
            shows = any(
                not apportion(case, failure, target, kin, lambda bug: True).new
                for failures in attempts
                for failure in failures
            )
        if bug.avoid or stored.history or not set(bug.kind) <= _HARMLESS:
            worker.stop()
    except (Unsupported, InvalidCall, OpfuzzError):
        return False
    return shows
