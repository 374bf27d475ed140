"""A case: one input to one op, as plain data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Generic, TypeAlias, TypeVar

import numpy as np

from opfuzz.core.dtypes import Array, dtype_name
from opfuzz.core.large import is_large, kept
from opfuzz.core.layout import RECORDED, Layout, geometry

Side: TypeAlias = Mapping[str, int]
"""Axes that must keep one length, by tensor: {"a": -1, "b": -2} is matmul's inner side."""

T = TypeVar("T")


@dataclass(frozen=True)
class PlanKey(Generic[T]):
    """One entry of a case's plan. It belongs to the feature that makes and reads it."""

    name: str
    default: T

    def of(self, case: "Case") -> T:
        value: T = case.plan.get(self.name, self.default)
        return value

    def set(self, case: "Case", value: T) -> "Case":
        return case.with_plan(**{self.name: value})


LEFT_OUT = PlanKey[Sequence[str]]("left_out", ())
"""The attributes that the call does not pass. `attrs` holds what they then mean."""
CONSTANTS = PlanKey[Sequence[str]]("constants", ())
"""The tensors whose values a compiler gets to see."""
ABSENT = PlanKey[Mapping[str, int]]("absent", {})
"""The optional tensors for which the call passes None, and their positions."""
IMPLEMENTATION = PlanKey("implementation", "")
"""Which one runs the call, where a target has several of the op."""
EARLIER = PlanKey["Case | None"]("earlier", None)
"""The call that comes first, in a case of two. It is the only entry that is not JSON data."""
PRODUCTION_SIZE = PlanKey("production_size", False)
"""It was drawn at a size that only an op's limits ask for."""
FAULT, BROKEN_ARGUMENT = PlanKey("fault", ""), PlanKey("argument", "")
"""For a call that is invalid on purpose: in what way, and where."""


@dataclass(frozen=True, eq=False)
class Case:
    op: str
    tensors: Mapping[str, Array] = field(default_factory=dict)
    """The op's positional arguments, in order, but for those that are ABSENT."""
    attrs: Mapping[str, Any] = field(default_factory=dict)
    """Its keyword arguments: None, bools, numbers, strings and tuples of them."""
    layouts: Mapping[str, Layout] = field(default_factory=dict)
    """A tensor that is not named here is contiguous."""
    threads: int = 1
    plan: Mapping[str, Any] = field(default_factory=dict)
    """JSON data that is no argument: a program, a loader set-up, which argument is broken."""

    def __post_init__(self) -> None:
        # JSON has no tuples, and compilers want hashable attributes.
        object.__setattr__(self, "attrs", {k: _hashable(v) for k, v in self.attrs.items()})

    @property
    def keywords(self) -> Mapping[str, Any]:
        """The attributes that the call passes."""
        left_out = LEFT_OUT.of(self)
        return {name: value for name, value in self.attrs.items() if name not in left_out}

    @property
    def positions(self) -> list[str]:
        """The name of each positional argument, absent ones included."""
        names = list(self.tensors)
        for name, position in sorted(ABSENT.of(self).items(), key=lambda item: item[1]):
            names.insert(position, name)
        return names

    @property
    def constants(self) -> dict[int, Array]:
        """The tensors that a compiler gets to see, by their positions in the call."""
        names = [name for name in CONSTANTS.of(self) if name in self.tensors]
        return {i: self.tensors[name] for i, name in enumerate(self.positions) if name in names}

    @property
    def calls(self) -> list["Case"]:
        return [earlier, self] if (earlier := EARLIER.of(self)) else [self]

    @property
    def fault(self) -> str:
        """Empty for a valid call."""
        return FAULT.of(self)

    @property
    def elements(self) -> int:
        return sum(values.size for values in self.tensors.values())

    @property
    def is_large(self) -> bool:
        return any(map(is_large, self.tensors.values()))

    @property
    def dtype(self) -> str | None:
        """The dtype of the first tensor."""
        return next((dtype_name(values) for values in self.tensors.values()), None)

    def with_tensors(self, **changed: Array) -> "Case":
        """Replace tensors, and drop each layout that no longer describes its tensor."""
        tensors = {**self.tensors, **{name: np.asarray(v) for name, v in changed.items()}}
        layouts = {
            name: layout
            for name, layout in self.layouts.items()
            if layout.kind != RECORDED or tensors[name].shape == self.tensors[name].shape
        }
        return replace(self, tensors=tensors).with_layouts(layouts)

    def with_layouts(self, layouts: Mapping[str, Layout]) -> "Case":
        """Replace all layouts. Elements that share memory take the first one's value."""
        fitting = {n: lay for n, lay in layouts.items() if lay.fits(self.tensors[n].shape)}
        tensors = dict(self.tensors)
        for name, layout in fitting.items():
            values = tensors[name]
            strides = geometry(values.shape, layout).strides
            if 0 in strides and values.size:
                first = tuple(slice(None) if stride else slice(1) for stride in strides)
                tensors[name] = kept(np.broadcast_to(values[first], values.shape))
        return replace(self, tensors=tensors, layouts=fitting)

    def without(self, name: str) -> "Case":
        """With None in the place of a tensor."""
        tensors = {n: values for n, values in self.tensors.items() if n != name}
        layouts = {n: layout for n, layout in self.layouts.items() if n != name}
        absent = {**ABSENT.of(self), name: self.positions.index(name)}
        return ABSENT.set(replace(self, tensors=tensors, layouts=layouts), absent)

    def with_attrs(self, **changed: Any) -> "Case":
        return replace(self, attrs={**self.attrs, **changed})

    def with_plan(self, **changed: Any) -> "Case":
        return replace(self, plan={**self.plan, **changed})

    def with_names(self, key: PlanKey[Any], names: Sequence[str]) -> "Case":
        """Set a list in the plan. An empty one is not kept."""
        plan = {other: value for other, value in self.plan.items() if other != key.name}
        return replace(self, plan={**plan, key.name: list(names)} if names else plan)


def _hashable(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(_hashable(item) for item in value)
    return value.item() if isinstance(value, np.generic) else value
