"""What a search of graphs counts."""

from dataclasses import dataclass

from opfuzz.core.tallies import Tally

GRAPHS = "graph:drawn"
SCREENED = "graph:screened"
"""Those that ran without the compiler's last stage. They are no cases."""
TOO_WIDE = "graph:too wide"
"""The cases in which under half of the elements had a bound that tests something."""


@dataclass(frozen=True)
class Rewrite(Tally):
    """A pass, a pattern or a change that a compiler made, counted once for each compilation."""

    group = "rewrite"
    name: str
