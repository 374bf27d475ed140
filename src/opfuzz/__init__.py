"""Property-based fuzzing for accelerator ops and runtimes."""

import importlib
from typing import TYPE_CHECKING, Any

from opfuzz.core.version import __version__ as __version__

if TYPE_CHECKING:
    from opfuzz.api import add as add
    from opfuzz.api import bisect as bisect
    from opfuzz.api import cases as cases
    from opfuzz.api import promote as promote
    from opfuzz.api import replay as replay
    from opfuzz.api import run as run
    from opfuzz.api import write_report as write_report
    from opfuzz.case import Case as Case
    from opfuzz.core.errors import OpfuzzError as OpfuzzError
    from opfuzz.kernels.compiler import compiler as compiler
    from opfuzz.kernels.decorator import kernel as kernel
    from opfuzz.kernels.problems.declare import problem as problem
    from opfuzz.pytest_plugin.cells import tests as tests
    from opfuzz.registry import register as register
    from opfuzz.seeds.recording import record as record

# Loaded on first use: pytest imports this package in every project, and so does every worker.
_HOMES = {
    **dict.fromkeys(("add", "bisect", "cases", "promote", "replay", "run", "write_report"), "api"),
    "Case": "case",
    "OpfuzzError": "core.errors",
    "compiler": "kernels.compiler",
    "kernel": "kernels.decorator",
    "problem": "kernels.problems.declare",
    "record": "seeds.recording",
    "register": "registry",
    "tests": "pytest_plugin.cells",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'opfuzz' has no attribute {name!r}")
    return getattr(importlib.import_module(f"opfuzz.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
