"""The command line, as a user runs it."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest

from support import ROOT, run_cli, run_python, write

EXAMPLE = ROOT / "examples/blocked_softmax.py"


def test_from_a_finding_to_a_regression_test(tmp_path):
    kernel = shutil.copy(EXAMPLE, tmp_path / "my kernel.py")
    done = run_cli("run", kernel, "--examples=300", "--seed=1", "--json=run.json", cwd=tmp_path)
    assert done.returncode == 1
    run = json.loads((tmp_path / "run.json").read_text())
    (finding,) = run["findings"]
    assert (finding["kind"], finding["elements"], finding["known"]) == ("wrong-value", 129, False)
    assert run["cases"] == sum(cell["cases"] for cell in run["cells"])
    statuses = {cell["property"]: cell["status"] for cell in run["cells"]}
    assert (statuses["parity"], statuses["purity"], statuses["errors"]) == (
        "failed",
        "passed",
        "unsupported",
    )

    replay = shlex.split(finding["message"].partition("Reproduce with: opfuzz ")[2])
    assert run_cli(*replay, cwd=tmp_path).returncode == 1
    assert "--kernels" in run_cli("replay", finding["case"], cwd=tmp_path).stderr
    assert run_cli("replay", finding["case"], "--target=jax", cwd=tmp_path).returncode == 0

    (tmp_path / "empty").mkdir()
    assert "no case file in" in run_cli("promote", "empty", cwd=tmp_path).stderr
    assert run_cli("promote", finding["id"], cwd=tmp_path).returncode == 0
    assert "unknown target" in run_python("-m", "pytest", cwd=tmp_path).stdout
    write(tmp_path / "pyproject.toml", '[tool.opfuzz]\nkernels = ["my kernel.py"]')
    assert "129 of 129 elements" in run_python("-m", "pytest", cwd=tmp_path).stdout
    kernel.write_text(kernel.read_text().replace("BLOCK = 128", "BLOCK = None"))
    assert "1 passed" in run_python("-m", "pytest", cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("run --op sofmax", "nearest is 'softmax'"),
        ("run --target jaxx", "nearest is 'jax'"),
        ("run --property pariti", "nearest is 'parity'"),
        ("run --profile nightley", "nearest is 'nightly'"),
        ("run --time soon", "such as 90s"),
        ("run --examples 0", "at least 1"),
        ("run --target jax:gpu:7 --op softmax", "no device 'gpu:7'"),
        ("run --target jax --op softmax --property layout", "no case ran"),
        ("run missing.py", "does not exist"),
        ("replay missing.json", "neither a file nor"),
        ("add softmax missing.npz", "cannot read"),
    ],
)
def test_bad_usage_names_its_cause(arguments, cause, tmp_path):
    done = run_cli(*arguments.split(), cwd=tmp_path)
    assert done.returncode == 2
    assert cause in done.stderr
    assert "Traceback" not in done.stderr


def test_an_unknown_setting_names_the_nearest(tmp_path):
    write(tmp_path / "pyproject.toml", "[tool.opfuzz]\nexampels = 3")
    assert "nearest is 'examples'" in run_cli("run", cwd=tmp_path).stderr


def test_a_kernel_file_that_fails_to_import_shows_its_own_traceback(tmp_path):
    done = run_cli("run", write(tmp_path / "bad.py", "import opfuzz\n1 / 0"), cwd=tmp_path)
    assert done.returncode == 2
    assert 'bad.py", line 2' in done.stderr
    assert "importlib" not in done.stderr


def test_a_missing_runtime_names_its_extra():
    code = "import sys; sys.modules['torch'] = None; from opfuzz.targets.torch import TORCH as t"
    assert "'torch'" in run_python("-c", f"{code}; print(t.why_unavailable())").stdout


def test_add_makes_a_seed_that_replays(tmp_path):
    np.savez(tmp_path / "in.npz", x=np.arange(6, dtype=np.float32).reshape(2, 3))
    assert (
        "out of range" in run_cli("add", "softmax", "in.npz", "--attr=axis=2", cwd=tmp_path).stderr
    )
    assert "axis" in run_cli("add", "softmax", "in.npz", cwd=tmp_path).stderr
    assert run_cli("add", "softmax", "in.npz", "--attr=axis=-1", cwd=tmp_path).returncode == 0
    assert "1 passed" in run_cli("replay", "tests/regressions", "--target=jax", cwd=tmp_path).stdout


def test_list_prints_the_table_and_imports_no_runtime(tmp_path):
    code = "import sys; from opfuzz.cli.main import main; main(['list']); print(*sys.modules)"
    *table, modules = run_python("-c", code, cwd=tmp_path).stdout.splitlines()
    assert "torch-compile" in table[0]
    assert any(line.startswith("softmax") for line in table)
    assert not {"torch", "jax", "tensorflow", "onnxruntime", "warp"} & set(modules.split())


@pytest.mark.slow
def test_doctor_starts_each_runtime(tmp_path):
    done = run_cli("doctor", cwd=tmp_path)
    assert done.returncode == 0
    assert "ok: jax" in done.stdout


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGKILL])
def test_an_interrupted_run_keeps_its_findings_and_leaves_no_process(sent, tmp_path):
    command = [sys.executable, "-m", "opfuzz", "run", EXAMPLE, "--time=10m", "--json=run.json"]
    (temporary := tmp_path / "temporary").mkdir()
    where = {"cwd": tmp_path, "env": {**os.environ, "TMPDIR": str(temporary)}}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **where) as run:
        assert any("Reproduce with" in line for line in iter(run.stdout.readline, ""))
        children = psutil.Process(run.pid).children(recursive=True)
        run.send_signal(sent)
        run.communicate(timeout=60)
    assert children
    for _ in range(300):
        if not any(is_alive(child) for child in children):
            break
        time.sleep(0.1)
    assert not [child for child in children if is_alive(child)]
    assert not list(temporary.iterdir())
    assert list(tmp_path.glob("opfuzz-out/findings/*.json"))
    if sent == signal.SIGINT:
        assert run.returncode == 1
        assert json.loads((tmp_path / "run.json").read_text())["interrupted"]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("plan", "cause"),
    [
        (lambda: "[" * 600 + "]" * 600, "nested more than 64 deep"),
        (lambda: "[" * 60_000 + "]" * 60_000, "nested more than 64 deep"),
        (lambda: "[" + "[]," * 20_000_000 + "[]]", "may hold 200,000 lists"),
        (lambda: "[" + "0," * 20_000_000 + "0]", "4,000,000 listed values"),
    ],
)
def test_an_outsized_case_file_is_refused_before_it_is_built(plan, cause, tmp_path):
    head = '{"format": "opfuzz-case", "version": 1, "op": "exp", "tensors": [], "attrs": {"a": '
    (tmp_path / "case.json").write_text(head + plan() + "}}")
    done = run_cli("replay", "case.json", cwd=tmp_path)
    assert (done.returncode, cause in done.stderr, "Traceback" in done.stderr) == (2, True, False)


def test_a_fault_of_our_own_is_not_the_status_of_a_finding(tmp_path):
    code = "from opfuzz.cli import listing, main; listing.table = None; exit(main.main(['list']))"
    done = run_python("-c", code, cwd=tmp_path)
    assert (done.returncode, "opfuzz itself failed" in done.stderr) == (2, True)
