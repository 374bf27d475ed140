"""Where slices run. The default is a few jobs on this machine."""

import os
import shutil
import subprocess
from concurrent.futures import Future
from typing import Any, Protocol

from opfuzz.campaign.job import Job
from opfuzz.search.cells import Candidate
from opfuzz.search.slice import Slice, SliceResult
from opfuzz.settings import Settings

SELECT_CELLS = "opfuzz.search.cells:select_cells"
RUN_SLICE = "opfuzz.search.explore:run_slice"


class Executor(Protocol):
    def slots(self) -> int:
        """How many slices may run at once, now."""

    def select_cells(self) -> list[Candidate]: ...

    def submit(self, slot: int, work: Slice) -> Future[SliceResult]:
        """The future raises JobLost if what ran it is gone. The slot can be used again."""

    def interrupt(self) -> None:
        """Make the slices that are running hand in what they have."""

    def close(self) -> None: ...


class LocalJobs:
    def __init__(self, settings: Settings, files: list[str]) -> None:
        self._settings, self._files = settings, files
        # A name such as torch:cuda:1 counts among all GPUs, so then none is hidden.
        self._gpus = [] if any(t.count(":") > 1 for t in settings.targets) else visible_gpus()
        count = settings.jobs or max(min(usable_cores(), 8), len(self._gpus))
        self._jobs = [Job(self._environment(slot)) for slot in range(count)]

    def _environment(self, slot: int) -> dict[str, str]:
        gpus = self._gpus
        return {"CUDA_VISIBLE_DEVICES": gpus[slot % len(gpus)]} if len(gpus) > 1 else {}

    def slots(self) -> int:
        return len(self._jobs)

    def select_cells(self) -> list[Candidate]:
        # Only jobs import a user's file. All of them do so now, side by side.
        arguments: dict[str, Any] = {"settings": self._settings, "files": self._files}
        answers = [job.submit(SELECT_CELLS, **arguments) for job in self._jobs]
        return list(answers[0].result())

    def submit(self, slot: int, work: Slice) -> Future[SliceResult]:
        if not self._jobs[slot].alive:
            self._jobs[slot].close()
            self._jobs[slot] = Job(self._environment(slot))
        return self._jobs[slot].submit(RUN_SLICE, work=work)

    def interrupt(self) -> None:
        for job in self._jobs:
            job.interrupt()

    def close(self) -> None:
        self.interrupt()
        for job in self._jobs:
            job.close()


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def visible_gpus() -> list[str]:
    """NVIDIA GPUs by what CUDA_VISIBLE_DEVICES takes, found without importing a framework."""
    if (chosen := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name.strip() for name in chosen.split(",") if name.strip()]
    if not shutil.which("nvidia-smi"):
        return []
    command = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    return done.stdout.split() if done.returncode == 0 else []
