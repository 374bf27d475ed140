"""How a graph is written for one framework. Workers and stand-alone scripts run the same text."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opfuzz.case import Case, PlanKey
from opfuzz.core.dtypes import ALL, Array, cast, dtype_name, is_float
from opfuzz.core.layout import Layout
from opfuzz.references.graph.evaluation import Computed, Evaluation
from opfuzz.references.graph.nodes import GRAPH
from opfuzz.repro.scripts import array_literal
from opfuzz.target import Binding, Target
from opfuzz.targets.graph.backend import Program, run_graph

VARIANT = PlanKey("variant", "")
"""One of a dialect's `variants`."""
MOST_LISTED = 64


@dataclass(frozen=True)
class Draw:
    """A graph to be written."""

    case: Case
    evaluation: Evaluation
    """Of its first call."""
    target: Target
    name: str = "program"


class Dialect(ABC):
    backend: str
    """The "module:Class" that compiles its programs in a worker."""
    compiler: str
    """What `blame` calls all of it. Without that, a program runs unoptimised."""
    eager: str
    """The target whose bindings it borrows for the ops that it does not spell itself."""
    borrowed: Sequence[str] = ()
    leading: Sequence[str] = ()
    """Borrowed ops that take only a graph's inputs."""
    dtypes: Sequence[str] = ALL
    variants: Sequence[str] = ("",)
    writes = False
    """Its tensors can be written to, and share memory."""
    scalars = True
    dynamic = False
    repeats = 0.08
    pack = 1
    """How many graphs may share a compilation."""
    screen = ""
    """A costly last stage. Many more graphs are tried without it, which can only pick some out."""
    peeks = 1.0
    """The share of graphs whose rewrites are asked for."""
    keeps_nan = False
    """Its relu, clamp and maximum promise NaN for NaN."""
    lacks = ""
    """A pattern for the errors which say that an op has no kernel for a dtype."""
    lacks_when_compiled = False
    """Its compiler has fewer kernels than the framework, and says so."""
    host = "np.array({}.tolist())"
    widen = ""
    """Code for a script: a function that gives a float tensor in float64."""

    @abstractmethod
    def refuses(self, computed: Computed) -> str | None:
        """Why it cannot write a node."""

    @abstractmethod
    def program(self, draw: Draw) -> Program:
        """Its source defines `draw.name`, and `with_gradients` if the evaluation tracks them."""

    @abstractmethod
    def argument(self, values: Array, layout: Layout | None, target: Target) -> str:
        """Code for a tensor."""

    @abstractmethod
    def runners(self, program: Program, target: Target, threads: int) -> str:
        """Code for `compiled`, `unoptimised` and `precise`, which make a program callable."""

    def setup(self, program: Program, target: Target) -> str:
        """Code that must run before a program's source."""
        return ""

    def entry(self, runner: str, name: str, backward: bool) -> str:
        """Code for the function that is called."""
        return f"{runner}(with_gradients({name}))" if backward else f"{runner}({name})"


@dataclass(frozen=True, kw_only=True)
class GraphBinding(Binding):
    dialect: Dialect
    op: str = GRAPH
    function: Any = run_graph


def data_literal(values: Array) -> str:
    """A nested list, or for many values an array. bfloat16 travels as float32."""
    if (dtype := dtype_name(values)) == "bfloat16":
        values = cast(values, "float32")
    if values.size > MOST_LISTED:
        return array_literal(values)
    if is_float(dtype):  # with no more digits than the dtype has
        values = values.astype(str).astype(np.float64)
    return repr(values.tolist())
