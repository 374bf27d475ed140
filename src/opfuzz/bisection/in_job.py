"""A job's part in a bisection. Only a job imports a user's file."""

from dataclasses import replace
from pathlib import Path

from opfuzz.core.errors import OpfuzzError
from opfuzz.core.settings import Settings
from opfuzz.findings import casefile
from opfuzz.search.cells import ops_of
from opfuzz.search.replay import Replayed, replay, targets_for
from opfuzz.target import Target
from opfuzz.worker.pool import shared_pool


def _load(path: str, settings: Settings, label: str | None) -> tuple[casefile.CaseFile, Target]:
    stored = casefile.load(Path(path))
    if not (label or stored.target):
        raise OpfuzzError(f"{path} is a seed, which is for every target; choose one with --target")
    (target,) = targets_for(stored, settings, label)
    if stored.case.op not in ops_of(target):
        raise OpfuzzError(f"the target {target.name} does not have the op {stored.case.op}")
    return stored, target


def modules_needed(path: str, settings: Settings, label: str | None) -> list[str]:
    stored, target = _load(path, settings, label)
    needed = (*target.requires, *target.bindings[stored.case.op].needs)
    return sorted({module.partition(".")[0] for module in needed} - {"opfuzz"})


def replay_with(python: str, path: str, settings: Settings, label: str | None) -> Replayed:
    stored, target = _load(path, settings, label)
    # A known bug fails like any other, and asking whether it is still there would only cost time.
    there = replace(settings, no_known=True, python={**settings.python, target.name: python})
    try:
        return replay(path, stored, target, there)
    finally:
        shared_pool().close()
