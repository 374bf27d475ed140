"""The coordinator: it starts or resumes a run, keeps the jobs busy, and saves what comes back."""

import contextlib
import math
import time
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import replace
from pathlib import Path
from typing import Any

from opfuzz.campaign.executor import Executor, LocalJobs, Misplaced
from opfuzz.campaign.finding_files import claim_finding, delete_finding, save_finding
from opfuzz.campaign.job import JobLost
from opfuzz.campaign.planner import Planner
from opfuzz.campaign.results import CellResult, Results
from opfuzz.campaign.sources import digest_of, imports_changed
from opfuzz.campaign.store import FILE, Store, StoredRun
from opfuzz.campaign.unconfirmed import Unconfirmed
from opfuzz.campaign.untested import untested_kernels
from opfuzz.core.errors import OpfuzzError
from opfuzz.core.settings import PROFILES, budget, choose_seed, load_settings, time_for_kernels
from opfuzz.findings.finding import Finding
from opfuzz.search.slice import LAPSED, Cell, Slice, SliceResult

_SAVE_SECONDS = 2
_MOST_LOSSES = 3
_CONFIRM_SECONDS = 300
# These say where and how far a run goes on, not what it searches.
_NOT_RESUMED = ("out", "resume", "jobs", "scheduler", "exit_first")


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
            run.search()
            if not run.results.ended_at_finding:
                run.confirm(stack)
                run.conclude()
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
        self.out = Path(self.settings.out)
        self.started = self.saved = time.monotonic()
        self.results = Results()
        self.id: int | None = None
        self.running: dict[Future[SliceResult], tuple[int, Slice, float]] = {}
        self.changed_cells: set[Cell] = set()
        self.saved_counts: dict[Finding, int] = {}
        self.losses: Counter[Cell] = Counter()
        self.unconfirmed = Unconfirmed(self.out)
        self.first_worker_at = math.inf
        """Seconds into the run."""

    def start(self, stack: contextlib.ExitStack) -> None:
        # A mistake on the command line should not leave a new folder behind.
        exists = (self.out / FILE).exists()
        store = stack.enter_context(contextlib.closing(Store(self.out))) if exists else None
        last = next(iter(store.runs()), None) if store and self.settings.resume else None
        why_anew = self.resume(store, last) if store and last else None
        resumed = last if why_anew is None else None
        if not resumed:
            if store and not self.settings.no_known:
                self.results = store.open_findings()
            self.results.seed = choose_seed(self.settings)
            self.results.notes += [f"{why_anew}, so this is a new run"] if why_anew else []
        request, self.results.settings = self.request(), self.settings
        self.executor = stack.enter_context(contextlib.closing(self.new_executor()))
        self.candidates = self.executor.select_cells()
        for candidate in self.candidates:
            so_far = self.results.cells.get(candidate.cell)
            if so_far is None or so_far.status == "unavailable":
                fresh = CellResult(candidate.cell, candidate.status, candidate.reason)
                self.results.cells[candidate.cell] = fresh
        examples, seconds = budget(self.settings)
        if seconds and not self.settings.time:
            kernels = {c.cell.target for c in self.candidates if c.own and c.status == "not-run"}
            seconds += time_for_kernels(self.settings, len(kernels))
        self.results.budget = seconds
        # A search asks these files whether another kernel takes a seed that its own does not.
        kernel_files = (*self.settings.kernels, *self.files)
        settings = replace(self.settings, kernels=kernel_files)
        missed = store.runs_missed() if store else {}
        self.planner = Planner(self.candidates, settings, self.results, examples, missed)
        self.store = store or stack.enter_context(contextlib.closing(Store(self.out)))
        self.id = resumed.id if resumed else self.store.begin(request, self.results)
        self.changed_cells = set(self.results.cells)
        self.save()
        for finding in (*self.results.inherited.values(), *self.results.new_findings):
            claim_finding(finding, self.out)
        for finding in self.results.forgotten:  # a regression test is for keeping those
            delete_finding(finding, self.out)

    def sources(self) -> Sequence[str]:
        return self.files or self.settings.kernels

    def request(self) -> dict[str, Any]:
        """The options as they were understood, so that paths hold from any folder."""
        names = self.options.keys() - set(_NOT_RESUMED)
        options = {name: getattr(self.settings, name) for name in names}
        return {"files": self.files, "options": options, "digest": digest_of(self.sources())}

    def resume(self, store: Store, run: StoredRun) -> str | None:
        """Take over a run's options, and its results if they still hold. If not, say why."""
        self.files = self.files or run.request["files"]
        self.options = run.request["options"] | self.options
        self.settings = load_settings(**self.options)
        results = store.load(run.id)
        if results.finished:
            return "the last run had finished"
        store.claim(run.id)
        digest = digest_of(self.sources())
        if run.request.get("digest", digest) != digest or imports_changed(
            self.sources(), run.started
        ):
            store.release()
            return "a kernel's file has changed since the last run began"
        self.results = results
        # Stored cases run only at the start, so what was said of them stands.
        results.errors = [error for error in results.errors if error.startswith(LAPSED)]
        self.started -= results.seconds
        for finding in results.findings:
            if not Path(finding.path or "").exists():
                save_finding(finding, self.out)
        return None

    def new_executor(self) -> Executor:
        if self.settings.scheduler is None:
            return LocalJobs(self.settings, self.files)
        from opfuzz.campaign.cluster import Cluster

        return Cluster(self.settings, self.files, uuid.uuid4().hex)

    def seconds_left(self) -> float | None:
        results = self.results
        results.seconds = time.monotonic() - self.started
        if results.budget and self.planner.unreached and not self.settings.time:
            # Imports and builds may take any time, and the search after them gets its share.
            share = PROFILES[self.settings.profile].seconds / 2
            results.budget = max(results.budget, results.seconds + share)
            return None
        return results.budget and results.budget - results.seconds

    def search(self) -> None:
        while True:
            left = self.seconds_left()
            for slot in self.idle_slots() if left is None or left > 0.3 else ():
                if work := self.planner.next_slice(slot, left, self.executor.has_room):
                    self.submit(slot, work)
            if not self.running or (left is not None and left < -1):
                self.recall()
                return
            self.collect_some()
            if self.results.ended_at_finding:
                # Other slices could only hand in half-shrunk cases. A resumed run repeats them.
                self.executor.interrupt()
                self.running.clear()
                return

    def confirm(self, stack: contextlib.ExitStack) -> None:
        """Go past the budget for failures that were seen too late. Interrupted jobs do no more."""
        if not (waiting := self.unconfirmed.worth_confirming(self.results)):
            return
        self.executor.close()
        self.executor = stack.enter_context(contextlib.closing(self.new_executor()))
        seconds = _CONFIRM_SECONDS + 10 * (self.settings.timeout or 0)
        while waiting or self.running:
            for slot in list(self.idle_slots())[: len(waiting)]:
                self.submit(slot, self.planner.follow_up(*waiting.pop(), seconds))
            self.collect_some()

    def conclude(self) -> None:
        results = self.results
        results.finished = True
        results.errors += untested_kernels(self.candidates, results, self.settings)
        waiting = any(cell.status == "not-run" for cell in results.cells.values())
        starting = min(self.first_worker_at, results.seconds)
        lacking = waiting and (self.planner.unreached or results.errors or not results.cases)
        if lacking and results.budget and starting > results.budget / 2:
            results.errors.append(
                f"imports and start-up took {starting:.1f} s, and --time gave {results.budget:g} s"
            )
        self.changed_cells |= {candidate.cell for candidate in self.candidates if candidate.own}

    def idle_slots(self) -> set[int]:
        return set(range(self.executor.slots())) - {slot for slot, _, _ in self.running.values()}

    def submit(self, slot: int, work: Slice) -> None:
        self.running[self.executor.submit(slot, work)] = slot, work, time.monotonic()

    def collect_some(self) -> None:
        for future in wait(self.running, 0.5, FIRST_COMPLETED).done:
            self.collect(future)
        if time.monotonic() - self.saved > _SAVE_SECONDS:
            self.save()
        self.observer.progress(self.results)

    def collect(self, future: Future[SliceResult]) -> None:
        slot, work, started = self.running.pop(future)
        try:
            result = future.result()
        except Misplaced:
            self.submit(slot, work)
            return
        except JobLost as lost:
            # The cell goes on after that structure, in case the structure was the cause.
            result = SliceResult(cell=work.cell, position=work.position + 1, cut_short=True)
            self.losses[work.cell] += 1
            if self.losses[work.cell] >= _MOST_LOSSES:
                result.error = f"{work.cell}: {lost}"
        if result.environment:
            ready = started - self.started + result.startup_seconds
            self.first_worker_at = min(self.first_worker_at, ready)
        before = set(self.results.by_id)
        improved = self.results.absorb(result)
        new = [finding for finding in improved if not finding.known]
        if not work.unconfirmed:
            self.results.ended_at_finding |= self.settings.exit_first and any(
                finding.id not in before for finding in new
            )
            self.planner.finish(work, result, time.monotonic() - started)
        self.changed_cells |= set(self.results.cells) if result.error else {work.cell}
        try:
            for finding in improved:
                save_finding(finding, self.out)
            self.unconfirmed.absorb(work, result)
            if new:
                self.save()
        finally:
            for finding in new:
                if finding.id not in before:
                    self.observer.found(finding)

    def recall(self) -> None:
        """Let the slices that are running hand in what they have."""
        if self.running:
            self.executor.interrupt()
        for future in wait(self.running, 3).done:
            if future.exception() is None:
                self.collect(future)
        self.running.clear()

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
        try:
            self.recall()
            self.results.errors += self.unconfirmed.errors()
            self.save()
        except OpfuzzError as error:
            if str(error) not in self.results.errors:
                self.results.errors.append(str(error))
