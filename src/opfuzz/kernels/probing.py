"""The keywords that `example=` stands for, as a worker finds them."""

import math
import random
import sys
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, reduce
from itertools import combinations
from typing import Any

import numpy as np

from opfuzz.core.dtypes import Array
from opfuzz.core.shapes import Pattern, solve
from opfuzz.core.terms import Term
from opfuzz.kernels.probe import Axis, Outputs, Probe, count_nans, same
from opfuzz.kernels.probed_sides import FreeSide, SideSearch
from opfuzz.kernels.spec import Spec
from opfuzz.runtime import Runtime

_MOST_LIKELY_BY_CHANCE = 0.05


def set_up() -> None:
    """Seeds make an example of random values the same in every process."""
    random.seed(0)
    np.random.seed(0)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)
        # On the CPU it takes keys and values of different lengths, and reads past their end.
        torch.backends.cuda.enable_flash_sdp(False)
    if tensorflow := sys.modules.get("tensorflow"):
        tensorflow.random.set_seed(0)


def describe(
    runtime: Runtime, attrs: Mapping[str, Any], described: Sequence[str], clamps: bool
) -> dict[str, Any]:
    """The values of the `described` tensors are left to the user."""
    spec = runtime.target.spec
    assert isinstance(spec, Spec)
    search = SideSearch(probe := Probe(runtime, spec, attrs))
    search.run()
    search.move_apart()
    sides = _named(search.sides, probe)
    terms = {axis: _term(axis, length, sides) for axis, length in search.sizes.items()}
    patterns = {
        name: Pattern(tuple(terms[name, axis] for axis in range(len(shape))), leading=False)
        for name, shape in probe.shapes.items()
    }
    found: dict[str, Any] = {"shapes": {name: str(pattern) for name, pattern in patterns.items()}}
    found |= {keyword: {} for keyword in ("offsets", "indices", "ranges", "sentinels")}
    found["distinct"] = []
    for name, total in probe.offsets.items():
        found["shapes"][name] += "+1"
        found["offsets"] |= {} if name in described else {name: str(terms[total])}
    shapes: dict[str, list[int]] = defaultdict(list)
    for (name, _), length in probe.example.items():
        shapes[name].append(length)
    at_first, _ = solve(patterns, {name: np.broadcast_to(0, s) for name, s in shapes.items()})
    now = {name: side.length for name, side in sides.items()}
    arrays, own = probe.arrays(search.sizes), list(dict.fromkeys(terms.values()))
    ends = [*own, *(a * b for a, b in combinations(own, 2) if a.sides or b.sides)]
    ends += [Term(length) for slot in spec.slots.values() for length in slot.shape]
    for name, values in probe.integers.items():
        if name not in (*described, *probe.offsets) and values.size:
            fitting = {
                end.value(now): end for end in ends[::-1] if values.max() <= end.value(at_first)
            }
            end, is_length = _end_of(probe, arrays, name, fitting, clamps)
            _describe_values(found, name, values, end, end.value(at_first) if end else 0, is_length)
            probe.fillers[name] *= name not in found["indices"]
    for side in sides.values():
        search.find_least(side)
    found["multiples"] = {name: side.step for name, side in sides.items() if side.step > 1}
    found["limits"] = {
        name: [side.least if side.least > side.step else 0, side.most or 2**31 - 1]
        for name, side in sides.items()
        if side.most or side.least > side.step
    }
    return found


def _named(sides: Sequence[FreeSide], probe: Probe) -> dict[str, FreeSide]:
    """After its shortest axis: `x_1` is axis 1 of x."""
    named: dict[str, FreeSide] = {}
    for side in sides:
        order = list(probe.example)
        name = "{}_{}".format(*min(side.axes, key=lambda a: (probe.example[a], order.index(a))))
        while name in named:
            name += "_"
        named[name] = side
    return named


def _term(axis: Axis, length: int, sides: Mapping[str, FreeSide]) -> Term:
    own = {name: side.length for name, side in sides.items() if axis in side.axes}
    factor = length // math.prod(own.values())
    return reduce(Term.__mul__, [*[Term(factor)] * (factor != 1 or not own), *map(Term, own)])


def _end_of(
    probe: Probe, arrays: Mapping[str, Array], name: str, ends: Mapping[int, Term], clamps: bool
) -> tuple[Term | None, bool]:
    """Where the reference starts to refuse or to ignore a tensor's values, and if it takes that."""
    limits, usual = np.iinfo(arrays[name].dtype), count_nans(probe.run(arrays))

    @cache
    def filled(value: int) -> Outputs:
        if not limits.min <= value <= limits.max:
            return None
        outputs = probe.outputs({**arrays, name: np.full_like(arrays[name], value)})
        return outputs if outputs and count_nans(outputs) <= usual else None

    inside = [length for length in sorted(ends) if 1 < length < limits.max]
    for length in inside:
        if filled(length - 1) and not filled(length):
            return ends[length], False
    for length in inside:
        last, at, past = filled(length - 1), filled(length), filled(length + 1)
        if last and at and not past:
            return ends[length], True
        if same(at, past) and same(at, filled(2 * length + 1)):
            if not same(last, at):
                # An id that matches nothing is dropped, whichever end it is past.
                below = filled(-1)
                is_length = same(below, filled(0)) or not (clamps or same(below, at))
                return ends[length], is_length
            if clamps and not same(filled(length - 2), last):
                return ends[length], False
    return None, False


def _describe_values(
    found: dict[str, Any], name: str, values: Array, end: Term | None, length: int, is_length: bool
) -> None:
    """`length` is that of `end` in the example."""
    live, negative = values[values >= 0], np.unique(values[values < 0])
    if end is None:
        found["ranges"][name] = [int(values.min()), int(values.max())]
        return
    if negative.size == 1:
        found["sentinels"][name] = int(negative[0])
    if is_length or values.max() == length:
        found["ranges"][name] = [int(live.min(initial=1) > 0), str(end)]
        return
    found["indices"][name] = str(end)
    by_chance = np.prod(1 - np.arange(live.size) / length)
    if np.unique(live).size == live.size and by_chance < _MOST_LIKELY_BY_CHANCE:
        found["distinct"].append(name)
