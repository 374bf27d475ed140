"""From a failure to a finding: confirm it in a fresh worker, shrink it, and name its cause."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Iterable, Sequence, Set
from dataclasses import dataclass, replace
from itertools import chain, combinations

from opfuzz.case import Case
from opfuzz.findings.failure import STALE, STALLS, Failure
from opfuzz.findings.finding import cause_id
from opfuzz.op import KernelOp
from opfuzz.search.forms import form_traits
from opfuzz.search.needs import Needs, with_other_values
from opfuzz.search.shrink import Shrinker, same_cause
from opfuzz.search.traits import traits
from opfuzz.search.trial import Trial
from opfuzz.worker.pool import OutOfTime

# Shares of the limits on time and memory: while a stall is shrunk, and for its two confirmations.
HASTY, WARY, PATIENT = 0.1, 0.3, 2.0
_TINY = 200
_SHRINK_SECONDS, _HURRIED_SECONDS = 60, 3
_MOST_REPEATS, _REPEAT_SECONDS = 600, 5
_WRONG_OUTPUTS = ("wrong-value", "lost-nan", "wrong-shape")
# What each repeat of a cause earns towards shrinking a later one.
_PROBES_PER_REPEAT = 2


@dataclass(frozen=True)
class Confirmed:
    """A failure that a fresh worker showed again."""

    case: Case
    failure: Failure
    history: Sequence[Case] = ()
    rate: tuple[int, int] | None = None
    """Failures and runs, for one that comes only sometimes."""
    shrunk: bool = True
    needs: frozenset[str] = frozenset()
    """The attributes that it needs, which are part of its cause."""

    @property
    def tries(self) -> int:
        """Enough runs to see it 99 times in 100."""
        if self.rate:
            return math.ceil(5 * self.rate[1] / self.rate[0])
        return int(self.failure.facts.get("tries", 1))  # from a property that measures its own rate


def _labels(case: Case, names: Iterable[str]) -> frozenset[str]:
    """Each mode is other code, so a name such as "bicubic" counts, where a number does not."""
    return frozenset(
        f"{name}={case.attrs[name]}" if isinstance(case.attrs[name], str) else name
        for name in names
    )


class Triage:
    def __init__(self, trial: Trial, causes: Iterable[str], hurried: bool = False) -> None:
        """A `hurried` one works past the end of a run, so it shrinks little."""
        self._trial, self._hurried = trial, hurried
        self._causes = set(causes)
        self._lookalikes: dict[str, str] = {}
        """By what a failure was like before it was shrunk, the cause that it turned out to have."""
        self._credit: Counter[str] = Counter()
        self._stale = cause_id(trial.cell.op, trial.cell.target, Failure(STALE, ""), ())
        """The one cause of all that goes wrong in a user's kernel only after other calls."""

    def traits(self, case: Case) -> set[str]:
        trial = self._trial
        return (
            traits(case, trial.bench.op)
            | form_traits(trial.bench, case)
            | set(trial.property.traits(case))
        )

    def identify(self, case: Case, failure: Failure, needs: Iterable[str] = ()) -> str:
        if own := self._named_causes(case, failure):
            return own[0]
        return cause_id(case.op, self._trial.cell.target, failure, {*self.traits(case), *needs})

    def _named_causes(self, case: Case, failure: Failure) -> list[str]:
        causes, unnamed = self._trial.bench.op.causes, Failure("", "")
        names = causes(case, failure) if causes else ()
        return [cause_id(case.op, self._trial.cell.target, unnamed, name) for name in names]

    def investigate(
        self, case: Case, failure: Failure, history: Sequence[Case]
    ) -> Confirmed | str | None:
        """A new finding, the id of an earlier one, or None for what cannot be shown again."""
        first_id = self.identify(case, failure)
        if self._trial.bench.op.causes and (earlier := self._earlier(case, failure)):
            return earlier
        if first_id in self._causes or first_id in self._lookalikes:
            return self._second_look(first_id, case, failure)
        if failure.kind in STALLS:
            found = self._stall(case, failure)
        else:
            confirmed = self._confirm(case, failure, history)
            found = self._shrink(confirmed) if confirmed and not confirmed.history else confirmed
        if found is None and (self._stale not in self._causes or failure.kind in STALLS):
            return None
        outcome = self._filed(found) if found else self._stale
        self._lookalikes[first_id] = outcome if isinstance(outcome, str) else self.id_of(outcome)
        return outcome

    def _second_look(self, first_id: str, case: Case, failure: Failure) -> Confirmed | str:
        """Before it is shrunk, a rare bug can look like a frequent one. Some are shrunk to see."""
        trial, assumed = self._trial, self._lookalikes.get(first_id, first_id)
        self._credit[first_id] += _PROBES_PER_REPEAT * (assumed != self._stale)
        if self._credit[first_id] <= 0 or self._hurried or not self._has_needs(failure):
            return assumed
        before = trial.probes
        try:
            if not self._again(case, failure):
                return assumed
            shrinker = Shrinker(trial, case, failure)
            needs = self._run(shrinker, self._shrink_seconds())
            if earlier := self._earlier(shrinker.case, shrinker.failure, needs):
                return earlier
            small = shrinker.finished and self._confirm(shrinker.case, shrinker.failure, ())
        except OutOfTime:
            return assumed
        finally:
            self._credit[first_id] -= trial.probes - before
        return self._filed(replace(small, needs=needs)) if small and not small.rate else assumed

    def _filed(self, found: Confirmed) -> Confirmed | str:
        if (cause := self.id_of(found)) in self._causes:
            return cause
        if not found.history and (earlier := self._earlier(found.case, found.failure, found.needs)):
            return earlier
        self._causes.add(cause)
        return found

    def id_of(self, found: Confirmed) -> str:
        if found.history and self._trial.bench.target.is_own and found.failure.kind != "crash":
            return self._stale
        return self.identify(found.case, found.failure, found.needs)

    def _earlier(self, case: Case, failure: Failure, needs: Set[str] = frozenset()) -> str | None:
        """The cause on record. One bug may need more attributes in one case than in another."""
        if named := self._named_causes(case, failure):
            return next((cause for cause in named if cause in self._causes), None)
        known = _labels(case, case.attrs) if needs else frozenset()
        sets = (set(s) for n in range(len(known)) for s in combinations(sorted(known), n + 1))
        kin = chain([needs], (other for other in sets if other < needs or other > needs))
        traits = self.traits(case)
        ids = (cause_id(case.op, self._trial.cell.target, failure, traits | set(s)) for s in kin)
        return next((cause for cause in ids if cause in self._causes), None)

    def _is_on_record(self, case: Case, failure: Failure) -> bool:
        return self._earlier(case, failure) is not None

    def _has_needs(self, failure: Failure) -> bool:
        """Other failures have a symptom that tells their causes apart, such as a message."""
        trial = self._trial
        is_plain = isinstance(trial.bench.op, KernelOp) and not trial.property.slow
        return is_plain and failure.kind in _WRONG_OUTPUTS

    def _run(self, shrinker: Shrinker, seconds: float, steady: bool = True) -> frozenset[str]:
        """Shrink, and return the attributes that the failure needs."""
        if not (steady and self._has_needs(shrinker.failure)):
            shrinker.run(seconds, self._is_on_record)
            return frozenset()
        end = time.monotonic() + seconds
        shrinker.drop_attrs(seconds)
        op = self._trial.bench.kernel_op
        if "non-finite" in traits(shrinker.case, op):  # it may be as wrong without them
            shrinker.move_to(with_other_values(op, shrinker.case, finite=True))
        needs = Needs(self._trial, self.traits, shrinker.case, shrinker.failure)

        def is_on_record(case: Case, failure: Failure) -> bool:
            return self._earlier(case, failure, _labels(case, needs.attrs)) is not None

        if not is_on_record(shrinker.case, shrinker.failure):
            # A slow compiler has no time to take the long way down.
            mildly = not self._trial.bench.target.slow
            shrinker.run(end - time.monotonic(), is_on_record, mildly=mildly)
        if not is_on_record(shrinker.case, shrinker.failure):
            needs.settle(shrinker.case)
        if not is_on_record(shrinker.case, shrinker.failure):
            shrinker.run(end - time.monotonic(), is_on_record, keeps=needs.are_kept_by)
        return _labels(shrinker.case, needs.attrs)

    def _again(self, case: Case, failure: Failure) -> Failure | None:
        return same_cause(self._trial.probe(case), failure, case)

    def _confirm(self, case: Case, failure: Failure, history: Sequence[Case]) -> Confirmed | None:
        self._trial.afresh()
        if again := self._again(case, failure):
            # One that fails half of the time passes this look as often as not.
            if failure.kind == "crash" or self._trial.property.slow:
                return Confirmed(case, again)
            if all(self._again(case, failure) for _ in range(3)):
                return Confirmed(case, again)
        elif self._trial.property.slow:
            pass  # each of its cases starts in a fresh process, so earlier ones cannot matter
        elif self._stale in self._causes and failure.kind != "crash":
            return None
        elif failure.kind != STALE and history and (after := self._after(history, case, failure)):
            return after
        if failure.kind == STALE:
            return None  # a race looks like that now and then
        return self._sometimes(case, failure, seen=again)

    def _after(self, history: Sequence[Case], case: Case, failure: Failure) -> Confirmed | None:
        """The shortest run of earlier calls that brings the failure back."""

        def attempt(earlier: Sequence[Case]) -> Confirmed | None:
            self._trial.afresh(earlier)
            again = self._again(case, failure)
            return Confirmed(case, again, earlier) if again else None

        best = attempt(history)
        with contextlib.suppress(OutOfTime):
            width = len(history) // 2
            while best and width:
                calls, shorter = list(best.history), None
                for start in range(0, len(calls), width):
                    if shorter := attempt(calls[:start] + calls[start + width :]):
                        break
                best = shorter or best
                width = min(width, len(best.history) // 2) if shorter else width // 2
                if len(best.history) > 16 and width < len(best.history) // 4:
                    break  # it needs many calls, not certain ones
        return best if best and best.history else None

    def _sometimes(self, case: Case, failure: Failure, seen: Failure | None) -> Confirmed | None:
        end = time.monotonic() + _REPEAT_SECONDS
        failures = runs = 1 if seen else 0
        try:
            while runs < 4 or (runs < _MOST_REPEATS and failures < 10 and time.monotonic() < end):
                again = self._again(case, failure)
                runs, failures, seen = runs + 1, failures + bool(again), again or seen
        except OutOfTime:
            if seen is None:
                raise
        return Confirmed(case, seen, rate=(failures, runs)) if seen else None

    def _shrink(self, confirmed: Confirmed) -> Confirmed:
        shrinker = Shrinker(
            self._trial, confirmed.case, confirmed.failure, min(confirmed.tries, 300)
        )
        try:
            seconds = _HURRIED_SECONDS if self._hurried else self._shrink_seconds()
            needs = self._run(shrinker, seconds, steady=not confirmed.rate)
            if self._earlier(shrinker.case, shrinker.failure, needs):
                return Confirmed(shrinker.case, shrinker.failure, needs=needs)
            # The worker has seen many failures by now, and its state may be what fails.
            steps = shrinker.steps[1:]
            while steps:
                case, failure = steps[-1]
                if small := self._confirm(case, failure, ()):
                    needs = frozenset() if small.rate else needs
                    return replace(small, shrunk=shrinker.finished, needs=needs)
                steps = steps[: len(steps) // 2]
        except OutOfTime:
            return Confirmed(shrinker.case, shrinker.failure, rate=confirmed.rate, shrunk=False)
        return confirmed

    def _shrink_seconds(self) -> float:
        """Leave time to confirm the result."""
        left = self._trial.bench.pool.deadline - time.monotonic()
        return min(_SHRINK_SECONDS * (2 if self._trial.bench.target.slow else 1), left * 0.6)

    def _stall(self, case: Case, failure: Failure) -> Confirmed | None:
        """Shrink first and confirm last: what was merely slow finishes once it is small."""
        worker = self._trial.bench.worker
        shrinker = Shrinker(self._trial, case, failure)
        with worker.scaled_limits(HASTY):
            shrinker.run(self._shrink_seconds() * 0.6, self._is_on_record)
        if self._is_on_record(shrinker.case, shrinker.failure):
            return Confirmed(shrinker.case, shrinker.failure)
        small, seen = shrinker.case, None
        try:
            for patience in (WARY, PATIENT):
                with worker.scaled_limits(patience):
                    self._trial.afresh()
                    if (seen := self._again(small, shrinker.failure)) is None:
                        return None
        except OutOfTime:
            # A tiny case that stalls for three times the hasty limit is not merely slow.
            if seen is None or not (shrinker.finished or small.elements <= _TINY):
                raise
        return Confirmed(small, seen, shrunk=shrinker.finished) if seen else None
