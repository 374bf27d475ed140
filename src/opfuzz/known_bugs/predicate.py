"""The `when` of a known bug: an expression over facts, interpreted and never executed."""

import ast
import math
from functools import cache, cached_property
from typing import Any

import numpy as np
import simpleeval

from opfuzz.case import Case
from opfuzz.core.dtypes import HALVES, Array, dtype_name, float_format, is_float
from opfuzz.core.errors import unknown_name
from opfuzz.findings.failure import Failure

_FUNCTIONS = {
    **{f.__name__: f for f in (abs, all, any, len, max, min, sum, math.isnan, math.isinf)},
    **{f.__name__: f for f in (math.isfinite, math.prod, math.floor, math.ceil)},
}
_ELEMENT_FACTS = ("got", "expected", "bound", "index")
_SYMPTOM_FACTS = (
    *(*_ELEMENT_FACTS, "output", "count", "size"),
    *("exception", "text", "signal", "stderr", "objection"),
)


class TensorFacts:
    """What a predicate may ask about a tensor. Indexing gives the facts of a part."""

    def __init__(self, values: Array, layout: str = "contiguous") -> None:
        self._values = values
        self._parts: dict[str, TensorFacts] = {}
        self.layout = layout
        self.dtype = dtype_name(values)
        self.half, self.integer = self.dtype in HALVES, not is_float(self.dtype)
        self.shape, self.ndim, self.size = values.shape, values.ndim, values.size

    def __getitem__(self, index: Any) -> "TensorFacts":
        if (key := repr(index)) not in self._parts:  # each wrong element may ask for the same
            part = self._values[index]
            self._parts[key] = TensorFacts(np.asarray(part), self.layout)
        return self._parts[key]

    @cached_property
    def _wide(self) -> Array:
        with np.errstate(invalid="ignore"):
            return self._values.astype(np.float64).ravel()

    @cached_property
    def _finite(self) -> Array:
        return self._wide[np.isfinite(self._wide)]

    @cached_property
    def values(self) -> list[float]:
        return [*self._wide.tolist()]

    @cached_property
    def has_nan(self) -> bool:
        return bool(np.isnan(self._wide).any())

    @cached_property
    def has_inf(self) -> bool:
        return bool(np.isinf(self._wide).any())

    @property
    def finite(self) -> bool:
        return self._finite.size == self.size

    @cached_property
    def _distinct(self) -> set[float]:
        return set(self._wide.tolist())

    def has(self, value: float) -> bool:
        return value in self._distinct

    @property
    def roundoff(self) -> float:
        return 0.0 if self.integer else float_format(self.dtype).roundoff

    @cached_property
    def var(self) -> float:
        with np.errstate(over="ignore"):
            return float(self._finite.var()) if self._finite.size else math.nan

    @cached_property
    def abssum(self) -> float:
        with np.errstate(over="ignore"):
            return float(np.abs(self._finite).sum())

    @cached_property
    def min(self) -> float:
        return float(self._finite.min(initial=math.inf))

    @cached_property
    def max(self) -> float:
        return float(self._finite.max(initial=-math.inf))

    @cached_property
    def absmax(self) -> float:
        return float(np.abs(self._finite).max(initial=0))

    @cached_property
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
    except (RecursionError, MemoryError):
        raise ValueError("when is nested too deeply") from None


class Predicate:
    """An expression about one failure of one case, which can be asked of each wrong element."""

    def __init__(self, expression: str, case: Case, failure: Failure | None) -> None:
        self._tree, self._failure = parse(expression), failure
        self._symptom = {**dict.fromkeys(_SYMPTOM_FACTS), **(failure.facts if failure else {})}
        tensors = {
            name: TensorFacts(values, case.layouts[name].kind)
            if name in case.layouts
            else TensorFacts(values)
            for name, values in case.tensors.items()
        }
        self._of_case = {
            **case.plan,
            **case.attrs,
            **tensors,
            "op": case.op,
            "threads": case.threads,
            "plan": dict(case.plan),
            "facts": self._symptom,
            "tensors": list(tensors.values()),
            "kind": failure and failure.kind,
            "message": failure.message if failure else "",
        }
        defaults = {"inf": math.inf, "fault": None, "argument": None, "implementation": None}
        self._names = {**defaults, **self._symptom, **self._of_case}
        self._evaluator = _Evaluator(names=self._names, functions=dict(_FUNCTIONS))
        used = _names_in(expression)
        self._asked = [
            name
            for name in _ELEMENT_FACTS
            if "facts" in used or (name in used and name not in self._of_case)
        ]
        self._answers: dict[object, bool] = {}

    def holds(self, place: int | None = None) -> bool:
        """For the element at a flat position, or else the one that the failure tells of.

        Raises ValueError for an expression that makes no sense.
        """
        if place is None or not self._asked or self._failure is None:
            key: object = None
        else:
            element = self._failure.element(place)
            key = repr([element.get(name) for name in self._asked])
            self._symptom.update(element)
            self._names.update({k: v for k, v in element.items() if k not in self._of_case})
        if key not in self._answers:
            self._answers[key] = self._evaluate()
        return self._answers[key]

    def _evaluate(self) -> bool:
        try:
            return bool(self._evaluator.eval("", self._tree))
        except (IndexError, KeyError, TypeError, ArithmeticError):
            return False  # it asks for an axis or a fact that this case or symptom does not have
        except (simpleeval.InvalidExpression, RecursionError) as error:
            raise ValueError(f"cannot evaluate when: {error}") from None


@cache
def _names_in(expression: str) -> set[str]:
    return {node.id for node in ast.walk(parse(expression)) if isinstance(node, ast.Name)}


def holds(expression: str, case: Case, failure: Failure | None) -> bool:
    return Predicate(expression, case, failure).holds()
