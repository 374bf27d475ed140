"""An op that is in no catalogue, as its user has described it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from opfuzz.case import ABSENT, Case
from opfuzz.core.dtypes import Array, Shape
from opfuzz.core.errors import require
from opfuzz.core.large import pool_of
from opfuzz.core.shapes import Pattern, solve
from opfuzz.core.terms import Allowed, Condition, Term
from opfuzz.kernels.module_state import Slot
from opfuzz.kernels.structure import Structure
from opfuzz.kernels.truth import Truth


@dataclass(frozen=True, kw_only=True, eq=False)
class Spec(Truth):
    reference_inputs: Sequence[str]
    """The tensors that the reference takes, by position."""
    is_own_reference: bool
    patterns: Mapping[str, Pattern]
    lengths: Allowed
    side_attrs: Sequence[str]
    """The sides that are in no shape, and whose length is the attribute of that name."""
    dtypes: Sequence[str]
    input_dtypes: Mapping[str, Sequence[str]]
    structures: Mapping[str, Structure]
    optional: Sequence[str]
    prepare: Callable[..., Any] | None
    attrs: Mapping[str, Any]
    differentiable: Sequence[str]
    slots: Mapping[str, Slot] = field(default_factory=dict)
    """The tensors that are a module's parameters and buffers."""
    example: Mapping[str, Any] = field(default_factory=dict)
    """The arguments of one valid call, where the rest is to be inferred from it."""

    def validate(self, case: Case) -> None:
        """The rules beyond those of the shapes."""
        self.lengths_in(case)
        for name, (low, high) in self.ranges.items():
            if name in case.tensors:
                values = pool_of(case.tensors[name]).astype(np.float64)
                require(((values >= low) & (values <= high)).all(), f"{name} is out of range")

    def lengths_in(self, case: Case) -> dict[str, int]:
        """Lengths of the sides for which the case is valid, or else InvalidCall."""
        rules = []
        for side in self.side_attrs:
            require(type(length := case.attrs.get(side)) is int, f"{side} must be a whole number")
            assert length is not None
            rules += [(f"{side} may not be {length}", Condition(Term(side), length, length))]
        lengths, _ = solve(self.patterns, case.tensors, self.lengths, rules)
        for name, structure in self.structures.items():
            if name in case.tensors:
                rules += structure.rules(name, case.tensors[name], lengths)
        return solve(self.patterns, case.tensors, self.lengths, rules)[0] if rules else lengths

    def needs(self, leading: Shape = ()) -> list[Condition]:
        """What drawn lengths must meet, for every tensor to have valid values."""
        return [need for name in self.structures for need in self.needs_of(name, leading)]

    def needs_of(self, name: str, leading: Shape = ()) -> list[Condition]:
        dtypes = self.input_dtypes.get(name, self.dtypes)
        return list(self.structures[name].needs(self.patterns[name], leading, dtypes))

    def for_reference(self, case: Case, arrays: Mapping[str, Array]) -> Case:
        names = self.reference_inputs
        absent = {name: position for position, name in enumerate(names) if name not in arrays}
        tensors = {name: arrays[name] for name in names if name in arrays}
        return Case(case.op, tensors, case.attrs, plan={ABSENT.name: absent} if absent else {})
