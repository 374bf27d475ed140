"""A recipe is what Hypothesis draws: a call's structure, which any seed fills with values."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from opfuzz.case import ABSENT, Case
from opfuzz.core.dtypes import Array, Shape, dtype_name, is_float
from opfuzz.core.large import LARGE
from opfuzz.strategies.values import Fill, Source, anything


@dataclass(frozen=True)
class Input:
    shape: Shape
    dtype: str
    fill: Fill = anything


@dataclass(frozen=True)
class Recipe:
    op: str
    inputs: Mapping[str, Input] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    plan: Mapping[str, Any] = field(default_factory=dict)
    relate: Callable[[Case, Source], Case] | None = None
    """Adjusts the filled case where one tensor's values depend on another's."""

    def with_attrs(self, **changed: Any) -> "Recipe":
        return replace(self, attrs={**self.attrs, **changed})

    def build(
        self, rng: np.random.Generator, *, tame: bool = False, hundreds: bool = False
    ) -> Case:
        """Fill in values. Tame ones are finite and of moderate size, as gradients need."""
        source = Source.pick(rng, tame=tame, hundreds=hundreds)
        if any(math.prod(each.shape) > LARGE for each in self.inputs.values()):
            source = Source.pick_smooth(rng)
        with np.errstate(all="ignore"):
            tensors = {n: i.fill(source, i.shape, i.dtype) for n, i in self.inputs.items()}
            case = Case(self.op, tensors, self.attrs, plan=self.plan)
            return self.relate(case, source) if self.relate else case


def like(case: Case, varied: str | None) -> Recipe:
    """A case's structure and layouts, with new values for one tensor, if that holds floats.

    The others may have rules that only the op's own strategy knows.
    """

    def kept(values: Array) -> Fill:
        return lambda source, shape, dtype: values

    inputs = {}
    for name, values in case.tensors.items():
        dtype = dtype_name(values)
        fill = anything if name == varied and is_float(dtype) else kept(values)
        inputs[name] = Input(values.shape, dtype, fill)
    plan = {ABSENT.name: absent} if (absent := ABSENT.of(case)) else {}
    return Recipe(case.op, inputs, case.attrs, plan, lambda new, _: new.with_layouts(case.layouts))
