"""Follows the tutorials as a reader would."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import ROOT, needs

IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in [("NAME", "test"), ("EMAIL", "test@example.invalid")]
}


def follow(name, tmp_path):
    """Returns the commands that ended with 1, and a shell in the reader's folder."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    variables = {**os.environ, **IDENTITY, "PATH": path, "GIT_CONFIG_GLOBAL": os.devnull}

    def shell(command):
        return subprocess.run(
            command, shell=True, cwd=tmp_path, env=variables, capture_output=True, text=True
        )

    shell("git init -q")
    failed, output = [], ""
    page = (ROOT / "docs" / name).read_text()
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page, re.S | re.M):
        lines = block.splitlines()
        if language == "python":
            (kernel := tmp_path / lines[0].removeprefix("# ")).write_text(block)
        elif language == "diff":
            old, new = (line[1:] for line in lines)
            assert old in kernel.read_text()
            kernel.write_text(kernel.read_text().replace(old, new))
        elif language == "text":
            assert lines[0].split(",")[0] in output
        else:
            output = ""
            for command in (line.removeprefix("$ ") for line in lines):
                if command.startswith("export "):
                    variables.update([command.removeprefix("export ").split("=")])
                    continue
                done = shell(command)
                output += done.stdout + done.stderr
                assert done.returncode in (0, 1), output
                failed += [command] * done.returncode
    return failed, shell


@pytest.mark.slow
def test_the_tutorial_ends_in_a_committed_regression_test(tmp_path):
    needs("torch", "triton")
    failed, shell = follow("tutorial.md", tmp_path)
    # The search and the new test fail before the fix, and nothing else does.
    assert [command.split()[0] for command in failed] == ["opfuzz", "pytest"]
    assert "--property parity" in failed[0]
    assert "tests/regressions/my_layer_norm" in shell("git show --stat=200").stdout


@pytest.mark.slow
def test_the_compilers_tutorial_fails_until_its_rewrite_is_mended(tmp_path):
    needs("torch")
    failed, _ = follow("compilers.md", tmp_path)
    assert [command.split()[1] for command in failed] == ["run", "replay"]
