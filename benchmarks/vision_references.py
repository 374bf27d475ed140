"""What the vision references cost for each drawn case, and how much they leave undecided.

python benchmarks/vision_references.py [STRUCTURES]
"""

import sys
import time

import numpy as np

from opfuzz.catalogue import catalogue
from opfuzz.references.expected import AnyOf
from opfuzz.strategies.draws import draw_many

OPS = "roi_align roi_pool ps_roi_align crop_and_resize nms grid_sample interpolate".split()  # noqa: SIM905


def main(structures=200):
    print(f"{'op':16} {'median ms':>10} {'mean ms':>8} {'most ms':>8} {'elements undecided':>19}")
    for op in (catalogue()[name] for name in OPS):
        rng, seconds, undecided = np.random.default_rng(0), [], [0.0]
        for recipe in draw_many(op.recipes("float32"), structures, seed=0):
            case, start = recipe.build(rng), time.thread_time()
            expected = op.evaluate(case)
            seconds.append(time.thread_time() - start)
            if not isinstance(expected, AnyOf) and expected[0].ball.size:
                undecided.append(np.isinf(expected[0].ball.rad).mean())
        ms = np.array(seconds[1:]) * 1000
        print(
            f"{op.name:16} {np.median(ms):10.2f} {ms.mean():8.2f} {ms.max():8.0f}"
            f" {np.mean(undecided):19.1%}"
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
