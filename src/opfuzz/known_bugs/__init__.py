"""Known bugs: narrow predicates on a case and its symptom. The shipped ones lie in this folder."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cache
from pathlib import Path
from typing import Any

from opfuzz.case import Case
from opfuzz.errors import OpfuzzError, unknown_name
from opfuzz.failure import Failure
from opfuzz.known_bugs.predicate import holds, parse
from opfuzz.settings import read_toml
from opfuzz.target import is_named_by

VERSION = 1
SHIPPED = Path(__file__).parent
_LISTS = ("op", "target", "kind", "property")


@dataclass(frozen=True, kw_only=True)
class KnownBug:
    """docs/known-bugs.md describes each field."""

    id: str
    op: Sequence[str]
    target: Sequence[str]
    kind: Sequence[str]
    when: str
    reason: str
    case: str
    property: Sequence[str] = ()
    upstream: str = ""
    needs: str = ""
    avoid: bool = False
    same_as: str = ""
    fixed_in: str = ""

    def covers(self, op: str, target: str, property_name: str) -> bool:
        in_scope = not self.property or property_name in self.property
        on_target = any(is_named_by(target, name) for name in self.target)
        return (op in self.op or "*" in self.op) and on_target and in_scope

    def shows_on(self, cpu_features: Sequence[str]) -> bool:
        return all(
            (need.removeprefix("no ") in cpu_features) != need.startswith("no ")
            for need in map(str.strip, self.needs.split(","))
            if need
        )

    def is_fixed(self, versions: Mapping[str, str]) -> bool:
        library, _, release = self.fixed_in.partition(" ")
        return library in versions and _numbers(versions[library]) >= _numbers(release)

    def explains(self, case: Case, failure: Failure | None) -> bool:
        """With no failure: whether the case alone meets the predicate."""
        if failure and failure.kind not in self.kind:
            return False
        try:
            return holds(self.when, (failure and failure.call) or case, failure)
        except ValueError as error:
            raise OpfuzzError(f"the known bug {self.id}: {error}") from None


def _numbers(version: str) -> list[int]:
    """2.11.0+cu130 and 2.11.0.dev20260101 count as 2.11.0, and so does 2.11."""
    numbers = re.split(r"[^\d.]", version)[0].strip(".").split(".")
    return [int(number or 0) for number in [*numbers, "0", "0"][:3]]


@cache
def known_bugs(*paths: str) -> list[KnownBug]:
    """The shipped bugs, and those in the given files and folders."""
    bugs: dict[str, KnownBug] = {}
    for path in (SHIPPED, *map(Path, paths)):
        for file in sorted(path.rglob("*.toml")) if path.is_dir() else [path]:
            for bug in _read_file(file):
                if bugs.setdefault(bug.id, bug) != bug:
                    raise OpfuzzError(f"{file}: another known bug has the id {bug.id!r}")
    for bug in bugs.values():
        if bug.same_as and bug.same_as not in bugs:
            raise unknown_name(f"bug in the same_as of {bug.id}", bug.same_as, bugs)
    return list(bugs.values())


def _read_file(path: Path) -> list[KnownBug]:
    document = read_toml(path)
    try:
        for key in document.keys() - {"version", "bug"}:
            raise unknown_name("key", key, ["version", "bug"])
        if (version := document.get("version", VERSION)) != VERSION:
            raise OpfuzzError(f"this opfuzz reads version {VERSION}, not {version!r}; upgrade it")
        entries = document.get("bug", [])
        if not isinstance(entries, list) or not all(isinstance(e, dict) for e in entries):
            raise OpfuzzError("each bug must be a [[bug]] table")
        return [_read_bug(entry, path.parent) for entry in entries]
    except (OpfuzzError, ValueError) as error:
        raise OpfuzzError(f"{path}: {error}") from None


def _read_bug(entry: dict[str, Any], folder: Path) -> KnownBug:
    names = [field.name for field in fields(KnownBug)]
    values: dict[str, Any] = {
        k: [v] if k in _LISTS and isinstance(v, str) else v for k, v in entry.items()
    }
    for key, value in values.items():
        if key not in names:
            raise unknown_name("key", key, names)
        wanted = list if key in _LISTS else bool if key == "avoid" else str
        if not isinstance(value, wanted):
            raise OpfuzzError(f"{key} must be a {wanted.__name__}, not {value!r}")
    for key in ("id", "op", "target", "kind", "when", "reason", "case"):
        if not values.get(key):
            raise OpfuzzError(f"a bug lacks {key!r}")
    if "fixed_in" in values and not re.fullmatch(r"\S+ \d+(\.\d+){0,2}", values["fixed_in"]):
        raise OpfuzzError(f"fixed_in must be like 'torch 2.12', not {values['fixed_in']!r}")
    parse(values["when"])
    if not (case := folder / values["case"]).is_file():
        raise OpfuzzError(f"the case file {case} does not exist")
    values.update(case=str(case), reason=" ".join(values["reason"].split()))
    return KnownBug(**values)
