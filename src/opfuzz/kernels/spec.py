"""What a user says about an op that is in no catalogue, and the checks that it makes sense."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opfuzz.case import Case
from opfuzz.core.dtypes import is_float
from opfuzz.core.errors import OpfuzzError, require, unknown_name
from opfuzz.core.shapes import Pattern, lengths_of, solve
from opfuzz.kernels.module_state import Slot


@dataclass(frozen=True, kw_only=True, eq=False)
class Spec:
    name: str
    reference: Callable[..., Any]
    """Takes the tensors in `reference_inputs` by position."""
    reference_name: str
    reference_inputs: Sequence[str]
    is_own_reference: bool
    patterns: Mapping[str, Pattern]
    lengths: Mapping[str, Sequence[int]]
    """What each side may be, in rising order."""
    dtypes: Sequence[str]
    input_dtypes: Mapping[str, Sequence[str]]
    ranges: Mapping[str, tuple[float, float]]
    indices: Mapping[str, str]
    attrs: Mapping[str, Any]
    differentiable: Sequence[str]
    slots: Mapping[str, Slot] = field(default_factory=dict)
    """The tensors that are a module's parameters and buffers."""
    returned: Sequence[str] = ()
    """Those of them that follow the outputs in training mode."""

    def validate(self, case: Case) -> None:
        """The rules beyond those of the shapes."""
        lengths, _ = solve(self.patterns, case.tensors, self.lengths)
        limits = {name: (0, lengths[side] - 1) for name, side in self.indices.items()}
        for name, (low, high) in {**self.ranges, **limits}.items():
            values = case.tensors[name].astype(np.float64)
            require(((values >= low) & (values <= high)).all(), f"{name} is out of range")


def allowed_lengths(
    patterns: Mapping[str, Pattern], limits: Mapping[str, Any], multiples: Mapping[str, int]
) -> dict[str, Sequence[int]]:
    possible = lengths_of(patterns)
    check_keys("side", [*limits, *multiples], list(possible))
    allowed: dict[str, Sequence[int]] = {}
    for side, lengths in possible.items():
        limit, step, least = limits.get(side, lengths), multiples.get(side, 1), lengths.start
        if type(step) is not int or step < 1:
            raise OpfuzzError(
                f"the multiple of {side} must be a positive whole number, not {step!r}"
            )
        if type(limit) is int:
            limit = range(limit + 1)
        elif isinstance(limit, tuple) and [type(end) for end in limit] == [int, int]:
            limit = range(limit[0], limit[1] + 1)
        if isinstance(limit, range) and limit.step == 1:
            allowed[side] = range(-(-max(limit.start, least) // step) * step, limit.stop, step)
        elif isinstance(limit, list | set | range) and all(type(n) is int for n in limit):
            allowed[side] = sorted(n for n in limit if n >= least and n % step == 0)
        else:
            raise OpfuzzError(
                f"the limit of {side} must be a largest length, a pair (smallest, largest) or a "
                f"list of lengths, not {limit!r}"
            )
        if not allowed[side] or allowed[side][-1] == 0:
            raise OpfuzzError(f"no length of {side} above 0 meets its limit and its multiple")
    return allowed


def check_ranges(ranges: Mapping[str, Any]) -> None:
    for name, ends in ranges.items():
        pair = isinstance(ends, tuple | list) and len(ends) == 2
        numbers = pair and all(isinstance(end, int | float) and np.isfinite(end) for end in ends)
        if not numbers or ends[0] > ends[1]:
            raise OpfuzzError(f"the range of {name} must be finite (low, high), not {ends!r}")


def check_indices(indices: Mapping[str, str], dtypes: Mapping[str, Sequence[str]]) -> None:
    for name in indices:
        if any(is_float(dtype) for dtype in dtypes[name]):
            raise OpfuzzError(f"{name} holds indices, so it needs an integer dtype")


def check_keys(what: str, given: Iterable[str], valid: Sequence[str]) -> None:
    for name in given:
        if name not in valid:
            raise unknown_name(what, name, valid)
