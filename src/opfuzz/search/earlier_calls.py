"""Cases of two calls: drawing the earlier one, and shrinking both."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import chain, islice
from typing import Any

from opfuzz.bench import Bench
from opfuzz.case import EARLIER, Case
from opfuzz.core.dtypes import cast, dtype_name, is_float
from opfuzz.core.errors import InvalidCall, Unsupported
from opfuzz.search import variants
from opfuzz.strategies.values import Generator, choose

_MOST_TRIED = 12


def paired(
    bench: Bench, case: Case, sibling: Case, other_attrs: Mapping[str, Any], rng: Generator
) -> Case:
    """The case after a call that a cache could take for it, or that leaves it a workspace.

    `sibling` has its structure and other values. `other_attrs` are from another drawn call.
    """

    def first_valid(candidates: Iterable[Case], otherwise: Case) -> Case:
        some = list(islice(candidates, _MOST_TRIED))
        for index in map(int, rng.permutation(len(some))):
            with suppress(InvalidCall, Unsupported):
                bench.kernel_op.check_valid(call := bench.op.prepared(some[index]))
                bench.admit(call)
                return some[index]
        return otherwise

    differs = choose(rng, ("values", "one tensor", "larger") * 2 + ("smaller", "attr", "dtype"))
    if differs == "larger":
        case = first_valid(_cuts(bench, case, rng), case)
    candidates = {
        "one tensor": _with_one_tensor(case, sibling),
        "smaller": _cuts(bench, sibling, rng),
        "attr": _with_one_attr(bench, case, other_attrs),
        "dtype": _in_other_dtypes(bench, case),
    }.get(differs, ())
    return EARLIER.set(case, first_valid(candidates, sibling))


def _with_one_tensor(case: Case, sibling: Case) -> Iterator[Case]:
    for name in sorted(_differing(sibling, case)):
        yield case.with_tensors(**{name: sibling.tensors[name]})


def _cuts(bench: Bench, case: Case, rng: Generator) -> Iterator[Case]:
    for side in variants.sides_of(case, bench.op)[: _MOST_TRIED // 2] if bench.op.crops else ():
        if (length := variants.length_of(case, side)) > 1:
            yield variants.cropped(case, side, 0, int(rng.integers(1, length)))
    yield from (cut for cut in bench.op.smaller(case) if cut.elements < case.elements)


def _with_one_attr(bench: Bench, case: Case, other_attrs: Mapping[str, Any]) -> Iterator[Case]:
    if bench.op.simplifies_attrs:
        yield from variants.plain_attrs(case, bench.op).values()
        yield from variants.simpler_attrs(case, bench.op)
        if type(axis := case.attrs.get(bench.op.axis)) is int:
            yield from (case.with_attrs(**{bench.op.axis: axis + step}) for step in (1, -1))
    for name in bench.op.attr_strategies:
        if name in other_attrs and name in case.attrs and other_attrs[name] != case.attrs[name]:
            yield case.with_attrs(**{name: other_attrs[name]})


def _in_other_dtypes(bench: Bench, case: Case) -> Iterator[Case]:
    tested, own = bench.op.tested_dtype(case) or "", bench.op.own_dtypes
    same = {n: v for n, v in case.tensors.items() if dtype_name(v) == tested and n not in own}
    for dtype in bench.dtypes if is_float(tested) else ():
        if is_float(dtype) and dtype != tested and dtype in (bench.settings.dtypes or [dtype]):
            yield case.with_tensors(**{name: cast(v, dtype) for name, v in same.items()})


def of_both_calls(simpler: Callable[[Case], Iterable[Case]], case: Case) -> Iterable[Case]:
    """The variants of a case. Its two calls first change in step, so that they stay alike."""
    if (earlier := EARLIER.of(case)) is None:
        return simpler(case)
    singly = chain(simpler(case), (EARLIER.set(case, variant) for variant in simpler(earlier)))
    differing = _differing(earlier, case)
    return chain(
        map(EARLIER.set, simpler(case), simpler(earlier)),
        (variant for variant in singly if _differing(*variant.calls) <= differing),
    )


def _differing(one: Case, other: Case) -> set[str]:
    return {
        name
        for name, values in one.tensors.items()
        if name not in other.tensors or values.tobytes() != other.tensors[name].tobytes()
    }
