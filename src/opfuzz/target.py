"""What a target declares: which ops it has, how to call them, and how it computes."""

import importlib.util
import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from opfuzz.case import IMPLEMENTATION, Case, PlanKey
from opfuzz.core.discovery import listed_in, modules_of
from opfuzz.core.dtypes import Array
from opfuzz.core.wire import resolve
from opfuzz.references.arithmetic import Convention

if TYPE_CHECKING:
    from opfuzz.op import Op

Tensor: TypeAlias = Any
"""A framework's own tensor."""
Function = TypeVar("Function", bound=Callable[..., Any])

COTANGENTS = "grad_out"
"""In `mutates`, it stands for the gradients of all outputs, as the backward pass is given them."""
CONFIGURATION = PlanKey[int | None]("autotune", None)


def is_named_by(label: str, name: str) -> bool:
    """`torch` names the CPU alone, and `torch:cuda` each of its GPUs. JAX takes either word."""
    label, name = (text.replace(":cuda", ":gpu") for text in (label, name))
    return label == name or (":" in name and label.startswith(f"{name}:"))


def signature_of(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        return None  # built into a framework


@dataclass(frozen=True)
class Implementation:
    """One of several that a target has of an op. Its fields add to those of its binding."""

    function: Callable[..., Any]
    refuses: Callable[[Case], str | None] = lambda case: None
    differentiable: bool = True
    share: float = 1.0
    """The part of the drawn calls for which it is a candidate: small, if it is costly."""


@dataclass(frozen=True, kw_only=True)
class Binding:
    """One op on one target."""

    op: str
    function: Callable[..., Any]
    """Calls the framework's own op. Its source goes into stand-alone scripts, so it imports what
    it needs in its body, and uses no global but literal constants and functions like itself."""
    script: str | None = None
    """Code that defines `kernel` in those scripts, in the place of that source."""
    wrapped: Callable[..., Any] | None = None
    """The function whose parameters it has, where it hides them."""
    dtypes: Sequence[str] | None = None
    """None means all that the op has."""
    index_dtypes: Sequence[str] = ("int64",)
    """Those in which it takes the op's indices, the usual one first."""
    constants: Sequence[str] = ()
    """Tensors besides the indices that a compiler sometimes gets as constants, such as weights."""
    targets: Sequence[str] | None = None
    """The targets that it serves, where a package has several; None means all."""
    needs: Sequence[str] = ()
    """Modules beyond the target's own, such as torchvision."""
    refuses: Callable[[Case], str | None] = lambda case: None
    """Why the framework cannot express a case, or documents that it does not take it."""
    declines: Callable[[Case, str], str | None] = lambda case, text: None
    """The same, where only the text of its exception tells. A release that takes it is tested."""
    accepts: Mapping[str, str] = field(default_factory=dict)
    """Invalid calls with a documented outcome: "fault" or "fault:argument", and that outcome."""
    rounds_steps: bool = False
    tf32: bool = False
    approximates: bool = False
    conventions: Sequence[Convention | str] = ()
    """These four are described in `Arithmetic`."""
    differentiable: bool | Sequence[str] = True
    """Whether it has the op's gradients, or the tensors for which it does."""
    deterministic: bool = True
    contiguous: bool = False
    """It takes contiguous tensors only."""
    validates: bool = True
    """It is meant to refuse invalid calls."""
    mutates: Sequence[str] = ()
    """The tensors that it is meant to write to, and perhaps COTANGENTS."""
    implementations: Mapping[str, Implementation] = field(default_factory=dict)
    """By name, where there are several. Each case names one, which runs in `function`'s place."""
    on_gpu: Mapping[str, Any] = field(default_factory=dict)
    """The fields that differ on a GPU, whose kernels are other code."""

    def implementation(self, case: Case) -> Implementation:
        named = self.implementations.get(str(IMPLEMENTATION.of(case)))
        return named or next(iter(self.implementations.values()), Implementation(self.function))

    def implementations_taking(self, case: Case) -> list[str]:
        return [name for name, each in self.implementations.items() if not each.refuses(case)]

    @cached_property
    def parameters(self) -> Sequence[inspect.Parameter]:
        signature = signature_of(self.wrapped or self.function)
        return list(signature.parameters.values()) if signature else []

    @property
    def tensor_names(self) -> list[str]:
        """Its own names for an op's tensors, which it gets by position."""
        named = self.parameters
        return [p.name for p in named if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]


@dataclass(frozen=True)
class Tuning:
    """How to pin a user's kernel that would time its configurations and pick the fastest.

    The runtime finds the one to run under CONFIGURATION.
    """

    count: Callable[..., int]
    """A routine that gives their number."""
    remark: str
    """It starts each line of a worker's output that names one. Output outlives a crash."""
    script: Callable[[int], str]
    """Code that pins one."""


def several(op: str, implementations: Mapping[str, Implementation], **declared: Any) -> Binding:
    """The binding of an op that a target has in more than one way."""
    first = next(iter(implementations.values()))
    return Binding(op=op, function=first.function, implementations=implementations, **declared)


def binds(op: str | None = None, **declared: Any) -> Callable[[Function], Function]:
    """Mark a function in a target's `ops` package. It binds the op of its own name by default."""

    def mark(function: Function) -> Function:
        binding = Binding(op=op or function.__name__, function=function, **declared)
        vars(function).setdefault("opfuzz_bindings", []).append(binding)
        return function

    return mark


@dataclass(frozen=True, kw_only=True, eq=False)
class Target:
    """A runtime to test. Making one imports no framework."""

    name: str
    runtime: str | Callable[["Target"], Any]
    """A `Runtime` class, or "module:Class". The worker's template imports the module."""
    requires: Sequence[str]
    """Top-level modules that must be installed."""
    extra: str
    """The extra of opfuzz that brings them."""
    setup: Sequence[str] = ()
    """For a runtime that needs an environment of its own: the commands that make it."""
    ops: str | Sequence[Binding]
    """Its bindings, or the package whose modules mark them or list them in `BINDINGS`."""
    script: str | None = None
    """The framework's part of a stand-alone script: imports, `tensor(values, strides, offset)`,
    `host(tensor)`, `call(tensors)` and perhaps `gradients(tensors, positions, cotangents)`.
    It may use `np`, `kernel`, `storage`, ATTRS, DEVICE, THREADS and BUILT_IN. A line
    `from opfuzz... import a, b` is replaced by their source, so it can run what the worker runs."""
    constant: Callable[[Array], Callable[[], Tensor]] | None = None
    """For a compiler: from values to a function that makes them a constant while it is traced.
    Its source goes into stand-alone scripts, as a binding's does."""
    device: str | None = None
    """What followed the colon in its name. None is the CPU."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Defaults for its workers' environment variables."""
    slow: bool = False
    """It runs only when named, or under the nightly profile."""
    compiles_shapes: bool = False
    """Each new shape costs it a compilation."""
    value_sets: int = 4
    """Cases per drawn structure: the more a new shape costs, the more."""
    most_value_sets: int | None = None
    """Fewer for a compiler with an eager sibling that tries values, so its time goes to shapes."""
    preload: Sequence[str] = ()
    """Further modules for the worker's template to import, so that a restart is quick."""
    cpu_preload: Sequence[str] = ()
    """Those whose import may start a GPU's driver, which no forked worker could then use."""
    timeout: float = 5.0
    """Seconds that a call may go without any sign of progress."""
    missing_dtypes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By the kind of device, the dtypes that it does not have."""
    flushes: bool = False
    strided: bool = False
    """Its ops get views as they are, without a copy."""
    threaded: bool = False
    """Its thread count can change from case to case."""
    differentiates: bool = False
    traces: bool = False
    """Its runtime can record the steps of a user's reference."""
    unforkable: str | None = None
    """Where its makers say that a process which has used it cannot fork workers that use it."""
    forks_with_one_thread: bool = False
    """That holds only for a process which has used it with several threads."""
    source: str | None = None
    """The user's file that defines it."""
    own_op: "Callable[[], Op] | None" = None
    """Makes the op that it binds, where that op is in no catalogue."""
    spec: object = None
    """What that op is made from, for routines that run in a worker."""
    before_import: Callable[[], None] | None = None
    """What a worker runs before it imports `source`."""
    opens: "Mapping[str, Callable[[str], Op]]" = field(default_factory=dict)
    """By a model file's suffix: from its path to the op that runs that model."""
    tuning: Tuning | None = None
    is_kernel: bool = False
    """It comes from `opfuzz.kernel`, so a finding may name the keyword that would silence it."""
    compiler: Callable[..., Any] | None = None
    """The function of `opfuzz.compiler`, which compiles what its bindings do."""
    compiler_script: str = ""
    """Code that defines `compiled` as that function."""
    inherits: Sequence[str] = ()
    """The targets that it is built on. Their known bugs count for it, where they show."""
    only_properties: Sequence[str] = ()
    """The properties that it has; by default all."""
    on_gpu: Mapping[str, Any] = field(default_factory=dict)
    """The fields that differ on a GPU."""

    def on(self, device: str) -> "Target":
        placed = replace(self, device=device)
        return replace(placed, **self.on_gpu) if placed.is_on_gpu else placed

    def on_the_same_device(self, name: str) -> str:
        return f"{name}:{self.device}" if self.device else name

    @property
    def is_on_gpu(self) -> bool:
        return is_named_by(self.label, f"{self.name}:gpu")

    @property
    def label(self) -> str:
        return self.on_the_same_device(self.name)

    @property
    def lacks(self) -> Sequence[str]:
        return self.missing_dtypes.get((self.device or "cpu").partition(":")[0], ())

    def dtypes_of(self, op: "Op") -> tuple[str, ...]:
        return tuple(d for d in self.bindings[op.name].dtypes or op.dtypes if d not in self.lacks)

    @property
    def files(self) -> list[str]:
        """Those that a process must load to find it."""
        return [self.source] if self.source else []

    def start(self) -> Any:
        """Its runtime. This imports the framework."""
        return (resolve(self.runtime) if isinstance(self.runtime, str) else self.runtime)(self)

    @property
    def template_modules(self) -> list[str]:
        runtime = [self.runtime.partition(":")[0]] if isinstance(self.runtime, str) else []
        return [*runtime, *self.preload, *(() if self.device else self.cpu_preload)]

    @property
    def is_own(self) -> bool:
        """Whether it is a user's code. A model file is run by built-in targets."""
        return bool(self.source and Path(self.source).suffix.lower() not in self.opens)

    @cached_property
    def bindings(self) -> dict[str, Binding]:
        found = self.ops
        if isinstance(found, str):
            members = (member for module in modules_of(found) for member in vars(module).values())
            marked = (b for member in members for b in getattr(member, "opfuzz_bindings", ()))
            found = [*listed_in(found, "BINDINGS"), *marked]
        # One that names this target wins over one that serves all.
        general = {b.op: b for b in found if b.targets is None}
        chosen = general | {b.op: b for b in found if b.targets and self.name in b.targets}
        if self.is_on_gpu:
            return {op: replace(binding, **binding.on_gpu) for op, binding in chosen.items()}
        return chosen

    def why_unavailable(self, op: str | None = None) -> str | None:
        needs = self.bindings[op].needs if op in self.bindings and op else ()
        for module in (*self.requires, *needs):
            if importlib.util.find_spec(module) is None:
                if self.setup:
                    return f"{module} needs an environment of its own; `opfuzz doctor` shows how"
                return (
                    f"{module} is not installed; it comes with the extra {self.extra!r} "
                    f'(in a clone: pip install ".[{self.extra}]")'
                )
        return None
