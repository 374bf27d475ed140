"""Where slices run. The default is a few jobs on this machine."""

import os
import shutil
import subprocess
from concurrent.futures import Future
from typing import Protocol

from opfuzz.campaign.job import Job
from opfuzz.core.settings import Settings
from opfuzz.search.slice import Candidate, Slice, SliceResult

SELECT_CELLS = "opfuzz.campaign.job_process:first_selection"
IMPORT_EARLY = "opfuzz.campaign.job_process:import_early"
RUN_SLICE = "opfuzz.search.explore:run_slice"


class Misplaced(Exception):
    """A slice could not start where it was sent. Submitted again, it goes elsewhere."""


class Executor(Protocol):
    def slots(self) -> int:
        """How many slices may run at once, now."""

    def has_room(self, target: str) -> bool:
        """Whether a free slot could start on this target now."""

    def select_cells(self) -> list[Candidate]: ...

    def submit(self, slot: int, work: Slice) -> Future[SliceResult]:
        """The future raises JobLost if what ran it is gone, or Misplaced. The slot stays usable."""

    def interrupt(self) -> None:
        """Make the slices that are running hand in what they have."""

    def close(self) -> None: ...


class LocalJobs:
    def __init__(self, settings: Settings, files: list[str]) -> None:
        self._settings, self._files = settings, files
        self._gpus = visible_gpus()
        self._slots = settings.jobs or max(min(usable_cores(), 8), len(self._gpus))
        self._jobs: dict[int, Job] = {}

    def job(self, slot: int, target: str | None = None) -> Job:
        """Each starts when it first has work, so the first case does not wait for all imports."""
        if slot in self._jobs and not self._jobs[slot].alive:
            self.retire(slot)
        if slot not in self._jobs:
            gpus = self._gpus
            job = self._jobs[slot] = Job(gpus[slot % len(gpus)] if len(gpus) > 1 else None)
            early = {"settings": self._settings, "files": self._files, "target": target}
            self._imported = job.submit(IMPORT_EARLY, **early)
        return self._jobs[slot]

    def retire(self, slot: int) -> None:
        """The slot's next work gets a new job."""
        self._jobs.pop(slot).close()

    def slots(self) -> int:
        return self._slots

    def has_room(self, target: str) -> bool:
        return True

    def select_cells(self) -> list[Candidate]:
        # Only jobs import a user's file.
        job = self.job(0, next(iter(self._settings.targets), None))
        if self._files:
            self._imported.result()  # it fails where a file's framework does
        return list(job.submit(SELECT_CELLS, settings=self._settings, files=self._files).result())

    def submit(self, slot: int, work: Slice) -> Future[SliceResult]:
        return self.job(slot, work.cell.target).submit(RUN_SLICE, work=work)

    def interrupt(self) -> None:
        for job in self._jobs.values():
            job.interrupt()

    def close(self) -> None:
        self.interrupt()
        for job in self._jobs.values():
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
