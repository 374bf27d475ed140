"""A verdict for each of many KernelBench solutions. Nothing that one does stops the rest."""

import time
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opfuzz.campaign.executor import LocalJobs
from opfuzz.campaign.finding_files import save_finding
from opfuzz.campaign.results import CellResult, Results, finding_json
from opfuzz.campaign.untested import why_untested
from opfuzz.core.errors import INTERRUPTED, OpfuzzError
from opfuzz.core.settings import PROFILES, Settings, budget, choose_seed
from opfuzz.findings.finding import Finding
from opfuzz.findings.render import short_path
from opfuzz.kernels.problems.pairing import Entry
from opfuzz.kernels.problems.words import AT_OWN_SIZES, BROKEN, ONLY_AT_OTHER_SIZES
from opfuzz.search.slice import SliceResult

_SEARCH_ALL = "opfuzz.campaign.grading_job:search_all"
# A job keeps what it has drawn for each problem.
_SOLUTIONS_PER_JOB = 50
PASSED, FAILED, UNTESTED = "passed", "failed", "untested"


@dataclass
class Grade:
    entry: Entry
    verdict: str = UNTESTED
    """passed, failed, failed-at-other-sizes, broken or untested."""
    reason: str = "the run was interrupted"
    cases: int = 0
    seconds: float = 0.0
    finding: Finding | None = None

    @property
    def needs_other_sizes(self) -> bool | None:
        """None where the problem's own were too large to try, and others like them failed."""
        notes = self.finding.stored.notes if self.finding else ()
        for start, answer in ((ONLY_AT_OTHER_SIZES, True), (AT_OWN_SIZES, False)):
            if any(note.startswith(start) for note in notes):
                return answer
        return None

    def to_json(self) -> dict[str, Any]:
        return {
            "solution": self.entry.solution and short_path(self.entry.solution),
            "problem": self.entry.problem and short_path(self.entry.problem),
            "verdict": self.verdict,
            "reason": self.reason,
            "needs_other_sizes": self.needs_other_sizes,
            "cases": self.cases,
            "seconds": round(self.seconds, 2),
            "finding": self.finding and finding_json(self.finding),
        }


@dataclass
class Grades(Results):
    grades: list[Grade] = field(default_factory=list)

    @property
    def verdicts(self) -> Counter[str]:
        return Counter(grade.verdict for grade in self.grades)

    @property
    def exit_status(self) -> int:
        if self.verdicts.keys() - {PASSED, UNTESTED}:
            return 1
        return INTERRUPTED if self.interrupted else 2 if self.verdicts[UNTESTED] else 0

    def to_json(self) -> dict[str, Any]:
        return super().to_json() | {"solutions": [grade.to_json() for grade in self.grades]}


def grade_all(
    entries: Sequence[Entry],
    kernel_file: Callable[[Entry], str],
    settings: Settings,
    progress: Callable[[Results], None],
) -> Grades:
    """Ctrl-C ends it early, with the verdicts so far."""
    results = Grades(seed=choose_seed(settings), settings=settings)
    results.grades = [Grade(entry, reason=entry.trouble or Grade.reason) for entry in entries]
    waiting = deque(grade for grade in results.grades if grade.entry.problem)
    jobs, started = LocalJobs(settings, []), time.monotonic()
    slots, given = min(jobs.slots(), len(waiting)), Counter[int]()
    running: dict[Future[list[SliceResult]], tuple[int, Grade, float]] = {}

    def submit(slot: int, grade: Grade) -> None:
        if given[slot] and given[slot] % _SOLUTIONS_PER_JOB == 0:
            jobs.retire(slot)
        given[slot] += 1
        examples, seconds = budget(settings)
        if settings.time:
            left = settings.time - (time.monotonic() - started)
            seconds = max(left * min(slots / (len(waiting) + 1), 1) * 0.8, 0.1)
        elif seconds:
            seconds = PROFILES[settings.profile].cell_seconds
        search = {"seed": results.seed, "examples": examples, "seconds": seconds}
        file = kernel_file(grade.entry)
        future = jobs.job(slot).submit(_SEARCH_ALL, file=file, settings=settings, **search)
        running[future] = slot, grade, time.monotonic()

    try:
        while (waiting or running) and not results.ended_at_finding:
            idle = set(range(slots)) - {slot for slot, _, _ in running.values()}
            for slot in list(idle)[: len(waiting)]:
                submit(slot, waiting.popleft())
            for future in wait(running, 0.5, FIRST_COMPLETED).done:
                _, grade, began = running.pop(future)
                grade.seconds = time.monotonic() - began
                try:
                    slices = future.result()
                except OpfuzzError as error:
                    grade.reason = str(error)
                else:
                    _decide(grade, slices, results)
                    results.ended_at_finding |= settings.exit_first and bool(grade.finding)
            results.seconds = time.monotonic() - started
            progress(results)
        results.finished = not (waiting or running)
        for grade in (*waiting, *(grade for _, grade, _ in running.values())):
            grade.reason = "the run ended at its first finding"
    except KeyboardInterrupt:
        results.interrupted = True
    finally:
        jobs.close()
    results.errors += [
        f"{short_path(grade.entry.file)}: {grade.reason}"
        for grade in results.grades
        if grade.verdict != PASSED and not grade.finding
    ]
    return results


def _decide(grade: Grade, slices: Sequence[SliceResult], results: Grades) -> None:
    cells = [CellResult(result.cell) for result in slices]
    for cell, result in zip(cells, slices, strict=True):
        results.cells[cell.cell] = cell
        cell.absorb(result)
        results.environments |= {cell.cell.target: result.environment} if result.environment else {}
    grade.cases = sum(cell.cases for cell in cells)
    found = [finding for result in slices for finding in result.findings if not finding.known]
    error = next((result.error for result in slices if result.error), None)
    if found:
        grade.finding = finding = found[0]
        # Solutions of one name, in two folders, would share an id.
        save_finding(finding, Path(results.settings.out) / Path(finding.source or "").stem)
        results.by_id[f"{finding.source} {finding.id}"] = finding
        grade.verdict = "failed-at-other-sizes" if grade.needs_other_sizes else FAILED
        grade.reason = f"{finding.failure.kind}: {finding.failure.message.splitlines()[0]}"
    elif error:
        grade.verdict = "broken" if error.startswith(BROKEN) else UNTESTED
        grade.reason = error.removeprefix(BROKEN)
    elif any(result.cut_short for result in slices):
        grade.reason = "the time ran out in the middle of a call, or of confirming a failure"
    elif not (cells and cells[0].decided):
        grade.reason = why_untested(cells[0]) if cells else "the settings leave no cell to run"
    else:
        # A failure that did not recur is no finding, but it bears on the verdict.
        notes = [note for result in slices for note in (*result.notes, *result.lapsed)]
        grade.verdict, grade.reason = PASSED, "; ".join(dict.fromkeys(notes))
