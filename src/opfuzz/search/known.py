"""What a search says about the known bugs of its cell."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

from opfuzz.case import Case
from opfuzz.findings.casefile import CaseFile
from opfuzz.findings.failure import Failure
from opfuzz.findings.finding import Finding
from opfuzz.known_bugs import KnownBug, case_of
from opfuzz.search.explain import storable, text_of
from opfuzz.search.trial import Trial
from opfuzz.worker.environment import environment_of


def stale_bugs(trial: Trial) -> Iterator[KnownBug]:
    """Those whose case file is of this cell and no longer fails. Those that stall are left out."""
    cell = trial.cell
    for bug in trial.known:
        stored = case_of(bug)
        own = (stored.case.op, stored.target, stored.property)
        due = own == (cell.op, cell.target, cell.property) and not bug.avoid
        if due and not trial.is_fixed(bug) and not trial.is_live(bug):
            yield bug


def _with_details_of(bug: KnownBug, failure: Failure) -> Failure:
    """Those that cost further runs are taken from the bug's own case."""
    own, recorded = failure.facts.get("details"), case_of(bug).failure
    if not (own and recorded):
        return failure
    details = {k: v or recorded.facts.get("details", {}).get(k) for k, v in own.items()}
    return replace(failure, facts={**failure.facts, "details": details})


class Sightings:
    """How often each known bug excused a case, and the worst failure that it excused."""

    def __init__(self, trial: Trial) -> None:
        self._trial = trial
        self.counts: Counter[str] = Counter()
        self._worst: dict[str, tuple[Case, Failure]] = {}

    def note(self, case: Case) -> None:
        """Call it after the trial has judged the case."""
        for name, failure in self._trial.known_seen.items():
            self.counts[name] += 1
            seen = [self._worst.get(name, (case, failure)), (case, failure)]
            self._worst[name] = max(seen, key=lambda pair: (pair[1].excess, -pair[0].elements))

    def findings(self) -> Iterator[Finding]:
        trial, cell = self._trial, self._trial.cell
        for bug in (bug for bug in trial.known if bug.id in self._worst):
            case, failure = self._worst[bug.id]
            if trial.property.isolates:
                case, failure = failure.call or case, _with_details_of(bug, failure)
            stored = CaseFile(
                id=bug.id,
                case=case,
                target=cell.target,
                property=failure.facts.get("property", cell.property),
                failure=storable(failure),
                notes=[f"known: {bug.reason}"],
                environment=environment_of(trial.bench.worker),
            )
            yield Finding(
                stored=stored,
                text=text_of(trial, stored),
                source=cell.source,
                known=True,
                count=self.counts[bug.id],
                properties=[cell.property],
                dtypes=trial.dtypes_of(case),
            )
