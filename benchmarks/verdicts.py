"""What a kernel's author waits for: whole commands on one core, beside a hand-written test.

    python benchmarks/verdicts.py [--cases 10000] [--rounds 3] [NAME...]

first-failure: `opfuzz run -x` and `pytest -x` on a softmax that forgets its second block.
catalogue, reference: `opfuzz run --property parity` on a right torch softmax, declared by the op's
name or with `reference=`, and pytest on as many cases.

The hand-written test draws a call with Hypothesis, fills it with a seeded randn, and compares with
float64 by assert_close. In the last two, it then runs the shapes that opfuzz ran. The sides take
turns, each round with another seed. Times include start-up. CPU seconds are those of every process;
they equal the wall clock on a core that nothing else uses.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

WRONG = """
def my_softmax(x, *, axis):
    e = (x - x.amax(axis, keepdim=True)).exp()
    return e / e.narrow(axis, 0, min(x.shape[axis], 128)).sum(axis, keepdim=True)
"""
RIGHT = """
def my_softmax(x, *, axis=-1):
    return torch.softmax(x, axis)
"""
PLAIN = """
def softmax(x):
    e = (x - x.amax(-1, keepdim=True)).exp()
    return e / e.sum(-1, keepdim=True)
"""
DECLARED = {
    "first-failure": ('@opfuzz.kernel("softmax", empty=False, finite=True)', WRONG),
    "catalogue": ('@opfuzz.kernel("softmax")', RIGHT),
    "reference": (PLAIN + '@opfuzz.kernel(reference=softmax, shapes={"x": "rows cols"})', RIGHT),
}
AIMS = {"first-failure": "at most 1.3", "catalogue": "at least 2", "reference": "at least 1"}
BY_HAND = """
import json, torch
from hypothesis import HealthCheck as Checks, given, seed, settings, strategies as st
from hypothesis.extra.numpy import array_shapes
{kernel}{plain}
torch.set_num_threads(1)
CALLS = iter(json.load(open("calls.json")))

@seed({seed})
@settings(max_examples={cases}, deadline=None, database=None, suppress_health_check=list(Checks))
@given(array_shapes(max_dims=2, max_side=300), st.sampled_from([0, -1]), st.integers(0, 2**31))
def test_softmax(shape, axis, number):
    shape, axis = next(CALLS, (shape, axis))
    x = torch.randn(shape, generator=torch.Generator().manual_seed(number))
    torch.testing.assert_close(my_softmax(x, axis=axis), {reference}.float())
"""
# Under opfuzz the kernel also writes down its calls, for the hand-written test to repeat.
NOTING = """
def my_softmax(x, *, axis=-1):
    CALLS.write(f"[{list(x.shape)}, {axis}]\\n".encode())
    return torch.softmax(x, axis)

CALLS = open("calls.txt", "ab", buffering=0)
"""


def timed(folder, status, *arguments):
    """Wall and CPU seconds of a module's command. Each process waits for its children."""

    def clocks():
        return time.monotonic(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    # Other plugins that happen to be installed are no part of the hand-written test.
    variables = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command, before = [sys.executable, "-m", *arguments], clocks()
    done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr
    return [after - start for start, after in zip(before, clocks(), strict=True)]


def one_round(name, cases, seed, folder):
    declaration, kernel = DECLARED[name]
    fails, calls = name == "first-failure", []
    source = f"import opfuzz, torch\n{declaration}{kernel if fails else NOTING}"
    Path(folder, "kernel.py").write_text(source)
    flags = ["-x"] if fails else ["--property=parity", f"--examples={cases}"]
    ours = timed(folder, fails, "opfuzz", "run", "kernel.py", f"--seed={seed}", *flags)
    if not fails:
        calls = list(map(json.loads, Path(folder, "calls.txt").read_text().splitlines()))[:cases]
        assert len(calls) == cases
    Path(folder, "calls.json").write_text(json.dumps(calls))
    reference = "softmax(x.double())" if name == "reference" else "torch.softmax(x.double(), axis)"
    test = BY_HAND.format(kernel=kernel, plain=PLAIN, reference=reference, seed=seed, cases=cases)
    Path(folder, "test_it.py").write_text(test)
    return *ours, *timed(folder, fails, "pytest", "-x", "-q", "test_it.py")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(DECLARED))
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    for name in options.names:
        rounds = []
        for seed in range(options.rounds):
            with tempfile.TemporaryDirectory() as folder:
                rounds.append(one_round(name, options.cases, seed, folder))
        wall, cpu, hand_wall, hand_cpu = map(statistics.median, zip(*rounds, strict=True))
        what, power = ("the time", -1) if name == "first-failure" else ("the cases a second", 1)
        print(
            f"{name}: opfuzz {wall:.1f} s ({cpu:.1f} of CPU), by hand {hand_wall:.1f} s "
            f"({hand_cpu:.1f} of CPU): {(hand_wall / wall) ** power:.2f} times {what} "
            f"({(hand_cpu / cpu) ** power:.2f} by CPU); the aim is {AIMS[name]}",
            flush=True,
        )


if __name__ == "__main__":
    main()
