"""What a case of production size costs, beside a hand-written test, and a bug that needs one.

python benchmarks/production_size.py [--device cuda] [--cases N]

The tensors are 4,096 by 8,192 on a GPU, and 1,024 by 4,096 on the CPU. The hand-written test draws
them on the device, and calls assert_close on the kernel and on the same reference in float64.
"""

import argparse
import contextlib
import tempfile
import time
from pathlib import Path

import torch

import opfuzz
from kernels import production
from opfuzz.campaign.runner import Observer

FILE = Path(production.__file__)


class StopAtFirstFinding(Observer):
    def found(self, finding):
        raise KeyboardInterrupt


def by_hand(name, shape, options):
    """Cases a second."""
    (kernel, op), starts = production.RIGHT[name], []
    for _ in range(options.cases + 1):
        starts.append(time.monotonic())
        sides = (shape, shape[1:])[: len(op["shapes"])]
        tensors = [torch.randn(each, device=options.device) for each in sides]
        truth = op["reference"](*(tensor.double() for tensor in tensors))
        torch.testing.assert_close(kernel(*tensors), truth.float())
    return options.cases / (time.monotonic() - starts[1])  # the first call warms up


def run(kernel, options, **settings):
    target = kernel if options.device == "cpu" else f"{kernel}:{options.device}"
    results = opfuzz.run(FILE, targets=[target], seed=0, jobs=1, **settings)
    if results.errors:
        raise SystemExit("\n".join(results.errors))
    return results


def rates(size, options):
    for name in production.RIGHT:
        print(
            f"{name} by hand: {by_hand(name, production.SIZES[size], options):.1f} cases a second"
        )
        for claim in ("parity", "gradient"):
            results = run(f"{name}_{size}", options, properties=[claim], examples=options.cases)
            (cell,) = results.cells.values()
            quick = cell.counts["size:judged on the device"]
            print(
                f"{name} under {claim}: {cell.cases / cell.seconds:.1f} cases a second "
                f"({cell.cases} cases, {quick} comparisons on the device, "
                f"{len(results.new_findings)} findings)",
                *(finding.text for finding in results.new_findings),
                flush=True,
            )


def detection(size, options):
    results = run(f"capped_{size}", options, time=180, observer=StopAtFirstFinding())
    if not results.new_findings:
        raise SystemExit("the kernel that is wrong only at that size was not found")
    finding = results.new_findings[0]
    print(f"\nFound and shrunk in {finding.found_at:.0f} s, among {results.cases} cases.")
    print(f"Its case file takes {Path(finding.path).stat().st_size / 1e6:.2f} MB.\n{finding.text}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--cases", type=int, help="for each rate; default: 200 on a GPU, else 6")
    options = parser.parse_args()
    size, cases = ("reduced", 6) if options.device == "cpu" else ("full", 200)
    options.cases = options.cases or cases
    torch.set_num_threads(1)  # as in most of opfuzz's cases
    print("{:,} by {:,} on".format(*production.SIZES[size]), options.device)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        rates(size, options)
        detection(size, options)


if __name__ == "__main__":
    main()
