"""From a graph that fails to the few nodes that its failure needs.

Known bugs and earlier findings are told by those, so this comes before either is asked.
"""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import islice

from opfuzz.case import Case
from opfuzz.core.dtypes import dtype_name
from opfuzz.core.errors import InvalidCall, Unsupported
from opfuzz.findings.failure import STALLS, VALUE_KINDS, Facts, Failure
from opfuzz.properties.graph.alone import failing_alone, slack_for
from opfuzz.properties.graph.judging import WRONG_RESULTS, Seen, attempt, first_failure
from opfuzz.properties.graph.runs import Runs
from opfuzz.references.graph.evaluation import Evaluation
from opfuzz.references.graph.nodes import ISOLATED, NODES, nodes_of, tidied
from opfuzz.references.graph.values import Value
from opfuzz.strategies.graph import smaller
from opfuzz.targets.graph.backend import UNOPTIMISED

_MOST_CAUSES = 12

_cores: dict[object, list[list[str]]] = {}
"""By target, the ops of the graphs that were isolated so far. The next is often one of them."""


def causes_in(runs: Runs, case: Case, seen: Seen | Failure) -> list[Failure]:
    """Each has the call that shows it: of a single op, or of a small graph."""
    found: list[Failure] = []
    try:
        found.extend(islice(_causes(runs, case, seen), _MOST_CAUSES))
    except (Unsupported, InvalidCall):
        if not found:
            raise
    return found


def _causes(runs: Runs, case: Case, seen: Seen | Failure) -> Iterator[Failure]:
    """After a node that fails alone, or a known bug, it goes on with the rest of the graph."""
    slack: dict[str, float] = {}
    is_isolated = ISOLATED.of(case)
    while failure := first_failure(runs, case, seen, slack):
        stays_whole = is_isolated or failure.kind in STALLS
        # Where each node costs a compilation, only those of the isolated graph are asked.
        asks_all = not runs.bench.target.compiles_shapes or len(NODES.of(case)) == 1
        core, alone = case, dict(failing_alone(runs, case, failure, slack) if asks_all else ())
        if not (alone or stays_whole):
            core, failure = _isolated(runs, case, failure, slack)
            alone = dict(failing_alone(runs, core, failure, slack))
        for name, failures in alone.items():
            # What is wrong with a node's result may be wrong with its gradient too.
            slack[name] = math.inf if runs.mode.backward else slack_for(failures)
            yield from failures
        if not alone:
            yield (failure := _with_its_graph(runs, core, failure, own=is_isolated))
            if stays_whole or not runs.bench.known.excuses(core, failure):
                return
        # A stray NaN or infinity can wake a second bug further on, which no slack allows for.
        is_stray = not runs.mode.backward and any(math.isinf(slack[name]) for name in alone)
        if is_stray or not (alone and failure.kind in VALUE_KINDS):
            case = _without(runs, case, [*alone] or [NODES.of(core)[-1]["name"]])
            seen, is_isolated = attempt(runs, case), False


def _without(runs: Runs, case: Case, names: list[str]) -> Case:
    evaluations = [each.evaluation for each in runs.expect(case)]
    return smaller.without(case, evaluations, [n for n in names if n in evaluations[0].computed])


def _with_its_graph(runs: Runs, core: Case, failure: Failure, own: bool) -> Failure:
    """`own` says that the graph is the case itself."""
    is_users = runs.bench.target.compiler is not None
    # Twice, since a first call may spoil the second.
    plain = (first_failure(runs, core, attempt(runs, core, UNOPTIMISED)) for _ in range(2))
    if is_users and any(plain):
        raise Unsupported("the framework gets the graph wrong without the compiler too")
    if not own:
        tidy = ISOLATED.set(tidied(core), True)
        names = dict(zip(core.tensors, tidy.tensors, strict=True))
        core, failure = tidy, _renamed(failure, names)
    facts = facts_of(core, runs.expect(core)[0].evaluation)
    return replace(failure, call=None if own else core, facts={**failure.facts, **facts})


def facts_of(case: Case, evaluation: Evaluation) -> Facts:
    """What a known bug may ask about a graph, and what `--json` says of it."""
    results = {n: c.result for n, c in evaluation.computed.items() if isinstance(c.result, Value)}
    arrays = {**case.tensors, **{name: value.array for name, value in results.items()}}
    ops = [computed.node.op for computed in evaluation.computed.values()]
    return {
        "ops": ops,
        "dtypes": sorted(set(map(dtype_name, arrays.values()))),
        "shapes": {name: list(values.shape) for name, values in arrays.items()},
        "details": {"nodes": ops, "blame": None},
    }


def _renamed(failure: Failure, names: Mapping[str, str]) -> Failure:
    facts, message = Facts(**failure.facts), failure.message
    old = facts.get("output", "")
    prefix = "grad_" * old.startswith("grad_")
    if new := names.get(old.removeprefix(prefix)):
        facts["output"], message = prefix + new, message.replace(old, prefix + new, 1)
    if new := names.get(old := facts.get("tensor", "")):
        facts["tensor"], message = new, message.replace(f" {old},", f" {new},", 1)
    return replace(failure, facts=facts, message=message)


def _isolated(
    runs: Runs, case: Case, failure: Failure, slack: Mapping[str, float]
) -> tuple[Case, Failure]:
    def again(candidate: Case, without: str = "") -> Failure | None:
        runs.bench.pool.check_time()
        try:
            found = first_failure(runs, candidate, attempt(runs, candidate, without), slack)
        except (Unsupported, InvalidCall):
            return None
        is_same = found and (found.kind, found.symptom) == (failure.kind, failure.symptom)
        is_wrong = found and {found.kind, failure.kind} <= {*WRONG_RESULTS}
        return found if is_same or is_wrong else None

    if runs.screen and again(case, runs.screen):
        core, _ = _reduced(runs, case, failure, lambda graph: again(graph, runs.screen), rounds=2)
        if found := again(core):
            return core, found
    target = runs.bench.target
    cores = _cores.setdefault((target.label, target.source), [])
    for candidate in _familiar(runs, case, cores) if target.slow else ():
        if found := again(candidate):
            return candidate, found
    # What a graph needed once it mostly needs later, which a slow compiler is not asked again.
    core, found = _reduced(runs, case, failure, again, rounds=1 if target.slow else 2)
    if (ops := sorted(node.op for node in nodes_of(core))) not in cores:
        cores.append(ops)
    return core, found


def _reduced(
    runs: Runs, case: Case, failure: Failure, fails: Callable[[Case], Failure | None], rounds: int
) -> tuple[Case, Failure]:
    refused: set[str] = set()
    has_shrunk = False
    while rounds:
        for label, candidate in _candidates(runs, case, failure):
            if label not in refused and (found := fails(candidate)):
                case, failure, has_shrunk = candidate, found, True
                break
            refused.add(label)
        else:
            rounds, has_shrunk = (rounds - 1) * has_shrunk, False
            refused.clear()
    return case, failure


def _candidates(runs: Runs, case: Case, failure: Failure) -> Iterator[tuple[str, Case]]:
    name = failure.facts.get("output", "")
    suspect = failure.output_position if name.startswith("out") else None
    for candidate in smaller.fewer_outputs(case, suspect):
        yield f"outputs {candidate.plan['outputs']}", candidate
    for candidate in list(smaller.fewer_calls(case))[:1]:
        yield f"calls {sorted(case.plan)}", candidate
    yield from smaller.fewer_nodes(case, [each.evaluation for each in runs.expect(case)])


def _familiar(runs: Runs, case: Case, cores: list[list[str]]) -> Iterator[Case]:
    """The parts of the graph that have the very ops of an earlier one."""
    nodes, seen = nodes_of(case), list[list[str]]()
    for ops in sorted(cores, key=len):
        for end in reversed(range(len(nodes))):
            missing, wanted, kept = list(ops), {nodes[end].name}, list[str]()
            for node in reversed(nodes[: end + 1]):
                if node.op in missing and (node.name in wanted or (node.writes and kept)):
                    missing.remove(node.op)
                    wanted.update(node.reads)
                    kept.append(node.name)
            if not missing and kept not in seen and len(seen) < 3:
                seen.append(kept)
                yield _without(runs, case, [node.name for node in nodes if node.name not in kept])
