"""How soon a default run on a bare install has given every op a parity case.

    python benchmarks/breadth.py [--jobs N] [--seed N]

It names the two targets that a bare install has, and stops once the last op has had its case.
"""

import argparse
import tempfile

from stopwatch import children_seconds

import opfuzz
from opfuzz.campaign.runner import Observer


class Breadth(Observer):
    def progress(self, results):
        chosen = [c for c in results.cells.values() if c.status != "unsupported"]
        cells = [c for c in chosen if c.cell.property == "parity"]
        self.ops, self.reached = {c.cell.op for c in cells}, {c.cell.op for c in cells if c.cases}
        self.seconds, self.cpu = results.seconds, children_seconds()
        if self.reached == self.ops:
            raise KeyboardInterrupt


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int)
    parser.add_argument("--seed", type=int, default=0)
    seen = Breadth()
    with tempfile.TemporaryDirectory() as out:
        opfuzz.run(targets=["jax", "jax-jit"], out=out, observer=seen, **vars(parser.parse_args()))
    print(
        f"{len(seen.reached)} of {len(seen.ops)} ops after {seen.seconds:.0f} s, and "
        f"{seen.cpu:.0f} s of CPU; the aim is all within the run's minute"
    )
    print(*sorted(seen.ops - seen.reached))


if __name__ == "__main__":
    main()
