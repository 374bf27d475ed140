"""What is asserted. Each module's `PROPERTIES` lists its claims."""

from functools import cache
from typing import TYPE_CHECKING

from opfuzz.core.discovery import listed_in

if TYPE_CHECKING:
    from opfuzz.properties.base import Property

# A cause that several properties show is reported under the first of them.
ORDER = (
    *("parity", "errors", "layout", "gradient", "batch", "purity", "determinism", "memory"),
    *("sequence", "custom_op", "placement", "lifecycle", "process", "soak"),
)


@cache
def properties() -> "dict[tuple[str, str], Property]":
    """Every property, by its name and the kind of op that it checks."""
    found = sorted(listed_in(__name__, "PROPERTIES", deep=True), key=lambda p: ORDER.index(p.name))
    return {(p.name, p.kind): p for p in found}
