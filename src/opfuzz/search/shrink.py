"""The shrinker. It works on concrete cases, so the values stay put while a shape changes."""

import time
import zlib
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from itertools import islice

from opfuzz.case import CONSTANTS, Case
from opfuzz.core import wire
from opfuzz.core.large import LARGE, pool_of
from opfuzz.findings.failure import Failure
from opfuzz.search import variants
from opfuzz.search.earlier_calls import of_both_calls
from opfuzz.search.forms import plainer_forms
from opfuzz.search.traits import has_non_finite
from opfuzz.search.trial import Trial
from opfuzz.strategies.draws import simplest
from opfuzz.worker.pool import OutOfTime

ORDINARY_SIDE = 3
_MOST_PIECES = 32


class _Enough(Exception):
    """Shrinking has reached a cause that is on record, or the end of its time."""


def same_cause(failures: Iterable[Failure] | None, original: Failure, case: Case) -> Failure | None:
    """The failure among these that continues `original`."""
    matching = [f for f in failures or () if f.symptom == original.symptom]
    # What loses a NaN and is wrong without any NaN too has no NaN bug of its own.
    plain = original.kind == "lost-nan" and not any(map(has_non_finite, case.tensors.values()))
    # Nor has what loses precision and is plainly wrong too.
    plain |= original.kind == "lost-precision"
    kinds = ("wrong-value", original.kind) if plain else (original.kind,)
    return next((failure for kind in kinds for failure in matching if failure.kind == kind), None)


class Shrinker:
    """Holds the smallest failing case so far, also when it is interrupted."""

    def __init__(self, trial: Trial, case: Case, failure: Failure, tries: int = 1) -> None:
        self.case, self.failure = case, failure
        self.steps = [(case, failure)]
        self.finished = False
        self._trial, self._tries = trial, tries
        self._drawn_attrs: set[str] = set()
        self._seen = {_fingerprint(case)}

    def run(
        self,
        seconds: float,
        recognised: Callable[[Case, Failure], bool],
        *,
        mildly: bool = False,
        keeps: Callable[[Case], bool] = lambda case: True,
    ) -> None:
        """A mild run leaves the values alone, and makes no side shorter than ORDINARY_SIDE.

        `keeps` has the last word on a smaller case that fails.
        """
        self._end, self._recognised = time.monotonic() + seconds, recognised
        self._mildly, self._keeps, self.finished = mildly, keeps, False
        bench, claim = self._trial.bench, self._trial.property
        try:
            before = None
            while before is not self.case:
                before = self.case
                self._exhaust(lambda case: claim.guided(case, self.failure))
                self._exhaust(lambda case: variants.without_traits(case, bench.op, bench.dtypes))
                self._exhaust(lambda case: plainer_forms(bench, case))
                self._exhaust(claim.smaller)
                self._exhaust(bench.op.smaller)
                if bench.op.crops:
                    self._crop()
                if not mildly:
                    self._exhaust(variants.plain_values)
                self._exhaust(lambda case: variants.plain_attrs(case, bench.op).values())
                if bench.op.simplifies_attrs:
                    self._exhaust(lambda case: variants.simpler_attrs(case, bench.op))
                if before is self.case and not mildly:
                    self._shrink_drawn_attrs()
                if before is self.case and not (mildly or self.case.is_large):
                    self._zero_pieces()
            self.finished = True
        except _Enough:
            pass

    def drop_attrs(self, seconds: float) -> None:
        """Only give attributes their plain values. Of two bugs in one case, that leaves one."""
        self._end, self._recognised = time.monotonic() + seconds, lambda case, failure: False
        self._mildly, self._keeps = False, lambda case: True
        with suppress(_Enough):
            for name in variants.plain_attrs(self.case, op := self._trial.bench.op):
                if plainer := variants.plain_attrs(self.case, op).get(name):
                    self._accepts(plainer)

    def move_to(self, candidates: Iterable[Case]) -> None:
        """Go on from the first of these that fails too, though it is no smaller."""
        with suppress(_Enough):
            any(map(self._accepts, candidates))

    def _accepts(self, candidate: Case) -> bool:
        if time.monotonic() > self._end:
            raise _Enough
        bench = self._trial.bench
        candidate = bench.op.prepared(bench.parameters.settled(candidate))
        if self._mildly and _tiny_sides(candidate) > _tiny_sides(self.case):
            return False
        if _held(candidate) > max(_held(self.case), 2 * LARGE):
            return False  # spread out, a large tensor would not fit into a case file
        if (fingerprint := _fingerprint(candidate)) in self._seen:
            return False
        self._seen.add(fingerprint)
        for _ in range(self._tries):
            failures = self._trial.probe(candidate)
            if failures is None:
                return False
            if failure := same_cause(failures, self.failure, candidate):
                if not self._keeps(candidate):
                    return False
                self.case, self.failure = candidate, failure
                self.steps.append((candidate, failure))
                if self._recognised(candidate, failure):
                    raise _Enough
                return True
        return False

    @property
    def _drawn(self) -> Case:
        return self._trial.bench.op.drawn(self.case)

    def _exhaust(self, simpler: Callable[[Case], Iterable[Case]]) -> None:
        bench, refused = self._trial.bench, 0
        # Where each try is a slow compilation, what was refused waits for the next round.
        resumes = bench.target.slow and not bench.op.crops
        while True:
            rest = islice(of_both_calls(simpler, self._drawn), refused, None)
            if (taken := next((n for n, c in enumerate(rest) if self._accepts(c)), None)) is None:
                return
            refused += taken * resumes

    def _crop(self) -> None:
        op = self._trial.bench.op
        if len(self.case.calls) > 1:  # each has sides of its own
            self._exhaust(lambda case: variants.all_crops(case, op))
            return
        for side in variants.sides_of(self._drawn, op):
            while any(map(self._accepts, variants.crops(self._drawn, side))):
                pass

    def _shrink_drawn_attrs(self) -> None:
        for name, strategy in self._trial.bench.op.attr_strategies.items():
            if name not in self._drawn_attrs and self._tries == 1 and not self.case.fault:
                self._drawn_attrs.add(name)
                value = simplest(strategy, partial(self._fails_with, name), self._drawn.attrs[name])
                self._accepts(self._drawn.with_attrs(**{name: value}))

    def _fails_with(self, name: str, value: object) -> bool:
        """Hypothesis would take an exception for a failure. `_accepts` sees to the time next."""
        case = self._trial.bench.op.prepared(self._drawn.with_attrs(**{name: value}))
        with suppress(OutOfTime):
            in_time = time.monotonic() < self._end
            return in_time and bool(same_cause(self._trial.probe(case), self.failure, case))
        return False

    def _zero_pieces(self) -> None:
        """Zero halves, then quarters, and so on, for as long as that keeps paying."""
        for name, values in self._drawn.tensors.items():
            is_costly = self._trial.bench.target.slow and name in CONSTANTS.of(self.case)
            width = 1 if is_costly else values.size
            while width > 1:
                width = (width + 1) // 2
                starts = range(0, values.size, width)
                flat = self._drawn.tensors[name].reshape(-1)
                live = [start for start in starts if (flat[start : start + width] != 0).any()]
                if len(live) > _MOST_PIECES:
                    break
                for start in live:
                    if candidate := variants.zeroed(self._drawn, name, start, start + width):
                        self._accepts(candidate)


def _tiny_sides(case: Case) -> int:
    """Grows when a short side gets shorter, and not when a side of 1 is dropped."""
    sides = (side for values in case.tensors.values() for side in values.shape)
    return sum(max(ORDINARY_SIDE - side, 0) for side in sides)


def _held(case: Case) -> int:
    return sum(pool_of(values).size for values in case.tensors.values())


def _fingerprint(case: Case) -> tuple[int, int]:
    encoded = wire.encode(case)
    return hash(encoded), zlib.crc32(encoded)
