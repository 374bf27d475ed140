"""Writing up a confirmed failure: the notes that tell its reader what to do next."""

import contextlib
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

from opfuzz.case import Case
from opfuzz.findings.casefile import CaseFile
from opfuzz.findings.failure import STALLS, Failure
from opfuzz.findings.finding import Finding
from opfuzz.findings.render import describe_case, describe_finding
from opfuzz.op import KernelOp
from opfuzz.repro.scripts import forward_script
from opfuzz.search.excuses import apportion
from opfuzz.search.hints import keywords_for
from opfuzz.search.triage import Confirmed, Triage
from opfuzz.search.trial import Trial
from opfuzz.search.variants import cropped, length_of, sides_of
from opfuzz.worker.environment import environment_of
from opfuzz.worker.pool import OutOfTime

_MOST_EVIDENCE = 20_000
_MOST_SCRIPTED_CALLS = 8


def write_up(trial: Trial, triage: Triage, confirmed: Confirmed) -> Finding:
    bench, case, failure = trial.bench, confirmed.case, confirmed.failure
    needed = triage.traits(case) | confirmed.needs
    notes = list(_circumstances(confirmed))
    notes += [f"{r.what} {r.subject}" for r in dict.fromkeys(bench.worker.remarks)]
    script = None
    with contextlib.suppress(OutOfTime):
        failure = trial.property.explains(bench, case, failure)
    with contextlib.suppress(OutOfTime):
        script = script_of(trial, case, failure, confirmed.history, confirmed.tries)
        notes += _lookalikes(trial, case, failure)
        if confirmed.shrunk and not (confirmed.rate or confirmed.history or failure.kind in STALLS):
            notes += _nearest_pass(trial, case)
        if not confirmed.history and failure.kind not in STALLS:
            notes += bench.op.notes(case, partial(_fails, trial))
    if bench.target.is_kernel and (keywords := keywords_for(trial, confirmed, needed)):
        notes.append(f"if that is by design, declare {' or '.join(keywords)} on the kernel")
    stored = CaseFile(
        id=triage.id_of(confirmed),
        case=case,
        target=trial.cell.target,
        property=trial.cell.property,
        history=confirmed.history,
        tries=confirmed.tries,
        failure=storable(failure),
        notes=notes,
        environment=environment_of(bench.worker),
    )
    return Finding(
        stored=stored,
        text=text_of(trial, stored),
        script=script,
        attachments=dict(bench.op.attachments(case)),
        source=trial.cell.source,
        shrunk=confirmed.shrunk,
        traits=sorted(needed),
        properties=[trial.cell.property],
        dtypes=trial.dtypes_of(case),
    )


def _fails(trial: Trial, case: Case) -> bool | None:
    failures = trial.probe(case)
    return None if failures is None else bool(failures)


def storable(failure: Failure) -> Failure:
    """Without evidence that is too large to keep."""
    if any(values.size > _MOST_EVIDENCE for values in failure.evidence.values()):
        return replace(failure, evidence={}, wrong=None)
    return failure


def _lookalikes(trial: Trial, case: Case, failure: Failure) -> Iterator[str]:
    for bug in trial.bugs_for(case, failure):
        excused = not apportion(case, failure, trial.bench.target, [bug], lambda bug: True).new
        if excused and not trial.is_live(bug):
            why = f"is fixed in {bug.fixed_in}" if trial.is_fixed(bug) else "no longer reproduces"
            yield f"it looks like the known bug {bug.id}, but that {why}"


def script_of(
    trial: Trial, case: Case, failure: Failure, history: Sequence[Case], tries: int = 1
) -> str | None:
    """It repeats a call that fails only sometimes, and first makes those that the failure needs."""
    bench, write = trial.bench, trial.property.script
    own = write(bench, case, failure)
    plain = isinstance(bench.op, KernelOp) and not trial.property.slow
    if own and tries > 1 and plain and failure.kind not in STALLS:
        setup, _, check = own.rpartition("\n\n")
        own = f"{setup}\n\nfor attempt in range({tries}):\n{textwrap.indent(check, '    ')}"
    if not (own and history):
        return own
    if len(history) > _MOST_SCRIPTED_CALLS or not isinstance(bench.op, KernelOp):
        return None  # without them it would pass
    write = write if trial.property.backward else forward_script
    earlier = Failure("earlier", "an earlier call, without which the last one passes")
    return "\n\n".join([*(write(bench, call, earlier) or "" for call in history), own])


def text_of(trial: Trial, stored: CaseFile) -> str:
    if stored.case.op != trial.cell.op:  # one node of a graph
        return describe_finding(stored)
    plan = [*trial.bench.op.render(stored.case), *trial.property.render(stored.case)]
    return describe_finding(stored, plan)


def _circumstances(confirmed: Confirmed) -> Iterator[str]:
    if confirmed.rate:
        yield "comes only sometimes: {} of {} runs".format(*confirmed.rate)
    if history := confirmed.history:
        last = ";  ".join(describe_case(history[-1]))
        yield f"comes only after {len(history)} earlier calls in one process, the last with {last}"
    if not confirmed.shrunk:
        yield "the time ran out before it was fully shrunk"


def _nearest_pass(trial: Trial, case: Case) -> list[str]:
    """The same call with its longest side one shorter, if that passes."""
    if not trial.bench.op.crops or case.fault or len(case.calls) > 1:
        return []
    for side in sides_of(case, trial.bench.op)[:4]:
        if (length := length_of(case, side)) > 2:
            shorter = cropped(case, side, 0, length - 1)
            if trial.probe(shorter) == []:
                shapes = ", ".join(f"{name}{list(shorter.tensors[name].shape)}" for name in side)
                return [f"passes at {shapes}"]
    return []
