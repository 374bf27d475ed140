"""pip and uv: which releases a package has, and installing some into an environment."""

import os
import re
import shutil
import subprocess
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path

from packaging.version import Version

from opfuzz.core.errors import OpfuzzError, unknown_name


class InstallerFailed(OpfuzzError):
    """Its message is the installer's own complaint, on one line."""


class Installer(ABC):
    def __init__(self, sources: Sequence[str]) -> None:
        """`sources` are the flags that say where packages come from. Both tools read them alike."""
        self.sources = list(sources)

    @abstractmethod
    def releases(self, package: str, low: Version, high: Version) -> list[Version]:
        """Those for this Python and platform, both ends included, the oldest first."""

    @abstractmethod
    def install(self, python: Path, requirements: Sequence[str]) -> None: ...

    def _run(self, command: Sequence[str], given: str = "") -> str:
        # What is on our path would count as installed.
        variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        done = subprocess.run(
            [*command, *self.sources],
            input=given,
            capture_output=True,
            text=True,
            errors="replace",
            env=variables | {"NO_COLOR": "1"},
        )
        if done.returncode:
            raise InstallerFailed(_complaint(done.stderr) or f"it exited with {done.returncode}")
        return done.stdout


class Pip(Installer):
    _PIP = (sys.executable, "-P", "-m", "pip", "--disable-pip-version-check", "--no-input")

    def releases(self, package: str, low: Version, high: Version) -> list[Version]:
        early = ["--pre"] * (low.is_prerelease or high.is_prerelease)
        listing = self._run([*self._PIP, "index", "versions", package, *early])
        if not (line := re.search(r"^Available versions: (.+)", listing, re.M)):
            raise InstallerFailed(f"pip printed no list of versions, but {listing[:200]!r}")
        every = {public(name) for name in line[1].split(", ")}
        return sorted(release for release in every if low <= release <= high)

    def install(self, python: Path, requirements: Sequence[str]) -> None:
        flags = ["--quiet", "--no-compile", "--prefer-binary"]
        self._run([*self._PIP, "--python", str(python), "install", *flags, *requirements])


class Uv(Installer):
    def releases(self, package: str, low: Version, high: Version) -> list[Version]:
        """uv has no listing, so it is asked for the newest release below the last, in turn."""
        early = "allow" if low.is_prerelease or high.is_prerelease else "disallow"
        command = ["uv", "pip", "compile", "-", "--python", sys.executable, "--prerelease", early]
        command += ["--quiet", "--no-deps", "--no-header", "--no-annotate"]
        found: list[Version] = []
        while not found or found[0] > low:
            others = "".join(f",!={release}" for release in found)
            try:
                pinned = self._run(command, f"{package}>={low},<={high}{others}")
            except InstallerFailed as failed:
                if found and "No solution found" in str(failed):
                    break
                raise
            found.insert(0, public(pinned.partition("==")[2].split()[0]))
        return found

    def install(self, python: Path, requirements: Sequence[str]) -> None:
        self._run(["uv", "pip", "install", "--quiet", "--python", str(python), *requirements])


def public(version: str) -> Version:
    """Without a build's label, such as +cpu, which `==` passes over too."""
    return Version(Version(version).public)


def choose_installer(name: str | None, sources: Sequence[str]) -> Installer:
    present = {"uv": shutil.which("uv"), "pip": find_spec("pip")}
    if name and name not in present:
        raise unknown_name("installer", name, present)
    usable = [tool for tool, found in present.items() if found and name in (None, tool)]
    if not usable:
        raise OpfuzzError(
            f"bisect builds environments with {name or 'uv or pip'}; install it first"
        )
    return Uv(sources) if usable[0] == "uv" else Pip(sources)


def _complaint(output: str) -> str:
    """pip marks the lines that matter, and uv wraps one long sentence."""
    errors = [line for line in output.splitlines() if line.lower().startswith("error")]
    text = " ".join(errors) if "ERROR" in output else output
    text = " ".join(re.sub(r"[×╰├│─▶]|ERROR:|\(from versions: .*?\)", "", text).split())
    return text[:400]
