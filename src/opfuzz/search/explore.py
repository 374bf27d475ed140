"""Running one slice."""

import math
import time
import traceback
from collections import Counter, deque
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate

from opfuzz.case import Case
from opfuzz.core.errors import InvalidCall, OpfuzzError, Unavailable, Unsupported
from opfuzz.core.settings import PROFILES
from opfuzz.findings.casefile import CaseFile
from opfuzz.findings.failure import STALLS, Failure
from opfuzz.op import KernelOp
from opfuzz.search.explain import storable, write_up
from opfuzz.search.known import Sightings, stale_bugs
from opfuzz.search.lapsed import lapsed_regressions, regressions_for
from opfuzz.search.ordinary_values import plainly_wrong
from opfuzz.search.pace import pace_of
from opfuzz.search.slice import EMPTY, UNDECIDED, Cell, Slice, SliceResult, decided
from opfuzz.search.stored import RecentFailures, fitted, lapsed, regressions_of
from opfuzz.search.stream import Stream
from opfuzz.search.traits import combination_bit, input_classes
from opfuzz.search.triage import HASTY, Confirmed, Triage
from opfuzz.search.trial import Drawn, Trial
from opfuzz.worker.environment import environment_of
from opfuzz.worker.pool import OutOfTime, shared_pool

_HISTORY, _HISTORY_ELEMENTS = 256, 2_000_000
# A target that takes none of this many structures in a row will not take the next either.
_MOST_BARREN = 300
# So many cases that decide nothing, or that are refused, are no bad luck.
_MOST_UNDECIDED, _MOST_REFUSED = 100, 1200
_GLANCE_CASES, _GLANCE_SECONDS = 40, 2


def run_slice(work: Slice) -> SliceResult:
    """Never raises for a target, a kernel file or a reference: the result says what went wrong."""
    pool = shared_pool()
    pool.begin(work.settings, work.deadline)
    result = SliceResult(cell=work.cell, position=work.position)
    try:
        search = _Search(work, Trial.of(work.cell, pool), result)
        try:
            search.settle(work.unconfirmed) if work.unconfirmed else search.run()
        finally:
            search.conclude()
    except OutOfTime:
        result.cut_short = True
        if result.unconfirmed:  # a resumed run comes upon it again
            result.position = max(result.position - 1, work.position)
    except OpfuzzError as error:
        result.error, result.unavailable = str(error), isinstance(error, Unavailable)
    except Exception:
        result.error = f"opfuzz itself failed on {work.cell}:\n{traceback.format_exc()}"
    return result


class _Search:
    def __init__(self, work: Slice, trial: Trial, result: SliceResult) -> None:
        self._work, self._trial, self._result = work, trial, result
        self._triage = Triage(trial, work.causes, hurried=work.unconfirmed is not None)
        self._others: dict[Cell, tuple[Trial, Triage]] = {}
        self._recent = RecentFailures(work.cell, work.settings)
        self._history: deque[Case] = deque(maxlen=_HISTORY)
        self._unsupported: Counter[str] = Counter()
        self._sightings = Sightings(trial)
        self._stalls = work.stalls
        self._pace = pace_of(work.cell.target, work.cell.source, trial.bench.op.axis)
        self._has_seeds = False
        self._aside = 0.0
        """Seconds spent on failures, which are no part of the slice's budget."""
        self._started: float | None = None

    def run(self) -> None:
        work, result, bench = self._work, self._result, self._trial.bench
        asked = time.monotonic()
        regressions = regressions_for(self._trial)
        seeds = [fitted(stored, bench).case for stored in regressions if stored.target is None]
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
            self._run_stored(regressions)
            if self._found_enough():
                return
        self._has_seeds = bool(seeds)
        # Some targets take one structure in ten, and a run owes each op a primary case.
        barren, patience = 0, 100 if self._trial.property.primary else 10
        while True:
            before = result.cases
            result.position += 1
            cases = stream.cases_at(result.position - 1)
            with self._trial.running_ahead(cases, self._needs_no_pacing) as drawn:
                if not self._examine_structure(drawn):
                    return
            barren = 0 if result.cases > before else barren + 1
            result.exhausted = barren >= _MOST_BARREN
            in_time = self._spent() < (work.seconds or math.inf) or self._awaits_decision()
            in_time |= (result.cases == 0 and barren < patience) or self._is_a_glance()
            # A finding is handed in at once, so that no crash of ours can lose it.
            if result.exhausted or not in_time or (result.findings and work.seconds):
                return
            self._trial.bench.pool.check_time()

    def settle(self, seen: CaseFile) -> None:
        """Finish what another slice began."""
        self._trial.bench.worker.start()
        self._history.extend(seen.history)
        if seen.failure:
            self._follow_up(seen.case, [seen.failure])
        else:
            self._examine(seen.case)

    def _run_stored(self, regressions: Sequence[CaseFile]) -> None:
        """All of them, whatever the count of cases."""
        work, result, trial = self._work, self._result, self._trial
        for bug in stale_bugs(trial):
            result.notes.append(f"the known bug {bug.id} no longer reproduces")
        if trial.property.primary:
            result.lapsed += lapsed_regressions(trial)
        paths = regressions_of(work.cell.op, work.settings)
        for stored in (*work.stored, *self._recent.fetch(), *regressions):
            refusal = self._retry(stored) if stored.target or trial.property.primary else None
            if refusal and stored.target and stored in paths and not trial.avoids(stored.case):
                trial.afresh()  # it may have been the worker's state that refused
                if refusal := self._retry(stored):
                    result.lapsed.append(lapsed(paths[stored], work.cell.target, refusal))
            if work.stop_at_finding and result.findings:
                return

    def _examine_structure(self, drawn: Iterable[Drawn]) -> bool:
        """Returns whether the slice may go on."""
        for case in drawn:
            if isinstance(case, Unsupported):
                self._unsupported[str(case)] += 1
                continue
            if not self._pace.is_due(case, self._trial.property):
                break
            if case not in self._trial.ahead and not all(map(self._affords, case.calls)):
                self._unsupported["they were too large for the kernel's pace so far"] += 1
                break
            self._examine(case)
            # The cases of one structure share a compilation, so they get some overtime.
            is_late = self._spent() > 3 * (self._work.seconds or math.inf) + 30
            is_late &= not self._trial.property.draws
            if self._found_enough() or (is_late and not self._awaits_decision()):
                return False
        return True

    def _retry(self, stored: CaseFile) -> str | None:
        """Returns why the case could not be judged, if it could not."""
        result, bench = self._result, self._trial.bench
        case = fitted(stored, bench).case
        try:
            if isinstance(bench.op, KernelOp):
                bench.op.check_signature(case)
        except InvalidCall as rule:  # it is from before the kernel's arguments changed
            return f"it is not a valid call of {case.op}: {rule}"
        if stored.history:
            self._trial.afresh(stored.history)
            self._history.extend(stored.history)
        known_before, refused_before = self._sightings.counts.total(), self._unsupported.copy()
        fails = self._examine(case)
        refusal = next(iter(self._unsupported - refused_before), None)
        cases, counts = result.cases, bench.counts.copy()
        fails = fails or any(self._examine(case) for _ in range(0 if refusal else stored.tries - 1))
        result.cases, bench.counts = cases, counts  # its repeats are one case
        if not fails:
            self._recent.forget(stored)
        if not refusal and stored in self._work.stored:
            known = self._sightings.counts.total() > known_before
            result.retried[stored.id] = "failed" if fails else "known" if known else "passed"
        return refusal

    def _affords(self, case: Case) -> bool:
        if not self._trial.bench.target.is_kernel or self._trial.property.slow:
            return True
        seconds = 4 if PROFILES[self._work.settings.profile].slow else 0.5
        return self._pace.affords(case, None if self._has_seeds else self._result.position, seconds)

    def _needs_no_pacing(self, case: Case) -> bool:
        return not self._stalls and self._pace.is_quick(case) and self._affords(case)

    def _spent(self) -> float:
        return 0.0 if self._started is None else time.monotonic() - self._started - self._aside

    def _awaits_decision(self) -> bool:
        result = self._result
        return (
            self._work.until_decided
            and not (result.findings or decided(result.cases, self._trial.bench.counts))
            and result.cases < _MOST_UNDECIDED
            and self._unsupported.total() < _MOST_REFUSED
        )

    def _is_a_glance(self) -> bool:
        """In a file of many kernels, the first primary slice may be the only one."""
        is_first = self._work.until_decided and self._trial.property.primary
        return is_first and self._result.cases < _GLANCE_CASES and self._spent() < _GLANCE_SECONDS

    def _found_enough(self) -> bool:
        work, result = self._work, self._result
        counted = work.examples is not None and result.cases >= work.examples
        found = work.stop_at_finding and bool(result.findings)
        return found or (counted and not self._awaits_decision())

    def _examine(self, case: Case) -> bool:
        """Judge one case, and follow up on its failures. Returns whether it had any."""
        trial, bench = self._trial, self._trial.bench
        waited, waited_for_all = bench.worker.seconds, bench.pool.seconds_waited
        bench.begin_case()
        begun = time.monotonic()
        try:
            with bench.worker.scaled_limits(HASTY if self._stalls else 1):
                failures = trial.new_failures(case)
        except Unsupported as reason:
            self._unsupported[str(reason)] += 1
            return False
        except InvalidCall as rule:
            self._unsupported[f"it is not a valid call of {case.op}: {rule}"[:160]] += 1
            return False
        except OutOfTime:
            if bench.saw_trouble:
                self._leave_unconfirmed(case, None)
            raise
        finally:
            self._pace.spend(case, trial.property, time.monotonic() - begun)
            self._result.target_seconds += bench.worker.seconds - waited
        self._result.cases += 1
        if bench.target.is_kernel and not failures and case not in trial.ahead:
            self._pace.record(case, bench.pool.seconds_waited - waited_for_all)
        bench.counts.update(classes := input_classes(case, bench.op))
        self._result.classes |= combination_bit(case, classes)
        self._sightings.note(case)
        if failures:
            self._follow_up(case, failures)
        elif any(values.size == 0 for values in list(case.tensors.values())[:1]):
            bench.count(EMPTY)
        elif not bench.case_decided_something():
            bench.count(UNDECIDED)
        if not trial.property.isolates:  # such a case has run again by itself already
            self._history.append(case)
        return bool(failures)

    def _follow_up(self, case: Case, failures: Sequence[Failure]) -> None:
        bench, started = self._trial.bench, time.monotonic()
        counts, bound_used = bench.counts.copy(), bench.bound_used
        waiting = list(failures)
        if not self._trial.property.isolates:
            waiting = list({(f.kind, f.symptom): f for f in reversed(failures)}.values())
        try:
            while waiting:
                self._record(case, waiting[0])
                del waiting[0]
        except OutOfTime:
            for failure in waiting:
                self._leave_unconfirmed(case, failure)
            raise
        finally:
            bench.counts, bench.bound_used = counts, bound_used
            self._aside += time.monotonic() - started

    def _leave_unconfirmed(self, case: Case, failure: Failure | None) -> None:
        trial, triage, case = self._handling(case, failure)
        cell = trial.cell
        seen = CaseFile(
            id=f"unconfirmed-{triage.identify(case, failure or Failure(cell.property, ''))}",
            case=case,
            target=cell.target,
            property=cell.property,
            history=self._recent_history(),
            failure=failure and storable(failure),
        )
        self._result.unconfirmed.append(seen)

    def _recent_history(self) -> list[Case]:
        """As many of the last cases as a case file has room for."""
        sizes = accumulate(case.elements for case in reversed(self._history))
        kept = sum(size <= _HISTORY_ELEMENTS for size in sizes)
        return list(self._history)[len(self._history) - kept :]

    def _handling(self, case: Case, failure: Failure | None) -> tuple[Trial, Triage, Case]:
        """The case that shows a failure, and the cell whose finding it is."""
        trial, work = self._trial, self._work
        if not (trial.property.isolates and failure and failure.call):
            return trial, self._triage, case
        if failure.call.op == case.op:
            return trial, self._triage, failure.call
        cell = replace(work.cell, op=failure.call.op, property=failure.facts["property"])
        if cell not in self._others:
            other = Trial.of(cell, trial.bench.pool)
            self._others[cell] = other, Triage(other, work.causes, work.unconfirmed is not None)
        return *self._others[cell], failure.call

    def _record(self, case: Case, failure: Failure) -> None:
        result, (trial, triage, case) = self._result, self._handling(case, failure)
        case, failure = plainly_wrong(trial, case, failure)
        headline = f"{self._work.cell}: {failure.kind}: {failure.message.splitlines()[0]}"
        outcome = triage.investigate(case, failure, self._recent_history())
        if isinstance(outcome, Confirmed):
            finding = write_up(trial, triage, outcome)
            finding.dtypes = list(dict.fromkeys([*finding.dtypes, *trial.dtypes_of(case)]))
            result.findings.append(finding)
            if trial is self._trial:
                self._recent.save(finding.stored)
            self._stalls |= failure.kind in STALLS
        elif outcome is None and failure.kind == "hang":
            self._pace.give_up(case)
            result.notes.append(f"{self._work.cell}: a large case was too slow to wait for")
        elif outcome is None:
            result.notes.append(f"seen once, and never in a fresh worker: {headline}")
        else:
            repeats = result.repeats.setdefault(outcome, {})
            dtype = self._trial.bench.op.tested_dtype(case) or ""
            repeats[dtype] = repeats.get(dtype, 0) + 1

    def conclude(self) -> None:
        result, bench = self._result, self._trial.bench
        result.seconds = self._spent()
        result.unsupported, result.counts = dict(self._unsupported), dict(bench.counts)
        # A user's reference gives a bound that grows until the output fits, so no share is known.
        result.bound_used = 0.0 if bench.target.own_op else bench.bound_used
        result.findings += self._sightings.findings()
        if self._trial.property.may_damage and (result.findings or result.repeats):
            bench.worker.stop()
