"""Two jobs against one, and how long a browser takes to open a report of 1,000 findings.

python benchmarks/scaling.py [--time 30s] [--rounds 4] [TARGET_OR_FILE...]
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import opfuzz
from opfuzz.report.page import render_page

EXAMPLE = Path(__file__).parent.parent / "examples/blocked_softmax.py"
SPIN = """
import time
end, turns = time.monotonic() + 4, 0
while time.monotonic() < end:
    turns += 1
print(turns)
"""
TIMER = """<script nonce="page">
onload = () => { document.body.offsetHeight; document.title = `took ${performance.now()}`; };
</script></body>"""


def spins(count):
    """How far plain Python loops get, side by side: the limit that the machine sets."""
    loops = [
        subprocess.Popen([sys.executable, "-c", SPIN], stdout=subprocess.PIPE) for _ in range(count)
    ]
    return sum(int(loop.communicate()[0]) for loop in loops)


def jobs(folder, target, seconds, rounds):
    files = [target] if target.endswith(".py") else []
    cells = {} if files else {"targets": target, "ops": ["softmax", "layer_norm", "add", "sum"]}

    def cases(count):
        options = {"jobs": count, "time": seconds, "seed": 0, "out": folder, **cells}
        if not (ran := opfuzz.run(*files, properties="parity", **options).cases):
            sys.exit(f"{target} ran no case in {seconds}: give it a longer --time")
        return ran

    def confined():
        # A lone job's worker runs ahead on the spare core, which a second job takes away.
        cores = os.sched_getaffinity(0)
        os.sched_setaffinity(0, {min(cores)})
        try:
            return cases(1)
        finally:
            os.sched_setaffinity(0, cores)

    # In turns, since a shared machine's speed drifts.
    turns = [(cases(1), cases(2), confined(), spins(1), spins(2)) for _ in range(rounds)]
    one, two, alone, one_loop, two_loops = map(sum, zip(*turns, strict=True))
    each = ", ".join(f"{turn[1] / turn[0]:.2f}" for turn in turns)
    print(f"{target}:")
    print(f"  one job {one:,} cases, two jobs {two:,}: {two / one:.2f} times (by round: {each})")
    print(f"  one job on one core {alone:,} cases: {two / alone:.2f} times")
    print(f"  two plain loops against one: {two_loops / one_loop:.2f} times")


def report(folder):
    results = opfuzz.run(EXAMPLE, properties="parity", examples=300, seed=0, out=folder)
    (finding,) = results.findings
    copies = (replace(finding, stored=replace(finding.stored, id=f"{n:08x}")) for n in range(1000))
    results.by_id = {copy.id: copy for copy in copies}
    page = Path(folder, "report.html")
    page.write_text(render_page(results, "", "finished").replace("</body>", TIMER))
    quiet = ("gpu", "quic", "background-networking", "component-update", "sync")
    command = [shutil.which("chromium"), "--headless", "--no-first-run", "--dump-dom"]
    command += [f"--disable-{name}" for name in quiet] + ["--no-sandbox"] * (os.geteuid() == 0)
    command += [f"--user-data-dir={folder}/profile", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    seconds = float(re.search(r"<title>took ([\d.]+)", dom)[1]) / 1000
    print(f"1,000 findings, {page.stat().st_size / 2**20:.1f} MB: laid out after {seconds:.2f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--time", default="30s")
    parser.add_argument("--rounds", type=int, default=4)
    parser.add_argument("targets", nargs="*", default=["torch", "jax"])
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for target in options.targets:
            jobs(scratch, target, options.time, options.rounds)
        if shutil.which("chromium"):
            report(scratch)
