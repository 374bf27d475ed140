"""A bench is what a property works with: one op on one target, whose worker runs things."""

from collections import Counter
from collections.abc import Callable
from functools import cache
from typing import Any

from opfuzz.case import Case
from opfuzz.dtypes import Array
from opfuzz.errors import Unsupported
from opfuzz.op import KernelOp, Op
from opfuzz.references.arithmetic import Arithmetic
from opfuzz.references.expected import Expected
from opfuzz.routines.calls import forward
from opfuzz.settings import Settings
from opfuzz.target import Target
from opfuzz.worker.pool import WorkerPool


class Bench:
    def __init__(self, op: Op, target: Target, pool: WorkerPool, settings: Settings) -> None:
        self.op = op
        self.target = target
        self.binding = target.bindings[op.name]
        self.settings = settings
        self.pool = pool
        """Gives the workers of other targets, for a property that compares several."""
        self.worker = pool.worker(target, self.binding.needs)
        self.dtypes = tuple(self.binding.dtypes or op.dtypes)
        self.counts: Counter[str] = Counter()
        self.bound_used = 0.0
        """The largest error of a passing element, as a share of its bound."""
        self.arithmetic: Callable[[str], Arithmetic] = cache(self._arithmetic)

    @property
    def kernel_op(self) -> KernelOp:
        assert isinstance(self.op, KernelOp)
        return self.op

    def _arithmetic(self, dtype: str) -> Arithmetic:
        return Arithmetic(
            dtype,
            rounds_steps=self.binding.rounds_steps,
            flushes=self.target.flushes,
            tf32=self.binding.tf32,
            conventions=frozenset(self.binding.conventions),
        )

    def count(self, label: str, times: int = 1) -> None:
        """Note what a case reached, as "group:name", for the run's summary."""
        self.counts[label] += times

    def admit(self, case: Case) -> None:
        """Raise Unsupported for a valid case that the target has declared it does not take."""
        if case.layouts and (self.binding.contiguous or not self.target.strided):
            raise Unsupported("the target takes no strided tensors")
        if reason := self.binding.refuses(case):
            raise Unsupported(reason)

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
        result = self.worker.call(routine, arguments, timeout)
        for remark in self.worker.remarks:
            self.count(f"remark:{remark}")
        return result

    def run(self, case: Case) -> list[Array]:
        outputs: list[Array] = self.call(forward, case=case)
        return outputs

    def expect(self, case: Case) -> Expected:
        """The right outputs. Raises InvalidCall, or Unsupported if the target refuses the case."""
        expected = self.kernel_op.expect(self, case)
        self.admit(case)
        return expected
