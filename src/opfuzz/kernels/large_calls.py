"""Large calls of a user's kernel and reference, whose results stay on the device."""

import copy
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any

import numpy as np

from opfuzz.case import Case
from opfuzz.core.dtypes import Array, cast, dtype_name, is_float
from opfuzz.core.large import mapped, pool_of, with_pool
from opfuzz.kernels.measure import Reference, in_float64, map_floats, named_arrays, nudged
from opfuzz.references.arithmetic import Arithmetic
from opfuzz.references.large import Deviation, Form, GrowingBound
from opfuzz.references.measured import Circumstances, nudge_for
from opfuzz.runtime import Runtime
from opfuzz.worker.calls import placed_cotangents

MOST_ROUNDS = 12
_NEIGHBOURS = 3
# So few wrong elements may all sit at a jump that no nudge has crossed yet.
_FEW = 64
_held: list[Any] = []


def run_and_hold(
    runtime: Runtime, case: Case, wanted: Sequence[str], cotangents: Sequence[Array], layout: str
) -> list[Form]:
    """The kernel's outputs, or its `wanted` gradients, wait for `compare`."""
    _held.clear()
    if wanted:
        seeds = placed_cotangents(runtime, case, cotangents, layout)
        _, found = runtime.backward(case, [list(case.tensors).index(n) for n in wanted], seeds)
        results = [
            runtime.to_device(mapped(case.tensors[name], np.zeros_like)) if each is None else each
            for name, each in zip(wanted, found, strict=True)
        ]
    else:
        results = runtime.run(case, runtime.inputs(case))
    _held.extend(runtime.hold(results))
    return list(map(_form, _held))


def compare(runtime: Runtime, **call: Any) -> dict[str, Any]:
    """The bounds grow until the held results fit, or until that stops helping."""
    got, wrong = [(runtime.widened(values), _form(values)) for values in _held], math.inf
    _held.clear()
    with _looking(runtime, **call) as look:
        for _ in look.rounds():
            deviations = [
                bound.deviation(values, form.dtypes[0])
                if values.shape == bound.truth.shape
                else Deviation(False)
                for bound, (values, form) in zip(look.bounds, got, strict=False)
            ]
            before, wrong = wrong, sum(each.count for each in deviations)
            if not wrong or wrong > max(_FEW, 0.9 * before):
                break
        return {"forms": look.forms, "dtypes": look.dtypes, "deviations": deviations}


def bounds_after(runtime: Runtime, rounds: int, **call: Any) -> dict[str, Any]:
    """For the properties that judge whole arrays."""
    with _looking(runtime, **call) as look:
        list(islice(look.rounds(), rounds + 1))
        radii = (runtime.xp.nan_to_num(b.radius(), nan=np.inf, posinf=np.inf) for b in look.bounds)
        fetch: Any = np.asarray if runtime.xp is np else runtime.to_host
        arrays = {"truths": [fetch(b.truth) for b in look.bounds], "radii": [*map(fetch, radii)]}
        return {"forms": look.forms, "dtypes": look.dtypes, **arrays}


def _form(values: Any) -> Form:
    return Form(list(values.shape), [str(values.dtype).removeprefix("torch.")])


@contextmanager
def _looking(runtime: Runtime, **call: Any) -> Iterator["_Look"]:
    with runtime.on_its_device(), np.errstate(all="ignore"):
        yield _Look(runtime, **call)


class _Look:
    """It varies the inputs' small pools, which only the device spreads out."""

    def __init__(
        self,
        runtime: Runtime,
        case: Case,
        wanted: Sequence[str],
        cotangents: Sequence[Array],
        arithmetic: dict[str, Any],
        narrow: bool,
    ) -> None:
        holding = copy.copy(runtime)
        vars(holding)["fetch"] = runtime.hold
        self._runtime, self._reference = runtime, Reference(holding, case, wanted)
        self._given, self._arithmetic = named_arrays(case, cotangents), Arithmetic(**arithmetic)
        self._pools = {name: pool_of(values) for name, values in self._given.items()}
        self._wide, self._is_gradient = in_float64(self._pools), bool(wanted)
        truths = self._reference(self._spread(self._wide))
        self.forms = list(map(_form, truths))
        floats = [v for v in self._wide.values() if is_float(dtype_name(v))]
        largest = max((float(np.abs(v[np.isfinite(v)]).max(initial=1)) for v in floats), default=1)
        around = Circumstances(
            terms=max(side for values in self._given.values() for side in (1, *values.shape)),
            input_scale=largest * (2 if wanted else 1),
            has_nan=False,
            has_inf=False,
            gradient=bool(wanted),
        )
        rest = max(values.size for values in self._given.values()), around, self._arithmetic
        self.bounds = [
            GrowingBound(runtime.xp, runtime.widened(truth), form.dtypes[0], *rest)
            for truth, form in zip(truths, self.forms, strict=True)
        ]
        native = narrow and self._reference.attempt(self._given, truths)
        self.dtypes = [_form(values).dtypes[0] for values in native] if native else None

    def _spread(self, pools: Mapping[str, Array]) -> dict[str, Array]:
        return {name: with_pool(self._given[name], pool) for name, pool in pools.items()}

    def _run(self, pools: Mapping[str, Array]) -> list[tuple[GrowingBound, Any]]:
        results = self._reference.attempt(self._spread(pools), [b.truth for b in self.bounds])
        return list(zip(self.bounds, map(self._runtime.widened, results or ()), strict=False))

    def _in_float32(self, pools: Mapping[str, Array]) -> None:
        single = map_floats(pools, lambda values: cast(values, "float32"))
        exact = self._run(in_float64(single))
        for (bound, rounded), (_, truth) in zip(self._run(single), exact, strict=False):
            bound.see_float32(rounded, truth)

    def rounds(self) -> Iterator[None]:
        yield
        for bound, run in self._run(map_floats(self._wide, np.abs)):
            bound.see_positive(run)
        if self._arithmetic.dtype != self._arithmetic.accumulator:
            for bound, run in self._run(self._pools):
                bound.see_native(run)
        nudge = nudge_for(self._arithmetic)
        at_zero = self._is_gradient or not all(is_float(form.dtypes[0]) for form in self.forms)
        nudges = nudged(self._wide, nudge, MOST_ROUNDS, at_zero=at_zero)
        # One run may round luckily, so its neighbours are run too.
        neighbours = islice(nudged(self._wide, 2.0**-12, _NEIGHBOURS, at_zero=False), 0, None, 2)
        for turn in range(MOST_ROUNDS):
            for pools in islice(nudges, 2):
                for bound, run in self._run(pools):
                    bound.see_nudged(run, nudge)
            for pools in islice(neighbours, 1) if turn else [self._wide]:
                self._in_float32(pools)
            yield
