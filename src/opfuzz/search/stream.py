"""A cell's endless, seeded stream of cases."""

import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import TypeVar

import numpy as np
from hypothesis import strategies as st

from opfuzz.case import PRODUCTION_SIZE, Case
from opfuzz.core.dtypes import numpy_dtype
from opfuzz.core.errors import Unsupported
from opfuzz.op import Op
from opfuzz.search.earlier_calls import paired
from opfuzz.search.forms import Form
from opfuzz.search.trial import Trial
from opfuzz.search.tuning import with_configuration
from opfuzz.strategies.draws import draw_many
from opfuzz.strategies.recipe import Recipe, like
from opfuzz.strategies.values import choose

T = TypeVar("T")

# Hypothesis costs about a millisecond a structure. A first look needs few; a long search, many.
_FIRST_CHUNKS, _CHUNK = (12, 8, 12, 16, 24), 48
_MORE_VALUES_EVERY = 64
_OPTIONAL_SHARE = 0.35
_THREADS = (1, 1, 1, 2, 4)


def _seed(*parts: object) -> int:
    return zlib.crc32(repr(parts).encode())


def _chunk_of(turn: int) -> tuple[int, int, int]:
    """The chunk that holds a dtype's `turn`th structure, the place in it, and its size."""
    for chunk, count in enumerate(_FIRST_CHUNKS, -1):
        if turn < count:
            return chunk, turn, count
        turn -= count
    chunk, index = divmod(turn, _CHUNK)
    return len(_FIRST_CHUNKS) + chunk, index, _CHUNK


@lru_cache(maxsize=256)
def _recipes(op: Op, dtype: str, count: int, seed: int, first: bool) -> list[Recipe]:
    """Cached, so that targets and properties share structures, and compiled shapes with them."""
    if first:
        return _shuffled(op.recipes(dtype), count, seed)
    simplest, *others = draw_many(op.recipes(dtype), count + 1, seed)
    return others or [simplest]  # the first chunk has had the simplest call


def _shuffled(strategy: st.SearchStrategy[T], count: int, seed: int) -> list[T]:
    # Otherwise each dtype of each cell would start with the simplest call.
    drawn = draw_many(strategy, count, seed)
    return [drawn[index] for index in np.random.default_rng(seed).permutation(len(drawn))]


class Stream:
    def __init__(self, trial: Trial, seed: int, lane: int, starts: Sequence[Case] = ()) -> None:
        """`starts` are stored cases, whose structures are searched with new values too."""
        self._trial, self._seed = trial, (seed, lane)
        bench = trial.bench
        # Where a new shape is free, one kernel gains more from new shapes than from saved draws.
        alone = bench.target.is_kernel and not bench.target.compiles_shapes
        self._structure_seed = (seed, lane, trial.property.name if alone else "")
        chosen = bench.settings.dtypes
        dtypes = [dtype for dtype in bench.dtypes if not chosen or dtype in chosen]
        if trial.property.backward:
            dtypes = [dtype for dtype in dtypes if "float" in dtype] or dtypes
        # Floats are where kernels differ, and an op may have five integer types.
        self._dtypes = [*dtypes, *(d for d in dtypes if "float" in d and d != "float64")]
        op = bench.op
        drawn = [op.drawn(case) for case in starts if not lane]
        self._fixed = [like(case, op.varied or op.tested_tensor(case)) for case in drawn]
        if not lane and trial.property.runs_workloads:
            self._fixed += [make(dtype) for dtype in dtypes for make in op.workloads]
        self._plans: tuple[int, list[dict[str, object]]] = (-1, [])

    def warm_up(self, position: int) -> None:
        """Do what is slow the first time, while a template imports its framework."""
        if not self._trial.property.draws:
            self._recipe(position)
        for dtype in self._dtypes:
            numpy_dtype(dtype)

    def _recipe(self, position: int) -> tuple[Recipe, bool]:
        """The structure at a position, and whether it is a fixed one."""
        # Fixed ones alternate with drawn ones, so that a short run gets both.
        if position % 2 == 0 and position // 2 < len(self._fixed):
            return self._fixed[position // 2], True
        position -= min(len(self._fixed), (position + 1) // 2)
        op = self._trial.bench.op
        turn, slot = divmod(
            position + _seed(self._structure_seed, op.name) % len(self._dtypes), len(self._dtypes)
        )
        chunk, index, count = _chunk_of(turn)
        dtype = self._dtypes[slot]
        repeat = self._dtypes[:slot].count(dtype)
        seed = _seed(self._structure_seed, op.name, dtype, repeat, chunk)
        drawn = _recipes(op, dtype, count, seed, first=turn < _FIRST_CHUNKS[0])
        return self._with_optional(drawn[index % len(drawn)], _seed(seed, index)), False

    def _with_optional(self, recipe: Recipe, seed: int) -> Recipe:
        bench = self._trial.bench
        for name in bench.parameters.optional:
            rng = np.random.default_rng(_seed(seed, name))
            if rng.random() < _OPTIONAL_SHARE:
                recipe = bench.op.optional[name].add(recipe, rng)
        return recipe

    def _plan(self, position: int) -> dict[str, object]:
        bench, plans = self._trial.bench, self._trial.property.plans
        if plans is None:
            return {}
        chunk, index = divmod(position, _CHUNK)
        if self._plans[0] != chunk:
            seed = _seed(self._seed, str(self._trial.cell), chunk)
            self._plans = chunk, _shuffled(plans(bench.op, bench.target), _CHUNK, seed)
        return self._plans[1][index % len(self._plans[1])]

    def _value_sets(self, position: int) -> int:
        """A long search has seen most sorts of shape, and spends more on values."""
        target, claim = self._trial.bench.target, self._trial.property
        if claim.value_sets or not claim.forward or target.compiles_shapes:
            return claim.value_sets or target.most_value_sets or target.value_sets
        return target.value_sets * min(1 + position // _MORE_VALUES_EVERY, 4)

    def cases_at(self, position: int) -> Iterator[Case | Unsupported]:
        """Several sets of values for one structure."""
        bench, claim = self._trial.bench, self._trial.property
        structure_seed = _seed(self._seed, str(self._trial.cell), position)
        if claim.draws:
            yield from claim.draws(
                bench, list(dict.fromkeys(self._dtypes)), structure_seed, position
            )
            return
        (recipe, fixed), plan = self._recipe(position), self._plan(position)
        rng = np.random.Generator(np.random.SFC64(structure_seed))  # NumPy's quickest
        threads = choose(rng, _THREADS) if bench.target.threaded else 1
        is_cheap = recipe.inputs and not recipe.plan.get(PRODUCTION_SIZE.name)
        sets = self._value_sets(position) if is_cheap else 1
        form = Form(bench, structure_seed)

        def build() -> Case:
            drawn = recipe.build(rng, tame=claim.tame, hundreds=claim.hundreds)
            case = bench.parameters.fitted(drawn)
            return bench.op.prepared(case) if fixed else form.with_tensors(case)

        for index in range(min(sets, 2) if fixed else sets):
            case = build()
            if claim.after_earlier_call:
                both, attrs = (case, build()), self._recipe(position + 1)[0].attrs
                case, sibling = map(bench.op.drawn, both)
                case = bench.op.prepared(paired(bench, case, sibling, attrs, rng))
            case = replace(case, threads=threads, plan={**case.plan, **plan})
            # To a slow compiler another layout is another shape, so it gets two per structure.
            choices = (
                np.random.default_rng([structure_seed, index * 2 // sets])
                if bench.target.slow
                else rng
            )
            try:
                if prepared := claim.prepare(bench, case, choices):
                    if not (fixed or claim.slow or prepared.fault):
                        prepared = form.spelt(prepared)
                    yield with_configuration(bench, prepared, choices)
            except Unsupported as reason:
                yield reason
