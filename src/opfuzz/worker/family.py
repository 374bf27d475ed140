"""Watching a process and its children for a hang, in a way that a loaded machine cannot fool."""

import contextlib
import os
import sys
import time
from pathlib import Path

import psutil

from opfuzz.worker.watchdog import MEGABYTE

_ACTIVE = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP, psutil.STATUS_STOPPED)
# Outside a call, a process only imports and starts things.
_MOST_START_SECONDS = 120


class FamilyWatch:
    """Wall time counts only while every thread sleeps; otherwise only CPU time counts.

    A process keeps a file `call-PID-N` in `folder` while it is in a call.
    """

    def __init__(
        self, parent: psutil.Process, folder: Path, asleep: float, busy: float, memory: int
    ) -> None:
        self._parent, self._folder = parent, folder
        self._most_asleep, self._most_busy, self._memory = asleep, busy, memory
        self._most_rss = parent.memory_info().rss + memory * MEGABYTE
        self._last_look, self._asleep = time.monotonic(), 0.0
        self._changed = 0
        self._cpu_at_start: dict[str, float] = {}
        self._cpu = 0.0

    def members(self) -> list[psutil.Process]:
        """The parent, and then the others from the youngest on."""
        try:
            return [self._parent, *reversed(self._parent.children(recursive=True))]
        except psutil.Error:
            return []

    def verdict(self) -> tuple[str, str] | None:
        """The kind of failure and its message, or None while there is hope."""
        now = time.monotonic()
        # A long gap means that the watcher itself was held up, and saw nothing.
        waited, self._last_look = min(now - self._last_look, 0.5), now
        calls = {mark.name.split("-")[1]: mark.name for mark in self._folder.glob("call-*")}
        active, total = False, 0.0
        for member in self.members():
            with contextlib.suppress(psutil.Error):
                cpu = sum(member.cpu_times()[:2])
                total += cpu
                call = calls.get(str(member.pid))
                used = cpu - self._cpu_at_start.setdefault(
                    call or f"{member.pid} {self._changed}", cpu
                )
                if used > (limit := self._most_busy if call else _MOST_START_SECONDS):
                    return "hang", f"a process spun for {limit:.3g} s of CPU time without a result"
                if member.memory_info().rss > self._most_rss:
                    return "out-of-memory", f"a process took more than {self._memory} MB"
                active = active or _is_active(member)
        changed = self._folder.stat().st_mtime_ns
        if changed != self._changed or total - self._cpu > 0.5:
            self._changed, self._cpu, self._asleep = changed, total, 0.0
        elif not active:
            self._asleep += waited
        if self._asleep > self._most_asleep:
            return "hang", f"every thread of every process slept for {self._most_asleep:.3g} s"
        return None


def _is_active(process: psutil.Process) -> bool:
    """A thread that waits for a core or for the disk is active."""
    if sys.platform != "linux":
        return process.status() in _ACTIVE
    with contextlib.suppress(OSError):
        threads = os.listdir(f"/proc/{process.pid}/task")
        with contextlib.suppress(psutil.NoSuchProcess):
            return any(psutil.Process(int(thread)).status() in _ACTIVE for thread in threads)
    return True  # a thread has just ended
