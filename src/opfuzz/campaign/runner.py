"""The coordinator's loop."""

import os
import random
import time
from collections.abc import Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Any

from opfuzz.campaign.job import Job, JobLost
from opfuzz.campaign.planner import Planner
from opfuzz.campaign.results import CellResult, Results, save_finding
from opfuzz.errors import OpfuzzError
from opfuzz.finding import Finding
from opfuzz.search.slice import Slice, SliceResult
from opfuzz.settings import PROFILES, Settings


class Observer:
    """Hears about a run as it goes."""

    def progress(self, results: Results, seconds: float | None) -> None:
        """`seconds` is the run's time limit."""

    def found(self, finding: Finding) -> None:
        """A new cause, already saved."""


def budget(settings: Settings) -> tuple[int | None, float | None]:
    """Cases per cell, and seconds. Naming either one lifts the profile's limit on the other."""
    if settings.examples or settings.time:
        return settings.examples, settings.time
    profile = PROFILES[settings.profile]
    return profile.examples, profile.seconds


def choose_seed(settings: Settings) -> int:
    if settings.seed is not None:
        return settings.seed
    return 0 if PROFILES[settings.profile].seeded else random.SystemRandom().randrange(2**31)


def run_campaign(settings: Settings, files: Sequence[str], observer: Observer) -> Results:
    """Ctrl-C ends the run early; what was found is in the results and on disk."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    run = _Run(settings, observer)
    try:
        run.jobs += (Job() for _ in range(settings.jobs or min(cores or 1, 8)))
        run.plan(files)
        run.loop()
    except KeyboardInterrupt:
        run.results.interrupted = True
        run.wind_down()
    finally:
        for job in run.jobs:
            job.close()
    run.results.seconds = time.monotonic() - run.started
    return run.results


class _Run:
    def __init__(self, settings: Settings, observer: Observer) -> None:
        self.settings, self.observer = settings, observer
        self.started = time.monotonic()
        self.examples, self.seconds = budget(settings)
        self.seed = choose_seed(settings)
        self.results = Results(seed=self.seed)
        self.jobs: list[Job] = []
        self.running: dict[Future[Any], tuple[int, Slice, float]] = {}

    def plan(self, files: Sequence[str]) -> None:
        # Only jobs import a user's file. All of them do so now, side by side.
        select = "opfuzz.search.cells:select_cells"
        answers = [job.submit(select, settings=self.settings, files=files) for job in self.jobs]
        candidates = answers[0].result()
        self.results.cells = {c.cell: CellResult(c.cell, c.status, c.reason) for c in candidates}
        self.planner = Planner(candidates, self.settings, self.results, self.seed, self.examples)

    def time_left(self) -> float | None:
        return self.seconds and self.seconds - (time.monotonic() - self.started)

    def loop(self) -> None:
        while True:
            left = self.time_left()
            if left is not None and left < -2:
                self.wind_down()
                return
            busy = {job for job, _, _ in self.running.values()}
            for job in set(range(len(self.jobs))) - busy if left is None or left > 0.3 else ():
                if work := self.planner.next_slice(job, left):
                    future = self.jobs[job].submit("opfuzz.search.explore:run_slice", work=work)
                    self.running[future] = job, work, time.monotonic()
            if not self.running:
                return
            for future in wait(self.running, 0.5, FIRST_COMPLETED).done:
                self.collect(future)
            self.results.seconds = time.monotonic() - self.started
            self.observer.progress(self.results, self.seconds)

    def collect(self, future: Future[Any]) -> None:
        job, work, started = self.running.pop(future)
        try:
            result: SliceResult = future.result()
        except JobLost as lost:
            result = SliceResult(cell=work.cell, error=f"{work.cell}: {lost}")
            self.jobs[job].close()
            self.jobs[job] = Job()
        known_before = set(self.results.by_id)
        for finding in self.results.absorb(result):
            try:
                save_finding(finding, Path(self.settings.out))
            except OpfuzzError as error:
                self.results.errors.append(str(error))
            if finding.id not in known_before:
                self.observer.found(finding)
        self.planner.finish(work, result, time.monotonic() - started)

    def wind_down(self) -> None:
        """Let the slices that are running hand in what they have."""
        for job in self.jobs:
            job.interrupt()
        for future in wait(self.running, 3).done:
            if future.exception() is None:
                self.collect(future)
