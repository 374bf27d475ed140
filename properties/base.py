"""What a property is made of."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from hypothesis.strategies import SearchStrategy

from opfuzz.bench import Bench
from opfuzz.case import Case
from opfuzz.findings.failure import Failure
from opfuzz.op import Op
from opfuzz.properties.schedule import Schedule
from opfuzz.strategies.values import Generator
from opfuzz.target import Target


@dataclass(frozen=True, kw_only=True)
class Property:
    name: str
    check: Callable[[Bench, Case], Sequence[Failure]]
    """The claim. It depends on the case alone, and returns a failure for each symptom it sees.

    It lets through TargetFailed (a failure), Unsupported and InvalidCall (neither is judged).
    """
    kind: str = "kernel"
    """The kind of op that it checks. One name may have a Property for each kind."""
    applies: Callable[[Op, Target], bool] = lambda op, target: True
    """Whether there is such a cell at all. One that does not exist is not listed as unsupported."""
    refuses: Callable[[Op, Target], str | None] = lambda op, target: None
    """Why a whole cell is unsupported."""
    plans: Callable[[Op, Target], SearchStrategy[dict[str, Any]]] | None = None
    """Drawn once for each structure, and added to the plan of its cases."""
    draws: Callable[[Bench, Sequence[str], int, int], Iterable[Case]] | None = None
    """In the place of the op's recipes: the cases for some dtypes, a seed and a position."""
    prepare: Callable[[Bench, Case, Generator], Case | None] = lambda bench, case, rng: case
    """Adds what it needs to a valid case, such as layouts. None passes the case over."""
    smaller: Callable[[Case], Iterable[Case]] = lambda case: ()
    """Simpler variants of what it added."""
    guided: Callable[[Case, Failure], Iterable[Case]] = lambda case, failure: ()
    """Simpler variants that the failure points to, such as a history cut at the failing step."""
    render: Callable[[Case], Iterable[str]] = lambda case: ()
    """Lines that show what it added."""
    traits: Callable[[Case], Iterable[str]] = lambda case: ()
    """What in its plan tells one cause from another, if shrinking leaves it there."""
    script: Callable[[Bench, Case, Failure], str | None] = lambda bench, case, failure: None
    """A program that shows the failure without opfuzz, and exits non-zero while it is there."""
    explains: Callable[[Bench, Case, Failure], Failure] = lambda bench, case, failure: failure
    """Adds to a finding's failure what takes further runs to learn."""
    summary: Callable[[dict[str, int]], Iterable[str]] = lambda counts: ()
    """Lines for the end of a run, from what `Bench.count` gathered on one target."""
    primary: bool = False
    """It judges the values of plain calls. Seeds run under it, and no kernel passes without it."""
    runs_workloads: bool = False
    """It takes an op's fixed calls too."""
    isolates: bool = False
    """The `call` of a failure is the case to go on with, and may be of another op."""
    backward: bool = False
    """It runs the backward pass, which only float tensors have."""
    after_earlier_call: bool = False
    """Its cases come with an EARLIER call, which is shrunk with them."""
    may_damage: bool = False
    """A failure under it may have damaged the worker's heap."""
    schedule: Schedule = field(default_factory=Schedule)
    forward: bool = False
    """Its one call to the target is `bench.run(case)`, which may therefore be started early."""
    production_size: bool = False
    """It takes cases of that size where there are smaller ones too."""
    tame: bool = False
    """It wants finite values of moderate size."""
    hundreds: bool = False
    """Its tame values may be in the hundreds, whose squares overflow float16."""
    slow: bool = False
    """It runs only when named, or under the nightly profile."""
    value_sets: int | None = None
    """Overrides the target's number of cases per structure."""
    cost: int = 1
    """How many ordinary cases one of its own is worth. A profile's count is divided by it."""
