"""Which graphs come next: new ones, and near misses of those that made a rare rewrite fire."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from random import Random

import numpy as np

from opfuzz.case import Case
from opfuzz.catalogue.graph import single_ops
from opfuzz.core.errors import InvalidCall, Unsupported
from opfuzz.findings.failure import TargetFailed
from opfuzz.properties.graph.runs import Mode, Runs
from opfuzz.references.graph.evaluation import Computed
from opfuzz.references.graph.nodes import GRAPH, Node, inputs_of, nodes_of, with_nodes
from opfuzz.references.graph.values import Value
from opfuzz.registry import built_in_targets
from opfuzz.strategies.draws import valid_cases
from opfuzz.strategies.graph.calls import SMOOTH_STYLES, STYLES, with_new_values
from opfuzz.strategies.graph.draft import Abilities, Sketch
from opfuzz.strategies.graph.sketches import draw_sketch, missed
from opfuzz.strategies.graph.themes import THEMES
from opfuzz.strategies.layouts import strided
from opfuzz.targets.graph.backend import UNOPTIMISED
from opfuzz.targets.graph.dialect import VARIANT

_FAVOURED_SHARE, _KEPT_PER_REWRITE, _MOST_LEADING_ELEMENTS = 0.25, 32, 1500
_LEAST_FAVOUR = 0.15


@cache
def _small_calls(op: str, dtype: str) -> list[Case]:
    found = single_ops()[op]
    calls = valid_cases(found.recipes, [dtype], 24) if dtype in found.dtypes else ()
    return [call for call in calls if call.elements <= _MOST_LEADING_ELEMENTS]


class Explorer:
    """What a job has learnt about one target. It lasts from slice to slice."""

    def __init__(self) -> None:
        self._has_kernel: dict[object, bool] = {}
        self._fired: Counter[str] = Counter()
        self._kept: dict[tuple[bool, str], list[Sketch]] = defaultdict(list)
        self._favour: dict[str, float] = {}

    def abilities(self, runs: Runs) -> Abilities:
        dialect = runs.dialect
        bindings = built_in_targets()[dialect.eager].bindings

        def leading(rng: Random, dtype: str) -> Case | None:
            op = rng.choice(dialect.leading)
            call = rng.choice(_small_calls(op, dtype) or [None])
            is_fit = call and not runs.bench.known.avoids(call)
            return (
                call
                if is_fit and (bindings[op].differentiable is True or not runs.mode.backward)
                else None
            )

        return Abilities(
            runs.oracle,
            lambda computed: not runs.refusal(computed) and self._can_run(runs, computed),
            runs.dtypes,
            writes=dialect.writes,
            scalars=dialect.scalars,
            dynamic=dialect.dynamic,
            repeats=dialect.repeats,
            leading=leading,
        )

    def _can_run(self, runs: Runs, computed: Computed) -> bool:
        """No framework lists the dtypes of its kernels, so each op is tried once in each."""
        node, result = computed.node, computed.result
        if not (runs.dialect.lacks and isinstance(result, Value)):
            return True
        key = (node.op, *(v.dtype for v in (*computed.tensors, result)), node.attrs.get("mode"))
        if key not in self._has_kernel:
            operands = [
                f"x{n}" if isinstance(v, Value) else v for n, v in enumerate(computed.operands)
            ]
            tensors = {
                f"x{n}": v.array for n, v in enumerate(computed.operands) if isinstance(v, Value)
            }
            alone = Node("t", node.op, tuple(operands), computed.attrs)
            case = with_nodes(Case(GRAPH, tensors), [alone], ["x0" if node.writes else "t"])
            without = "" if runs.dialect.lacks_when_compiled else UNOPTIMISED
            try:
                Runs(runs.bench, Mode()).observe(case, without)
                self._has_kernel[key] = True
            except TargetFailed as failed:
                self._has_kernel[key] = not runs.says_no_kernel(failed.failure)
            except (InvalidCall, Unsupported):
                return True
        return self._has_kernel[key]

    def draw(
        self, runs: Runs, rng: Random, dtype: str, learns: bool, rewritten: float = 1
    ) -> Sketch | None:
        """`rewritten` scales the share of the graphs that aim at a compiler's passes."""
        abilities, backward = self.abilities(runs), runs.mode.backward
        labels = [label for mode, label in self._kept if mode == backward]
        if learns and labels and rng.random() < _FAVOURED_SHARE * rewritten:
            (label,) = rng.choices(labels, [1 / self._fired[label] for label in labels])
            sketch = rng.choice(self._kept[backward, label])
            is_favoured = rng.random() < self._favour.get(sketch.theme, 1)
            if is_favoured and (changed := missed(sketch, rng, abilities)) is not sketch:
                return changed
        learnt = self._favour if learns else {}
        favour = {
            n: learnt.get(n, 1) * (rewritten if t.rewritten else 1) for n, t in THEMES.items()
        }
        drawn = draw_sketch(rng, abilities, dtype, favour)
        variant = rng.choice(runs.dialect.variants)
        return replace(drawn, case=VARIANT.set(drawn.case, variant)) if drawn and variant else drawn

    def is_rare(self, labels: Sequence[str]) -> bool:
        return any(self._fired[label] < 2 for label in labels)

    def note_rewrites(
        self, backward: bool, sketches: Sequence[Sketch], labels: Sequence[str]
    ) -> None:
        """Of graphs that were compiled together, any may be the one."""
        self._fired.update(labels)
        for label in labels:
            kept = self._kept[backward, label]
            kept[:] = [*kept, *sketches][-_KEPT_PER_REWRITE:]

    def note_outcome(self, sketch: Sketch, failed: bool) -> None:
        """A failure costs many compilations, and a theme's next one is mostly the same."""
        favour = self._favour.get(sketch.theme, 1.0)
        self._favour[sketch.theme] = (
            max(favour * 0.7, _LEAST_FAVOUR) if failed else min(favour * 1.02, 1)
        )


def cases_of(
    runs: Runs, sketch: Sketch, rng: Random, *, count: int, threads: int, views: bool
) -> list[Case]:
    """The graph with up to `count` sets of values, for which it is valid."""
    numbers, case = (
        np.random.default_rng(rng.getrandbits(64)),
        replace(sketch.case, threads=threads),
    )
    if views:
        inputs = Case(GRAPH, {name: case.tensors[name] for name in inputs_of(case)})
        # A write to elements that share memory has no right answer, and indices must stay apart.
        writes = any(node.writes for node in nodes_of(case))
        fixed = tuple(n for n, v in inputs.tensors.items() if writes or v.dtype.kind in "iub")
        if laid_out := strided(inputs, numbers, (*fixed, *sketch.fixed)):
            case = case.with_layouts(laid_out.layouts)
    styles = SMOOTH_STYLES if runs.mode.backward else STYLES
    sketch, found = replace(sketch, case=case), []
    for style in ["", styles[0], *rng.sample(styles[1:], len(styles) - 1)][:count]:
        try:
            runs.expect(case := with_new_values(sketch, numbers, style) if style else sketch.case)
        except (InvalidCall, Unsupported):
            continue
        found.append(case)
    return found
