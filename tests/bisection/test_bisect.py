"""`opfuzz bisect`, on a package whose releases lie in a folder. Nothing here needs a network."""

import itertools
import os
import shutil
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import opfuzz
from opfuzz.bisection.halving import narrow
from opfuzz.case import Case
from opfuzz.cli.bisect import bisect as bisect_command
from opfuzz.findings import casefile
from support import run_cli, write

RIGHT, WRONG = "from numpy import tanh", "from numpy import sin as tanh"
RELEASES = {
    "1.9": RIGHT,
    "1.10": WRONG,
    "3.0rc1": RIGHT,
    "3.0": WRONG,
    "3.0.1": WRONG,  # it requires what is nowhere
    "3.1": "raise ImportError('built for another NumPy')",
    "3.2": "def tanh(x): raise TypeError('no')",
    "4.0": RIGHT,
}
KERNEL = """
import opfuzz

try:
    from tiny_maths import tanh
except ModuleNotFoundError:  # only the environments have it
    pass

@opfuzz.kernel("tanh", framework="numpy")
def tiny(x):
    return tanh(x)
"""


def wheel(folder, name, version, files, requires=""):
    info = f"{name}-{version}.dist-info"
    files = files | {
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{requires}",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    }
    files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
    with zipfile.ZipFile(folder / f"{name}-{version}-py3-none-any.whl", "w") as archive:
        for path, text in files.items():
            archive.writestr(path, text)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    root = tmp_path_factory.mktemp("bisect")
    (wheels := root / "my wheels").mkdir()
    for version, code in RELEASES.items():
        requires = "Requires-Dist: tiny-absent\n" * (version == "3.0.1")
        wheel(wheels, "tiny_maths", version, {"tiny_maths.py": code}, requires)
    # These wheels lend our own copies, and nothing else of our environment.
    for module in (np, ml_dtypes):
        name, home = module.__name__, Path(module.__path__[0])
        (lent := root / "lent" / name).mkdir(parents=True)
        for part in filter(Path.exists, [home, home.with_suffix(".libs")]):
            (lent / part.name).symlink_to(part)
        wheel(wheels, name, "99", {f"{name}.pth": str(lent)})
    write(root / "kernel.py", KERNEL)
    case = Case("tanh", {"x": np.float32([2])})
    for name, target in (("case", "tiny"), ("seed", None)):
        stored = casefile.CaseFile(id=name, case=case, target=target)
        write(root / f"{name}.json", casefile.dumps(stored))
    return root


@pytest.fixture
def options(project, monkeypatch):
    monkeypatch.chdir(project)
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("UV_CACHE_DIR", str(project / "uv"))
    monkeypatch.delenv("PIP_FIND_LINKS", raising=False)
    return {
        "package": "tiny-maths",
        "kernels": "kernel.py",
        "find_links": "my wheels",
        "no_index": True,
        "installer": "pip",
        "cache": "cache",
    }


@pytest.mark.slow
@pytest.mark.parametrize("installer", ["pip", *["uv"] * bool(shutil.which("uv"))])
def test_it_finds_the_release_that_broke_a_case_and_builds_each_once(installer, project, options):
    flags = ["--package=tiny_maths", "--kernels=kernel.py", "--find-links=my wheels", "--no-index"]
    cache = options["cache"] if installer == "pip" else "cache of uv"
    flags += [f"--installer={installer}", f"--cache={cache}"]
    done = run_cli("bisect", "case.json", "--good=1.9.0", "--bad=3", *flags, cwd=project)
    assert done.returncode == 0, done.stderr
    assert "3 releases from 1.9 to 3.0" in done.stdout
    assert "tiny-maths 1.10: installing\ntiny-maths 1.10: fails: wrong-value" in done.stdout
    assert done.stdout.endswith("first fails in tiny-maths 1.10. It passes in 1.9.\n")

    lines = []
    options |= {"installer": installer, "cache": cache, "progress": lines.append}
    with pytest.raises(opfuzz.OpfuzzError, match=r"fails in tiny-maths 1\.10, given as --good"):
        opfuzz.bisect("case.json", good="1.10", bad="3.0", **options)
    assert len(lines) == 3 and not [line for line in lines if "installing" in line]
    with pytest.raises(opfuzz.OpfuzzError, match=r"no release 1\.1 .* it has 1\.9, 1\.10$"):
        opfuzz.bisect("case.json", good="1.1", bad="1.10", **options)


@pytest.mark.slow
def test_skipped_releases_are_said_and_leave_the_fix_open(options, capsys):
    assert bisect_command("case.json", good="4.0", bad="3.0", **options) == 2
    output = capsys.readouterr().out
    assert "3.1: skipped: it does not start: " in output and "built for another NumPy" in output
    assert "3.2: skipped: it fails in another way: raised: TypeError" in output
    assert "3.0.1: skipped: it cannot be installed: " in output and "tiny-absent" in output
    assert not list(Path("cache").glob("tiny-maths-3.0.1*"))
    assert "is fixed in tiny-maths 3.0.1, 3.1, 3.2 or 4.0. It fails in 3.0." in output


@pytest.mark.parametrize(
    ("changed", "cause"),
    [
        ({"good": "latest"}, "--good takes a release"),
        ({"bad": 2.10}, "--bad takes a release"),
        ({"bad": "1.0.0"}, "must be two releases"),
        ({"package": "torch==2"}, "--package takes a name"),
        ({"also": "-r other.txt"}, "--with takes"),
        ({"also": ["Tiny_Maths<2"]}, "for other packages"),
        ({"installer": "pipx"}, "nearest is 'pip'"),
        ({"find_links": "nowhere"}, "nowhere does not exist"),
        ({"cache": "kernel.py"}, "cannot keep environments"),
        ({"case": "lent"}, "is a folder"),
        ({"case": "missing.json"}, "neither a file nor"),
        ({"case": "seed.json"}, "choose one with --target"),
        ({"package": "tiny-absent"}, "cannot list the releases of tiny-absent"),
    ],
)
def test_bad_input_names_its_cause(changed, cause, options):
    with pytest.raises(opfuzz.OpfuzzError, match=cause):
        opfuzz.bisect(**{"case": "case.json", "good": "1.0", "bad": "3.0", **options, **changed})


def test_halving_brackets_the_change_whatever_is_skipped():
    for change, mask in itertools.product(range(1, 8), range(64)):
        skipped, asked = {place for place in range(1, 7) if mask >> (place - 1) & 1}, []

        def has_changed(place, change=change, skipped=skipped, asked=asked):
            asked.append(place)
            return None if place in skipped else place >= change

        low, high = narrow(8, has_changed)
        assert low < change <= high and set(range(low + 1, high)) <= skipped
        assert not {low, high} & skipped
        assert len(set(asked)) == len(asked) <= 3 + len(skipped)
