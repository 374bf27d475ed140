"""What a property saw go wrong."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from opfuzz.case import Case
from opfuzz.dtypes import Array


@dataclass(frozen=True, eq=False)
class Failure:
    kind: str
    """wrong-value, lost-nan, wrong-shape, wrong-dtype, raised, accepted-invalid, crash, ..."""
    message: str
    """One line that says what happened; further lines give evidence."""
    symptom: str = ""
    """Tells causes of one kind apart, so it holds nothing that changes as a case shrinks."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """JSON data for known-bug predicates, scripts and reports: got, expected, index, ..."""
    evidence: Mapping[str, Array] = field(default_factory=dict)
    """For wrong values, the whole output: `got`, `expected` and each element's `bound`."""
    call: Case | None = None
    """The call that failed, where a property derived it from the case. Known bugs ask about it."""

    @property
    def output_position(self) -> int:
        """Which output of the forward pass is wrong; the first, if the facts name none."""
        return int(self.facts.get("output", "out").removeprefix("out") or 0)


class TargetFailed(Exception):
    """The target raised, crashed, hung or ran out of memory in the middle of a check."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


def gist(text: str) -> str:
    """The first words of a message, without the numbers and shapes that shrinking changes."""
    plain = re.sub(r"\{\{.*?\}\}|\[.*?\]|\(.*?\)|\S*\d\S*", " ", text.strip().partition("\n")[0])
    return " ".join(re.findall(r"[A-Za-z_]+", plain)[:10])
