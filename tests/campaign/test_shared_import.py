"""A job and its template share one import of a kernel file's framework."""

import json

import pytest

from opfuzz.campaign.sources import opening_imports
from support import LOCAL, run_cli, write

# It stands before the real one, notes that it was imported, and then is the real one.
NOTED = """
import os, sys
with open(os.path.join(os.path.dirname(__file__), "imports"), "a") as imports:
    print("once", file=imports)
{more}
sys.path.remove(os.path.dirname(__file__))
del sys.modules["jax"]
import jax
"""
KERNEL = """
import jax, opfuzz

@opfuzz.kernel("tanh", framework="jax")
def mine(x):
    print("last words")
    __import__("os").abort()
"""


def run(folder, more=""):
    write(folder / "noted/jax.py", NOTED.format(more=more))
    write(folder / "mine.py", KERNEL)
    flags = ["-x", "--jobs=1", "--seed=0", "--json=run.json"]
    variables = LOCAL | {"PYTHONPATH": str(folder / "noted")}
    done = run_cli("run", "mine.py", *flags, cwd=folder, env=variables)
    return done, (folder / "noted/imports").read_text().split()


def test_the_framework_is_imported_once_and_a_crash_keeps_its_last_words(tmp_path):
    done, imports = run(tmp_path)
    assert (done.returncode, imports) == (1, ["once"]), done.stderr
    (finding,) = json.loads((tmp_path / "run.json").read_text())["findings"]
    assert finding["kind"] == "crash" and "last words" in finding["message"]


def test_a_framework_that_fails_to_import_says_why(tmp_path):
    done, imports = run(tmp_path, more="raise OSError('libgone.so')")
    assert (done.returncode, len(imports)) == (2, 1)
    assert "mine.py failed to import" in done.stderr and "libgone.so" in done.stderr


@pytest.mark.parametrize(
    ("source", "found"),
    [
        ('"""Text."""\nimport math, numpy as np\nimport torch.nn\nimport jax', "math numpy torch"),
        ("from __future__ import annotations\nfrom jax import numpy", "__future__ jax"),
        ("import os\nos.environ['JAX_ENABLE_X64'] = '1'\nimport jax", "os"),
        ("import my_settings, torch", "my_settings"),
        ("from . import settings\nimport torch", ""),
        ("import torch(", ""),
    ],
)
def test_nothing_is_imported_ahead_of_what_may_configure_it(source, found, tmp_path):
    assert opening_imports(write(tmp_path / "mine.py", source)) == found.split()
    write(tmp_path / "__init__.py", "")
    assert not opening_imports(tmp_path / "mine.py")
