"""Helpers for opfuzz's own tests."""

import importlib.util
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from types import SimpleNamespace

from opfuzz.core.settings import Settings
from opfuzz.pytest_plugin.cells import missing_runtime
from opfuzz.references.arithmetic import Arithmetic
from opfuzz.search.explore import run_slice
from opfuzz.search.slice import Cell, Slice

ROOT = Path(__file__).parent.parent
LOCAL = {name: value for name, value in os.environ.items() if name != "CI"}


def judging_bench(arithmetic=Arithmetic):
    """What comparing outputs needs of a bench, without a worker."""
    return SimpleNamespace(
        bound_used=0.0,
        count=lambda label: None,
        decided={},
        saw_trouble=False,
        arithmetic=arithmetic,
    )


def needs(*modules):
    """Skip without these modules; in CI, fail."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            missing_runtime(f"{module} is not installed")


def search(op, target, prop="parity", *, source=None, examples=200, seed=0, first=True, **settings):
    """Search one cell in this process, and return its SliceResult. Workers are shared by tests."""
    with tempfile.TemporaryDirectory() as root:
        work = Slice(
            cell=Cell(op, target, prop, source and str(Path(source).resolve())),
            settings=Settings(root=root, regressions=f"{root}/regressions", **settings),
            seed=seed,
            examples=examples,
            deadline=300,
            stop_at_finding=first,
        )
        result = run_slice(work)
    if result.unavailable:
        missing_runtime(result.error)
    assert result.error is None, result.error
    return result


def new_findings(result):
    return [finding for finding in result.findings if not finding.known]


def assert_passes(result):
    assert not new_findings(result), new_findings(result)[0].text
    assert result.cases > 0, result.unsupported


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(textwrap.dedent(text))
    return path


def run_python(*arguments, cwd=None, timeout=300, **options):
    command = [sys.executable, *map(str, arguments)]
    return subprocess.run(
        command, cwd=cwd, capture_output=True, text=True, timeout=timeout, **options
    )


_RUN_EACH = """
import runpy, sys
for path in sys.argv[1:]:
    try:
        runpy.run_path(path)
    except (AssertionError, ValueError):
        print("outcome: fails")
    else:
        print("outcome: passes")
"""


def script_outcomes(folder, scripts):
    """Whether each fails or passes. They share a process, since each would import its framework."""
    paths = [write(folder / f"script{index}.py", script) for index, script in enumerate(scripts)]
    shown = run_python("-c", _RUN_EACH, *paths)
    assert shown.returncode == 0, shown.stderr
    return [line.split()[1] for line in shown.stdout.splitlines() if line.startswith("outcome: ")]


def run_cli(*arguments, cwd, **options):
    return run_python("-m", "opfuzz", *arguments, cwd=cwd, **options)


def pytest_in(folder, *arguments, env=LOCAL):
    return run_python("-m", "pytest", "-q", *arguments, cwd=folder, env=env).stdout
