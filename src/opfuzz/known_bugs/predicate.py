"""The `when` of a known bug: an expression over facts, interpreted and never executed."""

import ast
import math
from functools import cache, cached_property
from typing import Any

import numpy as np
import simpleeval

from opfuzz.case import Case
from opfuzz.dtypes import HALVES, Array, dtype_name, is_float
from opfuzz.errors import unknown_name
from opfuzz.failure import Failure

_FUNCTIONS = {
    **{f.__name__: f for f in (abs, all, any, len, max, min, sum, math.isnan, math.isinf)},
    **{f.__name__: f for f in (math.isfinite, math.prod, math.floor, math.ceil)},
}
_SYMPTOM_FACTS = (
    *("got", "expected", "bound", "index", "output", "count", "size"),
    *("exception", "text", "signal", "stderr", "objection"),
)


class TensorFacts:
    """What a predicate may ask about a tensor. Indexing gives the facts of a part."""

    def __init__(self, values: Array, layout: str = "contiguous") -> None:
        self._values = values
        self.layout = layout
        self.dtype = dtype_name(values)
        self.half, self.integer = self.dtype in HALVES, not is_float(self.dtype)
        self.shape, self.ndim, self.size = values.shape, values.ndim, values.size

    def __getitem__(self, index: Any) -> "TensorFacts":
        return TensorFacts(np.asarray(self._values[index]), self.layout)

    @cached_property
    def _wide(self) -> Array:
        with np.errstate(invalid="ignore"):
            return self._values.astype(np.float64).ravel()

    @cached_property
    def _finite(self) -> Array:
        return self._wide[np.isfinite(self._wide)]

    @property
    def values(self) -> list[float]:
        return [*self._wide.tolist()]

    @property
    def has_nan(self) -> bool:
        return bool(np.isnan(self._wide).any())

    @property
    def has_inf(self) -> bool:
        return bool(np.isinf(self._wide).any())

    @property
    def finite(self) -> bool:
        return self._finite.size == self.size

    def has(self, value: float) -> bool:
        return bool((self._wide == value).any())

    @property
    def min(self) -> float:
        return float(self._finite.min(initial=math.inf))

    @property
    def max(self) -> float:
        return float(self._finite.max(initial=-math.inf))

    @property
    def absmax(self) -> float:
        return float(np.abs(self._finite).max(initial=0))

    @property
    def absmin(self) -> float:
        """The smallest magnitude that is not zero."""
        return float(np.abs(self._finite[self._finite != 0]).min(initial=math.inf))

    def at(self, index: list[int]) -> float:
        """The element that broadcasting pairs with an output's `index`."""
        own = index[len(index) - self.ndim :]
        place = tuple(min(i, side - 1) for i, side in zip(own, self.shape, strict=True))
        return float(self._values[place])


class _Evaluator(simpleeval.EvalWithCompoundTypes):  # type: ignore[misc]
    def _eval_attribute(self, node: ast.Attribute) -> Any:
        owner = self._eval(node.value)
        if not isinstance(owner, TensorFacts) or node.attr.startswith("_"):
            raise ValueError(f"only a tensor has the attribute {node.attr!r}")
        if not hasattr(owner, node.attr):
            facts = [name for name in dir(owner) if not name.startswith("_")]
            raise ValueError(str(unknown_name("tensor fact", node.attr, facts)))
        return getattr(owner, node.attr)


@cache
def parse(expression: str) -> ast.expr:
    try:
        return ast.parse(f"(\n{expression}\n)", mode="eval").body
    except SyntaxError as error:
        raise ValueError(f"when is not an expression: {error.msg}") from None


def holds(expression: str, case: Case, failure: Failure | None) -> bool:
    """Raises ValueError for an expression that makes no sense."""
    symptom = {**dict.fromkeys(_SYMPTOM_FACTS), **(failure.facts if failure else {})}
    tensors = {
        name: TensorFacts(values, case.layouts[name].kind)
        if name in case.layouts
        else TensorFacts(values)
        for name, values in case.tensors.items()
    }
    names = {
        "inf": math.inf,
        "fault": None,
        "argument": None,
        **symptom,
        **case.plan,
        **case.attrs,
        **tensors,
        "op": case.op,
        "threads": case.threads,
        "plan": dict(case.plan),
        "facts": symptom,
        "tensors": list(tensors.values()),
        "kind": failure and failure.kind,
        "message": failure.message if failure else "",
    }
    try:
        return bool(_Evaluator(names=names, functions=dict(_FUNCTIONS)).eval("", parse(expression)))
    except (IndexError, KeyError, TypeError, ArithmeticError):
        return False  # it asks for an axis or a fact that this case or symptom does not have
    except simpleeval.InvalidExpression as error:
        raise ValueError(f"cannot evaluate when: {error}") from None
