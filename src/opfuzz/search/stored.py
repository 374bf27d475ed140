"""Cases that a search tries first: earlier failures, regressions and the cases of known bugs."""

import contextlib
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from hypothesis.database import DirectoryBasedExampleDatabase

from opfuzz.bench import Bench
from opfuzz.core.errors import InvalidCall, OpfuzzError, Unsupported
from opfuzz.core.settings import PROFILES, Settings
from opfuzz.findings import casefile
from opfuzz.findings.casefile import CaseFile
from opfuzz.findings.render import short_path
from opfuzz.op import KernelOp
from opfuzz.properties.base import Property
from opfuzz.search.slice import LAPSED, Cell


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
    if (spelt := bench.parameters.fitted(stored.case)) is not stored.case:
        history = [bench.parameters.fitted(earlier) for earlier in stored.history]
        stored = replace(stored, case=spelt, history=history)
    takes_views = bench.target.strided and not bench.binding.contiguous
    if stored.target or takes_views or not stored.case.layouts:
        return stored
    return replace(stored, case=stored.case.with_layouts({}))


def why_not_run(stored: CaseFile, bench: Bench, claim: Property) -> str | None:
    """What keeps a stored case from its target, as far as that can be told without a worker."""
    op, case = bench.op, fitted(stored, bench).case
    if refusal := claim.refuses(op, bench.target):
        return refusal
    if case.fault:
        return None
    if (dtype := op.tested_dtype(case)) in op.dtypes and dtype not in bench.dtypes:
        return f"the target does not take {dtype}"
    try:
        if isinstance(op, KernelOp):
            op.check_signature(case)
            op.validate(op.drawn(case))
            bench.admit(case)
    except InvalidCall as rule:
        return f"it is not a valid call of {case.op}: {rule}"
    except Unsupported as reason:
        return str(reason)
    return None


def lapsed(path: str | Path, label: str, reason: str) -> str:
    return (
        f"{LAPSED} {short_path(path)} does not run on {label}: {reason}; "
        "make it run, or delete it if that is meant"
    )


def regressions_of(op: str, settings: Settings) -> dict[CaseFile, Path]:
    folder = Path(settings.regressions)
    if settings.no_known or not folder.is_dir():
        return {}
    return _by_op(folder, folder.stat().st_mtime_ns).get(op, {})


@lru_cache(maxsize=1)
def _by_op(folder: Path, changed: int) -> dict[str, dict[CaseFile, Path]]:
    found: dict[str, dict[CaseFile, Path]] = {}
    for path in casefile.case_files_in(folder):
        stored = casefile.load(path)
        found.setdefault(stored.case.op, {})[stored] = path
    return found
