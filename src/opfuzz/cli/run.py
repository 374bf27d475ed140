"""`opfuzz run`, and `opfuzz report` on its folder."""

import sys
from typing import Any

from opfuzz import api
from opfuzz.campaign.grading import Grades
from opfuzz.campaign.results import Results, full_text
from opfuzz.cli.grades import grade_table
from opfuzz.cli.progress import Progress
from opfuzz.cli.summary import summary
from opfuzz.findings.render import printable, short_path
from opfuzz.report.destination import WRITERS, check_destinations, write_reports


def run(files: list[str], verbose: bool, **settings: Any) -> int:
    reports = {kind: settings.pop(kind) for kind in WRITERS}
    check_destinations(reports)
    progress = Progress()
    try:
        results = api.run(*files, observer=progress, **settings)
    finally:
        progress.clear()
    if isinstance(results, Grades):
        print(printable("\n".join(grade_table(results))), flush=True)
    else:
        _conclude(results, progress, verbose)
    write_reports(results, reports)
    return results.exit_status


def _conclude(results: Results, progress: Progress, verbose: bool) -> None:
    for finding in results.new_findings:
        if (shown := progress.printed.get(finding.id)) is not finding:
            lead = "A simpler case of" if shown else "Found before the run was resumed,"
            print(f"{lead} {finding.id}:\n{full_text(finding)}\n")
    print(printable("\n".join(summary(results, verbose))), flush=True)
    is_idle = not (results.cases or results.interrupted)
    for error in results.errors or ["no case ran"] * is_idle:
        print(f"opfuzz: {printable(error)}", file=sys.stderr)


def report(folder: str) -> int:
    print(f"wrote {short_path(api.write_report(folder))}")
    return 0
