"""The ledger of real bugs, docs/findings.md, from the known-bug files.

python benchmarks/ledger.py                 writes it
python benchmarks/ledger.py --scripts DIR   replays each bug, writes its stand-alone script
                                            there, and runs that with opfuzz out of reach
"""

import argparse
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import opfuzz
from opfuzz import casefile
from opfuzz.catalogue import catalogue
from opfuzz.known_bugs import known_bugs
from opfuzz.render import describe_case, printable
from opfuzz.targets import built_in_targets

LEDGER = Path(__file__).parent.parent / "docs/findings.md"
WITHOUT_OPFUZZ = (
    "import runpy, sys; sys.modules['opfuzz'] = None; sys.argv.pop(0); "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)
INTRODUCTION = """# Real bugs that opfuzz has found

{count} causes: {by_runtime}. Each is counted once, under the runtime of its case file. They were
found on CPUs and triaged by models; the libraries' makers have not reviewed this list. "No report
found" means only that none was matched to it.

`python benchmarks/ledger.py` writes this page from the [known-bug files](known-bugs.md), and with
`--scripts DIR` writes and runs each bug's stand-alone script.
"""


def cell(text, most=170):
    """Text from a runtime, as inline code that stays inside its table cell."""
    plain = " ".join(printable(text).split()).replace("`", "'").replace("|", "\\|")
    return f"`{plain[:most].rstrip(chr(92))}{' ...' if len(plain) > most else ''}`"


def got_and_right(failure):
    first_line = failure.message.partition("\n")[0]
    if values := re.search(r"(\S+(?: \d+,?)*\]? = .*), (?:expected|but was) ([^±]*)", first_line):
        return cell(values[1]), cell(values[2])
    right = "an error" if failure.kind == "accepted-invalid" else "see the cause"
    right = {"crash": "no crash", "hang": "no hang", "raised": "a result"}.get(failure.kind, right)
    return cell(first_line, 110), right


def row(bug, stored):
    versions = ", ".join(" ".join(pair) for pair in stored.environment.get("versions", {}).items())
    shown = [*describe_case(stored.case), *catalogue()[stored.case.op].render(stored.case)]
    report = "no report found"
    if link := re.search(r"([\w.-]+/[\w.-]+)#(\d+)", bug.upstream):
        report = f"[{bug.upstream}](https://github.com/{link[1]}/issues/{link[2]})"
    ops = ", ".join(bug.op[:4]) + (", ..." if len(bug.op) > 4 else "")
    columns = [
        f"[{bug.id}](../src/opfuzz/known_bugs/{Path(bug.case).name}): "
        + bug.reason.replace("|", "\\|").replace("<", "&lt;").replace("*", "\\*"),
        ops,
        f"{', '.join(bug.target)} ({versions})",
        cell("; ".join(shown).replace(" contiguous", "")),
        *got_and_right(stored.failure),
        report,
    ]
    return f"| {' | '.join(columns)} |"


def ledger():
    rows, counts = {}, Counter()
    for bug in known_bugs():
        stored = casefile.load(Path(bug.case))
        runtime = built_in_targets()[stored.target].extra
        rows.setdefault(runtime, []).append(row(bug, stored))
        counts[runtime] += 1
    by_runtime = ", ".join(f"{count} in {runtime}" for runtime, count in counts.most_common())
    parts = [INTRODUCTION.format(count=counts.total(), by_runtime=by_runtime)]
    for runtime, _ in counts.most_common():
        head = "| cause | op | target and version | small input | got | right | upstream |"
        parts.append("\n".join([f"## {runtime}", "", head, "|---" * 7 + "|", *rows[runtime], ""]))
    return "\n".join(parts)


def confirm(folder, words):
    folder.mkdir(parents=True, exist_ok=True)
    outcomes = Counter()
    bugs = [bug for bug in known_bugs() if not bug.avoid and all(w in bug.id for w in words)]
    for bug, replayed in zip(bugs, opfuzz.replay(*(bug.case for bug in bugs)), strict=True):
        outcome, detail = f"replay {replayed.status}", ""
        if replayed.finding and replayed.finding.script:
            script = folder / f"{bug.id}.py"
            script.write_text(replayed.finding.script)
            command = [sys.executable, "-c", WITHOUT_OPFUZZ, script]
            done = subprocess.run(command, capture_output=True, text=True, timeout=600)
            outcome = "script fails" if done.returncode else "script passes"
            detail = done.stderr.strip().rpartition("\n")[2][:80] if done.returncode > 0 else ""
        outcomes[outcome] += 1
        print(f"{bug.id:44}{outcome:16}{printable(detail)}", flush=True)
    print(dict(outcomes))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--scripts", type=Path)
    parser.add_argument("words", nargs="*", help="only the bugs whose ids hold these")
    options = parser.parse_args()
    if options.scripts:
        confirm(options.scripts, options.words)
    else:
        LEDGER.write_text(ledger())
