"""The workers of one search process, kept from slice to slice."""

import atexit
import math
import os
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, partial

from opfuzz.core.settings import Settings
from opfuzz.target import Target
from opfuzz.worker.client import Worker
from opfuzz.worker.launcher import Launcher
from opfuzz.worker.watchdog import MEGABYTE

_WEIGH_SECONDS = 3
_MOST_WORKERS = 128


class OutOfTime(Exception):
    """The run's time is up, or it was interrupted. It says nothing about the target."""


class WorkerPool:
    def __init__(self) -> None:
        self.settings = Settings()
        self.deadline = math.inf
        """On the monotonic clock. A wait that passes it raises OutOfTime."""
        self.interrupted = False
        self.environ: Mapping[str, str] = os.environ
        self.gpu: str | None = None
        """Of several GPUs, the one that its workers see unless their target names an index."""
        self.live_bugs: dict[object, list[bool]] = {}
        """By bug and target: each time that its own case was tried, whether it still failed."""
        self._file_variables: dict[str | None, dict[str, str]] = defaultdict(dict)
        self._launchers: dict[object, Launcher] = {}
        self._workers: dict[object, Worker] = {}
        self._modules: dict[object, list[str]] = {}
        self._last_use: dict[Worker | Launcher, float] = {}
        self._weighed = self._begun = time.monotonic()

    def begin(self, settings: Settings, seconds: float | None = None) -> None:
        """Start a piece of work that must end within `seconds`."""
        self.settings = settings
        self.deadline = math.inf if seconds is None else time.monotonic() + seconds
        for worker in self._workers.values():
            worker.settings = settings
        if time.monotonic() - self._weighed > _WEIGH_SECONDS:
            self._trim()
        self._forget_workers()
        self._begun = time.monotonic()

    def _trim(self) -> None:
        """End idle processes, the longest idle first, until the rest fit `idle_memory`."""
        sizes = {held: held.memory() for held in self._last_use}
        excess = sum(sizes.values()) - self.settings.idle_memory * MEGABYTE
        for held in sorted(sizes, key=self._last_use.__getitem__):
            # What the last piece of work used stays, however large.
            if excess <= 0 or self._last_use[held] >= self._begun:
                break
            if isinstance(held, Worker):
                held.stop()
            elif any(worker.launcher is held for worker in self._workers.values()):
                continue
            else:
                self._discard(held)
            excess -= sizes[held]
        self._weighed = time.monotonic()

    def _forget_workers(self) -> None:
        """Each holds files open, and a file may have hundreds of kernels."""
        oldest = sorted(self._workers, key=lambda key: self._last_use[self._workers[key]])
        for key in oldest[:-_MOST_WORKERS]:
            self._last_use.pop(worker := self._workers.pop(key))
            worker.close()

    def _discard(self, launcher: Launcher) -> None:
        self._launchers = {
            key: kept for key, kept in self._launchers.items() if kept is not launcher
        }
        del self._last_use[launcher]
        launcher.close()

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
        if key not in self._modules:
            self._modules[key] = self.modules_of(target)
        modules = self._modules[key]
        if key not in self._workers:
            launch = partial(self.ready_launcher, target, modules)
            variables = self._file_variables[target.source]
            self._workers[key] = Worker(target, self.settings, launch, self.check_time, variables)
        worker = self._workers[key]
        if missing := [module for module in needs if module not in modules]:
            modules.extend(missing)
            worker.stop()  # imported in the template, they survive every crash
        self._last_use[worker] = time.monotonic()
        if worker.launcher:
            self._last_use[worker.launcher] = time.monotonic()
        return worker

    def modules_of(self, target: Target) -> list[str]:
        """Those that its template imports. ml_dtypes can be slow, so only if a case may need it."""
        listed = [
            self.settings.dtypes or b.dtypes or ["bfloat16"] for b in target.bindings.values()
        ]
        narrow = any(d.startswith(("bfloat", "float8")) for dtypes in listed for d in dtypes)
        return [*target.template_modules, *["ml_dtypes"] * bool(target.own_op or narrow)]

    def begin_import(self, target: Target, needs: Sequence[str] = ()) -> None:
        """Have the target's framework imported while this process does something else."""
        self._launcher(target, "").begin_import([*self.modules_of(target), *needs])

    def share_import(self, target: Target) -> None:
        """Import the target's framework here, and fork its template. Call it before all else."""
        if not (self._launchers or self.gpu):  # this process must go on seeing every GPU
            self._launcher(target, "", shared=target.requires)

    def ready_launcher(self, target: Target, modules: Sequence[str], role: str = "") -> Launcher:
        """A template that has imported these modules. Each `role` gets one of its own."""
        launcher = self._launcher(target, role)
        launcher.ensure_imported(modules, self.check_time)
        return launcher

    def _launcher(self, target: Target, role: str, shared: Sequence[str] = ()) -> Launcher:
        python = self.settings.python.get(target.name)
        # A reference runs on the CPU, but its file may want any GPU when it is imported.
        sees_all = target.device == "cpu" or ":" in (target.device or "")
        forced = {"CUDA_VISIBLE_DEVICES": self.gpu} if self.gpu and not sees_all else {}
        forced |= self._file_variables[target.source]
        environment = tuple(sorted({**target.environment, **forced}.items()))
        # A user's file may configure a module that a built-in target imports,
        # and a device's template must not get another target's `cpu_preload`.
        sort = "kernels" if target.is_kernel else "device" if target.device else "cpu"
        key = (python, sort, tuple(target.requires), environment, role)
        if key in self._launchers and not self._launchers[key].alive:
            self._discard(self._launchers[key])
        if key not in self._launchers:
            self._launchers[key] = Launcher(
                python, {**target.environment, **self.environ, **forced}, shared
            )
        self._last_use[self._launchers[key]] = time.monotonic()
        return self._launchers[key]

    def close_workers(self) -> None:
        while self._workers:
            self._last_use.pop(worker := self._workers.popitem()[1])
            worker.close()

    def close(self) -> None:
        self.close_workers()
        while self._launchers:
            self._launchers.popitem()[1].close()
        self._last_use.clear()


@cache
def shared_pool() -> WorkerPool:
    pool = WorkerPool()
    atexit.register(pool.close)
    return pool
