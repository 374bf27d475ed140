"""How many wrong kernels opfuzz flags, and how many right ones, beside plain Hypothesis.

python benchmarks/detection.py [--time 30] [--only TEXT]... [--tool opfuzz|hypothesis] [--json FILE]

The kernels are in benchmarks/kernels/; a file's name says whether they are wrong or right. Each
kernel gets a whole run, whose limit includes its imports. The times shown leave imports out, and
add up all jobs: to the first failure, and for opfuzz also to the confirmed and shrunk finding.
"""

import argparse
import contextlib
import json
import statistics
import tempfile
from pathlib import Path

import plain_hypothesis

import opfuzz
from opfuzz.campaign.runner import Observer
from opfuzz.registry import load_file

KERNELS = Path(__file__).resolve().parent / "kernels"


class StopAtFirstFinding(Observer):
    def __init__(self):
        self.what = ""

    def found(self, finding):
        if not self.what:
            self.what = f"{finding.failure.kind} ({finding.stored.property})"
            raise KeyboardInterrupt


def with_opfuzz(target, options):
    observer = StopAtFirstFinding()
    # An empty folder, so that no run starts from what an earlier one found.
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        settings = {"time": options.time, "seed": options.seed, "jobs": options.jobs}
        results = opfuzz.run(target.source, targets=[target.name], observer=observer, **settings)
    seconds = {"opfuzz": None, "shrunk": None}
    if observer.what:
        seconds["opfuzz"] = sum(cell.seconds for cell in results.cells.values())
        seconds["shrunk"] = sum(cell.spent for cell in results.cells.values())
    else:
        if results.interrupted:
            raise KeyboardInterrupt
        if results.exit_status:
            raise SystemExit(f"{target.name}: {results.errors or 'no case ran'}")
    return seconds, observer.what or f"{results.cases} cases passed"


def measure(target, options):
    seconds, what = with_opfuzz(target, options) if options.tool != "hypothesis" else ({}, "")
    if options.tool != "opfuzz" and plain_hypothesis.can_draw(target):
        seconds |= plain_hypothesis.first_failures(target, options.time, options.seed)
    wrong = Path(target.source).name.startswith("wrong")
    return {"kernel": target.name, "wrong": wrong, "seconds": seconds, "opfuzz": what}


def summary(rows):
    for tool in dict.fromkeys(tool for row in rows for tool in row["seconds"]):
        tried = [row for row in rows if tool in row["seconds"]]
        wrong, right = (
            [r["seconds"][tool] for r in tried if r["wrong"] == w] for w in (True, False)
        )
        found = [seconds for seconds in wrong if seconds is not None]
        median = f" (median {statistics.median(found):.2f} s)" if found else ""
        alarms = sum(seconds is not None for seconds in right)
        flagged = f"{len(found)} of {len(wrong)} wrong{median}, {alarms} of {len(right)} right"
        yield f"{tool:8} flags {flagged}"


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--time", type=float, default=30, help="seconds for each kernel and tool")
    parser.add_argument("--only", action="append", help="a part of a kernel's or a file's name")
    parser.add_argument("--tool", choices=["opfuzz", "hypothesis"], help="default: both")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, help="default: opfuzz's own")
    parser.add_argument("--json", type=Path)
    options = parser.parse_args()
    files = [*sorted(KERNELS.glob("wrong_*.py")), *sorted(KERNELS.glob("right_*.py"))]
    targets = [
        target
        for file in files
        for target in load_file(str(file))
        if any(text in f"{file.stem} {target.name}" for text in options.only or [""])
    ]
    if not targets:
        parser.error("--only matches no kernel")
    rows = []
    for target in targets:
        rows.append(row := measure(target, options))
        times = "  ".join(
            f"{tool} {'-' if s is None else f'{s:.1f} s':>6}" for tool, s in row["seconds"].items()
        )
        label = "wrong" if row["wrong"] else "right"
        print(f"{label} {target.name:48} {times}  {row['opfuzz']}", flush=True)
        if options.json:
            options.json.write_text(json.dumps(rows, indent=1) + "\n")
    print("", *summary(rows), sep="\n")


if __name__ == "__main__":
    main()
