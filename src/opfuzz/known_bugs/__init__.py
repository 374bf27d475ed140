"""Known bugs: narrow predicates on a case and its symptom. Each runtime has a folder."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from opfuzz.case import Case
from opfuzz.core.errors import OpfuzzError, unknown_name
from opfuzz.core.settings import read_toml
from opfuzz.findings import casefile
from opfuzz.findings.casefile import CaseFile
from opfuzz.findings.failure import KINDS, VALUE_KINDS, Failure, excess
from opfuzz.known_bugs.predicate import Predicate, parse
from opfuzz.properties import ORDER
from opfuzz.references.flaws import FLAWS
from opfuzz.registry import find_target
from opfuzz.target import Target, is_named_by

VERSION = 1
SHIPPED = Path(__file__).parent
SEVERITIES = ("serious", "invalid-input", "edge-values", "precision", "refusal")
_LISTS, _FLAGS = ("op", "target", "kind", "property", "more_cases"), ("avoid", "arbitrary")
# Conventions of their targets now. A user's `same_as` may still name them.
_RETIRED = (
    *("jax-attention-float64", "jax-pow-large-exponent", "tf-xla-pow-large-exponent"),
    *("onnxruntime-session-after-fork", "tf-conv-cpu-kernels-missing"),
    *("tf-xla-max-pool-explicit-padding", "torch-roi-align-inverted-box"),
)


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
    more_cases: Sequence[str] = ()
    property: Sequence[str] = ()
    upstream: str = ""
    needs: str = ""
    avoid: bool = False
    same_as: str = ""
    fixed_in: str = ""
    severity: str = ""
    flaw: str = ""
    arbitrary: bool = False

    def covers(self, op: str, target: str, property_name: str) -> bool:
        in_scope = not self.property or property_name in self.property
        return (op in self.op or "*" in self.op) and in_scope and self.is_on([target])

    def is_on(self, targets: Sequence[str]) -> bool:
        return any(is_named_by(target, name) for target in targets for name in self.target)

    def is_of(self, failure: Failure) -> bool:
        """Whether it has the failure's kind. Lost precision is a wrong value too."""
        lost_precision = failure.kind == "lost-precision"
        return failure.kind in self.kind or (lost_precision and "wrong-value" in self.kind)

    def shows_on(self, cpu_features: Collection[str]) -> bool:
        return all(
            (need.removeprefix("no ") in cpu_features) != need.startswith("no ")
            for need in map(str.strip, self.needs.split(","))
            if need
        )

    def is_fixed(self, versions: Mapping[str, str]) -> bool:
        library, _, release = self.fixed_in.partition(" ")
        return library in versions and _numbers(versions[library]) >= _numbers(release)

    def explains(self, case: Case, failure: Failure | None) -> bool:
        """Whether it excuses all of a failure on its own target. With none, the case is asked."""
        if failure and not self.is_of(failure):
            return False
        target = case_of(self).target if self.flaw else None
        excuse = self.excuse(case, failure, find_target(target) if target else None)
        return all(map(excuse, places_of(failure)))

    def excuse(
        self, case: Case, failure: Failure | None, target: Target | None
    ) -> Callable[[int | None], bool]:
        """Whether it excuses each of `places_of(failure)`. Only a flaw needs the target."""
        call = (failure and failure.call) or case
        if failure and failure.kind == "lost-precision" and failure.kind not in self.kind:
            failure = replace(failure, kind="wrong-value")  # as `when` may ask
        predicate = Predicate(self.when, _with_defaults(call), failure)

        @cache
        def allowed() -> Callable[[int | None], bool]:
            from opfuzz.known_bugs.flawed import flaw_allows  # it needs the catalogue

            assert failure and target
            return flaw_allows(self.flaw, target, call, failure)

        judged_again = self.flaw and failure and failure.kind in VALUE_KINDS

        def excuses(place: int | None) -> bool:
            try:
                meets = predicate.holds(place)
            except ValueError as error:
                raise OpfuzzError(f"the known bug {self.id}: {error}") from None
            return meets and (not judged_again or allowed()(place))

        return excuses


def _with_defaults(case: Case) -> Case:
    """A predicate may ask for an optional attribute of a call that does not have it."""
    from opfuzz.catalogue import catalogue

    optional = op.optional if (op := catalogue().get(case.op)) else {}
    return case.with_attrs(**{n: o.default for n, o in optional.items() if n not in case.attrs})


def case_of(bug: KnownBug) -> CaseFile:
    return _load_case(bug.case)


def cases_of(bug: KnownBug) -> list[CaseFile]:
    return [_load_case(path) for path in (bug.case, *bug.more_cases)]


@cache
def _load_case(path: str) -> CaseFile:
    return casefile.load(Path(path))


def places_of(failure: Failure | None) -> Sequence[int | None]:
    """The flat positions of its wrong elements, the worst first. None stands for all of it."""
    if failure is None or (suspects := failure.suspects) is None or not suspects.any():
        return [None]
    places = np.flatnonzero(suspects)
    got, expected = (failure.evidence[name].ravel()[places] for name in ("got", "expected"))
    bound = failure.evidence["bound"].ravel()[places] if "bound" in failure.evidence else 0
    return [*places[np.argsort(-excess(got, expected, bound), kind="stable")].tolist()]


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
        if bug.same_as and bug.same_as not in (*bugs, *_RETIRED):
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
        wanted = list if key in _LISTS else bool if key in _FLAGS else str
        if not isinstance(value, wanted):
            raise OpfuzzError(f"{key} must be a {wanted.__name__}, not {value!r}")
        if isinstance(value, list) and not all(isinstance(name, str) for name in value):
            raise OpfuzzError(f"{key} must be a list of names, not {value!r}")
    for key in ("id", "op", "target", "kind", "when", "reason", "case"):
        if not values.get(key):
            raise OpfuzzError(f"a bug lacks {key!r}")
    if "fixed_in" in values and not re.fullmatch(r"\S+ \d+(\.\d+){0,2}", values["fixed_in"]):
        raise OpfuzzError(f"fixed_in must be like 'torch 2.12', not {values['fixed_in']!r}")
    parse(values["when"])
    case, *more = (str(folder / name) for name in (values["case"], *values.get("more_cases", ())))
    for path in (case, *more):
        if not Path(path).is_file():
            raise OpfuzzError(f"the case file {path} does not exist")
    values.update(case=case, more_cases=more, reason=" ".join(values["reason"].split()))
    bug = KnownBug(**values)
    if folder.parent != SHIPPED:  # those have a test for this, and every run would pay for it
        check_names(bug)
    return bug


def check_names(bug: KnownBug) -> None:
    """A misspelt name would leave the bug covering nothing, without a word."""
    from opfuzz.catalogue import catalogue

    ops = [name for name, op in catalogue().items() if op.kind == "kernel" or not bug.flaw]
    if not bug.flaw:
        # A kernel with a reference of its own is its own op, and its file may not be loaded.
        ops += ["*", *(label.partition(":")[0] for label in bug.target)]
        ops += [stored.case.op for stored in cases_of(bug)]
    for what, given, valid in (
        ("op for a flaw" if bug.flaw else "op", bug.op, ops),
        ("kind", bug.kind, KINDS),
        ("property", bug.property, ORDER),
        ("severity", [bug.severity] if bug.severity else [], SEVERITIES),
        ("flaw", [bug.flaw] if bug.flaw else [], FLAWS),
    ):
        for name in given:
            if name not in valid:
                raise OpfuzzError(f"the bug {bug.id}: {unknown_name(what, name, valid)}")
