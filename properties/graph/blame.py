"""The pass, optimiser or stage without which a graph is right."""

from contextlib import suppress
from dataclasses import replace

from opfuzz.case import Case
from opfuzz.core.errors import Unsupported
from opfuzz.findings.failure import STALLS, Failure, TargetFailed
from opfuzz.properties.graph.judging import attempt, first_failure
from opfuzz.properties.graph.runs import Runs
from opfuzz.targets.graph.backend import UNOPTIMISED, parts_of

KERNELS = "the framework's kernels"


def with_blame(runs: Runs, case: Case, failure: Failure) -> Failure:
    def is_right(without: str) -> bool:
        try:
            return first_failure(runs, case, attempt(runs, case, without)) is None
        except Unsupported:
            return False

    def cures(part: str) -> bool:
        """A failure that depends on what lies in memory comes and goes by itself."""
        return is_right(part) and all(not is_right("") and is_right(part) for _ in range(checks))

    if failure.kind in STALLS:
        return failure  # each try would wait out the limit
    target, dialect = runs.bench.target, runs.dialect
    checks = 1 if target.slow else 3
    if is_right(UNOPTIMISED):
        name = target.name if target.compiler else dialect.compiler
        is_right("")  # its compilation names the passes that changed something
        with suppress(TargetFailed):
            while parts := runs.bench.call(parts_of, backend=dialect.backend, stage=name):
                if not (part := next(filter(cures, parts), None)):
                    break
                name = part
        line = f"blame: {name}; without it the graph is right"
    else:
        name, line = KERNELS, f"blame: {KERNELS}; the graph is wrong when unoptimised too"
    details = {**failure.facts.get("details", {}), "blame": name}
    facts = {**failure.facts, "details": details}
    return replace(failure, message=f"{failure.message}\n{line}", facts=facts)  # type: ignore[arg-type]
