"""The Python files that a kernel file is made of, found without running it."""

import ast
import hashlib
import os
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from opfuzz.registry import package_root

_SETTING_NOTHING = ("opfuzz", "numpy", "hypothesis", "pytest", "ml_dtypes")


def local_imports(path: Path) -> set[Path]:
    """The file, and the modules beside it that it imports. Installed ones are left out."""
    root, module = package_root(path)
    found, waiting = set[Path](), [path, *_files_of(root, module.split("."))]
    while waiting:
        if (file := waiting.pop()) not in found:
            found.add(file)
            waiting += _imported_by(file, root)
    return found


def opening_imports(path: Path) -> list[str]:
    """The top-level modules that a file imports before anything can have configured them."""
    found: list[str] = []
    try:
        statements = ast.parse(path.read_bytes()).body
    except (SyntaxError, ValueError, OSError, RecursionError):
        return found
    for node in statements if package_root(path)[0] == path.parent else ():
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
            names = [node.module]
        elif isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant):
            continue
        else:
            break
        for name in (name.partition(".")[0] for name in names):
            found.append(name)
            if name not in sys.stdlib_module_names and name not in _SETTING_NOTHING:
                return found
    return found


def _imported_by(file: Path, root: Path) -> Iterator[Path]:
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError, OSError, RecursionError):
        return  # importing it will say what is wrong
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                yield from _files_of(root, alias.name.split("."))
        elif isinstance(node, ast.Constant) and str(node.value).endswith(".py"):
            yield from filter(os.path.isfile, [file.parent / str(node.value)])  # loaded by its path
        elif isinstance(node, ast.ImportFrom) and node.level <= len(file.parents):
            start = file.parents[node.level - 1] if node.level else root
            package = node.module.split(".") if node.module else []
            for alias in node.names:
                yield from _files_of(start, [*package, alias.name])


def _files_of(folder: Path, names: list[str]) -> Iterator[Path]:
    """What importing a dotted name runs. A folder without `__init__.py` is a package too."""
    for name in names if names[0] != "opfuzz" else ():
        files = (folder / name / "__init__.py", folder / f"{name}.py")
        yield from [file for file in files if file.is_file()][:1]
        folder /= name


def digest_of(files: Iterable[str]) -> str:
    contents = (Path(file).read_bytes() for file in files if Path(file).is_file())
    return hashlib.sha256(b"\0".join(contents)).hexdigest()


def imports_changed(files: Iterable[str], since: float) -> bool:
    """By their times, since reading all of a large package would slow the start of every run."""
    named = {Path(file).resolve() for file in files if file.endswith(".py")}
    imported = {module for path in named for module in local_imports(path)} - named
    return any(module.stat().st_mtime > since for module in imported)
