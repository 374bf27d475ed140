"""`opfuzz run`."""

import json as json_module
import sys
from pathlib import Path
from typing import Any

from opfuzz import api
from opfuzz.campaign.results import Results, full_text
from opfuzz.casefile import write_whole
from opfuzz.cli.progress import Progress
from opfuzz.cli.summary import summary
from opfuzz.render import printable
from opfuzz.report.junit import junit_xml
from opfuzz.report.markdown import markdown_summary


def run(
    files: list[str], json: str | None, junit: str | None, markdown: str | None, **settings: Any
) -> int:
    progress = Progress()
    try:
        results = api.run(*files, observer=progress, **settings)
    finally:
        progress.clear()
    for finding in results.new_findings:
        if (shown := progress.printed.get(finding.id)) is not finding:
            lead = "A simpler case of" if shown else "Found before the run was resumed,"
            print(f"{lead} {finding.id}:\n{full_text(finding)}\n")
    print(printable("\n".join(summary(results))))
    write_json(results, json)
    for path, render in ((junit, junit_xml), (markdown, markdown_summary)):
        if path:
            write_whole(Path(path), render(results).encode())
    for error in results.errors:
        print(f"opfuzz: {printable(error)}", file=sys.stderr)
    if not results.cases and not results.errors:
        print("opfuzz: no case ran", file=sys.stderr)
    return results.exit_status


def write_json(results: Results, path: str | None) -> None:
    if path:
        write_whole(Path(path), json_module.dumps(results.to_json(), indent=1).encode() + b"\n")
