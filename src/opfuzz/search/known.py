"""What a search says about the known bugs of its cell."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from pathlib import Path

from opfuzz import casefile
from opfuzz.casefile import CaseFile
from opfuzz.environment import cpu_features
from opfuzz.errors import InvalidCall, Unsupported
from opfuzz.failure import Failure
from opfuzz.finding import Finding
from opfuzz.known_bugs import KnownBug
from opfuzz.render import describe_finding
from opfuzz.search.slice import Cell
from opfuzz.search.trial import Trial


@cache
def _case_of(path: str) -> CaseFile:
    return casefile.load(Path(path))


def stale_bugs(trial: Trial) -> Iterator[KnownBug]:
    """Those whose case file is of this cell and no longer fails. Those that stall are left out."""
    for bug in trial.known:
        stored = _case_of(bug.case)
        own = Cell(stored.case.op, stored.target or "", stored.property, trial.cell.source)
        if own != trial.cell or bug.avoid or not bug.shows_on(cpu_features()):
            continue
        if trial.is_fixed(bug):
            continue
        if stored.history:
            trial.afresh(stored.history)
        try:
            shows = any(trial.all_failures(stored.case) for _ in range(stored.tries))
        except (Unsupported, InvalidCall):
            shows = False
        if not shows:
            yield bug


def sighting(bug: KnownBug, cell: Cell, count: int) -> Finding:
    """A known bug as a finding, with its own case file as the example."""
    stored = _case_of(bug.case)
    stored = replace(
        stored,
        id=bug.id,
        target=cell.target,
        failure=stored.failure or Failure(bug.kind[0], bug.reason),
        notes=[f"known: {bug.reason}"],
    )
    return Finding(
        stored=stored,
        text=describe_finding(stored),
        source=cell.source,
        known=True,
        count=count,
        properties=[cell.property],
        path=bug.case,
    )
