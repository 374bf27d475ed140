"""Running one case of one cell, with the known bugs set aside."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import TypeAlias

from opfuzz.bench import Bench
from opfuzz.case import Case
from opfuzz.errors import BadReference, InvalidCall, Unsupported
from opfuzz.failure import Failure, TargetFailed
from opfuzz.known_bugs import KnownBug, known_bugs
from opfuzz.properties.base import Property
from opfuzz.routines.calls import forward
from opfuzz.search.cells import resolve
from opfuzz.search.slice import STALLS as STALLS
from opfuzz.search.slice import Cell
from opfuzz.search.tuning import in_each_configuration
from opfuzz.worker.pool import WorkerPool

Drawn: TypeAlias = Case | Unsupported


class Trial:
    def __init__(self, cell: Cell, bench: Bench, claim: Property) -> None:
        self.cell, self.bench, self.property = cell, bench, claim
        bugs = () if bench.settings.no_known else known_bugs(*bench.settings.known)
        self.known = [bug for bug in bugs if bug.covers(cell.op, cell.target, cell.property)]
        self.known_seen: Counter[str] = Counter()

    @classmethod
    def of(cls, cell: Cell, pool: WorkerPool) -> "Trial":
        op, target, claim = resolve(cell)
        return cls(cell, Bench(op, target, pool, pool.settings), claim)

    def all_failures(self, case: Case, exhaustive: bool = False) -> Sequence[Failure]:
        """Raises Unsupported or InvalidCall for a case that cannot be judged."""
        return in_each_configuration(self.bench, case, self._check, exhaustive)

    def _check(self, case: Case) -> Sequence[Failure]:
        self.bench.pool.check_time()
        try:
            return self.property.check(self.bench, case)
        except TargetFailed as failed:
            return [failed.failure]

    def known_bug(self, case: Case, failure: Failure) -> KnownBug | None:
        fitting = (bug for bug in self.known if bug.explains(case, failure))
        return next((bug for bug in fitting if not self.is_fixed(bug)), None)

    def is_fixed(self, bug: KnownBug) -> bool:
        """In a release that has the fix, the same failure is a regression."""
        worker = self.bench.worker
        if bug.fixed_in and not worker.description:
            worker.start()
        return bug.is_fixed(worker.description.get("versions", {}))

    def _refuse_known_stall(self, case: Case) -> None:
        for avoided in self.known:
            if avoided.avoid and avoided.explains(case, None) and not self.is_fixed(avoided):
                raise Unsupported(f"it would stall on the known bug {avoided.id}")

    @contextmanager
    def running_ahead(self, drawn: Iterable[Drawn]) -> Iterator[Iterable[Drawn]]:
        """Let the worker start on the cases that the block is about to check."""
        target = self.bench.target
        # A user's kernel is paced by the time of each call, and a compiler gains nothing.
        if not self.property.forward or not target.takes_new_shapes_cheaply or target.keywords:
            yield drawn
            return
        drawn, calls = list(drawn), []
        for case in (item for item in drawn if isinstance(item, Case)):
            with suppress(Unsupported):
                self._refuse_known_stall(case)
                self.bench.admit(case)
                calls.append({"case": case})
        with self.bench.worker.working_ahead(forward, calls):
            yield drawn

    def new_failures(self, case: Case) -> list[Failure]:
        self._refuse_known_stall(case)
        new, seen = [], set()
        for failure in self.all_failures(case):
            if bug := self.known_bug(case, failure):
                seen.add(bug.id)
            else:
                new.append(failure)
        self.known_seen.update(seen)
        return new

    def probe(self, case: Case) -> list[Failure] | None:
        """Like `new_failures`, but None for a case that cannot be judged."""
        try:
            return self.new_failures(case)
        except (Unsupported, InvalidCall, BadReference):
            return None

    def afresh(self, history: Sequence[Case] = ()) -> None:
        """Replace the worker, and run `history` in the new one."""
        self.bench.worker.stop()
        for earlier in history:
            self.probe(earlier)
