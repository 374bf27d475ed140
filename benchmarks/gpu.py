"""Everything that needs an NVIDIA GPU, side by side.

python benchmarks/gpu.py OUT [--time SECONDS] [--seed N] [STEP ...]

Each step leaves its log in OUT, and each search a folder of findings. It takes about 16 cores.
"""

import argparse
import importlib.util
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).parent.parent
SEARCH = "-m opfuzz run --time {time} --seed {seed} --out {out} --json {out}.json -v"


@dataclass
class Step:
    arguments: str
    """For Python."""
    needs: tuple[str, ...] = ("torch",)
    variables: dict[str, str] = field(default_factory=dict)


def each(flag, names):
    return " ".join(f"--{flag} {name}" for name in names.split())


PRODUCTS = each("op", "matmul conv2d attention")
LANGUAGE_MODELS = each(
    "op",
    """silu_and_mul gelu_and_mul add_rms_norm rope grouped_attention varlen_attention
    paged_attention append_kv merge_attention quantize mx_quantize scaled_matmul int4_matmul
    int8_matmul grouped_matmul moe_route fused_moe linear_cross_entropy kl_div top_k_top_p
    causal_conv1d selective_scan gated_delta_rule""",
)
TF32 = {"TORCH_ALLOW_TF32_CUBLAS_OVERRIDE": "1"}  # as NVIDIA's containers set it
STEPS = {
    "tests": Step("-m pytest -q -n 3 tests/targets/test_gpu.py", ("torch", "triton", "xdist")),
    "scripts": Step("benchmarks/ledger.py --scripts {out} cuda gpu"),
    "liger": Step(f"{SEARCH} --jobs 6 benchmarks/liger.py", ("liger_kernel",)),
    "tf32": Step(f"{SEARCH} --jobs 2 --target torch:cuda {PRODUCTS}", variables=TF32),
    "long-products": Step(f"{SEARCH} --jobs 1 benchmarks/long_products.py", variables=TF32),
    "lm-torch": Step(f"{SEARCH} --jobs 3 --target torch:cuda {LANGUAGE_MODELS}"),
    "lm-compile": Step(f"{SEARCH} --jobs 4 --target torch-compile:cuda {LANGUAGE_MODELS}"),
    "lm-jax": Step(f"{SEARCH} --jobs 3 --target jax-jit:gpu {LANGUAGE_MODELS}", ("jax",)),
    "graph-torch": Step(f"{SEARCH} --jobs 4 --target torch-compile:cuda --op graph"),
    "graph-jax": Step(f"{SEARCH} --jobs 2 --target jax-jit:gpu --op graph", ("jax",)),
    "production-size": Step("benchmarks/production_size.py --device cuda"),
    "warp": Step(f"{SEARCH} --jobs 1 --target warp:cuda", ("warp",)),
    "warp-loaders": Step(f"{SEARCH} --jobs 2 --target warp:cuda --property process", ("warp",)),
}


def start(name, options):
    step, out = STEPS[name], options.out.absolute() / name
    words = [word.format(**vars(options) | {"out": out}) for word in step.arguments.split()]
    with open(f"{out}.log", "w") as log:
        return subprocess.Popen(
            [sys.executable, "-u", *words],
            cwd=ROOT,
            env=os.environ | step.variables,
            stdout=log,
            stderr=subprocess.STDOUT,
        )


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("out", type=Path)
    parser.add_argument("steps", nargs="*", help=f"default: {' '.join(STEPS)}")
    parser.add_argument("--time", type=int, default=240, help="seconds for each search")
    parser.add_argument("--seed", type=int, default=int(time.time()))
    options = parser.parse_intermixed_args()
    for name in set(options.steps) - set(STEPS):
        parser.error(f"there is no step {name}")
    options.out.mkdir(parents=True, exist_ok=True)
    running = {}
    for name in options.steps or STEPS:
        if missing := [m for m in STEPS[name].needs if not importlib.util.find_spec(m)]:
            print(f"{name}: not run, since {missing[0]} is not installed")
        else:
            running[name] = start(name, options)
    for name, process in running.items():
        print(f"{name}: exit {process.wait()}", flush=True)
    raise SystemExit(any(process.returncode for process in running.values()))


if __name__ == "__main__":
    main()
