"""The coordinator: it starts or resumes a run, keeps the jobs busy, and saves what comes back."""

import contextlib
import time
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Any

from opfuzz.campaign.executor import Executor, LocalJobs
from opfuzz.campaign.job import JobLost
from opfuzz.campaign.planner import Planner
from opfuzz.campaign.results import CellResult, Results, delete_finding, save_finding
from opfuzz.campaign.store import FILE, Store, StoredRun
from opfuzz.errors import OpfuzzError
from opfuzz.finding import Finding
from opfuzz.search.slice import Cell, Slice, SliceResult
from opfuzz.settings import budget, choose_seed, load_settings

_SAVE_SECONDS = 2
_MOST_LOSSES = 3
# These say where a run goes on, not what it searches, so a resumed run does not inherit them.
_PLACE_OPTIONS = ("out", "resume", "jobs", "scheduler")


class Observer:
    """Hears about a run as it goes."""

    def progress(self, results: Results) -> None:
        """Called after each slice, and twice a second."""

    def found(self, finding: Finding) -> None:
        """A new cause, already saved."""


def run_campaign(files: Sequence[str], options: Mapping[str, Any], observer: Observer) -> Results:
    """Ctrl-C ends the run early; what was found is in the results and on disk."""
    run = _Run(list(files), {k: v for k, v in options.items() if v is not None}, observer)
    with contextlib.ExitStack() as stack:
        try:
            run.start(stack)
            run.loop()
        except KeyboardInterrupt:
            run.results.interrupted = True
        except OpfuzzError as error:
            if run.id is None:
                raise
            run.results.errors.append(str(error))
        if run.id is not None:
            run.wind_down()
    return run.results


class _Run:
    def __init__(self, files: list[str], options: dict[str, Any], observer: Observer) -> None:
        self.files, self.options, self.observer = files, options, observer
        self.settings = load_settings(**options)
        self.started = self.saved = time.monotonic()
        self.results = Results()
        self.id: int | None = None
        self.running: dict[Future[SliceResult], tuple[int, Slice, float]] = {}
        self.changed_cells: set[Cell] = set()
        self.saved_counts: dict[Finding, int] = {}
        self.losses: Counter[Cell] = Counter()

    def start(self, stack: contextlib.ExitStack) -> None:
        out = Path(self.settings.out)
        # A mistake on the command line should not leave a new folder behind.
        store = (
            stack.enter_context(contextlib.closing(Store(out))) if (out / FILE).exists() else None
        )
        runs = store.runs() if store else []
        resumed = runs[0] if runs and self.settings.resume else None
        # A run from nothing takes nothing over, and what it calls new may be known.
        earlier = [run for run in runs if not run.request["options"].get("no_known")]
        if store and resumed:
            self.resume(store, resumed)
        else:
            self.results.seed = choose_seed(self.settings)
            if store and earlier and not self.settings.no_known:
                self.results.inherit(store.load(earlier[0].id))
        examples, self.results.budget = budget(self.settings)
        self.executor = stack.enter_context(contextlib.closing(self.new_executor()))
        candidates = self.executor.select_cells()
        for candidate in candidates:
            so_far = self.results.cells.get(candidate.cell)
            if so_far is None or so_far.status == "unavailable":
                fresh = CellResult(candidate.cell, candidate.status, candidate.reason)
                self.results.cells[candidate.cell] = fresh
        self.planner = Planner(candidates, self.settings, self.results, examples)
        self.store = store or stack.enter_context(contextlib.closing(Store(out)))
        self.id = resumed.id if resumed else self.store.begin(self.request(), self.results)
        self.changed_cells = set(self.results.cells)
        self.save()
        self.forget_fixed()

    def request(self) -> dict[str, Any]:
        """The options as they were understood, so that paths hold from any folder."""
        names = self.options.keys() - set(_PLACE_OPTIONS)
        return {"files": self.files, "options": {n: getattr(self.settings, n) for n in names}}

    def resume(self, store: Store, run: StoredRun) -> None:
        store.claim(run.id)
        self.files = self.files or run.request["files"]
        self.settings = load_settings(**run.request["options"] | self.options)
        self.results = store.load(run.id)
        self.results.errors.clear()
        self.started -= self.results.seconds
        for finding in self.results.new_findings:
            if not Path(finding.path or "").exists():
                save_finding(finding, store.folder)

    def forget_fixed(self) -> None:
        """The files of what the last run found fixed. A regression test is for keeping those."""
        for finding in self.results.forgotten:
            delete_finding(finding)

    def new_executor(self) -> Executor:
        if self.settings.scheduler is None:
            return LocalJobs(self.settings, self.files)
        from opfuzz.campaign.cluster import Cluster

        return Cluster(self.settings, self.files, uuid.uuid4().hex)

    def loop(self) -> None:
        results = self.results
        while True:
            results.seconds = time.monotonic() - self.started
            left = results.budget and results.budget - results.seconds
            busy = {slot for slot, _, _ in self.running.values()}
            idle = set(range(self.executor.slots())) - busy
            for slot in idle if left is None or left > 0.3 else ():
                if work := self.planner.next_slice(slot, left, self.executor.has_room):
                    self.running[self.executor.submit(slot, work)] = slot, work, time.monotonic()
            if not self.running or (left is not None and left < -1):
                results.finished = True
                return
            for future in wait(self.running, 0.5, FIRST_COMPLETED).done:
                self.collect(future)
            if time.monotonic() - self.saved > _SAVE_SECONDS:
                self.save()
            self.observer.progress(results)

    def collect(self, future: Future[SliceResult]) -> None:
        _, work, started = self.running.pop(future)
        try:
            result = future.result()
        except JobLost as lost:
            # The cell goes on after that structure, in case the structure was the cause.
            result = SliceResult(cell=work.cell, position=work.position + 1)
            self.losses[work.cell] += 1
            if self.losses[work.cell] >= _MOST_LOSSES:
                result.error = f"{work.cell}: {lost}"
        before = set(self.results.by_id)
        improved = self.results.absorb(result)
        self.planner.finish(work, result, time.monotonic() - started)
        self.changed_cells |= set(self.results.cells) if result.error else {work.cell}
        try:
            for finding in improved:
                save_finding(finding, Path(self.settings.out))
            if improved:
                self.save()
        finally:
            for finding in improved:
                if finding.id not in before:
                    self.observer.found(finding)

    def save(self) -> None:
        assert self.id is not None
        results = self.results
        self.saved = time.monotonic()
        results.seconds = self.saved - self.started
        cells = [cell for cell in results.cells if cell in self.changed_cells]
        changed = [f for f in results.by_id.values() if self.saved_counts.get(f) != f.count]
        self.store.save(self.id, results, cells, changed)
        self.changed_cells.clear()
        self.saved_counts = {finding: finding.count for finding in results.by_id.values()}

    def wind_down(self) -> None:
        """Let the slices that are running hand in what they have, and save once more."""
        try:
            if self.running:
                self.executor.interrupt()
            for future in wait(self.running, 3).done:
                if future.exception() is None:
                    self.collect(future)
            self.save()
        except OpfuzzError as error:
            if str(error) not in self.results.errors:
                self.results.errors.append(str(error))
