"""A finding: one cause, with its smallest case."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field

from opfuzz.findings.casefile import CaseFile
from opfuzz.findings.failure import STALE, Failure


def cause_id(op: str, target: str, failure: Failure, traits: Iterable[str]) -> str:
    """The same symptom with the same necessary traits is one cause, in every run."""
    if failure.kind == STALE:  # it spoils calls of every sort, so their traits tell nothing
        traits = ()
    parts = (op, target, failure.kind, failure.symptom, *sorted(traits))
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


@dataclass(kw_only=True, eq=False)
class Finding:
    stored: CaseFile
    text: str
    """What a reader is shown."""
    script: str | None = None
    attachments: dict[str, bytes] = field(default_factory=dict)
    source: str | None = None
    """The user's file that defines its target."""
    known: bool = False
    shrunk: bool = True
    """False if the time ran out first."""
    traits: list[str] = field(default_factory=list)
    count: int = 1
    properties: list[str] = field(default_factory=list)
    dtypes: list[str] = field(default_factory=list)
    """All the properties and dtypes that showed this cause."""
    found_at: float = 0.0
    """Seconds into its run."""
    path: str | None = None
    """Its case file, once saved."""

    @property
    def id(self) -> str:
        return self.stored.id

    @property
    def failure(self) -> Failure:
        assert self.stored.failure is not None
        return self.stored.failure
