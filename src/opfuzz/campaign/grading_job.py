"""A job's part in grading: everything for one kernel file, up to its first finding."""

from opfuzz.core.settings import Settings
from opfuzz.search.cells import select_cells
from opfuzz.search.explore import run_slice
from opfuzz.search.slice import Slice, SliceResult
from opfuzz.worker.pool import shared_pool

# A solution may build an extension, once in each fresh worker.
_MOST_SECONDS = 900


def search_all(
    file: str, settings: Settings, seed: int, examples: int | None, seconds: float | None
) -> list[SliceResult]:
    """The primary property gets the count, and two thirds of the time. The rest share a third."""
    pool, results = shared_pool(), []
    pool.begin(settings)
    candidates = [c for c in select_cells(settings, [file]) if c.status == "not-run"]
    try:
        for candidate in sorted(candidates, key=lambda candidate: not candidate.primary):
            share = 1 if candidate.primary else 0.5 / max(len(candidates) - 1, 1)
            work = Slice(
                cell=candidate.cell,
                settings=settings,
                seed=seed,
                examples=examples and max(round(examples * share), 1),
                seconds=seconds and seconds * share * 2 / 3,
                deadline=_MOST_SECONDS,
                stop_at_finding=True,
                until_decided=candidate.primary,
            )
            results.append(result := run_slice(work))
            if result.error or result.cut_short or any(not f.known for f in result.findings):
                break
    finally:
        pool.close_workers()
    return results
