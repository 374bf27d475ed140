"""One cell's graphs: drawing them, and checking each."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from random import Random
from typing import TypeAlias
from weakref import WeakKeyDictionary

from opfuzz.bench import Bench
from opfuzz.case import Case
from opfuzz.core.errors import Unsupported
from opfuzz.core.settings import PROFILES
from opfuzz.findings.failure import Failure
from opfuzz.properties.graph.explorer import Explorer, cases_of
from opfuzz.properties.graph.isolating import causes_in
from opfuzz.properties.graph.judging import attempt, first_failure
from opfuzz.properties.graph.packs import Pack
from opfuzz.properties.graph.runs import Mode, Runs
from opfuzz.properties.graph.tallies import GRAPHS, SCREENED, TOO_WIDE, Rewrite
from opfuzz.references.graph.evaluation import tested_share
from opfuzz.references.graph.nodes import LATER_CALLS
from opfuzz.strategies.graph.draft import Sketch

_THREADS = (1, 1, 1, 2, 4)
_FIRST_PACK = 4
# For each graph that is compiled, so many more are screened. That takes a third of the time.
_SCREENED = 3
# A compilation that takes less gains little from company, and shows more alone.
_WORTH_PACKING = 0.25

_Graph: TypeAlias = tuple[Sketch, list[Case]]

_explorers: dict[object, Explorer] = defaultdict(Explorer)
_is_slow: dict[object, list[bool]] = defaultdict(list)
_searches: WeakKeyDictionary[Bench, "Search"] = WeakKeyDictionary()


def search_of(bench: Bench, mode: Mode) -> "Search":
    if bench not in _searches:
        _searches.clear()  # each holds its bench, so none would ever go
        _searches[bench] = Search(Runs(bench, mode))
    return _searches[bench]


class Search:
    def __init__(self, runs: Runs) -> None:
        self.runs, target = runs, runs.bench.target
        self._key = (target.label, target.source, runs.bench.settings.python.get(target.name))
        self._explorer = _explorers[self._key]
        self._pack: Pack | None = None
        self._peeked: dict[Case, Sketch] = {}
        self._failed = False

    def cases(
        self, dtypes: Sequence[str], seed: int, position: int, views: float
    ) -> Iterator[Case]:
        """One graph with its sets of values, or a pack of them. `views` get strided inputs."""
        runs, rng, size = self.runs, Random(seed), self._size(position)
        # What the screen can find is mostly left to it.
        drawn = self._drawn(dtypes, rng, views, rewritten=0.3 if runs.screen else 1)
        graphs = list(filter(None, islice(drawn, size)))
        sketches = {cases[0]: sketch for sketch, cases in graphs}
        self._pack = Pack(runs, [cases for _, cases in graphs]) if self._packs() else None
        self._peeked = {c: s for c, s in sketches.items() if rng.random() < runs.dialect.peeks}
        drawn = self._drawn(dtypes, rng, views, rewritten=1)
        screened = filter(None, islice(drawn, size * _SCREENED * bool(runs.screen)))
        for sketch, cases in chain(graphs, self._suspects(screened)):
            self._failed = False
            for case in cases:
                yield case
                if self._failed:  # its other values would cost as much, and show the same
                    break
            self._explorer.note_outcome(sketch, self._failed)
            while self._pack and self._pack.rewrites:
                firsts, labels = self._pack.rewrites.pop()
                self._note([sketches[case] for case in firsts], labels)
            runs.bench.count(GRAPHS)

    def _drawn(
        self, dtypes: Sequence[str], rng: Random, views: float, rewritten: float
    ) -> Iterator[_Graph | None]:
        runs, target, settings = self.runs, self.runs.bench.target, self.runs.bench.settings
        # What it learns depends on the job, and a count of cases asks for the same ones each time.
        learns = not (settings.examples or PROFILES[settings.profile].seeded)
        threads = rng.choice(_THREADS) if target.threaded else 1
        weights = [6 if dtype == "float32" else 1 if "float" in dtype else 0.5 for dtype in dtypes]
        while True:
            cases: list[Case] = []
            (dtype,) = rng.choices(dtypes, weights)
            if sketch := self._explorer.draw(runs, rng, dtype, learns, rewritten):
                count = 5 if target.compiles_shapes else 3
                count = 1 + (not target.slow) if LATER_CALLS.of(sketch.case) else count
                has_views = target.strided and rng.random() < views
                cases = cases_of(runs, sketch, rng, count=count, threads=threads, views=has_views)
            yield (sketch, cases) if sketch and cases else None

    def _suspects(self, graphs: Iterable[_Graph]) -> Iterator[_Graph]:
        """Those that fail, or make a rare rewrite fire, without the compiler's last stage."""
        runs, bench = self.runs, self.runs.bench
        for sketch, cases in graphs:
            counts, runs.rewrites = bench.counts.copy(), []
            try:
                seen = (attempt(runs, case, runs.screen, peeks=case is cases[0]) for case in cases)
                failing = [c for c, s in zip(cases, seen, strict=True) if first_failure(runs, c, s)]
            except Unsupported:
                failing = []
            bench.counts, bench.saw_trouble = counts, False
            bench.count(SCREENED)
            is_rare = self._explorer.is_rare(runs.rewrites)
            self._note([sketch], runs.rewrites)
            if failing or is_rare:
                yield sketch, failing or cases
            else:
                self._explorer.note_outcome(sketch, failed=False)

    def _size(self, position: int) -> int:
        """Small at first, so that a short run sees something, and again when time is short."""
        size = min(_FIRST_PACK << min(position, 8), self.runs.dialect.pack)
        left = self.runs.bench.pool.deadline - time.monotonic()
        return size if left > 2 * size else min(size, _FIRST_PACK)

    def _packs(self) -> bool:
        target, slow = self.runs.bench.target, _is_slow[self._key]
        return self.runs.dialect.pack > 1 and (not target.compiler or sum(slow[-8:]) >= 5)

    def _note(self, sketches: Sequence[Sketch], labels: Sequence[str]) -> None:
        self._explorer.note_rewrites(self.runs.mode.backward, sketches, labels)
        for label in labels:
            self.runs.bench.count(Rewrite(label))

    def check(self, case: Case) -> list[Failure]:
        runs, bench = self.runs, self.runs.bench
        expected = runs.expect(case)
        packed = self._pack.take(case) if self._pack else None
        if packed is None or first_failure(runs, case, packed[0]):
            sketch, started = self._peeked.pop(case, None), time.monotonic()
            runs.rewrites = []
            self._failed = True  # also if it raises: the other values would do the same
            seen = attempt(runs, case, peeks=sketch is not None)
            if sketch:
                _is_slow[self._key][:] = [
                    *_is_slow[self._key][-8:],
                    time.monotonic() - started > _WORTH_PACKING,
                ]
                self._note([sketch], runs.rewrites)
            failures = causes_in(runs, case, seen)
            if packed and not failures:  # it needs the company of another graph
                failures = causes_in(runs, packed[1], attempt(runs, packed[1]))
            self._failed = bool(failures)
            if failures:
                return failures
        evaluation = expected[0].evaluation
        judged = [v for name, v in expected[0].results.items() if name.startswith("grad_")]
        written = [
            evaluation.tensor(n)
            for n, v in evaluation.inputs.items()
            if evaluation.values[n] is not v
        ]
        shares = [tested_share(value) for value in judged or (*evaluation.outputs, *written)]
        if sum(shares) < len(shares) / 2:
            bench.count(TOO_WIDE)
        bench.decided.clear()
        bench.decided["out"] = max(shares) > 0
        return []
