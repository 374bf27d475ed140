"""Cases that a search tries first: earlier failures, regressions and the cases of known bugs."""

import contextlib
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from hypothesis.database import DirectoryBasedExampleDatabase

from opfuzz import casefile
from opfuzz.bench import Bench
from opfuzz.casefile import CaseFile
from opfuzz.errors import OpfuzzError
from opfuzz.search.slice import Cell
from opfuzz.settings import PROFILES, Settings


class RecentFailures:
    """One cell's part of Hypothesis's example database. It is only a cache."""

    def __init__(self, cell: Cell, settings: Settings) -> None:
        self._key = f"opfuzz:{cell}:{cell.source}".encode()
        self._database = DirectoryBasedExampleDatabase(
            Path(settings.root, ".hypothesis", "examples")
        )
        self._readable = not (settings.no_known or PROFILES[settings.profile].seeded)
        self._entries: dict[CaseFile, bytes] = {}

    def fetch(self) -> list[CaseFile]:
        for entry in self._database.fetch(self._key) if self._readable else ():
            # Another release may have written it.
            with contextlib.suppress(OpfuzzError):
                self._entries[casefile.loads(entry.decode(errors="replace"))] = entry
        return list(self._entries)

    def save(self, stored: CaseFile) -> None:
        for earlier in self.fetch():
            if earlier.id == stored.id:
                self.forget(earlier)
        self._database.save(self._key, casefile.dumps(stored).encode())

    def forget(self, stored: CaseFile) -> None:
        if stored in self._entries:
            self._database.delete(self._key, self._entries.pop(stored))


def fitted(stored: CaseFile, bench: Bench) -> CaseFile:
    """A seed is for every target, so one that takes no views gets it contiguous."""
    takes_views = bench.target.strided and not bench.binding.contiguous
    if stored.target or takes_views or not stored.case.layouts:
        return stored
    return replace(stored, case=stored.case.with_layouts({}))


def regressions_for(cell: Cell, settings: Settings) -> list[CaseFile]:
    """The seeds for this op, and the regressions of this very cell."""
    folder = Path(settings.regressions)
    if settings.no_known or not folder.is_dir():
        return []
    return [
        stored
        for stored in _by_op(folder, folder.stat().st_mtime_ns).get(cell.op, [])
        if stored.target is None or (stored.target, stored.property) == (cell.target, cell.property)
    ]


@lru_cache(maxsize=1)
def _by_op(folder: Path, changed: int) -> dict[str, list[CaseFile]]:
    found: dict[str, list[CaseFile]] = {}
    for stored in map(casefile.load, casefile.case_files_in(folder)):
        found.setdefault(stored.case.op, []).append(stored)
    return found
