"""KernelBench's problems of levels 1 and 2, with right solutions and with five generic slips.

python benchmarks/kernelbench.py CHECKOUT OUT [--every N] [--only SLIP] [flags of opfuzz run]

CHECKOUT is a clone of github.com/ScalingIntelligence/KernelBench. Each solution is the problem's
own Model, with the slip around its forward pass.
"""

import argparse
import json
import statistics
import sys
import time
from pathlib import Path

import psutil
import torch

from opfuzz.kernels.problems.building import Built, seeded
from opfuzz.kernels.problems.sizes import Scale
from opfuzz.worker.watchdog import MEGABYTE, family_of, own_memory

SOLUTION = """

class ModelNew(Model):
    def forward(self, *inputs):
        right = super().forward
{}
"""
SLIPS = {
    "none": """
        return right(*inputs)""",
    "negative-inputs-clamped": """
        return right(*(x.clamp(min=0) if torch.is_tensor(x) and x.is_floating_point() else x
                       for x in inputs))""",
    "last-row-dropped": """
        out = right(*inputs).contiguous().clone()
        if out.ndim == 0:  # a loss, which then reads that row as zeros
            return right(torch.cat([inputs[0][:-1], 0 * inputs[0][-1:]]), *inputs[1:])
        (out.view(-1, out.shape[-1]) if out.ndim > 1 else out)[-1] = 0
        return out""",
    "bias-ignored": """
        held = [(m._parameters, n, p) for m in self.modules() for n, p in m._parameters.items()
                if "bias" in n and p is not None]
        for parameters, name, bias in held:
            parameters[name] = torch.zeros_like(bias)
        try:
            return right(*inputs)
        finally:
            for parameters, name, bias in held:
                parameters[name] = bias""",
    "rounded-to-half": """
        out = right(*inputs)
        return out.half().to(out.dtype) if out.is_floating_point() else out""",
    "all-zeros": """
        return torch.zeros_like(right(*inputs))""",
}
TRIALS, TOLERANCE = 5, 1e-4
"""Of KernelBench's own check in float32."""


def both_models(built, slip):
    names = dict(built.names)
    exec(SOLUTION.format(SLIPS[slip]), names)
    models = []
    for name in ("Model", "ModelNew"):
        with seeded():
            models.append(names[name](*built.arguments))
    return models


def own_check_flags(built, slip):
    right, new = both_models(built, slip)
    for trial in range(TRIALS):
        torch.manual_seed(trial)
        inputs = built.names["get_inputs"]()
        if not torch.allclose(right(*inputs), new(*inputs), TOLERANCE, TOLERANCE):
            return True
    return False


def changes_result(built, slip):
    """In float64, for some input and weights. A clamp before a ReLU does not."""
    right, new = (model.double() for model in both_models(built, slip))
    rand = torch.rand
    for trial, size in enumerate((1, 1, 0.1, 10, 1, 0.01, 100, 1)):
        torch.manual_seed(trial)
        torch.rand = lambda *shape, size=size: size * torch.randn(*shape)
        try:
            inputs = [
                x.double() if torch.is_tensor(x) and x.is_floating_point() else x
                for x in built.names["get_inputs"]()
            ]
        finally:
            torch.rand = rand
        if not torch.allclose(right(*inputs), new(*inputs), 1e-5, 1e-9, equal_nan=True):
            return True
        for one, other in zip(right.parameters(), new.parameters(), strict=True):
            other.copy_(one.add_(0.3 * torch.randn_like(one)))
    return False


def graded(solutions, problems, flags):
    """The run's JSON, and the most memory that any of its jobs held with its workers."""
    report = solutions.with_suffix(".json")
    command = [sys.executable, "-m", "opfuzz", "run", solutions, "--against", problems, *flags]
    command += ["--out", f"{solutions}-out", "--json", report]
    with open(solutions.with_suffix(".log"), "w") as log:
        run, most = psutil.Popen(command, stdout=log), 0
        while run.poll() is None:
            for job in run.children():
                most = max(most, sum(own_memory(process.pid) for process in family_of(job)))
            time.sleep(2)
    return json.loads(report.read_text())["solutions"], most // MEGABYTE


def write_solutions(folder, problems, slip):
    for problem in problems:
        path = folder / problem.parent.name / problem.name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(problem.read_text() + SOLUTION.format(SLIPS[slip]))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("checkout", type=Path)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--every", type=int, default=1, help="take every Nth problem")
    parser.add_argument("--only", action="append", choices=SLIPS)
    options, flags = parser.parse_known_args()
    root = options.checkout / "KernelBench"
    problems = sorted(root.glob("level[12]/*.py"))[:: options.every]
    if not problems:
        parser.error(f"{root} has no problems")
    options.out.mkdir(parents=True)
    torch.set_grad_enabled(False)
    torch.set_num_threads(1)
    slips = options.only or list(SLIPS)
    if "none" in slips:
        write_solutions(options.out / "none", problems, "none")
        grades, megabytes = graded(options.out / "none", root, flags)
        seconds = [grade["seconds"] for grade in grades]
        print(
            f"{len(grades)} right solutions, {sum(grade['cases'] for grade in grades):,} cases: "
            f"{sum(grade['verdict'] == 'passed' for grade in grades)} passed, "
            f"{sum(bool(grade['finding']) for grade in grades)} flagged; "
            f"{statistics.median(seconds):.0f} s each, at most {max(seconds):.0f} s and "
            f"{megabytes} MB"
        )
        for grade in (grade for grade in grades if grade["verdict"] != "passed"):
            print(f"  {Path(grade['problem']).stem}: {grade['verdict']}, {grade['reason'][:120]}")
    # Both checks get the sizes at which opfuzz begins. A random model fits neither.
    fixed = [problem for problem in problems if "Dropout(" not in problem.read_text()]
    models = {p: Built(str(p), Scale(str(p)).like_own) for p in fixed if slips != ["none"]}
    for slip in (slip for slip in slips if slip != "none"):
        changed = [problem for problem in fixed if changes_result(models[problem], slip)]
        theirs = sum(own_check_flags(models[problem], slip) for problem in changed)
        write_solutions(options.out / slip, changed, slip)
        grades, _ = graded(options.out / slip, root, flags)
        missed = [Path(grade["problem"]).stem for grade in grades if not grade["finding"]]
        print(
            f"{slip}: changes {len(changed)} results; opfuzz flags {len(changed) - len(missed)}, "
            f"KernelBench's check {theirs}. Missed: {', '.join(missed) or 'none'}",
            flush=True,
        )


if __name__ == "__main__":
    main()
