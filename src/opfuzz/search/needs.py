"""What a wrong output needs. It tells two bugs of one cell apart, and keeps them apart.

A case that shrinks towards sides of 1 and values of 0 can leave its own bug for a more frequent
one. So its needs are settled on the way, while it is still an ordinary case.
"""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np

from opfuzz.case import Case
from opfuzz.core.dtypes import cast, dtype_name, is_float
from opfuzz.core.large import pool_of, with_pool
from opfuzz.findings.failure import Failure
from opfuzz.op import KernelOp
from opfuzz.search import variants
from opfuzz.search.forms import plainer_forms
from opfuzz.search.shrink import ORDINARY_SIDE, same_cause
from opfuzz.search.traits import LONG_SIDE
from opfuzz.search.trial import Trial

_OTHER_VALUES = 2


class Needs:
    def __init__(
        self, trial: Trial, traits: Callable[[Case], set[str]], case: Case, failure: Failure
    ) -> None:
        self._trial, self._traits_of, self._failure = trial, traits, failure
        self._traits: set[str] = set()
        self.attrs = self._needed_by(case, set(case.attrs))
        """The attributes at whose plain value the call passes."""

    def settle(self, case: Case) -> None:
        """One case can need an attribute by chance, so the need must hold for other values too."""
        others = list(with_other_values(self._trial.bench.kernel_op, case))
        for ordinary in (case, *others):
            self.attrs = self._needed_by(ordinary, self.attrs)
        # Where the values matter, plainer ones may show the same bug in a plainer call.
        traits = self._traits_of(case)
        if traits and all(map(self._fails, others)):
            self._traits = traits

    def are_kept_by(self, case: Case) -> bool:
        """Of a failing case."""
        if not self._traits <= self._traits_of(case):
            return False
        plainer = (c for c in self._without_traits(case) if self._traits - self._traits_of(c))
        return self._needed_by(case, self.attrs) == self.attrs and not any(
            map(self._fails, plainer if self._traits else ())
        )

    def _needed_by(self, case: Case, names: set[str]) -> set[str]:
        plainer = variants.plain_attrs(case, self._trial.bench.op)
        return {name for name, other in plainer.items() if name in names and self._passes(other)}

    def _passes(self, case: Case) -> bool:
        failures = self._trial.probe(case)
        return failures is not None and not same_cause(failures, self._failure, case)

    def _fails(self, case: Case) -> bool:
        return same_cause(self._trial.probe(case), self._failure, case) is not None

    def _without_traits(self, case: Case) -> Iterator[Case]:
        bench = self._trial.bench
        sides = variants.sides_of(case, bench.op) if bench.op.crops else []
        long = (side for side in sides if variants.length_of(case, side) > LONG_SIDE)
        return chain(
            variants.without_traits(case, bench.op, bench.dtypes),
            plainer_forms(bench, case),
            (variants.cropped(case, side, 0, ORDINARY_SIDE) for side in long),
        )


def with_other_values(op: KernelOp, case: Case, *, finite: bool = False) -> Iterator[Case]:
    """Ordinary ones, in the tensors that may hold any. NaN and infinity stay, unless `finite`."""
    rng, case = np.random.default_rng(0), op.drawn(case)
    names = op.differentiable or list(case.tensors)[:1]
    free = {name: pool_of(values) for name, values in case.tensors.items() if name in names}
    for _ in range(_OTHER_VALUES):
        changed = {}
        for name, values in free.items():
            drawn = rng.standard_normal(values.shape)
            drawn = drawn if is_float(dtype_name(values)) else np.abs(drawn) * 20
            replaced = np.isfinite(values) | finite
            pool = np.where(replaced, cast(drawn, dtype_name(values)), values)
            changed[name] = with_pool(case.tensors[name], pool)
        yield op.prepared(case.with_tensors(**changed))
