"""The pytest plugin. It imports nothing heavy until a project uses it."""

import sys
from pathlib import Path

import pytest

PREFIX = "opfuzz-"
sessions: list[pytest.Config] = []
"""Those that this process is running. A worker imports test files too, and runs none."""


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    sessions.append(config)
    config.addinivalue_line("markers", "opfuzz: a fuzzed cell or a stored case of opfuzz")
    if (config.getoption("hypothesis_profile", None) or "").startswith(PREFIX):
        import hypothesis

        from opfuzz.errors import unknown_name
        from opfuzz.settings import PROFILES

        names = {PREFIX + name: profile for name, profile in PROFILES.items()}
        if (chosen := config.getoption("hypothesis_profile")) not in names:
            raise pytest.UsageError(str(unknown_name("profile", chosen, names)))
        for name, profile in names.items():
            hypothesis.settings.register_profile(
                name,
                parent=hypothesis.settings.get_profile("default"),
                max_examples=profile.examples or 10_000,
                derandomize=profile.seeded,
                deadline=None,
            )


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    if file_path.suffix != ".json":
        return None
    # Only its own mark makes a file ours. One that was cut off before the mark cannot be told.
    with file_path.open("rb") as file:
        head = file.read(2**20).replace(b"\0", b"")
    if b'"opfuzz-case"' not in head:
        return None
    from opfuzz.pytest_regressions import collector_for

    return collector_for(file_path, parent)


def pytest_unconfigure() -> None:
    del sessions[-1:]
    if pool := sys.modules.get("opfuzz.worker.pool"):
        pool.shared_pool().close()
