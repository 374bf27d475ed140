"""What a run has covered and found."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from opfuzz.core.errors import INTERRUPTED
from opfuzz.core.settings import Settings
from opfuzz.findings.casefile import CaseFile
from opfuzz.findings.finding import Finding
from opfuzz.findings.render import replay_command, short_path
from opfuzz.properties import ORDER
from opfuzz.search.slice import Cell, SliceResult, decided

_MOST_NOTES = 200


@dataclass
class CellResult:
    cell: Cell
    status: str = "not-run"
    reason: str = ""
    cases: int = 0
    seconds: float = 0.0
    target_seconds: float = 0.0
    known: int = 0
    """Cases that showed a known bug."""
    bound_used: float = 0.0
    counts: Counter[str] = field(default_factory=Counter)
    unsupported: Counter[str] = field(default_factory=Counter)
    positions: list[int] = field(default_factory=list)
    """How far each lane's stream has been searched."""
    spent: float = 0.0
    """Seconds of a job's time, shrinking included."""
    classes: int = 0

    @property
    def decided(self) -> int:
        """Cases that were not empty, and had an element that could have been wrong."""
        return decided(self.cases, self.counts)

    def absorb(self, result: SliceResult) -> None:
        self.cases += result.cases
        self.seconds += result.seconds
        self.target_seconds += result.target_seconds
        self.known += sum(finding.count for finding in result.findings if finding.known)
        self.bound_used = max(self.bound_used, result.bound_used)
        self.counts.update(result.counts)
        self.unsupported.update(result.unsupported)
        if self.status == "failed" or result.repeats or any(not f.known for f in result.findings):
            self.status, self.reason = "failed", ""
        elif result.error:
            self.status, self.reason = "unavailable", result.error
        elif self.cases:
            self.status, self.reason = "passed", ""
        elif result.exhausted or self.unsupported.total() >= 1200:
            reasons = self.unsupported.most_common(1) or [("no drawn case suits the property", 0)]
            self.status, self.reason = "unsupported", reasons[0][0]


@dataclass
class Results:
    seed: int | None = None
    cells: dict[Cell, CellResult] = field(default_factory=dict)
    by_id: dict[str, Finding] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    environments: dict[str, dict[str, Any]] = field(default_factory=dict)
    """By target."""
    seconds: float = 0.0
    budget: float | None = None
    finished: bool = False
    interrupted: bool = False
    ended_at_finding: bool = False
    """As `exit_first` asks."""
    inherited: dict[str, Finding] = field(default_factory=dict)
    """What earlier runs in the same folder found, and none has seen fixed."""
    retried: dict[str, str] = field(default_factory=dict)
    """For those that have run again: failed, known or passed."""
    previous_environments: dict[str, dict[str, Any]] = field(default_factory=dict)
    forgotten: list[Finding] = field(default_factory=list)
    """What the last run found fixed."""
    settings: Settings = field(default_factory=Settings)

    def inherit(self, earlier: Sequence["Results"]) -> None:
        """From all runs in the folder, the oldest first, since some may have run side by side."""
        closed: dict[str, Finding] = {}
        for run in earlier:
            for name, finding in run.inherited.items():
                if run.retried.get(name, "failed") != "failed":
                    self.inherited.pop(name, None)
                elif name not in closed:
                    self.inherited.setdefault(name, finding)
            closed |= {finding.id: finding for finding in run.fixed}
            self.inherited |= {finding.id: finding for finding in run.new_findings}
            self.previous_environments |= run.previous_environments | run.environments
        self.forgotten = [f for name, f in closed.items() if name not in self.inherited]

    @property
    def elsewhere(self) -> list[Finding]:
        """What other runs in the folder found, and this one has not tried."""
        settled = self.retried.keys() | self.by_id.keys()
        return [finding for name, finding in self.inherited.items() if name not in settled]

    @property
    def fixed(self) -> list[Finding]:
        """Earlier findings whose case now passes."""
        gone = (name for name, outcome in self.retried.items() if outcome == "passed")
        return [self.inherited[name] for name in gone if name not in self.by_id]

    def age(self, finding: Finding) -> str:
        return (
            "known" if finding.known else "still there" if finding.id in self.inherited else "new"
        )

    @property
    def cases(self) -> int:
        return sum(cell.cases for cell in self.cells.values())

    @property
    def findings(self) -> list[Finding]:
        """The new ones first."""
        return sorted(self.by_id.values(), key=lambda finding: finding.known)

    @property
    def new_findings(self) -> list[Finding]:
        return [finding for finding in self.by_id.values() if not finding.known]

    @property
    def exit_status(self) -> int:
        if self.new_findings:
            return 1
        if self.interrupted:
            return INTERRUPTED
        return 2 if self.errors or not self.cases else 0

    def absorb(self, result: SliceResult) -> list[Finding]:
        """Add a slice. Returns the findings whose case is new, or better than before."""
        self.cells[result.cell].absorb(result)
        self.notes += [note for note in dict.fromkeys(result.notes) if note not in self.notes][:5]
        del self.notes[_MOST_NOTES:]
        if result.environment:
            self.environments[result.cell.target] = result.environment
        if result.error and not result.unavailable:
            # Several cells may run into one mistake, each with an input of its own.
            headline = result.error.partition("\n")[0]
            if not any(error.startswith(headline) for error in self.errors):
                self.errors.append(result.error)
        self.errors += [text for text in dict.fromkeys(result.lapsed) if text not in self.errors]
        self.retried |= result.retried
        improved = [finding for finding in result.findings if self._merge(finding)]
        for cause, counts in result.repeats.items():
            if finding := self.by_id.get(cause):
                _tally(finding, sum(counts.values()), [result.cell.property], list(counts))
        return improved

    def _merge(self, finding: Finding) -> bool:
        earlier = self.by_id.get(finding.id) or self._wider_cause(finding)
        if earlier and (earlier.id != finding.id or _rank(earlier) <= _rank(finding)):
            _tally(earlier, finding.count, finding.properties, finding.dtypes)
            return False
        if earlier:
            _tally(finding, earlier.count, earlier.properties, earlier.dtypes)
        finding.found_at = earlier.found_at if earlier else self.seconds
        self.by_id[finding.id] = finding
        return True

    def has_symptom(self, seen: CaseFile) -> bool:
        return any(_symptom(finding.stored) == _symptom(seen) for finding in self.new_findings)

    def _wider_cause(self, finding: Finding) -> Finding | None:
        """A half-shrunk case still has traits that it may not need, so they tell nothing apart."""
        if finding.shrunk:
            return None
        symptom = _symptom(finding.stored)
        return next((f for f in self.new_findings if _symptom(f.stored) == symptom), None)

    def to_json(self) -> dict[str, Any]:
        return {
            "cases": self.cases,
            "seed": self.seed,
            "seconds": round(self.seconds, 2),
            "interrupted": self.interrupted,
            "ended_at_finding": self.ended_at_finding,
            "cells": [_cell_json(cell) for cell in self.cells.values()],
            "findings": [finding_json(f) | {"age": self.age(f)} for f in self.findings],
            "fixed": [finding_json(finding) for finding in self.fixed],
            "notes": self.notes,
            "errors": self.errors,
            "environments": self.environments,
            "previous_environments": self.previous_environments,
        }


def _symptom(stored: CaseFile) -> tuple[object, ...]:
    failure = stored.failure
    return stored.case.op, stored.target, failure and (failure.kind, failure.symptom)


def _rank(finding: Finding) -> tuple[float, ...]:
    """The lowest is kept: a finding's simplest case, and the worst that a known bug excused."""
    stored = finding.stored
    if finding.known:
        return -finding.failure.excess, stored.case.elements
    plainness = bool(stored.history), not finding.shrunk, ORDER.index(stored.property)
    return *plainness, stored.case.elements


def _tally(finding: Finding, count: int, properties: list[str], dtypes: list[str]) -> None:
    finding.count += count
    finding.properties = sorted({*finding.properties, *properties}, key=ORDER.index)
    finding.dtypes = sorted({*finding.dtypes, *dtypes} - {""})


def full_text(finding: Finding) -> str:
    command = finding.path and replay_command(finding.path, finding.source)
    return f"{finding.text}\nReproduce with: {command}" if command else finding.text


def _cell_json(result: CellResult) -> dict[str, Any]:
    cell = result.cell
    return {
        "op": cell.op,
        "target": cell.target,
        "property": cell.property,
        "cases": result.cases,
        "decided": result.decided,
        "status": result.status,
        "reason": result.reason,
        "known": result.known,
        "bound_used": round(result.bound_used, 4),
        "seconds": round(result.seconds, 3),
        "target_seconds": round(result.target_seconds, 3),
        "reached": dict(result.counts),
        "unsupported": dict(result.unsupported),
    }


def finding_json(finding: Finding) -> dict[str, Any]:
    stored = finding.stored
    return {
        "id": finding.id,
        "op": stored.case.op,
        "target": stored.target,
        "property": stored.property,
        "kind": finding.failure.kind,
        "known": finding.known,
        "case": finding.path and short_path(finding.path),
        "elements": stored.case.elements,
        "dtype": stored.case.dtype,
        "message": full_text(finding),
        "count": finding.count,
        "properties": finding.properties,
        "dtypes": finding.dtypes,
        "traits": finding.traits,
        "shrunk": finding.shrunk,
        **finding.failure.facts.get("details", {}),
    }
