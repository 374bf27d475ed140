"""The unit of work, as plain data: what goes into a search and what comes out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from opfuzz.core.settings import Settings
from opfuzz.findings.casefile import CaseFile
from opfuzz.findings.finding import Finding
from opfuzz.properties.schedule import Schedule

LAPSED = "the stored case"
"""How the error about a regression that no longer runs begins."""
EMPTY, UNDECIDED = "untested:empty", "untested:undecided"
"""The counts of the cases that ran and could not have shown a wrong value."""


def decided(cases: int, counts: Mapping[str, int]) -> int:
    return cases - counts.get(EMPTY, 0) - counts.get(UNDECIDED, 0)


@dataclass(frozen=True)
class Cell:
    op: str
    target: str
    property: str
    source: str | None = None
    """The user's file that defines the target."""

    def __str__(self) -> str:
        return f"{self.op}-{self.target}-{self.property}"


@dataclass(frozen=True)
class Candidate:
    """A cell, and what can be said of it before it runs."""

    cell: Cell
    status: str
    """not-run, unsupported or unavailable."""
    reason: str = ""
    family: str = ""
    """Cells of one family share an imported framework."""
    cost: int = 1
    slow: bool = False
    own: bool = False
    """It is of a user's kernel, which must not go untested."""
    primary: bool = False
    schedule: Schedule = field(default_factory=Schedule)
    isolates: bool = False
    """The three are its property's."""
    aside: bool = False
    """Its target is mostly tested by other cells, so it is slow and never leads."""


@dataclass(frozen=True, kw_only=True)
class Slice:
    cell: Cell
    settings: Settings
    seed: int
    lane: int = 0
    """A cell has an endless stream of cases for each lane, so that several jobs can share it."""
    position: int = 0
    """The structure at which to go on in that stream. Stored cases run before position 0."""
    examples: int | None = None
    seconds: float | None = None
    """When to stop looking. Starting the worker and shrinking do not count."""
    deadline: float | None = None
    """When to stop whatever it is doing, in seconds from its start."""
    causes: list[str] = field(default_factory=list)
    """The ids of findings that need no second shrinking."""
    stalls: bool = False
    """One of those is a hang or a blow-up, so the next ones need not be waited out."""
    stored: list[CaseFile] = field(default_factory=list)
    """Cases to try first."""
    stop_at_finding: bool = False
    until_decided: bool = False
    """Go past the count and the seconds, within reason, until a case has decided something."""
    unconfirmed: CaseFile | None = None
    """Search nothing, but follow up on this, which another slice had no time for."""


@dataclass(kw_only=True)
class SliceResult:
    cell: Cell
    position: int = 0
    cases: int = 0
    """Inputs that the target really ran and the property judged."""
    seconds: float = 0.0
    """Spent looking."""
    target_seconds: float = 0.0
    """The part of that spent waiting for the target."""
    unsupported: dict[str, int] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    """What the cases reached, by "group:name"."""
    classes: int = 0
    """A bit for each combination of those that was reached."""
    startup_seconds: float = 0.0
    retried: dict[str, str] = field(default_factory=dict)
    """For each of the slice's stored cases that could be judged, by id: failed, known or passed."""
    bound_used: float = 0.0
    findings: list[Finding] = field(default_factory=list)
    repeats: dict[str, dict[str, int]] = field(default_factory=dict)
    """Further failures, by the id of their cause and then by dtype."""
    unconfirmed: list[CaseFile] = field(default_factory=list)
    """What the time ran out on. Without a failure, the check had seen trouble and not ended."""
    cut_short: bool = False
    """By the deadline or an interruption."""
    lapsed: list[str] = field(default_factory=list)
    """For each regression that no longer runs, why."""
    notes: list[str] = field(default_factory=list)
    environment: dict[str, Any] = field(default_factory=dict)
    exhausted: bool = False
    """The target takes none of the cases that are drawn for this cell."""
    error: str | None = None
    unavailable: bool = False
    """The error is that the runtime is not installed."""
