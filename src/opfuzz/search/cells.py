"""Which cells a run's settings select, and what each is made of."""

from collections.abc import Sequence
from functools import cache

from opfuzz.catalogue import catalogue
from opfuzz.core.dtypes import numpy_dtype
from opfuzz.core.errors import OpfuzzError, Unavailable, unknown_name
from opfuzz.core.settings import PROFILES, Settings
from opfuzz.kernels.catalogue_fit import check_fit
from opfuzz.known_bugs import known_bugs
from opfuzz.op import Op
from opfuzz.properties import ORDER, properties
from opfuzz.properties.base import Property
from opfuzz.registry import (
    built_in_targets,
    by_name,
    find_target,
    is_model_file,
    load_file,
    targets_in,
)
from opfuzz.search.slice import Candidate as Candidate
from opfuzz.search.slice import Cell
from opfuzz.target import Target


@cache
def ops_of(target: Target) -> dict[str, Op]:
    if target.own_op:
        op = target.own_op()
        return {op.name: op}
    for name in target.bindings.keys() - catalogue().keys():
        raise OpfuzzError(f"{target.name}: {unknown_name('op', name, catalogue())}")
    ops = {name: op for name, op in catalogue().items() if name in target.bindings}
    for op in ops.values() if target.is_kernel else ():
        check_fit(op, target)
    return ops


def resolve(cell: Cell) -> tuple[Op, Target, Property]:
    target = find_target(cell.target, [cell.source] if cell.source else [])
    if cell.op not in ops_of(target):
        if cell.op not in catalogue():
            raise unknown_name("op", cell.op, {*catalogue(), *ops_of(target)})
        raise OpfuzzError(f"the target {target.name} does not have the op {cell.op}")
    op = ops_of(target)[cell.op]
    if (cell.property, op.kind) not in properties():
        raise unknown_name("property", cell.property, [n for n, k in properties() if k == op.kind])
    return op, target, properties()[cell.property, op.kind]


def why_unavailable(target: Target, op: str | None, settings: Settings) -> str | None:
    # What another environment has installed shows when its worker starts.
    return None if target.name in settings.python else target.why_unavailable(op)


def select_cells(settings: Settings, files: Sequence[str] = ()) -> list[Candidate]:
    """Given files, only their kernels; otherwise the configured and the built-in targets."""
    return cells_of(_select_targets(settings, files), settings)


def cells_of(targets: Sequence[Target], settings: Settings) -> list[Candidate]:
    known_bugs(*settings.known)  # a bad file is refused before any work starts
    _check_names(targets, settings)
    found = []
    for target in targets:
        for op in ops_of(target).values():
            if settings.ops and op.name not in settings.ops:
                continue
            if op.slow and not (settings.ops or PROFILES[settings.profile].slow):
                continue
            missing = why_unavailable(target, op.name, settings)
            for (name, kind), claim in properties().items():
                by_default = not claim.slow or PROFILES[settings.profile].slow
                if kind != op.kind or not (
                    name in settings.properties if settings.properties else by_default
                ):
                    continue
                if not claim.applies(op, target) or name not in (target.only_properties or ORDER):
                    continue
                refusal = claim.refuses(op, target) or _why_no_dtype(op, target, settings)
                status = "unavailable" if missing else "unsupported" if refusal else "not-run"
                cell = Cell(op.name, target.label, name, target.source)
                reason, slow = missing or refusal or "", target.slow or claim.slow or op.slow
                # Most of a compiler's bugs lie between ops, so those go first.
                aside = target.compiler is not None and not claim.isolates
                found.append(
                    Candidate(
                        cell,
                        status,
                        reason,
                        target.extra,
                        claim.cost,
                        slow or aside,
                        target.is_own,
                        claim.primary,
                        claim.schedule,
                        claim.isolates,
                        aside,
                    )
                )
    # An op that was asked for by name and that a named target lacks must not vanish quietly.
    for target in targets if settings.targets else ():
        for name in settings.ops:
            if name not in ops_of(target):
                cell = Cell(name, target.label, (*settings.properties, *ORDER)[0], target.source)
                lacks = "the target does not have the op"
                found.append(Candidate(cell, "unsupported", lacks, own=target.is_own))
    return found


def _why_no_dtype(op: Op, target: Target, settings: Settings) -> str | None:
    if not (own := target.dtypes_of(op)):
        return "the device has none of its dtypes"
    if settings.dtypes and not set(own) & set(settings.dtypes):
        return "it has none of the chosen dtypes"
    return None


def kernels_of(path: str) -> list[Target]:
    """Of a file that was named in order to test it."""
    if not (defined := load_file(path)):
        raise OpfuzzError(f"{path} defines no kernel; decorate a function with @opfuzz.kernel")
    return defined


def _select_targets(settings: Settings, files: Sequence[str]) -> list[Target]:
    if any(map(is_model_file, files)):
        return _model_targets(settings, files)
    own = by_name(target for path in files for target in kernels_of(path))
    own = own or targets_in(settings.kernels)
    if not settings.targets:
        slow = PROFILES[settings.profile].slow
        built_in = [t for t in built_in_targets().values() if slow or not t.slow]
        return [*own.values(), *(() if files else built_in)]
    for name in {label.partition(":")[0] for label in settings.targets} - set(own) if files else ():
        raise unknown_name("kernel", name, own)
    named = [find_target(label, files or settings.kernels) for label in settings.targets]
    for target in named:
        if reason := why_unavailable(target, None, settings):
            raise Unavailable(f"the target {target.name} is unavailable: {reason}")
    return list({target.label: target for target in named}.values())


def _model_targets(settings: Settings, files: Sequence[str]) -> list[Target]:
    """Those that open them, once for each model."""
    if not all(map(is_model_file, files)):
        raise OpfuzzError("give either models or Python files, not both")
    targets = [target for path in dict.fromkeys(files) for target in load_file(path)]
    for name in set(settings.targets) - (names := {target.name for target in targets}):
        raise unknown_name("interpreter", name, names)
    return [target for target in targets if target.name in (settings.targets or names)]


def _check_names(targets: Sequence[Target], settings: Settings) -> None:
    ops = {*catalogue(), *(name for target in targets for name in ops_of(target))}
    for name in set(settings.ops) - ops:
        raise unknown_name("op", name, ops)
    for name in set(settings.properties) - set(ORDER):
        raise unknown_name("property", name, ORDER)
    for name in settings.dtypes:
        numpy_dtype(name)
    for name in settings.python:
        find_target(name, settings.kernels)
