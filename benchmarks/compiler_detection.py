"""Whether wrong compilers are flagged, how soon and how small, and that right ones are not.

    python benchmarks/compiler_detection.py [--seed N] [--time 90s] [--jobs N] [WORD...]

Each gets `opfuzz run FILE --target NAME --op graph`. A wrong one's run ends at its first finding.
"""

import argparse
import contextlib
import tempfile
from pathlib import Path

import opfuzz
from opfuzz.registry import load_file

MOST_NODES = 5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the compilers whose names hold one of these")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--time", default="90s")
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    missed = 0
    for path in sorted((Path(__file__).absolute().parent / "compilers").glob("*.py")):
        for name in (target.name for target in load_file(str(path))):
            if not any(word in name for word in options.words or [""]):
                continue
            # In a new folder, where no earlier failure is cached.
            with tempfile.TemporaryDirectory() as out, contextlib.chdir(out):
                limits = {"time": options.time, "seed": options.seed, "jobs": options.jobs}
                run = opfuzz.run(
                    path, targets=name, ops="graph", out=out, exit_first=True, **limits
                )
            found = [f.failure.facts.get("ops", [f.stored.case.op]) for f in run.new_findings]
            is_met = bool(found) == name.startswith("wrong") and not run.errors
            missed += not (is_met and all(len(ops) <= MOST_NODES for ops in found))
            outcome = f"flagged: {', '.join(found[0])}" if found else "not flagged"
            print(f"{name:36}{run.seconds:4.0f} s{run.cases:7,} cases  {outcome}", flush=True)
            if not is_met:
                print(*run.errors, *(finding.text for finding in run.new_findings), sep="\n")
    raise SystemExit(bool(missed))


if __name__ == "__main__":
    main()
