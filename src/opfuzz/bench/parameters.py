"""Which of an op's attributes a kernel gets: those that it names, less those left to a default."""

import inspect
from dataclasses import replace
from typing import Any

from opfuzz.case import IMPLEMENTATION, LEFT_OUT, Case
from opfuzz.op import Op
from opfuzz.target import Binding

_NO_DEFAULT = inspect.Parameter.empty


class Parameters:
    def __init__(self, op: Op, binding: Binding) -> None:
        self._op, self._binding = op, binding
        self._defaults = {
            p.name: p.default
            for p in binding.parameters
            if p.kind in (p.KEYWORD_ONLY, p.POSITIONAL_OR_KEYWORD)
        }
        self.optional = [name for name in op.optional if name in self._defaults]
        """The op's optional attributes that the kernel names. `**attrs` names none."""

    def _by_default(self, case: Case, name: str) -> Any:
        """The value that a call means when it leaves the attribute out."""
        default = self._defaults.get(name, _NO_DEFAULT)
        if default is None:
            return self._op.implied(case).get(name, _NO_DEFAULT)
        if isinstance(default, int) and isinstance(value := case.attrs[name], tuple):
            return (default,) * len(value)
        return default if isinstance(default, int | float | str | tuple) else _NO_DEFAULT

    def may_leave_out(self, case: Case) -> list[str]:
        return [name for name, value in case.attrs.items() if value == self._by_default(case, name)]

    def refusal(self, case: Case) -> str | None:
        for name in self._op.optional:
            if name in case.attrs and name not in self.optional:
                return f"the target takes no {name}"
        for name in LEFT_OUT.of(case):
            if name not in self.may_leave_out(case):
                return f"the target has no such default for {name}"
        return None

    def fitted(self, case: Case) -> Case:
        """The same call, spelt for this kernel. It may have been stored for another."""
        case = self._with_own_implementation(case)
        attrs = dict(case.attrs)
        for name, optional in self._op.optional.items():
            if name in self.optional:
                attrs.setdefault(name, optional.default)
            elif attrs.get(name, _NO_DEFAULT) == optional.default:
                del attrs[name]
        if attrs.keys() != case.attrs.keys():
            case = replace(case, attrs=attrs)
        if left_out := LEFT_OUT.of(case):
            still = [name for name in self.may_leave_out(case) if name in left_out]
            return case.with_names(LEFT_OUT, still)
        return case

    def _with_own_implementation(self, case: Case) -> Case:
        own = self._binding.implementations
        if IMPLEMENTATION.of(case) in ([*own] or [""]):
            return case
        if not own:
            return case.with_names(IMPLEMENTATION, [])
        try:
            taking = self._binding.implementations_taking(case)
        except (LookupError, TypeError, ValueError):
            taking = []  # the call is invalid, which the op's own rules go on to say
        return IMPLEMENTATION.set(case, [*taking, *own][0])

    def settled(self, case: Case) -> Case:
        """After a change of shape, what is left out may mean another value."""
        values = {name: self._by_default(case, name) for name in LEFT_OUT.of(case)}
        return case.with_attrs(**values) if values else case
