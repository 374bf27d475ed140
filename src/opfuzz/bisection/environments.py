"""An environment for each release, built once and kept."""

import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
import venv
from collections.abc import Callable, Sequence
from importlib.metadata import packages_distributions
from pathlib import Path

from opfuzz.bisection.installers import Installer
from opfuzz.core.errors import OpfuzzError

_FOR_WORKERS = ("numpy", "ml_dtypes")
_MISSING = (
    "import sys, importlib.util as u; print(*(m for m in sys.argv[1:] if not u.find_spec(m)))"
)


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "opfuzz/environments")


class Environments:
    def __init__(self, cache: Path, installer: Installer, also: Sequence[str]) -> None:
        """`also` are the requirements that each gets beside its release."""
        self._cache, self._installer, self._also = cache, installer, also

    def python_with(self, pin: str, modules: Sequence[str], building: Callable[[], None]) -> Path:
        """One that has the release `pin`, and those top-level modules that we have ourselves."""
        made_of = (sys.version, sys.base_prefix, pin, self._also, modules, self._installer.sources)
        digest = hashlib.sha256(repr(made_of).encode()).hexdigest()[:10]
        folder = self._cache / f"{pin.replace('==', '-')}-{digest}"
        python, complete = folder / "bin/python", folder / "opfuzz-complete"
        with (self._cache / f".{folder.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # another bisection may be building it
            if not (complete.exists() and python.exists()):
                building()
                try:
                    venv.create(folder, clear=True, symlinks=True)
                    self._fill(python, [pin, *self._also, *_FOR_WORKERS], modules)
                    complete.touch()
                except BaseException:
                    shutil.rmtree(folder, ignore_errors=True)
                    raise
        return python

    def _fill(self, python: Path, requirements: list[str], modules: Sequence[str]) -> None:
        self._installer.install(python, requirements)
        # Only now is it known which of them the release brings: a module may have several makers.
        ask = [str(python), "-I", "-c", _MISSING, *modules]
        if missing := subprocess.run(ask, capture_output=True, text=True).stdout.split():
            makers = packages_distributions()
            if more := [makers[module][0] for module in missing if module in makers]:
                self._installer.install(python, [*requirements, *more])


def usable_cache(cache: str | Path | None) -> Path:
    folder = Path(cache).expanduser().absolute() if cache else default_cache()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise OpfuzzError(f"cannot keep environments in {folder}: {error.strerror}") from None
    if not os.access(folder, os.W_OK):
        raise OpfuzzError(f"cannot keep environments in {folder}: it is not writable")
    return folder
