"""Cases per CPU-second beside a hand-written Hypothesis test, and start-up times.

    python benchmarks/throughput.py [--cases 2000]

Both draw float32 calls from the op's strategy. The baseline fills them with a seeded randn, and
compares with float64 by assert_close, all in one process. opfuzz's time is that of the search and
of its worker. The limit is the kernel alone on the baseline's inputs.
"""

import argparse
import contextlib
import os
import subprocess
import sys
import tempfile
import time

os.environ["OPENBLAS_NUM_THREADS"] = "1"

import hypothesis
import numpy as np
import psutil
import torch
from hypothesis import strategies as st

from opfuzz.catalogue import catalogue
from opfuzz.search.explore import run_slice
from opfuzz.search.slice import Cell, Slice
from opfuzz.settings import Settings
from opfuzz.targets.torch import TORCH


def baseline(op, count):
    kernel, kernel_seconds, cases = TORCH.bindings[op].function, 0.0, 0

    @hypothesis.seed(0)
    @hypothesis.settings(
        max_examples=count,
        deadline=None,
        database=None,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(catalogue()[op].recipes("float32"), st.integers(0, 2**31))
    def test(recipe, seed):
        nonlocal kernel_seconds, cases
        generator = torch.Generator().manual_seed(seed)
        tensors = [torch.randn(i.shape, generator=generator) for i in recipe.inputs.values()]
        if op == "roi_align":  # random numbers are no boxes
            tensors[1] = torch.from_numpy(recipe.build(np.random.default_rng(seed)).tensors["rois"])
        started = time.process_time()
        # Only its speed matters here; its false alarms and torchvision's inverted boxes do not.
        with contextlib.suppress(AssertionError, ValueError):
            got = kernel(*tensors, **recipe.attrs)
            kernel_seconds += time.process_time() - started
            expected = kernel(*(t.double() for t in tensors), **recipe.attrs)
            torch.testing.assert_close(got, expected.float())
        cases += 1

    started = time.process_time()
    test()
    return cases / (time.process_time() - started), cases / kernel_seconds


def workers_seconds():
    children = psutil.Process().children(recursive=True)
    return sum(sum(child.cpu_times()[:4]) for child in children)


def with_opfuzz(op, count):
    with tempfile.TemporaryDirectory() as root:
        settings = Settings(root=root, regressions=root, dtypes=["float32"])
        work = {"cell": Cell(op, "torch", "parity"), "settings": settings}
        run_slice(Slice(**work, seed=1, examples=5))
        own, workers = time.process_time(), workers_seconds()
        cases = run_slice(Slice(**work, seed=0, examples=count)).cases
        own, workers = time.process_time() - own, workers_seconds() - workers
    return cases / (own + workers), workers / (own + workers)


def least_seconds(*arguments):
    with tempfile.TemporaryDirectory() as folder:
        times = []
        for _ in range(3):
            started = time.perf_counter()
            subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True)
            times.append(time.perf_counter() - started)
    return min(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=2000)
    count = parser.parse_args().cases
    torch.set_num_threads(1)
    for op in ("softmax", "matmul", "roi_align"):
        baseline(op, 5)
        (theirs, limit), (ours, in_worker) = baseline(op, count // 2), with_opfuzz(op, count)
        print(
            f"{op:10} opfuzz {ours:5.0f}/s, baseline {theirs:5.0f}/s: {ours / theirs:.2f} times; "
            f"limit {limit:.0f}/s; {in_worker:.0%} of opfuzz's time is in the worker"
        )
    print(f"opfuzz --help: {least_seconds('-m', 'opfuzz', '--help'):.2f} s")
    one_case = ["--target=torch", "--op=softmax", "--property=parity", "--examples=1", "--jobs=1"]
    run = least_seconds("-m", "opfuzz", "run", *one_case)
    bare = least_seconds("-c", "import os, torch; os._exit(0)")
    print(f"a whole run of one case: {run - bare:.2f} s more than importing torch ({bare:.2f} s)")
    plugin = least_seconds("-m", "pytest") - least_seconds("-m", "pytest", "-pno:opfuzz")
    print(f"the plugin, unused: {plugin * 1000:+.0f} ms")


if __name__ == "__main__":
    main()
