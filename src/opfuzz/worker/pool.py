"""The workers of one search process, kept from slice to slice."""

import atexit
import math
import time
from collections.abc import Sequence
from functools import cache

from opfuzz.settings import Settings
from opfuzz.target import Target
from opfuzz.worker.client import Worker
from opfuzz.worker.launcher import Launcher

# A file may hold dozens of kernels; the least recently used ones give up their workers.
_MOST_WORKERS = 14


class OutOfTime(Exception):
    """The run's time is up, or it was interrupted. It says nothing about the target."""


class WorkerPool:
    def __init__(self) -> None:
        self.settings = Settings()
        self.deadline = math.inf
        """On the monotonic clock. A wait that passes it raises OutOfTime."""
        self.interrupted = False
        self._launchers: dict[object, Launcher] = {}
        self._workers: dict[object, Worker] = {}
        self._modules: dict[object, list[str]] = {}

    def begin(self, settings: Settings, seconds: float | None = None) -> None:
        """Start a piece of work that must end within `seconds`."""
        self.settings = settings
        self.deadline = math.inf if seconds is None else time.monotonic() + seconds
        for worker in self._workers.values():
            worker.settings = settings

    @property
    def seconds_waited(self) -> float:
        return sum(worker.seconds for worker in self._workers.values())

    def check_time(self) -> None:
        if self.interrupted or time.monotonic() > self.deadline:
            raise OutOfTime

    def worker(self, target: Target, needs: Sequence[str] = (), role: str = "") -> Worker:
        """The target's worker. Each `role` gets one of its own."""
        python = self.settings.python.get(target.name)
        key = (target.label, target.source, python, role)
        runtime = [target.runtime.partition(":")[0]] if isinstance(target.runtime, str) else []
        modules = self._modules.setdefault(key, [*runtime, *target.preload, *_half_types(target)])
        worker = self._workers.pop(key, None) or Worker(
            target,
            self.settings,
            lambda: self._ready_launcher(target, python, modules),
            self.check_time,
        )
        if missing := [module for module in needs if module not in modules]:
            modules.extend(missing)
            worker.stop()  # imported in the template, they survive every crash
        self._workers[key] = worker
        if len(self._workers) > _MOST_WORKERS:
            for idle in list(self._workers.values())[:-_MOST_WORKERS]:
                idle.stop()
        return worker

    def _ready_launcher(self, target: Target, python: str | None, modules: list[str]) -> Launcher:
        # A user's file may configure a module, such as Triton, that a built-in target imports.
        key = (
            python,
            target.keywords,
            tuple(target.requires),
            tuple(sorted(target.environment.items())),
        )
        if key in self._launchers and not self._launchers[key].alive:
            self._launchers.pop(key).close()
        if key not in self._launchers:
            self._launchers[key] = Launcher(python, target.environment)
        self._launchers[key].ensure_imported(modules, self.check_time)
        return self._launchers[key]

    def close(self) -> None:
        while self._workers:
            self._workers.popitem()[1].close()
        while self._launchers:
            self._launchers.popitem()[1].close()


def _half_types(target: Target) -> list[str]:
    """ml_dtypes is slow to import, so it goes into the template, if any case may need it."""
    listed = [binding.dtypes or ["bfloat16"] for binding in target.bindings.values()]
    needed = target.own_op or any(d.startswith(("bfloat", "float8")) for ds in listed for d in ds)
    return ["ml_dtypes"] if needed else []


@cache
def shared_pool() -> WorkerPool:
    pool = WorkerPool()
    atexit.register(pool.close)
    return pool
