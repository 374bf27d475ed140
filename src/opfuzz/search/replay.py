"""Running a stored case again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from opfuzz.catalogue import catalogue
from opfuzz.core.errors import InvalidCall, OpfuzzError, Unsupported, unknown_name
from opfuzz.core.settings import Settings
from opfuzz.findings import casefile
from opfuzz.findings.casefile import CaseFile
from opfuzz.findings.finding import Finding
from opfuzz.op import KernelOp
from opfuzz.registry import KernelFileError, built_in_targets, find_target, targets_in
from opfuzz.search.cells import ops_of, why_unavailable
from opfuzz.search.explain import script_of, text_of
from opfuzz.search.slice import Cell
from opfuzz.search.stored import fitted, why_not_run
from opfuzz.search.trial import Trial
from opfuzz.target import Target
from opfuzz.worker.environment import environment_of
from opfuzz.worker.pool import shared_pool


@dataclass(frozen=True)
class Replayed:
    path: str
    cell: Cell
    status: str
    """passed, failed, unsupported or unavailable."""
    reason: str = ""
    finding: Finding | None = None
    lapsed: bool = False
    """It did not run here, nor on any other target that it is meant for."""

    @property
    def ran(self) -> bool:
        return self.status in ("passed", "failed")


def deciding(targets: Sequence[Target]) -> Sequence[Target]:
    """Those of which one must run a stored case. Where a seed's op has kernels, it is for them."""
    return [target for target in targets if target.is_own] or targets


def targets_for(stored: CaseFile, settings: Settings, label: str | None = None) -> list[Target]:
    """A finding's own target; for a seed, each target that has the op."""
    if label := label or stored.target:
        try:
            return [find_target(label, settings.kernels)]
        except KernelFileError:
            raise
        except OpfuzzError as error:
            raise OpfuzzError(
                f"{error}. If it is your kernel, name its file with --kernels FILE.py, "
                "or under kernels in [tool.opfuzz]"
            ) from None
    if settings.targets:
        candidates = [find_target(name, settings.kernels) for name in settings.targets]
    else:
        own = targets_in(settings.kernels).values()
        candidates = [*own, *(t for t in built_in_targets().values() if not t.slow)]
    if found := [target for target in candidates if stored.case.op in ops_of(target)]:
        return found
    if stored.case.op not in catalogue():
        raise unknown_name("op", stored.case.op, catalogue())
    raise OpfuzzError(f"none of the chosen targets has the op {stored.case.op}")


def replay_file(path: str, settings: Settings, target: str | None = None) -> list[Replayed]:
    stored = casefile.load(Path(path))
    try:
        targets = targets_for(stored, settings, target)
        replays = {each: replay(path, stored, each, settings) for each in targets}
    except OpfuzzError as error:
        raise type(error)(f"{path}: {error}") from None
    if not any(replays[each].ran for each in deciding(targets)):
        replays |= {each: replace(replays[each], lapsed=True) for each in deciding(targets)}
    return list(replays.values())


def replay(path: str, stored: CaseFile, target: Target, settings: Settings) -> Replayed:
    case = stored.case
    cell = Cell(case.op, target.label, stored.property, target.source)
    if not stored.target and case.op in catalogue().keys() - ops_of(target).keys():
        return Replayed(path, cell, "unsupported", "the target does not have the op")
    if missing := why_unavailable(target, case.op, settings):
        return Replayed(path, cell, "unavailable", missing)
    pool = shared_pool()
    pool.begin(settings)
    trial = Trial.of(cell, pool)
    op, stored = trial.bench.op, fitted(stored, trial.bench)
    case = stored.case
    try:
        if isinstance(op, KernelOp):
            op.check_signature(case)
        if refusal := why_not_run(stored, trial.bench, trial.property):
            raise Unsupported(refusal)
        if stored.history or stored.tries > 1 or not target.slow:
            trial.afresh(stored.history)
        attempts = (trial.all_failures(case, exhaustive=True) for _ in range(stored.tries))
        failures = next(filter(None, attempts), ())
    except Unsupported as reason:
        return Replayed(path, cell, "unsupported", str(reason))
    except InvalidCall as rule:
        raise OpfuzzError(f"it is not a valid call of {case.op}: {rule}") from None
    if not failures:
        return Replayed(path, cell, "passed")
    verdicts = [trial.verdict(case, failure) for failure in failures]
    new = next((verdict.new for verdict in verdicts if verdict.new), None)
    name, failure = ("", new) if new else next(iter(verdicts[0].excused.items()))
    bug = next((bug for bug in trial.known if bug.id == name), None)
    if trial.property.isolates and failure.call:
        case, name = failure.call, failure.facts.get("property", stored.property)
        stored = replace(stored, case=case, property=name)
        trial = Trial.of(replace(cell, op=case.op, property=name), pool)
    seen = replace(
        stored,
        target=target.label,
        failure=failure,
        notes=[f"known bug {bug.id}: {bug.reason}"] if bug else [],
        environment=environment_of(trial.bench.worker),
    )
    finding = Finding(
        stored=seen,
        text=text_of(trial, seen),
        script=script_of(trial, case, failure, stored.history, stored.tries),
        source=target.source,
        known=bug is not None,
        properties=[stored.property],
        path=path,
    )
    return Replayed(path, cell, "failed", finding=finding)
