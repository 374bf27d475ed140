"""Running one slice."""

import math
import time
import traceback
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from itertools import accumulate

from opfuzz.case import Case
from opfuzz.casefile import CaseFile
from opfuzz.environment import environment_of
from opfuzz.errors import InvalidCall, OpfuzzError, Unavailable, Unsupported
from opfuzz.failure import Failure
from opfuzz.op import KernelOp
from opfuzz.search.explain import write_up
from opfuzz.search.known import sighting, stale_bugs
from opfuzz.search.pace import pace_of
from opfuzz.search.slice import Slice, SliceResult
from opfuzz.search.stored import RecentFailures, fitted, regressions_for
from opfuzz.search.stream import Stream
from opfuzz.search.traits import combination_bit, input_classes
from opfuzz.search.triage import HASTY, Confirmed, Triage
from opfuzz.search.trial import STALLS, Drawn, Trial
from opfuzz.settings import PROFILES
from opfuzz.worker.pool import OutOfTime, shared_pool

_HISTORY, _HISTORY_ELEMENTS = 256, 2_000_000
# A target that takes none of this many structures in a row will not take the next either.
_MOST_BARREN = 300


def run_slice(work: Slice) -> SliceResult:
    """Never raises for a target, a kernel file or a reference: the result says what went wrong."""
    pool = shared_pool()
    pool.begin(work.settings, work.deadline)
    result = SliceResult(cell=work.cell, position=work.position)
    try:
        search = _Search(work, Trial.of(work.cell, pool), result)
        try:
            search.run()
        finally:
            search.conclude()
    except OutOfTime:
        pass
    except OpfuzzError as error:
        result.error, result.unavailable = str(error), isinstance(error, Unavailable)
    except Exception:
        result.error = f"opfuzz itself failed on {work.cell}:\n{traceback.format_exc()}"
    return result


class _Search:
    def __init__(self, work: Slice, trial: Trial, result: SliceResult) -> None:
        self._work, self._trial, self._result = work, trial, result
        self._triage = Triage(trial, work.causes)
        self._recent = RecentFailures(work.cell, work.settings)
        self._history: deque[Case] = deque(maxlen=_HISTORY)
        self._unsupported: Counter[str] = Counter()
        self._known_seen: Counter[str] = Counter()
        self._stalls = work.stalls
        self._pace = pace_of(work.cell.target, work.cell.source)
        self._has_seeds = False
        self._aside = 0.0
        """Seconds spent on failures, which are no part of the slice's budget."""
        self._started: float | None = None

    def run(self) -> None:
        work, result, bench = self._work, self._result, self._trial.bench
        asked = time.monotonic()
        regressions = [
            fitted(stored, bench)
            for stored in regressions_for(work.cell, work.settings)
            if stored.target or stored.case.tested_dtype in (None, *bench.dtypes)
        ]
        seeds = [stored.case for stored in regressions if stored.target is None]
        stream = Stream(self._trial, work.seed, work.lane, seeds)
        bench.worker.retire_if_grown()
        if not bench.worker.launcher:
            bench.pool.begin_import(bench.target, bench.binding.needs)
            stream.warm_up(work.position)
        bench.worker.start()
        result.environment = environment_of(bench.worker)
        self._started = time.monotonic()
        result.startup_seconds = self._started - asked
        if work.position == work.lane == 0:
            for bug in stale_bugs(self._trial):
                result.notes.append(f"the known bug {bug.id} no longer reproduces")
            for stored in (*work.stored, *self._recent.fetch(), *regressions):
                if stored.target is None and work.cell.property != "parity":
                    continue
                self._retry(stored)
                if self._found_enough():
                    return
        self._has_seeds = bool(seeds)
        barren = 0
        while True:
            before = result.cases
            result.position += 1
            with self._trial.running_ahead(stream.cases_at(result.position - 1)) as drawn:
                if not self._examine_structure(drawn):
                    return
            barren = 0 if result.cases > before else barren + 1
            result.exhausted = barren >= _MOST_BARREN
            in_time = self._spent() < (work.seconds or math.inf) or (
                result.cases == 0 and barren < 10
            )
            # A finding is handed in at once, so that no crash of ours can lose it.
            if result.exhausted or not in_time or (result.findings and work.seconds):
                return
            self._trial.bench.pool.check_time()

    def _examine_structure(self, drawn: Iterable[Drawn]) -> bool:
        """Returns whether the slice may go on."""
        for case in drawn:
            if isinstance(case, Unsupported):
                self._unsupported[str(case)] += 1
                continue
            if not self._affords(case):
                self._unsupported["they were too large for the kernel's pace so far"] += 1
                break
            self._examine(case)
            # The cases of one structure share a compilation, so they get some overtime.
            if self._found_enough() or self._spent() > 3 * (self._work.seconds or math.inf) + 30:
                return False
        return True

    def _retry(self, stored: CaseFile) -> None:
        result, op = self._result, self._trial.bench.op
        try:
            if isinstance(op, KernelOp):
                op.check_signature(stored.case)
        except InvalidCall:
            return  # it is from before the kernel's arguments changed
        if stored.history:
            self._trial.afresh(stored.history)
            self._history.extend(stored.history)
        before, known_before = result.cases, self._known_seen.total()
        fails = any(self._examine(stored.case) for _ in range(stored.tries))
        if not fails:
            self._recent.forget(stored)
        if result.cases > before and stored in self._work.stored:
            known = self._known_seen.total() > known_before
            result.retried[stored.id] = "failed" if fails else "known" if known else "passed"
            result.cases = before + 1

    def _affords(self, case: Case) -> bool:
        if not self._trial.bench.target.keywords or self._trial.property.slow:
            return True
        seconds = 4 if PROFILES[self._work.settings.profile].slow else 0.5
        return self._pace.affords(case, None if self._has_seeds else self._result.position, seconds)

    def _spent(self) -> float:
        return 0.0 if self._started is None else time.monotonic() - self._started - self._aside

    def _found_enough(self) -> bool:
        work, result = self._work, self._result
        counted = work.examples is not None and result.cases >= work.examples
        return counted or (work.stop_at_finding and bool(result.findings))

    def _examine(self, case: Case) -> bool:
        """Judge one case, and follow up on its failures. Returns whether it had any."""
        trial, bench = self._trial, self._trial.bench
        waited, waited_for_all = bench.worker.seconds, bench.pool.seconds_waited
        trial.known_seen.clear()
        try:
            with bench.worker.scaled_limits(HASTY if self._stalls else 1):
                failures = trial.new_failures(case)
        except Unsupported as reason:
            self._unsupported[str(reason)] += 1
            return False
        except InvalidCall as rule:
            self._unsupported[f"not a valid call: {rule}"[:60]] += 1
            return False
        finally:
            self._result.target_seconds += bench.worker.seconds - waited
        self._result.cases += 1
        if bench.target.keywords and not failures:
            self._pace.record(case, bench.pool.seconds_waited - waited_for_all)
        bench.counts.update(classes := input_classes(case))
        self._result.classes |= combination_bit(case, classes)
        if trial.known_seen:
            self._known_seen.update(trial.known_seen)
        if failures:
            self._follow_up(case, failures)
        self._history.append(case)
        return bool(failures)

    def _follow_up(self, case: Case, failures: Sequence[Failure]) -> None:
        bench, started = self._trial.bench, time.monotonic()
        counts, bound_used = bench.counts.copy(), bench.bound_used
        try:
            for failure in {(f.kind, f.symptom): f for f in reversed(failures)}.values():
                self._record(case, failure)
        finally:
            bench.counts, bench.bound_used = counts, bound_used
            self._aside += time.monotonic() - started

    def _recent_history(self) -> list[Case]:
        """As many of the last cases as a case file has room for."""
        sizes = accumulate(case.elements for case in reversed(self._history))
        kept = sum(size <= _HISTORY_ELEMENTS for size in sizes)
        return list(self._history)[len(self._history) - kept :]

    def _record(self, case: Case, failure: Failure) -> None:
        result = self._result
        headline = f"{self._work.cell}: {failure.kind}: {failure.message.splitlines()[0]}"
        try:
            outcome = self._triage.investigate(case, failure, self._recent_history())
        except OutOfTime:
            result.notes.append(f"the time ran out before this was confirmed: {headline}")
            raise
        if isinstance(outcome, Confirmed):
            finding = write_up(self._trial, self._triage, outcome)
            finding.dtypes = list(dict.fromkeys(filter(None, [*finding.dtypes, case.tested_dtype])))
            result.findings.append(finding)
            self._recent.save(finding.stored)
            self._stalls |= failure.kind in STALLS
        elif outcome is None and failure.kind == "hang":
            self._pace.give_up(case)
            result.notes.append(f"{self._work.cell}: a large case was too slow to wait for")
        elif outcome is None:
            result.notes.append(f"seen once, and never in a fresh worker: {headline}")
        else:
            repeats = result.repeats.setdefault(outcome, {})
            repeats[case.tested_dtype or ""] = repeats.get(case.tested_dtype or "", 0) + 1

    def conclude(self) -> None:
        result, bench = self._result, self._trial.bench
        result.seconds = self._spent()
        result.unsupported, result.counts = dict(self._unsupported), dict(bench.counts)
        result.bound_used = bench.bound_used
        for bug in self._trial.known:
            if count := self._known_seen[bug.id]:
                result.findings.append(sighting(bug, self._work.cell, count))
        # An invalid call that went wrong may have damaged the heap.
        if self._work.cell.property == "errors" and (result.findings or result.repeats):
            bench.worker.stop()
