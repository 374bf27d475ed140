"""From the files and folders on a command line to kernel files that call `opfuzz.problem`."""

import re
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from opfuzz.core.errors import OpfuzzError
from opfuzz.core.files import OwnFiles

# As KernelBench's own scripts name what they generate; or a problem's number, and anything.
_NUMBERED = re.compile(r"(?:.*level_?(\d+)_problem_)?(\d+)(?!\d)")


@dataclass(frozen=True)
class Entry:
    problem: Path | None
    solution: Path | None = None
    """None stands for the problem's own model."""
    trouble: str = ""
    """Why it has no problem."""

    @property
    def file(self) -> Path:
        file = self.solution or self.problem
        assert file
        return file


def python_files(paths: Sequence[str]) -> list[Path]:
    found = []
    for path in map(Path, paths):
        if not path.exists():
            raise OpfuzzError(f"{path} does not exist")
        inside = [p for p in path.rglob("*.py") if not _is_aside(p, path)]
        if path.is_dir() and not inside:
            raise OpfuzzError(f"{path} holds no Python file")
        found += sorted(inside, key=_by_numbers) if path.is_dir() else [path]
    return list(dict.fromkeys(found))


def _is_aside(file: Path, folder: Path) -> bool:
    """Hidden and private files, and those of an earlier run."""
    inner = file.relative_to(folder)
    is_ours = any((folder / parent / ".written").exists() for parent in inner.parents)
    return is_ours or any(part.startswith((".", "__")) for part in inner.parts)


def _by_numbers(path: Path) -> list[str]:
    return [part.zfill(12) for part in re.split(r"(\d+)", str(path))]


def is_problem(path: str) -> bool:
    """Or a folder with some. A file that uses opfuzz is a kernel file."""
    if (file := Path(path)).is_dir():
        return any(is_problem(str(inner)) for inner in file.rglob("*.py"))
    text = file.read_bytes() if file.suffix == ".py" and file.is_file() else b""
    return b"get_init_inputs" in text and b"opfuzz" not in text


def paired(solutions: Sequence[str], against: str) -> Iterator[Entry]:
    problems = python_files([against])
    index: dict[object, list[Path]] = defaultdict(list)
    for problem in problems:
        index[problem.stem].append(problem)
        if number := _NUMBERED.match(problem.stem):
            index[int(number[2])].append(problem)
    for solution in python_files(solutions):
        fitting = _fitting(solution, index) if Path(against).is_dir() else problems
        if len(fitting) == 1:
            yield Entry(fitting[0], solution)
        else:
            names = " and ".join(str(p.relative_to(against)) for p in fitting[:2])
            why = f"its name fits both {names}" if fitting else "no problem has its name or number"
            yield Entry(None, solution, why)


def _fitting(solution: Path, index: dict[object, list[Path]]) -> list[Path]:
    """By its name or its folder's; by a problem's name that it starts with; or by a number."""
    stem, number = solution.stem, _NUMBERED.match(solution.stem)
    starts = [stem[: cut.start()] for cut in re.finditer(r"[_.-]", stem)]
    keys = [stem, *reversed(starts), solution.parent.name, number and int(number[2])]
    fitting = next((index[key] for key in keys if key in index), [])
    if level := (number and number[1]) or _level(solution):
        return [problem for problem in fitting if _level(problem) in (level, None)]
    return fitting


def _level(path: Path) -> str | None:
    levels = (re.fullmatch(r"level_?(\d+)", parent.name) for parent in path.parents[:2])
    return next((level[1] for level in levels if level), None)


def kernel_file(entry: Entry, /, out: Path, **keywords: object) -> str:
    """Replays and regression tests name this file, as they would a user's own."""
    given = {"solution": entry.solution and str(entry.solution), **keywords}
    arguments = [repr(str(entry.problem)), *(f"{k}={v!r}" for k, v in given.items() if v)]
    text = f"import opfuzz\n\nopfuzz.problem({', '.join(arguments)})\n".encode()
    stem = re.sub(r"\W", "_", entry.file.stem)[:100]
    return str(OwnFiles(out).write(out / "kernels" / f"{stem}_{zlib.crc32(text):08x}.py", text))
