"""Whole graphs: a theme, then perhaps near misses, then perhaps further calls."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from random import Random

from opfuzz.case import Case
from opfuzz.core.errors import InvalidCall, Unsupported
from opfuzz.references.graph.evaluation import Evaluation
from opfuzz.references.graph.nodes import DYNAMIC, NODES, calls_of, inputs_of
from opfuzz.strategies.graph.calls import called_again
from opfuzz.strategies.graph.draft import MOST_NODES, Abilities, Draft, Sketch, is_useful
from opfuzz.strategies.graph.misses import near_miss
from opfuzz.strategies.graph.steps import grown
from opfuzz.strategies.graph.themes import THEMES, themes_for

_TRIES = 8


def draw_sketch(
    rng: Random, abilities: Abilities, dtype: str, favour: Mapping[str, float] | None = None
) -> Sketch | None:
    """None if the target takes none of those that were tried. `favour` scales themes' weights."""
    names = themes_for(abilities, dtype)
    weights = [THEMES[name].weight * (favour or {}).get(name, 1) for name in names]
    for name in rng.choices(names, weights, k=_TRIES):
        for _ in range(_TRIES):
            with suppress(InvalidCall, Unsupported):
                draft = Draft(rng, abilities, dtype)
                last = THEMES[name].draw(draft)
                for _ in range(THEMES[name].parts - 1):
                    with draft.trying():
                        last = THEMES[name].draw(draft) if len(draft.nodes) < 9 else last
                if draft.chance(0.12):
                    grown(draft, last)
                sketch = draft.sketch(name)
                if _is_worth_running(sketch.case, abilities):
                    while rng.random() < THEMES[name].misses:
                        sketch = missed(sketch, rng, abilities)
                        if rng.random() < 0.7:
                            break
                    return _with_calls(sketch, rng, abilities)
    return None


def _is_worth_running(case: Case, abilities: Abilities) -> bool:
    """One node is a graph too, if it has a number or a constant that single ops never get."""
    nodes, inputs = NODES.of(case), inputs_of(case)
    is_plain = len(nodes) == 1 and set(nodes[0]["inputs"]) <= set(inputs)
    return bool(inputs) and 0 < len(nodes) <= MOST_NODES and not is_plain


def _admitted(case: Case, abilities: Abilities) -> Evaluation | None:
    try:
        evaluation = abilities.oracle.evaluate(case)
    except (InvalidCall, Unsupported):
        return None
    fine = all(is_useful(each) and abilities.takes(each) for each in evaluation.computed.values())
    return evaluation if fine and _is_worth_running(case, abilities) else None


def missed(sketch: Sketch, rng: Random, abilities: Abilities) -> Sketch:
    """With one change that leaves it valid, if one is found."""
    evaluation = abilities.oracle.evaluate(sketch.case)
    for _ in range(_TRIES):
        if (case := near_miss(sketch.case, evaluation, rng)) and _admitted(case, abilities):
            return replace(sketch, case=case)
    return sketch


def _with_calls(sketch: Sketch, rng: Random, abilities: Abilities) -> Sketch:
    case = sketch.case
    if sketch.theme == "leading":  # its inputs have rules that only its op's strategy knows
        return sketch
    share = 0.8 if sketch.theme == "scalars" else abilities.repeats * (3 if case.attrs else 1)
    if rng.random() >= share:
        is_dynamic = abilities.dynamic and rng.random() < 0.1
        return replace(sketch, case=DYNAMIC.set(case, True)) if is_dynamic else sketch
    for _ in range(3):
        again = called_again(case, rng, dynamic=abilities.dynamic and rng.random() < 0.4)
        if all(_admitted(call, abilities) for call in calls_of(again)[1:]):
            return replace(sketch, case=again)
    return sketch
