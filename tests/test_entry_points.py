"""The package of docs/extending.md, laid out as an installer would leave it."""

import json
import os
import re
import tomllib

import pytest

from support import ROOT, run_cli, write

PAGE = (ROOT / "docs" / "extending.md").read_text()


@pytest.fixture
def site(tmp_path):
    folder = tmp_path / "site"
    for name, code in re.findall(r"```python\n# (\S+\.py)\n(.*?)```", PAGE, re.S):
        write(folder / name, code)
    groups = tomllib.loads(re.search(r"```toml\n(.*?)```", PAGE, re.S)[1])["project"][
        "entry-points"
    ]
    entries = [f"[{group}]\n{n} = {v}\n" for group, own in groups.items() for n, v in own.items()]
    write(folder / "opfuzz_acme-1.dist-info" / "entry_points.txt", "".join(entries))
    write(folder / "opfuzz_acme-1.dist-info" / "METADATA", "Name: opfuzz-acme\nVersion: 1\n")
    return folder


def run_acme(site):
    flags = "run --target acme --property parity --examples 30 --seed 0 --jobs 1 --json run.json"
    path = os.pathsep.join(filter(None, [str(site), os.environ.get("PYTHONPATH")]))
    return run_cli(*flags.split(), cwd=site.parent, env={**os.environ, "PYTHONPATH": path})


def test_a_package_adds_a_target_and_an_op(site):
    done = run_acme(site)
    assert done.returncode == 0, done.stdout + done.stderr
    (cell,) = json.loads((site.parent / "run.json").read_text())["cells"]
    assert (cell["op"], cell["target"], cell["cases"]) == ("square", "acme", 30)


def test_its_wrong_binding_is_flagged(site):
    target = site / "opfuzz_acme" / "target.py"
    target.write_text(target.read_text().replace("x * x", "x * abs(x)"))
    done = run_acme(site)
    assert done.returncode == 1
    assert "square on acme: wrong value" in done.stdout


def test_an_entry_point_that_fails_to_load_is_named(site):
    (site / "opfuzz_acme" / "ops.py").unlink()
    done = run_acme(site)
    assert done.returncode == 2
    assert "entry point 'opfuzz_acme.ops:SQUARE' failed to load" in done.stderr
