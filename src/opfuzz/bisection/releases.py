"""A whole bisection: it checks what it is given, tries both ends, and halves what lies between."""

import contextlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidName, canonicalize_name
from packaging.version import InvalidVersion, Version

from opfuzz.bisection.environments import Environments
from opfuzz.bisection.halving import narrow
from opfuzz.bisection.in_job import modules_needed, replay_with
from opfuzz.bisection.installers import Installer, InstallerFailed, public
from opfuzz.campaign.job import Job
from opfuzz.core.errors import OpfuzzError
from opfuzz.core.settings import Settings
from opfuzz.findings import casefile
from opfuzz.findings.failure import Failure

PASSES, FAILS, SKIPPED = "passes", "fails", "skipped"


@dataclass(frozen=True)
class Attempt:
    release: str
    outcome: str
    """passes, fails or skipped."""
    reason: str = ""

    def __str__(self) -> str:
        return f"{self.outcome}: {self.reason}" if self.reason else self.outcome


@dataclass(frozen=True)
class Bisection:
    package: str
    fixed: bool
    """Whether the change is a fix, since the good release is the newer one."""
    before: str
    """The newest release that is known to be without the change."""
    candidates: list[str]
    """The first release with the change is one of these. All but the last were skipped."""
    attempts: list[Attempt]

    @property
    def first(self) -> str | None:
        """The first release with the change, unless skipped ones leave that open."""
        return self.candidates[0] if len(self.candidates) == 1 else None


@dataclass(frozen=True)
class Span:
    """What the user asked for, checked."""

    package: str
    good: Version
    bad: Version
    also: Sequence[str]

    @classmethod
    def of(cls, package: str, good: str, bad: str, also: Sequence[str]) -> "Span":
        try:
            name = canonicalize_name(package, validate=True)
        except InvalidName:
            raise OpfuzzError(f"--package takes a name such as torch, not {package!r}") from None
        span = cls(name, _version("--good", good), _version("--bad", bad), list(also))
        if span.good == span.bad:
            raise OpfuzzError(f"--good and --bad are both {good}; they must be two releases")
        for text in also:
            try:
                other = canonicalize_name(Requirement(text).name)
            except InvalidRequirement:
                raise OpfuzzError(f"--with takes one such as 'numpy<2', not {text!r}") from None
            if other == name:
                raise OpfuzzError(f"--with is for other packages than {name}")
        return span

    def releases(self, installer: Installer) -> list[Version]:
        low, high = sorted([self.good, self.bad])
        try:
            found = installer.releases(self.package, low, high)
        except InstallerFailed as failed:
            raise OpfuzzError(f"cannot list the releases of {self.package}: {failed}") from None
        for end in (end for end in (low, high) if end not in found):
            raise OpfuzzError(
                f"{self.package} has no release {end} for this Python and platform; "
                f"from {low} to {high} it has {', '.join(map(str, found)) or 'none'}"
            )
        return found


def _version(flag: str, text: object) -> Version:
    # As a number, 2.10 would be 2.1.
    with contextlib.suppress(InvalidVersion):
        if isinstance(text, str):
            return public(text)
    raise OpfuzzError(f"{flag} takes a release such as '2.11.0', not {text!r}")


def sources_of(index_url: str | None, find_links: Sequence[str], no_index: bool) -> list[str]:
    """The installer's flags. They name an environment, so folders are made absolute."""
    flags = [f"--index-url={index_url}"] * bool(index_url) + ["--no-index"] * no_index
    for place in find_links:
        if "://" not in place and not os.path.exists(place):
            raise OpfuzzError(f"the --find-links folder {place} does not exist")
        flags.append(f"--find-links={place if '://' in place else os.path.abspath(place)}")
    return flags


def bisect_case(
    path: Path,
    label: str | None,
    settings: Settings,
    span: Span,
    installer: Installer,
    cache: Path,
    say: Callable[[str], None],
) -> Bisection:
    recorded, package = casefile.load(path).failure, span.package
    environments = Environments(cache, installer, span.also)
    call = {"path": str(path), "settings": settings, "label": label}
    attempts: list[Attempt] = []
    sought: Failure | None = None
    """The failure of the bad release."""

    def outcome_in(release: Version) -> tuple[str, str]:
        nonlocal sought
        try:
            python = environments.python_with(
                f"{package}=={release}", modules, lambda: say(f"{package} {release}: installing")
            )
        except InstallerFailed as failed:
            return SKIPPED, f"it cannot be installed: {failed}"
        try:
            replayed = job.submit(replay_with, python=str(python), **call).result()
        except OpfuzzError as error:
            if not job.alive:
                raise
            hint = "; --with adds a package" * ("No module named" in str(error))
            return SKIPPED, f"it does not start: {str(error).strip().splitlines()[-1]}{hint}"
        if not replayed.ran:
            return SKIPPED, f"it does not take the case: {replayed.reason}"
        if not replayed.finding:
            return PASSES, ""
        seen = replayed.finding.failure
        text = f"{seen.kind}: {seen.message.splitlines()[0]}"
        if sought:
            is_same = (seen.kind, seen.symptom) == (sought.kind, sought.symptom)
        else:  # on another target, the case may well fail otherwise
            is_same = bool(label) or not recorded or recorded.kind == seen.kind
        if not is_same:
            return SKIPPED, f"it fails in another way: {text}"
        sought = sought or seen
        return FAILS, text

    def attempt(release: Version) -> Attempt:
        attempts.append(tried := Attempt(str(release), *outcome_in(release)))
        say(f"{package} {release}: {tried}")
        return tried

    def has_changed(place: int) -> bool | None:
        outcome = attempt(releases[place]).outcome
        return None if outcome == SKIPPED else (outcome == PASSES) == fixed

    with contextlib.closing(Job()) as job:
        modules: list[str] = job.submit(modules_needed, **call).result()
        releases, fixed = span.releases(installer), span.good > span.bad
        most = 2 + (len(releases) - 2).bit_length()
        say(
            f"{package} has {len(releases)} releases from {releases[0]} to {releases[-1]}; "
            f"about {most} will be tried"
        )
        for flag, end, wanted in (("--bad", span.bad, FAILS), ("--good", span.good, PASSES)):
            tried = attempt(releases[releases.index(end)])
            if tried.outcome == SKIPPED:
                raise OpfuzzError(f"{flag} {end} cannot be an end, since {tried.reason}")
            if tried.outcome != wanted:
                raise OpfuzzError(f"the case {tried.outcome} in {package} {end}, given as {flag}")
        low, high = narrow(len(releases), has_changed)
    candidates = list(map(str, releases[low + 1 : high + 1]))
    return Bisection(package, fixed, str(releases[low]), candidates, attempts)
