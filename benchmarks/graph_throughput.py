"""Graphs per CPU-second, each beside its baseline.

python benchmarks/graph_throughput.py packs               Inductor: packed, and one at a time
python benchmarks/graph_throughput.py nnsmith CHECKOUT    ONNX Runtime: opfuzz, and NNSmith

CHECKOUT is a clone of ise-uiuc/nnsmith, whose requirements must be importable.
"""

import argparse
import os
import re
import resource
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from random import Random

import psutil

import opfuzz
from opfuzz.core.settings import Settings
from opfuzz.properties.graph.explorer import Explorer, cases_of
from opfuzz.properties.graph.judging import attempt
from opfuzz.properties.graph.packs import Pack
from opfuzz.properties.graph.runs import Mode, Runs
from opfuzz.properties.graph.tallies import GRAPHS
from opfuzz.references.graph.nodes import DYNAMIC, LATER_CALLS
from opfuzz.search.slice import Cell
from opfuzz.search.trial import Trial
from opfuzz.worker.pool import shared_pool

# NNSmith needs the exporter that PyTorch no longer takes by default.
NNSMITH = """
import functools, torch
torch.onnx.export = functools.partial(torch.onnx.export, dynamo=False)
from nnsmith.cli.fuzz import main
main()
"""


def cpu_seconds():
    """Of this process, its living descendants and all that they have waited for."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(sum(member.cpu_times()[:4]) for member in family)


def packs(options):
    pool, rng, explorer = shared_pool(), Random(options.seed), Explorer()
    pool.begin(Settings())
    runs = Runs(Trial.of(Cell("graph", "torch-compile", "parity"), pool).bench, Mode())
    graphs = []
    while len(graphs) < runs.dialect.pack + 1:
        sketch = explorer.draw(runs, rng, "float32", learns=False)
        if not (LATER_CALLS.of(sketch.case) or DYNAMIC.of(sketch.case)):
            graphs.append(cases_of(runs, sketch, rng, count=5, threads=1, views=False))
    warm_up, *graphs = graphs
    rates = {}
    for name in ("packed", "one at a time"):
        runs.bench.worker.stop()  # its caches go with it
        attempt(runs, warm_up[0])
        before, pack = cpu_seconds(), Pack(runs, graphs if name == "packed" else [])
        for case in (case for cases in graphs for case in cases):
            pack.take(case) or attempt(runs, case)
        rates[name] = len(graphs) / (cpu_seconds() - before)
        print(f"{name:15}{rates[name]:.2f} graphs per CPU-second")
    print(f"ratio {rates['packed'] / rates['one at a time']:.2f}")


def finished_children_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def nnsmith(options):
    with tempfile.TemporaryDirectory() as folder:
        words = ["model.type=onnx", "backend.type=onnxruntime", f"fuzz.root={folder}/reports"]
        words += [f"fuzz.time={options.time}", f"fuzz.seed={options.seed + 1}"]
        path = os.pathsep.join([str(options.checkout.absolute()), os.environ.get("PYTHONPATH", "")])
        done = subprocess.run(
            [sys.executable, "-c", NNSMITH, *words, f"hydra.run.dir={folder}"],
            env=os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"},
            cwd=folder,
            capture_output=True,
            text=True,
        )
        if not (total := re.search(r"Total (\d+) testcases", done.stdout + done.stderr)):
            raise SystemExit(f"NNSmith did not finish:\n{done.stderr[-3000:]}")
        print(f"NNSmith: {int(total[1]) / finished_children_seconds():.1f} graphs per CPU-second")
        logs = (path.read_text() for path in Path(folder).glob("reports/*/err.log"))
        for words, count in Counter(map(gist_of, logs)).most_common():
            print(f"  {count} reports: {words}")
        before = finished_children_seconds()
        limits = {"time": options.time, "seed": options.seed, "jobs": 1, "no_known": True}
        run = opfuzz.run(ops="graph", targets="onnxruntime", out=f"{folder}/out", **limits)
    graphs = sum(cell.counts[GRAPHS] for cell in run.cells.values())
    print(f"opfuzz: {graphs / (finished_children_seconds() - before):.1f} graphs per CPU-second")
    for finding in run.findings:
        facts = finding.failure.facts
        ops = ", ".join(facts.get("ops", [finding.stored.case.op]))
        print(
            f"  {finding.failure.kind} of {ops}: {facts.get('details', {}).get('blame', 'alone')}"
        )


def gist_of(log):
    lines = [line for line in log.splitlines() if re.search(r"Error|FAIL|Mismatch", line)]
    return re.sub(r"\d+(\.\d+)?", "N", " ".join(lines[-1:] or log.splitlines()[-1:]))[-170:]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("what", choices=["packs", "nnsmith"])
    parser.add_argument("checkout", nargs="?", type=Path)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--time", type=int, default=300, help="seconds for each of the two fuzzers")
    options = parser.parse_args()
    if options.what == "nnsmith" and not options.checkout:
        parser.error("nnsmith needs its CHECKOUT")
    {"packs": packs, "nnsmith": nnsmith}[options.what](options)


if __name__ == "__main__":
    main()
