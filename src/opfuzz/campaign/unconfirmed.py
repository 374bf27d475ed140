"""Failures that a slice saw, and had no time to confirm. Each is saved until it is settled."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from opfuzz.campaign.finding_files import save_case
from opfuzz.campaign.results import Results
from opfuzz.core.files import OwnFiles
from opfuzz.findings.casefile import CaseFile
from opfuzz.findings.render import replay_command
from opfuzz.search.slice import Cell, Slice, SliceResult


class Unconfirmed:
    def __init__(self, out: Path) -> None:
        self._out = out
        self._waiting: dict[str, tuple[Cell, CaseFile, Path]] = {}

    def absorb(self, work: Slice, result: SliceResult) -> None:
        if work.unconfirmed is None:
            for seen in result.unconfirmed:
                cell = replace(work.cell, op=seen.case.op, property=seen.property)
                self._waiting[seen.id] = cell, seen, save_case(seen, self._out)
        elif result.findings or not (result.cut_short or result.error):
            self._drop(work.unconfirmed.id)

    def _drop(self, name: str) -> None:
        OwnFiles(self._out).remove(self._waiting.pop(name)[2])

    def worth_confirming(self, results: Results) -> list[tuple[Cell, CaseFile]]:
        """One with the symptom of a finding could not change the verdict."""
        for name, (_, seen, _) in list(self._waiting.items()):
            if results.has_symptom(seen):
                self._drop(name)
        return [(cell, seen) for cell, seen, _ in self._waiting.values()]

    def errors(self) -> Iterator[str]:
        for cell, seen, path in self._waiting.values():
            failure = seen.failure
            what = f"{failure.kind}: {failure.message.splitlines()[0]}" if failure else "a failure"
            yield (
                f"the run ended before this was confirmed: {cell}: {what}\n"
                f"Try it with: {replay_command(path, cell.source)}"
            )
