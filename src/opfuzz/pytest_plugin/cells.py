"""Cells as pytest tests."""

import inspect
import os
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, NoReturn

import pytest

from opfuzz.campaign.finding_files import save_finding
from opfuzz.campaign.results import CellResult, full_text
from opfuzz.campaign.untested import why_untested
from opfuzz.core.errors import OpfuzzError
from opfuzz.core.settings import PROFILES, Settings, choose_seed, load_settings
from opfuzz.pytest_plugin.session import CASES, PREFIX, sessions
from opfuzz.registry import built_in_targets, by_name, is_loading, registered_targets
from opfuzz.search.cells import Candidate, cells_of, kernels_of, select_cells
from opfuzz.search.explore import run_slice
from opfuzz.search.slice import Slice, SliceResult
from opfuzz.target import Target


def tests(*kernels: Callable[..., Any] | str | Path, **settings: Any) -> Callable[..., None]:
    """A test for each cell: `test_softmax = opfuzz.tests(my_softmax)`.

    Takes kernels or their files; with none, the built-in targets. Keywords are settings.
    """
    only_for_its_kernels = is_loading() and not sessions
    candidates = [] if only_for_its_kernels else _candidates(kernels, load_settings(**settings))

    @pytest.mark.opfuzz
    @pytest.mark.parametrize("cell", candidates, ids=[str(c.cell) for c in candidates])
    def test(cell: Candidate, request: pytest.FixtureRequest) -> None:
        __tracebackhide__ = True
        cases = _run_cell(cell, settings_for(request.config, **settings))
        request.node.user_properties.append((CASES, [cell.cell.target, cases]))

    return test


tests.__test__ = False  # type: ignore[attr-defined]


def _candidates(kernels: tuple[Any, ...], settings: Settings) -> list[Candidate]:
    if kernels:
        found = cells_of(
            list(by_name(t for k in kernels for t in _targets_of(k)).values()), settings
        )
    else:
        # A missing runtime is for each test to skip or fail on, not for collection.
        named = [built_in_targets().get(name) for name in settings.targets]
        plain = [target for target in named if target]
        found = cells_of(plain, settings) if named and all(named) else select_cells(settings)
    if runnable := [candidate for candidate in found if candidate.status != "unsupported"]:
        return runnable
    raise OpfuzzError("no cell can run: " + "; ".join(sorted({c.reason for c in found})))


def _targets_of(kernel: Any) -> list[Target]:
    if isinstance(kernel, str | Path):
        return kernels_of(str(kernel))
    for target in registered_targets():
        functions = [binding.function for binding in target.bindings.values()]
        functions = [target.compiler] if target.compiler else functions
        if any(kernel is inspect.unwrap(f, stop=lambda f: f is kernel) for f in functions):
            return [target]
    raise OpfuzzError(f"{kernel!r} is not a kernel; decorate it with @opfuzz.kernel")


def settings_for(config: pytest.Config, **overrides: Any) -> Settings:
    """The project's settings, with Hypothesis's profile and seed from the command line."""
    if (profile := config.getoption("hypothesis_profile", None) or "").startswith(PREFIX):
        overrides["profile"] = profile
    if str(seed := config.getoption("hypothesis_seed", None)).isdigit():
        overrides["seed"] = int(seed)
    settings = load_settings(config.rootpath, **overrides)
    return replace(settings, seed=0) if in_ci() and settings.seed is None else settings


def in_ci() -> bool:
    return os.environ.get("CI", "").lower() not in ("", "0", "false")


def missing_runtime(reason: str) -> NoReturn:
    """In CI a skip would let a broken install pass for a clean run."""
    __tracebackhide__ = True
    if in_ci():
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


def _run_cell(candidate: Candidate, settings: Settings) -> int:
    """Returns the number of cases that the pass rests on."""
    __tracebackhide__ = True
    if candidate.status == "unavailable":
        missing_runtime(candidate.reason)
    profile, seed = PROFILES[settings.profile], choose_seed(settings)
    default_count = profile.examples and max(profile.examples // candidate.cost, 1)
    work = Slice(
        cell=candidate.cell,
        settings=settings,
        seed=seed,
        examples=settings.examples or (None if settings.time else default_count),
        seconds=settings.time or (None if settings.examples else profile.cell_seconds),
        stop_at_finding=True,
        until_decided=candidate.own,
    )
    result = run_slice(work)
    for note in result.notes:
        warnings.warn(f"opfuzz: {note}", stacklevel=1)
    if new := [finding for finding in result.findings if not finding.known]:
        for finding in new:
            save_finding(finding, Path(settings.out))
        pytest.fail("\n\n".join(map(full_text, new)) + f"\n(seed {seed})", pytrace=False)
    if result.error:
        if result.unavailable:
            missing_runtime(result.error)
        pytest.fail(result.error, pytrace=False)
    if result.lapsed:
        pytest.fail("\n".join(dict.fromkeys(result.lapsed)), pytrace=False)
    total = _total_of(result)
    if candidate.own and not total.decided:
        # A property may suit no call of a kernel that is tested all the same.
        if not total.cases and not candidate.primary:
            plain = replace(work, cell=replace(work.cell, property="parity"), examples=1)
            if _total_of(run_slice(plain)).decided:
                pytest.skip(f"unsupported: {total.reason}")
        pytest.fail(why_untested(total), pytrace=False)
    if not total.cases:
        pytest.skip(f"unsupported: {total.reason}")
    return total.cases


def _total_of(result: SliceResult) -> CellResult:
    total = CellResult(result.cell)
    total.absorb(replace(result, exhausted=True))
    return total
