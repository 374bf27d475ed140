"""A user's reference, and what its bounds need to know."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opfuzz.case import Case
from opfuzz.core.dtypes import Array


@dataclass(frozen=True, kw_only=True, eq=False)
class Truth:
    name: str
    """The op's."""
    reference: Callable[..., Any]
    reference_name: str
    output_dtypes: Sequence[str | None] = ()
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """Those that need no Structure."""
    returned: Sequence[str] = ()
    """A module's buffers, which follow the outputs in training mode."""
    inferred: str = ""
    """The keywords that were inferred from an example, as a user would write them."""

    def for_reference(self, case: Case, arrays: Mapping[str, Array]) -> Case:
        """The reference's call, with these values in its tensors."""
        return Case(case.op, {name: arrays[name] for name in case.tensors}, case.attrs)
