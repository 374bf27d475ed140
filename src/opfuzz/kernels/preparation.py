"""`prepare=`: a case holds what the user's function made of the drawn call.

That function need not be idempotent, so the plan keeps the values that it replaced. A case is
changed by going back to those, and one that was changed otherwise must still be its result.
"""

import base64
import hashlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from opfuzz.case import ABSENT, Case, PlanKey
from opfuzz.core.dtypes import Array, cast, dtype_name, identical, is_float, numpy_dtype
from opfuzz.core.errors import (
    BadReference,
    InvalidCall,
    OpfuzzError,
    Unsupported,
    unknown_name,
)
from opfuzz.core.large import pool_of, steps_of
from opfuzz.findings.render import describe_case
from opfuzz.kernels import convention
from opfuzz.kernels.spec import Spec

_DRAWN = PlanKey[Mapping[str, Any]]("drawn", {})
"""The values that were replaced, and a digest of the arguments that came of it."""


class Preparation:
    def __init__(self, spec: Spec, check_rules: Callable[[Case], None]) -> None:
        """The rules are those of drawn calls."""
        self._spec, self._check_rules = spec, check_rules

    def prepared(self, case: Case) -> Case:
        """One that cannot be prepared stays as it is, and `origin` will say why."""
        if not (case.fault or _DRAWN.of(case)):
            with suppress(InvalidCall, Unsupported, BadReference):
                self._check_rules(case)
                changes = self._changes(case)
                before = {name: self._arguments(case)[name] for name in changes}
                return stamped(self._with(case, changes), before)
        return case

    def origin(self, case: Case) -> Case:
        """The valid drawn call that gives this one. Raises InvalidCall if none is known."""
        record, origins = _DRAWN.of(case), [unstamped(case)]
        if record:
            origins.insert(0, self._with(origins[0], self._replaced(record)))
        if case.fault or (record and record.get("digest") == _digest(case)):
            self._check_rules(origin := origins[-1 if case.fault else 0])
            return origin
        for origin in origins:
            try:
                self._check_rules(origin)
            except InvalidCall:
                if not record:
                    raise
            else:
                if _digest(self._with(origin, self._changes(origin))) == _digest(case):
                    return origin
        raise InvalidCall("its arguments are not what prepare= gives")

    def _arguments(self, case: Case) -> dict[str, Any]:
        return {**dict.fromkeys(self._spec.patterns), **case.tensors, **case.attrs}

    def _with(self, case: Case, changes: Mapping[str, Any]) -> Case:
        given, names = self._arguments(case) | dict(changes), list(self._spec.patterns)
        tensors = {name: given[name] for name in names if given[name] is not None}
        absent = {name: position for position, name in enumerate(names) if name not in tensors}
        plan = {key: value for key, value in case.plan.items() if key != ABSENT.name}
        attrs = {name: given[name] for name in case.attrs}
        new = replace(case, tensors=tensors, attrs=attrs, layouts={}, plan=plan)
        layouts = {name: layout for name, layout in case.layouts.items() if name in tensors}
        # A broadcast layout must not undo the new values.
        shared = new.with_layouts(layouts).tensors if layouts else tensors
        new = new.with_layouts({n: v for n, v in layouts.items() if _equal(shared[n], tensors[n])})
        return ABSENT.set(new, absent) if absent else new

    def _changes(self, case: Case) -> dict[str, Any]:
        function, given = self._spec.prepare, self._arguments(case)
        assert function
        taken = convention.names_taken(function, list(given))
        if any(steps_of(case.tensors[name]) for name in taken if name in case.tensors):
            raise Unsupported("prepare= takes a tensor that is too large to be held whole")
        copies = {n: given[n].copy() if n in case.tensors else given[n] for n in taken}
        try:
            with np.errstate(all="ignore"):
                changes = function(**copies)
        except Exception as error:
            if any(values.size == 0 for values in case.tensors.values()):
                raise Unsupported("prepare= does not take empty tensors") from None
            if not all(np.isfinite(values).all() for values in case.tensors.values()):
                raise Unsupported("prepare= does not take NaN or infinity") from None
            lines = [f"raised {error!r} for this call:", *describe_case(case)]
            raise self._fault("\n  ".join(lines)) from None
        if not isinstance(changes, Mapping):
            raise self._fault(f"must return a dict of arguments, not {type(changes).__name__}")
        for name in changes.keys() - given.keys():
            unknown = unknown_name("argument", str(name), given)
            raise self._fault(f"returned the {unknown} (an attribute needs a value in attrs=)")
        return {name: self._checked(name, new, given[name]) for name, new in changes.items()}

    def _checked(self, name: str, new: Any, drawn: Any) -> Any:
        if name not in self._spec.patterns:
            new = new.item() if isinstance(new, np.ndarray) and new.ndim == 0 else new
            if not convention.is_attribute(new):
                raise self._fault(f"returned {type(new).__name__} for the attribute {name}")
            return new
        if new is None and name in self._spec.optional:
            return None
        try:
            values = np.array(new, order="C")
            numpy_dtype(dtype_name(values))
        except (OpfuzzError, TypeError, ValueError):
            raise self._fault(f"returned {type(new).__name__} for the tensor {name}") from None
        # NumPy promotes freely, so a wider dtype of the same kind is taken for an accident.
        if drawn is None or values.itemsize <= drawn.itemsize or _kind(values) != _kind(drawn):
            return values
        narrowed = cast(values, dtype_name(drawn))
        if _kind(drawn) == "integer" and not _equal(narrowed.astype(values.dtype), values):
            raise self._fault(f"returned values for {name} that {dtype_name(drawn)} cannot hold")
        return narrowed

    def _replaced(self, record: Mapping[str, Any]) -> dict[str, Any]:
        try:
            return {
                name: _decoded(value) if name in self._spec.patterns and value else value
                for name, value in record["values"].items()
            }
        except (OpfuzzError, LookupError, TypeError, ValueError, AttributeError):
            raise InvalidCall("the drawn values in its plan are damaged") from None

    def _fault(self, what: str) -> BadReference:
        return BadReference(f"the prepare= of {self._spec.name} {what}")


def stamped(case: Case, replaced: Mapping[str, Any]) -> Case:
    """Vouch for the case's arguments."""
    values = {n: _encoded(v) if isinstance(v, np.ndarray) else v for n, v in replaced.items()}
    return _DRAWN.set(case, {"digest": _digest(case), "values": values})


def unstamped(case: Case) -> Case:
    return replace(case, plan={key: v for key, v in case.plan.items() if key != _DRAWN.name})


def _digest(case: Case) -> str:
    hasher = hashlib.sha1(repr(sorted(case.attrs.items())).encode(), usedforsecurity=False)
    for name, values in case.tensors.items():
        shape, values = values.shape, pool_of(values)
        if is_float(dtype := dtype_name(values)):  # a case file keeps no NaN's sign or payload
            values = np.where(values != values, cast(np.nan, dtype), values)
        hasher.update(f"{name}{dtype}{shape}".encode() + values.tobytes())
    return hasher.hexdigest()


def _encoded(values: Array) -> list[Any]:
    return [dtype_name(values), list(values.shape), base64.b64encode(values.tobytes()).decode()]


def _decoded(entry: Any) -> Array:
    dtype, shape, text = entry
    return np.frombuffer(bytearray(base64.b64decode(text)), numpy_dtype(dtype)).reshape(shape)


def _kind(values: Array) -> str:
    return (
        "float" if is_float(dtype_name(values)) else "bool" if values.dtype == bool else "integer"
    )


def _equal(one: Array, other: Array) -> bool:
    alike = (one.shape, one.dtype) == (other.shape, other.dtype)
    return one is other or (alike and bool(identical(one, other).all()))
