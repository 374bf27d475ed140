"""Telling a call that is stuck or blowing up from one that is merely compiling."""

import contextlib
import time

import psutil

MEGABYTE = 2**20
# Even a call that keeps showing progress is given up after this many timeouts.
MOST_TIMEOUTS = 24


def own_memory(pid: int) -> int:
    """A process's bytes, with its share of those that it has in common with others."""
    try:
        process = psutil.Process(pid)
        return int(process.memory_full_info().pss if psutil.LINUX else process.memory_info().rss)
    except psutil.Error:
        return 0


class Watchdog:
    """Watches one call. Growing memory and new child processes count as progress."""

    def __init__(self, process: psutil.Process, timeout: float, memory: int) -> None:
        self._process, self._timeout, self._memory = process, timeout, memory * MEGABYTE
        self._started = self._last_look = time.monotonic()
        self._first_rss: int | None = None
        self._peak_rss = 0
        self._children: set[int] = set()
        self._cpu = 0.0
        self._stuck = 0.0

    def verdict(self) -> tuple[str, str] | None:
        """The kind of failure and its message, or None while there is hope."""
        now = time.monotonic()
        waited, self._last_look = now - self._last_look, now
        try:
            family = [self._process, *self._process.children(recursive=True)]
        except psutil.Error:
            return None  # it has died, which the channel will say
        rss, cpu = 0, 0.0
        for member in family:
            with contextlib.suppress(psutil.Error), member.oneshot():
                rss = max(rss, member.memory_info().rss)
                cpu += sum(member.cpu_times()[:2])
        children = {member.pid for member in family}
        if self._first_rss is None:
            self._first_rss = rss
        if rss - self._first_rss > self._memory:
            return "out-of-memory", f"the call took more than {self._memory // MEGABYTE} MB"
        used, self._cpu = cpu - self._cpu, cpu
        if rss > self._peak_rss + MEGABYTE or children - self._children:
            self._peak_rss, self._stuck = max(rss, self._peak_rss), 0.0
        else:
            # A busy call is charged its CPU time only, so a loaded machine makes no hang.
            self._stuck += min(waited, used) if used > 0.02 * waited else waited
        self._children |= children
        if self._stuck > self._timeout or now - self._started > self._timeout * MOST_TIMEOUTS:
            return "hang", f"the call made no progress for {self._timeout:.3g} s"
        return None
