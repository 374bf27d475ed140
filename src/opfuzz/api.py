"""The Python API. Keywords are the settings of docs/settings.md.

A run's coordinator needs neither Hypothesis nor the catalogue, so the others import those on use.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from opfuzz.campaign.job import Job
from opfuzz.campaign.results import CellResult, Results
from opfuzz.campaign.runner import Observer, run_campaign
from opfuzz.case import Case
from opfuzz.core.errors import OpfuzzError, unknown_name
from opfuzz.core.settings import load_settings
from opfuzz.findings import casefile
from opfuzz.kernels.problems.pairing import is_problem
from opfuzz.registry import is_loading
from opfuzz.target import Tensor

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

    from opfuzz.bisection.releases import Bisection
    from opfuzz.search.replay import Replayed


def run(
    *files: str | Path,
    against: str | Path | None = None,
    fixed_sizes: bool = False,
    observer: Observer | None = None,
    **settings: Any,
) -> Results:
    """Fuzz the kernels in `files`, or with no files the built-in targets.

    They may be KernelBench's problems or, with `against`, solutions of those.
    """
    if is_loading():
        raise OpfuzzError('a kernel file must call opfuzz.run under `if __name__ == "__main__":`')
    paths = [os.path.abspath(file) for file in files]
    if against or (paths and all(map(is_problem, paths))):
        from opfuzz.campaign.problem_runs import run_problems

        problems = os.path.abspath(against) if against else None
        return run_problems(paths, problems, fixed_sizes, settings, observer or Observer())
    if fixed_sizes:
        raise OpfuzzError("--fixed-sizes is for a KernelBench problem; a kernel has limits=")
    return run_campaign(paths, settings, observer or Observer())


def replay(*cases: str | Path, target: str | None = None, **settings: Any) -> list[Replayed]:
    """Run case files, the case files in folders, or findings by their id."""
    from opfuzz.search.replay import replay_file
    from opfuzz.seeds import regressions

    loaded = load_settings(**settings)
    paths = regressions.find_case_files(cases, loaded)
    for path in paths:
        casefile.load(path)  # a damaged file is refused before any runtime is imported
    job = Job()
    try:
        answers = [
            job.submit(replay_file, path=str(p), settings=loaded, target=target) for p in paths
        ]
        return [replayed for answer in answers for replayed in answer.result()]
    finally:
        job.close()


def as_results(replays: Sequence[Replayed]) -> Results:
    """Replays in the form of a run, for `to_json`."""
    from opfuzz.search.stored import lapsed

    results = Results()
    for index, replayed in enumerate(replays):
        cell = results.cells.setdefault(replayed.cell, CellResult(replayed.cell))
        cell.cases += replayed.ran
        if cell.status not in ("passed", "failed") or replayed.status == "failed":
            cell.status, cell.reason = replayed.status, replayed.reason
        if replayed.lapsed:
            results.errors.append(lapsed(replayed.path, replayed.cell.target, replayed.reason))
        if replayed.finding:
            results.by_id[str(index)] = replayed.finding
    return results


def bisect(
    case: str | Path,
    *,
    package: str,
    good: str,
    bad: str,
    target: str | None = None,
    also: str | Sequence[str] = (),
    installer: str | None = None,
    index_url: str | None = None,
    find_links: str | Path | Sequence[str | Path] = (),
    no_index: bool = False,
    cache: str | Path | None = None,
    progress: Callable[[str], None] = lambda line: None,
    **settings: Any,
) -> Bisection:
    """Find the first release in which a case fails or, if `good` is the newer one, is fixed."""
    from opfuzz.bisection.environments import usable_cache
    from opfuzz.bisection.installers import choose_installer
    from opfuzz.bisection.releases import Span, bisect_case, sources_of
    from opfuzz.seeds import regressions

    loaded = load_settings(**settings)
    span = Span.of(package, good, bad, [also] if isinstance(also, str) else also)
    links = [find_links] if isinstance(find_links, str | Path) else find_links
    tool = choose_installer(installer, sources_of(index_url, list(map(str, links)), no_index))
    if (path := regressions.find_case_file(str(case), loaded)).is_dir():
        raise OpfuzzError(f"bisect takes one case file, and {path} is a folder")
    return bisect_case(path, target, loaded, span, tool, usable_cache(cache), progress)


def promote(*cases: str | Path, to: str | Path | None = None, **settings: Any) -> list[Path]:
    """Copy findings, by path or id, into the regression folder. Returns the new files."""
    from opfuzz.seeds import regressions

    loaded = load_settings(regressions=to, **settings)
    stored = [casefile.load(path) for path in regressions.find_case_files(cases, loaded)]
    return [regressions.store(one, Path(loaded.regressions)) for one in stored]


def add(
    op: str,
    tensors: str | Path | Mapping[str, Tensor] | Sequence[Tensor],
    attrs: Mapping[str, Any] | None = None,
    *,
    to: str | Path | None = None,
    **settings: Any,
) -> Path:
    """Save the user's own tensors as a regression seed: by name, in order, or from a file."""
    from opfuzz.seeds import regressions
    from opfuzz.seeds.tensor_files import as_arrays, read_tensors

    loaded = load_settings(regressions=to, **settings)
    arrays = read_tensors(Path(tensors)) if isinstance(tensors, str | Path) else as_arrays(tensors)
    seed = regressions.seed_from(op, arrays, attrs or {}, loaded)
    return regressions.store(seed, Path(loaded.regressions))


def write_report(folder: str | Path) -> Path:
    """Write report.html for the last run in a folder, also while that run is going."""
    from opfuzz.report import page  # only this needs Jinja

    return page.write_report(Path(folder).absolute())


def cases(op: str, dtypes: Sequence[str] | None = None) -> SearchStrategy[Case]:
    """A strategy for valid calls of a catalogue op, for use in a plain `@given`."""
    from hypothesis import strategies as st

    from opfuzz.catalogue import catalogue

    if op not in catalogue():
        raise unknown_name("op", op, catalogue())
    found = catalogue()[op]
    for dtype in set(dtypes or ()) - set(found.dtypes):
        raise unknown_name(f"dtype for {op}", dtype, found.dtypes)
    return st.builds(
        lambda recipe, seed: recipe.build(np.random.default_rng(seed)),
        st.sampled_from(dtypes or found.dtypes).flatmap(found.recipes),
        st.integers(0, 2**32 - 1),
    )
