"""An op that is judged by running a user's reference."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from opfuzz.bench import Bench, OpWithWorker
from opfuzz.case import Case
from opfuzz.core.dtypes import Array
from opfuzz.core.errors import InvalidCall, OpfuzzError, Unsupported
from opfuzz.findings.failure import TargetFailed
from opfuzz.kernels.large_bounds import LargeBounds
from opfuzz.kernels.measure import truth_of
from opfuzz.kernels.own_bounds import REFERENCE_SECONDS, OwnBounds, dtypes_key, reference_worker
from opfuzz.kernels.truth import Truth
from opfuzz.references.expected import Bounded
from opfuzz.references.large import Comparison


@dataclass(frozen=True, kw_only=True, eq=False)
class ReferenceOp(OpWithWorker):
    spec: Truth
    output_dtypes: dict[object, list[str] | None] = field(default_factory=dict)
    """What the reference returns, by the inputs' dtypes. None if it cannot run in them."""
    answers: dict[Case, Any] = field(default_factory=dict)
    """What it said of the cases of the last `ask_ahead`."""

    def check_valid(self, case: Case) -> None:
        self.check_rules(case)

    def admit(self, bench: Bench, case: Case) -> None:
        self.check_rules(case)
        bench.admit(case)

    def expect_on(
        self, bench: Bench, case: Case, names: Sequence[str] = (), cotangents: Sequence[Array] = ()
    ) -> list[Bounded]:
        if not names:  # gradients are asked for after the outputs
            self.admit(bench, case)
        kind = LargeBounds if case.is_large else OwnBounds
        bounds = kind(self.spec, bench, case, self.output_dtypes, names, cotangents)
        answer = None if names else self.answers.pop(case, None)
        return bounds.from_truth(answer) if answer else bounds.outputs()

    def ask_ahead(self, bench: Bench, cases: Sequence[Case]) -> list[Case]:
        calls: list[dict[str, Any]] = []
        for case in (case for case in cases if not case.is_large):
            with suppress(InvalidCall):
                self.check_rules(case)
                calls.append({"case": case, "narrow": dtypes_key(case) not in self.output_dtypes})
        self.answers.clear()
        worker = reference_worker(bench)
        with worker.working_ahead(truth_of, calls):
            for call in calls:
                # A case that it refuses is asked about again, and then gets its reason.
                with suppress(TargetFailed, Unsupported, OpfuzzError):
                    self.answers[call["case"]] = worker.call(truth_of, call, REFERENCE_SECONDS)
        return list(self.answers)

    def compare_on(
        self,
        bench: Bench,
        case: Case,
        names: Sequence[str],
        cotangents: Sequence[Array],
        layout: str,
    ) -> Comparison | None:
        if not names:
            self.admit(bench, case)
        bounds = LargeBounds(self.spec, bench, case, self.output_dtypes, names, cotangents)
        return bounds.comparison(layout)
