"""The bounds of a large call, whose reference runs on the kernel's device if it can."""

from dataclasses import replace
from functools import partial
from typing import Any

import psutil

from opfuzz.core.errors import OpfuzzError, Unsupported
from opfuzz.core.large import BYTES_PER_ELEMENT
from opfuzz.findings.failure import TargetFailed
from opfuzz.kernels import large_calls
from opfuzz.kernels.own_bounds import OwnBounds
from opfuzz.references.ball import Ball
from opfuzz.references.expected import Bounded
from opfuzz.references.large import Comparison, Form

_SECONDS = 120
_NO_ROOM = "there is too little memory for the reference at this size"


class LargeBounds(OwnBounds):
    def comparison(self, layout: str) -> Comparison | None:
        """Run the kernel, and then the reference beside it. None if that cannot run there."""
        bench = self._bench
        if "float64" in bench.target.lacks:
            return None
        if not bench.target.is_on_gpu:
            self._require_room()
        got = bench.call(large_calls.run_and_hold, **self._call, layout=layout)
        try:
            seen = bench.worker.call(large_calls.compare, self._call | self._how(), _SECONDS)
        except TargetFailed as failed:
            if failed.failure.is_out_of_memory:
                raise Unsupported(_NO_ROOM) from None
            return None
        except OpfuzzError:
            return None
        self._settle(seen)
        expected = [Form(f.shape, d) for f, d in zip(seen["forms"], self._accepted, strict=True)]
        return Comparison(got, expected, seen["deviations"])

    def outputs(self) -> list[Bounded]:
        self._require_room()
        self._by_rounds: dict[int, Any] = {}
        self._settle(self._after(0))
        return [self._bound(0, index) for index in range(len(self._accepted))]

    def _bound(self, rounds: int, index: int) -> Bounded:
        seen, more = self._after(rounds), {0: 1, 1: large_calls.MOST_ROUNDS}.get(rounds)
        ball = Ball(seen["truths"][index], seen["radii"][index], self._arithmetic)
        wider = partial(self._bound, more, index) if more else None
        return self._bounded(index, ball, second_opinion=wider, approximable=False)

    def _after(self, rounds: int) -> Any:
        if rounds not in self._by_rounds:
            self._by_rounds[rounds] = self._ask_device(self._how() | {"rounds": rounds})
        return self._by_rounds[rounds]

    def _ask_device(self, arguments: dict[str, Any]) -> Any:
        target = self._bench.target
        if target.device not in (None, "cpu") and "float64" not in target.lacks:
            worker = self._bench.pool.worker(target, role="reference")
            try:
                with worker.scaled_limits(self._bench.worker.patience):
                    return worker.call(large_calls.bounds_after, self._call | arguments, _SECONDS)
            except (TargetFailed, OpfuzzError):
                pass  # on the CPU it may run, or else fail in a way that says why
        return self._ask(large_calls.bounds_after, **arguments)

    def _how(self) -> dict[str, Any]:
        # Only a closer look would tell whether a float64 reference has float32 inside.
        is_double = self._arithmetic.dtype == "float64"
        arithmetic = replace(self._arithmetic, dtype="float32") if is_double else self._arithmetic
        return {"arithmetic": self._fields(arithmetic), "narrow": self._needs_native_dtypes}

    def _settle(self, seen: dict[str, Any]) -> None:
        self._settle_dtypes([form.dtypes[0] for form in seen["forms"]], seen["dtypes"])

    def _require_room(self) -> None:
        if BYTES_PER_ELEMENT * self._case.elements > psutil.virtual_memory().available:
            raise Unsupported(_NO_ROOM)
