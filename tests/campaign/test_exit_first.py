"""`-x` ends a run at its first new finding."""

import json

import pytest

import opfuzz
from support import run_cli, write

KERNELS = """
import numpy as np, opfuzz

@opfuzz.kernel("tanh", framework="numpy")
def right(x):
    return np.tanh(x)

@opfuzz.kernel("tanh", framework="numpy")
def negated(x):
    return -np.tanh(x)

@opfuzz.kernel("tanh", framework="numpy")
def halved(x):
    return np.tanh(x) / 2
"""


def test_it_ends_with_one_shrunk_finding_and_resumes_to_the_next(tmp_path):
    kernels = write(tmp_path / "mine.py", KERNELS)
    flags = ["-x", "--jobs=1", "--json=run.json"]
    done = run_cli("run", kernels, "--time=10m", "--seed=0", *flags, cwd=tmp_path)
    run = json.loads((tmp_path / "run.json").read_text())
    (finding,) = run["findings"]
    assert (done.returncode, done.stderr, run["ended_at_finding"]) == (1, "", True)
    assert (finding["target"], finding["shrunk"], finding["elements"]) == ("negated", True, 1)
    assert (tmp_path / finding["case"]).is_file()
    assert {cell["status"] for cell in run["cells"] if cell["target"] == "halved"} <= {
        "not-run",
        "unsupported",
    }
    assert "-x ended the run" in done.stdout and "Stopped after" in done.stdout

    run_cli("run", "--resume", *flags, cwd=tmp_path)
    run = json.loads((tmp_path / "run.json").read_text())
    assert [finding["target"] for finding in run["findings"]] == ["negated", "halved"]


@pytest.mark.parametrize(("target", "status"), [("right", 0), ("negated", 1)])
def test_other_jobs_leave_nothing_behind_and_a_right_kernel_runs_to_the_end(
    target, status, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    kernels = write(tmp_path / "mine.py", KERNELS)
    chosen = {"targets": target, "properties": ["parity", "layout"], "examples": 30, "seed": 0}
    results = opfuzz.run(kernels, exit_first=True, jobs=2, **chosen)
    assert (results.exit_status, results.finished, results.errors) == (status, not status, [])
    assert all(finding.shrunk for finding in results.new_findings)
    assert len(list(tmp_path.glob("opfuzz-out/findings/*.json"))) == len(results.new_findings)
