"""An op that is judged by running a user's reference."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from opfuzz.bench import Bench, OpWithWorker
from opfuzz.case import Case
from opfuzz.core.dtypes import Array
from opfuzz.kernels.large_bounds import LargeBounds
from opfuzz.kernels.own_bounds import OwnBounds
from opfuzz.kernels.truth import Truth
from opfuzz.references.expected import Bounded
from opfuzz.references.large import Comparison


@dataclass(frozen=True, kw_only=True, eq=False)
class ReferenceOp(OpWithWorker):
    spec: Truth
    output_dtypes: dict[object, list[str] | None] = field(default_factory=dict)
    """What the reference returns, by the inputs' dtypes. None if it cannot run in them."""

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
        bounds = LargeBounds if case.is_large else OwnBounds
        return bounds(self.spec, bench, case, self.output_dtypes, names, cotangents).outputs()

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
