"""KernelBench's files: `opfuzz run SOLUTION --against PROBLEM`."""

import json
import textwrap

import pytest

from opfuzz.kernels.problems.pairing import paired
from support import needs, run_cli, run_python, write

PROBLEM = """
import torch
import torch.nn as nn

class Model(nn.Module):
    def __init__(self, inputs, outputs, groups, shape):
        super().__init__()
        self.linear, self.norm = nn.Linear(inputs, outputs), nn.GroupNorm(groups, outputs)
        self.shift = nn.Parameter(torch.randn(shape))

    def forward(self, x, factor):
        return self.norm(self.linear(x * factor)) + self.shift

batch_size = {batch}
in_features, out_features = 16, 4 * 4
groups = 2
shape = (1, out_features)

def get_inputs():
    return [torch.rand(batch_size, in_features), 0.5]

def get_init_inputs():
    return [in_features, out_features, groups, shape]
"""
TRIANGLES = """
import torch

class Model(torch.nn.Module):
    def forward(self, A, labels):
        return (A @ A)[labels]

N = 2**20

def get_inputs():
    return [torch.rand(N, N, device="cuda").triu(), torch.randint(0, N, (N,)).cuda()]

def get_init_inputs():
    return []
"""


def solution(forward="self.rest(x @ self.w.T * factor + self.b)", more=""):
    """It has names of its own for the weights."""
    return textwrap.dedent(f"""
        import torch
        import torch.nn as nn

        class ModelNew(nn.Module):
            def __init__(self, inputs, outputs, groups, shape):
                super().__init__()
                linear, self.groups = nn.Linear(inputs, outputs), groups
                self.w, self.b = linear.weight, linear.bias
                self.gamma = nn.Parameter(torch.ones(outputs))
                self.beta = nn.Parameter(torch.zeros(outputs))
                self.shift = nn.Parameter(torch.randn(shape))
                {more}

            def rest(self, y):
                return nn.functional.group_norm(y, self.groups, self.gamma, self.beta) + self.shift

            def forward(self, x, factor):
                return {forward}
        """)


SOLUTIONS = {
    "right": ("passed", solution()),
    "folded": (
        "passed",
        solution("self.rest(x @ self.t * factor + self.b)", "self.t = self.w.detach().T.clone()"),
    ),
    "clamps": ("failed", solution("self.rest(x.relu() @ self.w.T * factor + self.b)")),
    "no_affine": ("failed", solution().replace(", self.gamma, self.beta)", ")")),
    "tiles": (
        "failed-at-other-sizes",
        solution("self.rest(x[:, :(n := x.shape[1] // 4 * 4)] @ self.w.T[:n] * factor + self.b)"),
    ),
    "unbuilt": ("failed", solution(more="raise RuntimeError('no')")),
    "crashes": ("failed", solution("__import__('os').abort()")),
    "returns_none": ("broken", solution("None")),
    "unreadable": ("broken", "def ModelNew(:"),
    "exits": ("broken", "raise SystemExit(0)"),
    "nameless": ("broken", "import torch"),
    "for_gpus": ("untested", solution(more="assert self.w.is_cuda")),
}


@pytest.fixture(autouse=True)
def torch(monkeypatch):
    needs("torch")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def run(folder, *arguments, examples=60):
    flags = f"--examples {examples} --seed 0 --jobs 1 --json run.json".split()
    done = run_cli("run", *arguments, *flags, cwd=folder)
    report = folder / "run.json"
    return done, json.loads(report.read_text()) if report.exists() else None


@pytest.mark.slow
def test_a_folder_gets_a_verdict_for_each_solution(tmp_path):
    write(tmp_path / "problems/level2/7_Block.py", PROBLEM.format(batch=8))
    write(tmp_path / "problems/level1/7_Triangles.py", TRIANGLES)
    for name, (_, code) in SOLUTIONS.items():
        write(tmp_path / f"new/7_Block_{name}.py", code)
    uses_form = TRIANGLES.replace("Model", "ModelNew").replace("A @ A", "A.triu() @ A")
    write(tmp_path / "new/level_1_problem_7_sample_0_kernel.py", uses_form)
    write(tmp_path / "new/stray.py", "")
    done, report = run(tmp_path, "new", "--against", "problems", "--property", "parity")
    verdicts = {g["solution"][4:-3].removeprefix("7_Block_"): g for g in report["solutions"]}
    assert {name: grade["verdict"] for name, grade in verdicts.items()} == {
        **{name: verdict for name, (verdict, _) in SOLUTIONS.items()},
        "level_1_problem_7_sample_0_kernel": "passed",
        "stray": "untested",
    }
    assert done.returncode == 1 and "failed-at-other-sizes" in done.stdout
    assert verdicts["clamps"]["needs_other_sizes"] is False
    assert "SyntaxError" in verdicts["unreadable"]["reason"]
    replay = verdicts["tiles"]["finding"]["message"].rpartition("opfuzz replay ")[2]
    assert run_cli("replay", *replay.split(), cwd=tmp_path).returncode == 1


@pytest.mark.slow
def test_exit_first_ends_a_folder_at_its_first_finding(tmp_path):
    write(tmp_path / "7_Block.py", PROBLEM.format(batch=8))
    for name in ("crashes", "right"):
        write(tmp_path / f"new/{name}.py", SOLUTIONS[name][1])
    done, report = run(tmp_path, "new", "--against", "7_Block.py", "-x")
    first, second = report["solutions"]
    assert (done.returncode, first["verdict"], second["verdict"]) == (1, "failed", "untested")
    assert "first finding" in second["reason"]


@pytest.mark.slow
def test_one_solution_of_a_huge_problem_has_a_finding_and_a_script(tmp_path):
    write(tmp_path / "problem.py", PROBLEM.format(batch="2**36"))
    write(tmp_path / "new.py", SOLUTIONS["tiles"][1])
    flags = ["--against", "problem.py", "--property", "parity", "-x"]
    done, report = run(tmp_path, "new.py", *flags, examples=18)
    finding = report["findings"][0]
    assert done.returncode == 1 and "needs other sizes than the problem's" in finding["message"]
    assert finding["elements"] < 40
    script = (tmp_path / finding["case"]).with_suffix(".py")
    assert "import opfuzz" not in script.read_text() and "from opfuzz" not in script.read_text()
    assert "AssertionError" in run_python(script).stderr
    done, _ = run(tmp_path, "new.py", "--against", "problem.py", "--fixed-sizes")
    assert done.returncode == 2 and "too large" in done.stderr


@pytest.mark.slow
def test_fixed_sizes_are_kept_under_every_property(tmp_path):
    write(tmp_path / "problem.py", PROBLEM.format(batch=8))
    write(tmp_path / "new.py", SOLUTIONS["tiles"][1])
    done, _ = run(tmp_path, "new.py", "--against", "problem.py", "--fixed-sizes", examples=12)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.slow
def test_a_problem_tests_the_compiler(tmp_path):
    write(tmp_path / "problem.py", PROBLEM.format(batch=8))
    flags = ["--target", "torch-compile", "--property", "parity", "--fixed-sizes"]
    done, report = run(tmp_path, "problem.py", *flags, examples=4)
    assert done.returncode == 0, done.stdout + done.stderr
    assert [(c["target"], c["status"]) for c in report["cells"]] == [("torch-compile", "passed")]


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        ("new.py --against new.py", "defines no Model"),
        ("renamed.py --target torch-compile", "defines no Model"),
        ("new.py --against absent.py", "does not exist"),
        ("problem.py", "one --target"),
        ("--against problem.py", "needs a solution"),
        ("new.py --fixed-sizes", "is for a KernelBench problem"),
    ],
)
def test_a_wrong_command_names_its_cause(arguments, said, tmp_path):
    write(tmp_path / "problem.py", PROBLEM.format(batch=8))
    write(tmp_path / "renamed.py", PROBLEM.format(batch=8).replace("Model", "Net"))
    write(tmp_path / "new.py", solution())
    done, _ = run(tmp_path, *arguments.split())
    assert done.returncode == 2 and said in done.stderr and done.stderr.count("\n") == 1
    assert not (tmp_path / "opfuzz-out").exists()


def test_solutions_find_their_problems(tmp_path):
    for name in ("level1/1_Add.py", "level1/12_Add_More.py", "level2/1_Conv.py"):
        write(tmp_path / "problems" / name, "")
    expected = {
        "1_Add.py": "1_Add",
        "12_Add_More_v2.py": "12_Add_More",
        "12.py": "12_Add_More",
        "level2/1_mine.py": "1_Conv",
        "level_2_problem_1_sample_3_kernel.py": "1_Conv",
        "1_Conv/best.py": "1_Conv",
        "1.py": None,
        "level2/12.py": None,
    }
    for name in expected:
        write(tmp_path / "new" / name, "")
    entries = paired([str(tmp_path / "new")], str(tmp_path / "problems"))
    found = {str(e.solution.relative_to(tmp_path / "new")): e.problem for e in entries}
    assert {name: problem and problem.stem for name, problem in found.items()} == expected
