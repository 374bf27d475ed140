"""The ledger of real bugs, docs/findings.md, from the known-bug files.

python benchmarks/ledger.py                 writes it
python benchmarks/ledger.py --scripts DIR   writes each bug's stand-alone script there, runs it with
                                            opfuzz out of reach, and exits with 1 unless all show
"""

import argparse
import re
from collections import Counter
from pathlib import Path

from opfuzz import casefile
from opfuzz.catalogue import catalogue
from opfuzz.known_bugs import known_bugs
from opfuzz.registry import find_target
from opfuzz.render import describe_case, printable
from opfuzz.settings import load_settings

LEDGER = Path(__file__).parent.parent / "docs/findings.md"
INTRODUCTION = """# Real bugs that opfuzz has found

{count} causes: {by_runtime}. Each is counted once, under the runtime of its case file. They were
found on CPUs and an NVIDIA GPU, and triaged by models; the libraries' makers have not reviewed this
list. "No report found" means only that none was matched to it.

`python benchmarks/ledger.py` writes this page from the [known-bug files](known-bugs.md), and with
`--scripts DIR` [confirms](known-bugs.md#confirming-the-shipped-bugs) bugs without opfuzz.
[A few](benchmarks.md#confirmed-without-opfuzz) have not been confirmed that way.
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
        + bug.reason.replace("|", "\\|").replace("<", "&lt;").replace("*", "\\*")
        + (f" Fixed in {bug.fixed_in}." if bug.fixed_in else "")
        + (f" Counted with {bug.same_as}." if bug.same_as else ""),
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
        runtime = find_target(stored.target).extra
        rows.setdefault(runtime, []).append(row(bug, stored))
        counts[runtime] += not bug.same_as
    by_runtime = ", ".join(f"{count} in {runtime}" for runtime, count in counts.most_common())
    parts = [INTRODUCTION.format(count=counts.total(), by_runtime=by_runtime)]
    for runtime, _ in counts.most_common():
        head = "| cause | op | target and version | small input | got | right | upstream |"
        parts.append("\n".join([f"## {runtime}", "", head, "|---" * 7 + "|", *rows[runtime], ""]))
    return "\n".join(parts)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--scripts", type=Path, metavar="DIR")
    parser.add_argument("--python", action="append", default=[], metavar="TARGET=PATH")
    parser.add_argument("words", nargs="*", help="only the bugs whose ids hold these")
    options = parser.parse_args()
    if not options.scripts:
        LEDGER.write_text(ledger())
        return
    from bug_scripts import confirm_all

    bugs = [bug for bug in known_bugs() if all(word in bug.id for word in options.words)]
    if not bugs:
        parser.error("no bug's id holds those words")
    if not all("=" in pair for pair in options.python):
        parser.error("--python takes TARGET=PATH")
    settings = load_settings(python=dict(pair.split("=", 1) for pair in options.python))
    if not confirm_all(bugs, options.scripts, settings):
        raise SystemExit(1)


if __name__ == "__main__":
    main()
