"""The table of a run over many solutions."""

import os
from collections.abc import Iterator
from textwrap import shorten

from opfuzz.campaign.grading import Grades
from opfuzz.findings.render import counted, short_path, table


def grade_table(results: Grades) -> Iterator[str]:
    files = [grade.entry.file for grade in results.grades]
    folder = os.path.commonpath([file.parent for file in files])
    rows = [
        (grade.verdict, f"{grade.cases:,}", os.path.relpath(file, folder))
        for grade, file in zip(results.grades, files, strict=True)
    ]
    head, *lines = table([("verdict", "cases", f"file in {short_path(folder)}"), *rows])
    yield head
    for grade, line in zip(results.grades, lines, strict=True):
        why = f": {shorten(grade.reason, 160, placeholder=' ...')}" if grade.reason else ""
        path = grade.finding and grade.finding.path
        yield f"{line}{why}" + (f" ({short_path(path)})" if path else "")
    counts = ", ".join(f"{count} {verdict}" for verdict, count in results.verdicts.most_common())
    yield ""
    yield f"{counted(len(files), 'file')}, {results.seconds:.0f} s, seed {results.seed}: {counts}."
    if results.by_id:
        yield "--json has each finding in full, with the command that replays it."
