"""What a property saw go wrong."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, TypedDict, cast

import numpy as np
from numpy.typing import ArrayLike

from opfuzz.case import Case
from opfuzz.core.dtypes import Array

MOST_TEXT = 4000
"""How much of an exception's message is kept."""

STALLS = ("hang", "out-of-memory")
VALUE_KINDS = ("wrong-value", "lost-precision", "lost-nan")
"""The kinds that are about the elements of an output."""
STALE = "stale-state"
"""A call that is right alone is wrong because of another."""
KINDS = (
    *(*VALUE_KINDS, "wrong-shape", "wrong-dtype", "batch-dependent"),
    *("raised", "crash", "hang", "out-of-memory"),
    *("accepted-invalid", "broken-after-error", "wrong-exception", "wrong-error"),
    *("mutated-input", "changed-output", "aliased-output", "nondeterministic", STALE),
    *("read-out-of-bounds", "write-out-of-bounds", "unwritten-output", "offset-overflow"),
    *("wrong-fake", "wrong-schema"),
    *("wrong-placement", "wrong-details", "lost-item", "native-error"),
    *("leak", "retracing", "non-finite"),
)


Facts = TypedDict(
    "Facts",
    {
        # of a wrong element; for a wrong shape or dtype, `got` and `expected` are those
        "output": str, "index": list[int], "got": Any, "expected": Any, "bound": float,
        "low": float, "high": float, "count": int, "size": int, "objection": str,
        "tied": dict[str, list[list[int]]],
        # of an exception, a crash or a hang
        "exception": str, "text": str, "signal": str, "stderr": str, "stacks": dict[str, str],
        # of the call that failed, where a case makes several
        "regrouped": bool, "sharded": bool, "pass": str, "item": int, "feed": int, "call": str,
        "step": Any, "statement": int, "line": str, "rule": str, "autotune": int,
        # of a failure that comes only sometimes, and of a leak
        "rate": list[int], "sometimes": bool, "tries": int, "resource": str, "gauge": str,
        "per_step": float,
        # of a graph; `property` is the one under which a node fails alone
        "ops": list[str], "dtypes": list[str], "shapes": dict[str, list[int]], "property": str,
        # further keys for the finding's JSON
        "details": dict[str, Any],
        # of memory around a tensor
        "region": str, "tensor": Any, "offset": int, "span": int, "places": int, "value": float,
        # of a model's layer
        "layer": str, "layer_op": str, "layer_dtype": str, "layer_shapes": list[list[int]],
        "layer_scales": list[float], "layer_options": dict[str, Any], "delegated": bool | None,
        "position": int,
    },
    total=False,
)  # fmt: skip
"""JSON data about a failure, for known bugs' predicates, scripts and reports."""


@dataclass(frozen=True, eq=False)
class Failure:
    kind: str
    """One of KINDS."""
    message: str
    """One line that says what happened; further lines give evidence."""
    symptom: str = ""
    """Tells causes of one kind apart, so it holds nothing that changes as a case shrinks."""
    facts: Facts = field(default_factory=Facts)
    evidence: Mapping[str, Array] = field(default_factory=dict)
    """For wrong values, the whole output: `got`, `expected` and each element's `bound`."""
    call: Case | None = None
    """The call that failed, where a property derived it from the case. Known bugs ask about it."""
    wrong: Array | None = None
    """Which elements of the evidence it is about. The facts describe one of them."""

    @property
    def suspects(self) -> Array | None:
        """The wrong elements. Where several answers are right, those that are not the example's."""
        got, expected = (self.evidence.get(name) for name in ("got", "expected"))
        if "objection" in self.facts and got is not None and expected is not None:
            return np.asarray(got != expected) if got.shape == expected.shape else None
        return self.wrong

    def element(self, place: int) -> Facts:
        """The facts of the element at a flat position of the evidence."""
        found = {name: values.item(place) for name, values in self.evidence.items()}
        index = np.unravel_index(place, self.evidence["got"].shape)
        return cast(Facts, {**found, "index": [int(i) for i in index]})

    @property
    def excess(self) -> float:
        """How wrong its element is, where it has one."""
        if "index" not in (facts := self.facts):
            return 0.0
        return float(excess(facts.get("got", 0), facts.get("expected", 0), facts.get("bound", 0)))

    @property
    def is_out_of_memory(self) -> bool:
        """By the watchdog's verdict, or by an allocator's."""
        refused = re.search("out of memory|allocate|RESOURCE_EXHAUSTED", self.facts.get("text", ""))
        return self.kind == "out-of-memory" or bool(refused)

    @property
    def output_position(self) -> int:
        """Which output of the forward pass is wrong; the first, if the facts name none."""
        return int(self.facts.get("output", "out").removeprefix("out") or 0)


def excess(got: ArrayLike, expected: ArrayLike, bound: ArrayLike) -> Array:
    """Errors as multiples of their bounds. NaN and infinity are infinitely wrong."""
    got, expected = np.asarray(got, np.float64), np.asarray(expected, np.float64)
    with np.errstate(all="ignore"):
        ratio = np.abs(got - expected) / np.fmax(bound, np.spacing(np.abs(expected)))
    return np.where(np.isnan(ratio), np.inf, ratio)


class TargetFailed(Exception):
    """The target raised, crashed, hung or ran out of memory in the middle of a check."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


def gist(text: str) -> str:
    """The first words of a message, without the numbers and shapes that shrinking changes."""
    line = text.strip().partition("\n")[0][:MOST_TEXT]  # the pattern takes quadratic time
    plain = re.sub(r"\{\{.*?\}\}|\[.*?\]|\(.*?\)|[^\s\d]*+\d\S*", " ", line)
    return " ".join(re.findall(r"[A-Za-z_]+", plain)[:10])
