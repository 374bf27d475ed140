"""Settings: `[tool.opfuzz]` in pyproject.toml, overridden by flags or keywords."""

import math
import os
import re
import secrets
import tomllib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from opfuzz.core.errors import OpfuzzError, unknown_name
from opfuzz.core.files import as_text, read_bytes


@dataclass(frozen=True)
class Profile:
    examples: int | None
    """Cases per cell; None goes on until the time is up."""
    seconds: float
    """For a whole run."""
    cell_seconds: float
    """For one cell under pytest."""
    seeded: bool = False
    slow: bool = False


PROFILES = {
    "smoke": Profile(examples=50, seconds=20, cell_seconds=2),
    "dev": Profile(examples=2000, seconds=58, cell_seconds=10),
    "ci": Profile(examples=300, seconds=600, cell_seconds=30, seeded=True),
    "nightly": Profile(examples=None, seconds=8 * 3600, cell_seconds=120, slow=True),
}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """docs/settings.md describes each."""

    root: str = "."
    profile: str = "dev"
    examples: int | None = None
    time: float | None = None
    seed: int | None = None
    jobs: int | None = None
    ops: Sequence[str] = ()
    targets: Sequence[str] = ()
    properties: Sequence[str] = ()
    dtypes: Sequence[str] = ()
    kernels: Sequence[str] = ()
    out: str = "opfuzz-out"
    regressions: str = "tests/regressions"
    known: Sequence[str] = ()
    no_known: bool = False
    timeout: float | None = None
    memory: int = 2048
    idle_memory: int = 2560
    bitwise_batch: bool = False
    huge_offsets: bool = False
    python: Mapping[str, str] = field(default_factory=dict)
    exit_first: bool = False
    resume: bool = False
    scheduler: str | None = None


def budget(settings: Settings) -> tuple[int | None, float | None]:
    """Cases per cell, and seconds. Naming either one lifts the profile's limit on the other."""
    if settings.examples or settings.time:
        return settings.examples, settings.time
    profile = PROFILES[settings.profile]
    return profile.examples, profile.seconds


def time_for_kernels(settings: Settings, kernels: int) -> float:
    """What a profile's run grows by, so that a large file's kernels get more than a glance."""
    return PROFILES[settings.profile].cell_seconds / 20 * max(kernels - 1, 0)


def choose_seed(settings: Settings) -> int:
    if settings.seed is not None:
        return settings.seed
    return 0 if PROFILES[settings.profile].seeded else secrets.randbits(31)


def parse_duration(value: object) -> float:
    """Seconds, from a number or from text such as 90s, 10m, 8h or 1h30m."""
    text = str(value).strip().lower()
    part = r"(\d+(?:\.\d*)?|\.\d+)\s*([smhd]|$)\s*"
    if re.fullmatch(f"(?:{part})+", text):
        units = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}
        seconds = sum(float(number) * units[unit] for number, unit in re.findall(part, text))
        if 0 < seconds < math.inf:
            return seconds
    raise ValueError("a positive duration such as 90s, 10m or 8h")


def _whole(least: int) -> Callable[[Any], int]:
    def check(value: Any) -> int:
        if type(value) is not int or value < least:
            raise ValueError(f"a whole number of at least {least}")
        return value

    return check


def _flag(value: Any) -> bool:
    if not isinstance(value, bool):
        raise ValueError("true or false")
    return value


def _text(value: Any) -> str:
    if not isinstance(value, str | Path):
        raise ValueError("a string")
    return str(value)


def _texts(value: Any) -> tuple[str, ...]:
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, str | Path) for item in items):
        raise ValueError("a list of strings")
    return tuple(dict.fromkeys(map(str, items)))


def _table(value: Any) -> dict[str, str]:
    if not isinstance(value, Mapping) or not all(isinstance(v, str | Path) for v in value.values()):
        raise ValueError("a table from target names to Python executables")
    return {name: str(path) for name, path in value.items()}


def _profile(value: Any) -> str:
    name = _text(value).removeprefix("opfuzz-")
    if name not in PROFILES:
        raise unknown_name("profile", name, PROFILES)
    return name


_READERS: dict[str, Callable[[Any], Any]] = {
    "profile": _profile,
    "seed": _whole(0),
    "python": _table,
    **dict.fromkeys(("examples", "jobs", "memory", "idle_memory"), _whole(1)),
    **dict.fromkeys(("time", "timeout"), parse_duration),
    **dict.fromkeys(("ops", "targets", "properties", "dtypes", "kernels", "known"), _texts),
    **dict.fromkeys(("out", "regressions", "scheduler"), _text),
    **dict.fromkeys(("no_known", "bitwise_batch", "huge_offsets", "exit_first", "resume"), _flag),
}


def load_settings(start: Path | None = None, **overrides: Any) -> Settings:
    """Read the nearest pyproject.toml at or above `start`. Overrides of None are passed over."""
    here = (start or Path.cwd()).absolute()
    root = next((d for d in (here, *here.parents) if (d / "pyproject.toml").is_file()), here)
    file = root / "pyproject.toml"
    stored = read_toml(file).get("tool", {}).get("opfuzz", {}) if file.is_file() else {}
    try:
        if not isinstance(stored, dict):
            raise OpfuzzError("it must be a table")
        values = _read({"out": Settings.out, "regressions": Settings.regressions, **stored}, root)
    except OpfuzzError as error:
        raise OpfuzzError(f"{file}, [tool.opfuzz]: {error}") from None
    given = _read({k: v for k, v in overrides.items() if v is not None}, Path.cwd())
    for name in {"kernels", "known"} & values.keys() & given.keys():
        given[name] = tuple(dict.fromkeys((*values[name], *given[name])))
    given["python"] = values.get("python", {}) | given.get("python", {})
    return Settings(root=str(root), **(values | given))


def _read(raw: Mapping[str, Any], base: Path) -> dict[str, Any]:
    """Check each value, and make paths absolute."""
    values = {}
    for key, value in raw.items():
        name = key.replace("-", "_")
        if name not in _READERS:
            raise unknown_name("setting", key, _READERS)
        try:
            values[name] = _READERS[name](value)
        except ValueError as error:
            raise OpfuzzError(f"{key} must be {error}, not {value!r}") from None

    def absolute(path: str) -> str:
        return os.path.normpath(base / Path(path).expanduser())

    for name in values.keys() & {"out", "regressions"}:
        values[name] = absolute(values[name])
    for name in values.keys() & {"kernels", "known"}:
        values[name] = tuple(map(absolute, values[name]))
    if "python" in values:
        values["python"] = {t: absolute(p) if "/" in p else p for t, p in values["python"].items()}
    return values


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(as_text(read_bytes(path), path))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise OpfuzzError(f"{path} is not valid TOML: {error}") from None
