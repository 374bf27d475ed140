"""A bench is what a property works with: one op on one target, whose worker runs things."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

from opfuzz.bench.parameters import Parameters
from opfuzz.case import Case
from opfuzz.core.dtypes import Array, dtype_name
from opfuzz.core.errors import Unsupported
from opfuzz.core.large import BYTES_PER_ELEMENT
from opfuzz.core.settings import Settings
from opfuzz.core.tallies import Tally
from opfuzz.findings.failure import Failure, TargetFailed
from opfuzz.op import KernelOp, Op
from opfuzz.references.arithmetic import Arithmetic
from opfuzz.references.expected import Bounded, Expected
from opfuzz.references.large import Comparison
from opfuzz.target import Target
from opfuzz.worker.calls import forward
from opfuzz.worker.pool import WorkerPool
from opfuzz.worker.watchdog import MEGABYTE


def arithmetic_of(target: Target, op: str) -> Callable[[str], Arithmetic]:
    """How the target computes the op, for each dtype."""
    binding = target.bindings[op]
    return cache(
        lambda dtype: Arithmetic(
            dtype,
            rounds_steps=binding.rounds_steps,
            flushes=target.flushes,
            tf32=binding.tf32,
            approximates=binding.approximates,
            conventions=frozenset(binding.conventions),
        )
    )


class KnownBugs:
    """What a property may ask about those of its target. The search knows some; this one, none."""

    def excuses(self, case: Case, failure: Failure) -> bool:
        return False

    def avoids(self, case: Case) -> object:
        return None

    def flaws_of(self, op: str) -> Sequence[str]:
        return ()


class Bench:
    def __init__(self, op: Op, target: Target, pool: WorkerPool, settings: Settings) -> None:
        self.op = op
        self.target = target
        self.binding = target.bindings[op.name]
        self.parameters = Parameters(op, self.binding)
        self.settings = settings
        self.pool = pool
        """Gives the workers of other targets, for a property that compares several."""
        self.worker = pool.worker(target, self.binding.needs)
        self.dtypes = target.dtypes_of(op)
        self.counts: Counter[str] = Counter()
        self.bound_used = 0.0
        """The largest error of a passing element, as a share of its bound."""
        self.decided: dict[str, bool] = {}
        """Each output of this case that was judged, and whether it had an element to get wrong."""
        self.results: list[Array | None] = []
        """The outputs being judged, and then any gradients. They show how a kernel broke a tie."""
        self.saw_trouble = False
        """Something went wrong in this case, though the check may still be looking into it."""
        self.known = KnownBugs()
        self.arithmetic = arithmetic_of(target, op.name)

    @property
    def kernel_op(self) -> KernelOp:
        assert isinstance(self.op, KernelOp)
        return self.op

    def begin_case(self) -> None:
        self.decided.clear()
        self.saw_trouble = False

    def case_decided_something(self) -> bool:
        """Where gradients were judged, they are what counts. A check of no values always does."""
        gradients = [done for name, done in self.decided.items() if name.startswith("grad_")]
        return any(gradients or self.decided.values() or [True])

    def count(self, label: str | Tally, times: int = 1) -> None:
        """Note what a case reached, as "group:name", for the run's summary."""
        self.counts[str(label)] += times

    def admit(self, case: Case) -> None:
        """Raise Unsupported for a valid case that the target has declared it does not take."""
        if case.layouts and (self.binding.contiguous or not self.target.strided):
            raise Unsupported("the target takes no strided tensors")
        self._refuse_missing_dtypes(case)
        for name in self.op.indices_in(case):
            if (dtype := dtype_name(case.tensors[name])) not in self.binding.index_dtypes:
                raise Unsupported(f"the target takes no {dtype} {name}")
        if reason := self.parameters.refusal(case) or self.binding.refuses(case):
            raise Unsupported(reason)
        if reason := self.binding.implementation(case).refuses(case):
            raise Unsupported(reason)

    def _refuse_missing_dtypes(self, case: Case) -> None:
        for dtype in self.target.lacks:
            if dtype in (*map(dtype_name, case.tensors.values()), *case.attrs.values()):
                raise Unsupported(f"the device has no {dtype}")

    def call(
        self,
        routine: Callable[..., Any] | str,
        /,
        *,
        timeout: float | None = None,
        **arguments: Any,
    ) -> Any:
        """Run `routine(runtime, **arguments)` in the worker; "module:function" names one too.

        Arguments and results are JSON data, arrays, bytes and cases; tuples arrive as lists.
        Raises TargetFailed for a crash, a hang, a blow-up or an exception `under_test`.
        """
        try:
            result = self.worker.call(routine, arguments, timeout)
        except TargetFailed as failed:
            case, text = arguments.get("case"), failed.failure.facts.get("text")
            if text and case and not case.fault and (reason := self.binding.declines(case, text)):
                raise Unsupported(reason) from None
            self.saw_trouble = True
            raise
        for remark in self.worker.remarks:
            self.count(remark)
        return result

    def run(self, case: Case) -> list[Array]:
        self._refuse_missing_dtypes(case)  # an invalid call is never admitted
        outputs: list[Array] = self.call(forward, case=case)
        return outputs

    def expect(self, case: Case) -> Expected:
        """The right outputs. Raises InvalidCall, or Unsupported if the target refuses the case."""
        expected = self.ask_reference(case)
        self.admit(case)
        return expected

    def ask_reference(self, case: Case) -> Expected:
        if isinstance(op := self.kernel_op, OpWithWorker):
            return op.expect_on(self, case)
        return op.expect(case, self.arithmetic)

    def expect_gradients(
        self, case: Case, cotangents: Sequence[Array], names: Sequence[str]
    ) -> list[Bounded]:
        if isinstance(op := self.kernel_op, OpWithWorker):
            return op.expect_on(self, case, names, cotangents)
        return op.expect_gradients(case, self.arithmetic, cotangents, names)

    def compare_large(
        self,
        case: Case,
        names: Sequence[str] = (),
        cotangents: Sequence[Array] = (),
        layout: str = "",
    ) -> Comparison | None:
        """`run` and `expect` in one, with no array sent back. None where that cannot be."""
        if case.is_large and isinstance(op := self.kernel_op, OpWithWorker):
            return op.compare_on(self, case, names, cotangents, layout)
        return None

    def room_for(self, case: Case) -> float:
        """By how much the limits on time and memory grow for it."""
        needed = BYTES_PER_ELEMENT * sum(call.elements for call in case.calls if call.is_large)
        return 1 + needed / (self.settings.memory * MEGABYTE)


class OpWithWorker(KernelOp, ABC):
    """An op whose reference needs a worker, as a user's function does."""

    @abstractmethod
    def expect_on(
        self, bench: Bench, case: Case, names: Sequence[str] = (), cotangents: Sequence[Array] = ()
    ) -> list[Bounded]:
        """The right outputs or, with `names`, the gradients of those tensors."""

    @abstractmethod
    def ask_ahead(self, bench: Bench, cases: Sequence[Case]) -> list[Case]:
        """Run the reference on admitted cases in one go, for `expect_on`. Returns those it took."""

    @abstractmethod
    def compare_on(
        self,
        bench: Bench,
        case: Case,
        names: Sequence[str],
        cotangents: Sequence[Array],
        layout: str,
    ) -> Comparison | None:
        """How the kernel's own lie to those. The cotangents get `layout`."""
