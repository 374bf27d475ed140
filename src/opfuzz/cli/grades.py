"""The table of a run over many solutions."""

from collections.abc import Iterator

from opfuzz.campaign.grading import Grade, Grades
from opfuzz.findings.render import counted, short_path, table

_WIDEST_REASON = 100


def grade_table(results: Grades) -> Iterator[str]:
    rows = [("file", "problem", "verdict", "cases", "why", "finding"), *map(_row, results.grades)]
    yield from table(rows)
    counts = ", ".join(f"{count} {verdict}" for verdict, count in results.verdicts.most_common())
    yield ""
    yield (
        f"{counted(len(results.grades), 'file')}, {results.seconds:.0f} s, "
        f"seed {results.seed}: {counts}."
    )
    if results.by_id:
        yield "--json has each finding in full, with the command that replays it."


def _row(grade: Grade) -> tuple[str, ...]:
    problem, reason = grade.entry.problem, " ".join(grade.reason.split())
    return (
        short_path(grade.entry.solution or problem or ""),
        problem.stem if problem else "",
        grade.verdict,
        f"{grade.cases:,}",
        reason if len(reason) <= _WIDEST_REASON else f"{reason[: _WIDEST_REASON - 3]}...",
        short_path(grade.finding.path) if grade.finding and grade.finding.path else "",
    )
