"""How soon a search from nothing finds real bugs.

    python benchmarks/upstream.py [--seed N] [--time 2m] [WORD...]

Each op and target gets a run with --no-known and all its default properties. A bug is found when a
shrunk finding meets the predicate of that known bug. An op gets 2 minutes; graphs get 5, or 20 on
torch-compile.
"""

import argparse
import os
import tempfile
from contextlib import chdir

import opfuzz
from opfuzz.campaign.runner import Observer
from opfuzz.known_bugs import known_bugs
from opfuzz.worker.environment import cpu_features

BUGS = {
    ("roi_align", "torch"): ["torch-roi-batch-index", "torch-roi-non-finite-box"],
    ("gelu", "torch"): ["torch-gelu-inf"],
    ("floor_divide", "torch"): ["torch-floor-divide-half"],
    ("attention", "torch"): ["torch-attention-nan-lost"],
    ("max", "tf-xla"): ["tf-xla-max-nan"],
    ("max", "onnxruntime"): ["onnxruntime-max-nan"],
    ("conv2d", "torch"): ["torch-conv-channels-last-one-column"],
    ("group_norm", "torch"): ["torch-group-norm-channels-last"],
    ("grid_sample", "torch"): ["torch-grid-sample-half-index"],
    ("avg_pool2d", "torch-compile"): ["torch-compile-avg-pool-overhang-gradient"],
    ("floor_divide", "torch-compile"): ["torch-compile-floor-divide"],
    ("int8_matmul", "torch"): ["torch-int8pack-tail"],
    ("int4_matmul", "torch"): ["torch-int4pack-scales-unchecked"],
    ("scaled_matmul", "torch-compile"): ["torch-compile-scaled-mm-row-major"],
    ("cumsum", "tf"): ["tf-cumsum-half-accumulator"],
    ("log_softmax", "jax"): ["jax-log-softmax-float16-gradient"],
    ("softplus", "litert"): ["tflite-softplus-overflows"],
    ("conv_transpose2d", "onnxruntime"): ["onnxruntime-conv-transpose-output-padding"],
    ("max", "jax"): ["jax-max-float16-ties"],
    ("gelu", "jax"): ["jax-gelu-tanh-float16-gradient"],
    ("gather", "jax-jit"): ["xla-constant-unsigned-index"],
    ("graph", "onnxruntime"): [
        "onnxruntime-norm-fusion-ignores-keepdims",
        "onnxruntime-relu-clip-fusion-dtypes",
    ],
    ("graph", "jax-jit"): ["xla-merges-dynamic-slices", "xla-ynnpack-high-rank-crash"],
    ("graph", "litert"): ["converter-bias-widens-product"],
    ("graph", "torch-compile"): [
        "inductor-write-reads-itself",
        "inductor-noop-returns-input",
        "inductor-attention-ignores-softmax-axis",
        "inductor-cache-keeps-stale-scalar",
        "inductor-folds-index-in-32-bits",
    ],
}


def time_for(op, target):
    return "2m" if op != "graph" else "20m" if target == "torch-compile" else "5m"


class Hunter(Observer):
    def __init__(self, names, stops):
        self.wanted = [bug for bug in known_bugs() if bug.id in names]
        assert len(self.wanted) == len(names), names
        self.seconds, self.stops = {}, stops

    def progress(self, results):
        for finding in results.findings:
            for bug in self.wanted:
                if finding.stored.case.op in bug.op and bug.explains(
                    finding.stored.case, finding.failure
                ):
                    self.seconds.setdefault(bug.id, results.seconds)
        if self.stops and len(self.seconds) == len(self.wanted):
            raise KeyboardInterrupt  # ends the run as Ctrl-C does


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the rows with this op, target and bug")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--time")
    parser.add_argument("--keep", help="a folder for the findings; runs then use all their time")
    options = parser.parse_args()
    found = tried = 0
    for (op, target), names in BUGS.items():
        if not {op, target, *names} >= set(options.words):
            continue
        hunter = Hunter(names, stops=not options.keep)
        if absent := [bug for bug in hunter.wanted if not bug.shows_on(cpu_features())]:
            print(f"{op:18}{target:15}{absent[0].id:48}needs {absent[0].needs}")
            continue
        out = os.path.abspath(f"{options.keep}/{op}-{target}") if options.keep else "out"
        limits = {"time": options.time or time_for(op, target), "seed": options.seed}
        # A run begins with the failures of earlier ones in its folder.
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            opfuzz.run(ops=op, targets=target, out=out, observer=hunter, no_known=True, **limits)
        for name in names:
            outcome = f"{hunter.seconds[name]:.0f} s" if name in hunter.seconds else "not found"
            print(f"{op:18}{target:15}{name:48}{outcome}", flush=True)
        found, tried = found + len(hunter.seconds), tried + len(names)
    print(f"found {found} of {tried}")


if __name__ == "__main__":
    main()
