import shutil
import zipfile

from support import ROOT, needs, run_python

FOLDERS = {"src/opfuzz": "opfuzz"} | {
    name: f"opfuzz/{name}" for name in ("strategies", "references", "properties")
}


def test_the_wheel_holds_every_source_file(tmp_path):
    needs("build", "setuptools")
    junk = shutil.ignore_patterns("__pycache__", "*.egg-info")
    expected = set()
    for folder, package in FOLDERS.items():
        copy = shutil.copytree(ROOT / folder, tmp_path / folder, ignore=junk)
        expected |= {f"{package}/{p.relative_to(copy)}" for p in copy.rglob("*") if p.is_file()}
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, tmp_path)
    built = run_python("-m", "build", "--wheel", "--no-isolation", cwd=tmp_path)
    assert built.returncode == 0, built.stderr
    with zipfile.ZipFile(next(tmp_path.glob("dist/*.whl"))) as wheel:
        assert {name for name in wheel.namelist() if name.startswith("opfuzz/")} == expected
