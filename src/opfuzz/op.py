"""What the machinery needs to know about an op."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import chain
from typing import Any, TypeAlias

import numpy as np
from hypothesis.strategies import SearchStrategy

from opfuzz.case import ABSENT, Case, Side
from opfuzz.core.dtypes import FLOATS, Array, dtype_name, float_format, is_float
from opfuzz.core.errors import OpfuzzError, require, unknown_name
from opfuzz.core.packing import FORMATS, unpacked
from opfuzz.core.shapes import Patterns, axes_of, lengths_of, parse_pattern, solve, terms_of
from opfuzz.findings.failure import Failure
from opfuzz.references import long_sums, opinions
from opfuzz.references.arithmetic import Arithmetic
from opfuzz.references.autodiff import bounded_gradients
from opfuzz.references.ball import Ball
from opfuzz.references.expected import AnyOf, Bounded, Expected, differentiable_outputs
from opfuzz.strategies import from_shapes
from opfuzz.strategies.invalid import Break, wrong_size
from opfuzz.strategies.recipe import Recipe
from opfuzz.strategies.values import anything, nibbles

# Activations and gradients up to this size are common in training.
_ORDINARY = 1000

ByDtype: TypeAlias = Callable[[str], Arithmetic]


@dataclass(frozen=True)
class Items:
    """The independent items of a call, for the `batch` property."""

    inputs: Side
    """The axis along which each batched tensor holds them."""
    output_axis: int = 0
    offsets: Mapping[str, str] = field(default_factory=dict)
    """Where an item is a run of rows: by batched tensor, the one that holds the runs' offsets.

    The outputs have the runs of the first.
    """

    def count(self, case: Case) -> int:
        for starts in self.offsets.values():
            return len(case.tensors[starts]) - 1
        return next((case.tensors[name].shape[axis] for name, axis in self.inputs.items()), 0)

    def picked(
        self, case: Case, picks: list[int], longest: int | None = None
    ) -> tuple[Case, list[int]]:
        """The call of these items, and where they lie along the whole call's `output_axis`.

        A run is cut to the `longest`.
        """
        rows, taken = dict.fromkeys(self.inputs, picks), {}
        for name, starts in self.offsets.items():
            ends = case.tensors[starts]
            runs = [range(ends[pick], ends[pick + 1])[:longest] for pick in picks]
            rows[name] = [row for run in runs for row in run]
            taken[starts] = np.cumsum([0, *map(len, runs)]).astype(ends.dtype)
        for name in self.inputs.keys() & case.tensors.keys():
            taken[name] = case.tensors[name].take(np.array(rows[name], int), self.inputs[name])
        return case.with_tensors(**taken), next((rows[name] for name in self.offsets), picks)


@dataclass(frozen=True)
class OptionalAttr:
    """An attribute that only a kernel which names it gets. The op's recipes do not hold it."""

    default: Any
    """What a call without it means, as in the reference's signature."""
    add: Callable[[Recipe, np.random.Generator], Recipe]
    """A valid call with another value."""


def no_items(case: Case) -> Items | None:
    return None


def _no_recipes(dtype: str) -> SearchStrategy[Recipe]:
    raise OpfuzzError("an op needs recipes= or shapes=")


@dataclass(frozen=True, kw_only=True, eq=False)
class Op:
    """Anything that can be fuzzed: a kernel's signature, a placement program, a model."""

    name: str
    recipes: Callable[[str], SearchStrategy[Recipe]]
    """The valid calls in one dtype."""
    dtypes: Sequence[str] = FLOATS
    kind: str = "kernel"
    """Properties are written for one kind of op."""
    slow: bool = False
    """It runs only when named, or under the nightly profile."""
    optional: Mapping[str, OptionalAttr] = field(default_factory=dict)
    implied: Callable[[Case], Mapping[str, Any]] = lambda case: {}
    """What a kernel's default of None stands for, by attribute."""
    plain: Mapping[str, Any] = field(default_factory=dict)
    """By attribute, the value that asks least of a kernel, or a function that gives a case it.

    A flag's is False, and an optional attribute's is its default. Bugs that need different
    attributes to have another value are different findings.
    """
    indices: Sequence[str] = ()
    """Tensors that are drawn as int64, and that a binding may take in other integer dtypes."""
    optional_tensors: Sequence[str] = ()
    """Those that are None in some calls. Recipes always hold them."""
    input_dtypes: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """By tensor, the dtypes that it has whichever one is tested."""
    packed: Mapping[str, str] = field(default_factory=dict)
    """By uint8 tensor, the four-bit format in it. The reference gets its values, unpacked."""
    tested: str | None = None
    """The tensor whose dtype is the tested one, if that is not the first without its own."""
    varied: str | None = None
    """The tensor that gets new values where a seed is searched, if that is not the tested one."""
    axis: str = "axis"
    """The attribute, if it has one, that says along which axis it works. That is never shrunk."""
    workloads: Sequence[Callable[[str], Recipe]] = ()
    """Fixed calls that run, in each dtype, before the drawn ones."""
    smaller: Callable[[Case], Iterable[Case]] = lambda case: ()
    """Simpler variants that the generic shrinker would miss. Invalid ones are dropped."""
    crops: bool = True
    """Whether the generic shrinker may change the tensors' shapes and dtypes."""
    simplifies_attrs: bool = True
    """Whether it may try other attribute values, trusting `validate` to refuse bad ones."""
    attr_strategies: Mapping[str, SearchStrategy[Any]] = field(default_factory=dict)
    """For attributes that only a strategy knows the valid values of. It shrinks them."""
    sides: Callable[[Case], Iterable[Side]] = lambda case: ()
    """Sides to crop together. The shrinker also tries single axes, and all of equal length."""
    render: Callable[[Case], Iterable[str]] = lambda case: ()
    """Lines that show the case's plan to a reader."""
    notes: Callable[[Case, Callable[[Case], bool | None]], Iterable[str]] = lambda case, fails: ()
    """Lines for a finding, from other cases that it tries. `fails` is None for one not judged."""
    attachments: Callable[[Case], Mapping[str, bytes]] = lambda case: {}
    """Files to save beside a finding, by suffix."""
    validate: Callable[[Case], object] = lambda case: None
    """Raises InvalidCall for a case that breaks a rule which no reference states."""
    causes: Callable[[Case, Failure], Iterable[tuple[str, ...]]] | None = None
    """Where traits cannot tell causes apart: the name of a failure's, then those it may share."""

    def prepared(self, case: Case) -> Case:
        """For an op whose arguments are computed from drawn ones: the call that those give."""
        return case

    def drawn(self, case: Case) -> Case:
        """The case that `prepared` made this one from. Only that can be changed freely."""
        return case

    def changed(self, case: Case, change: Callable[[Case], Case]) -> Case:
        new = change(drawn := self.drawn(case))
        return case if new is drawn else self.prepared(new)

    @cached_property
    def own_dtypes(self) -> Mapping[str, Sequence[str]]:
        return {**self.input_dtypes, **dict.fromkeys(self.packed, ("uint8",))}

    def indices_in(self, case: Case) -> list[str]:
        return [name for name in self.indices if name in case.tensors]

    def tested_tensor(self, case: Case) -> str | None:
        if self.tested in case.tensors:
            return self.tested
        return min(case.tensors, key=self.own_dtypes.__contains__, default=None)

    def tested_dtype(self, case: Case) -> str | None:
        name = self.tested_tensor(case)
        return name and dtype_name(case.tensors[name])


@dataclass(frozen=True, kw_only=True, eq=False)
class KernelOp(Op):
    """A function from tensors and attributes to tensors."""

    name: str = ""
    """By default the reference's."""
    shapes: Mapping[str, str] = field(default_factory=dict)
    """Of every tensor, in the shape language. Rules, sides, breaks and cuts follow from them.

    So does the rule that tensors without a dtype of their own have the tested one.
    """
    recipes: Callable[[str], SearchStrategy[Recipe]] = _no_recipes
    """By default they follow from `shapes` too, with attributes from `attr_strategies`."""
    reference: Callable[..., Any]
    """Takes Balls for float tensors, None for absent ones and arrays for the rest.

    Raises InvalidCall, or returns a Ball, a Bounded, an exact array, a tuple of those or an AnyOf.
    """
    shortcut: Callable[..., Ball | Bounded | None] | None = None
    """A quicker reference for the calls that it takes, whose bound is smaller if anything.

    An output that it fails is judged by `reference`, so it changes no verdict.
    """
    breaks: Sequence[Break] = ()
    differentiable: Sequence[str] = ()
    """The tensors that have a gradient. A name that a case lacks is passed over."""
    items: Callable[[Case], Items | None] = no_items

    def __post_init__(self) -> None:
        object.__setattr__(self, "name", self.name or self.reference.__name__)
        for form in set(self.packed.values()) - set(FORMATS):
            raise unknown_name("packed format", form, FORMATS)
        for name, value in self._from_shapes().items() if self.shapes else ():
            object.__setattr__(self, name, value)

    def _from_shapes(self) -> dict[str, Any]:
        """The fields that `shapes` add to."""
        patterns, sides, smaller = self.patterns, self.sides, self.smaller
        axes, allowed = axes_of(patterns).values(), lengths_of(patterns)
        # The shrinker itself crops the sides whose axes are all equally long.
        terms = terms_of(patterns)
        uneven = {side: allowed[side] for term in terms if not term.side for side in term.sides}
        drawn = partial(
            from_shapes.recipes,
            op=self.name,
            patterns=patterns,
            allowed=allowed,
            own_dtypes=self.own_dtypes,
            fill=lambda name, dtype, lengths: nibbles if name in self.packed else anything,
            attrs=self.attr_strategies,
        )
        disagreeing = dict.fromkeys(axis for side in axes for axis in [*side.items()][1:])
        return {
            "recipes": drawn if self.recipes is _no_recipes else self.recipes,
            "breaks": [*(wrong_size(*axis) for axis in disagreeing), *self.breaks],
            "sides": lambda case: [
                *({n: side[n] for n in side if n in case.tensors} for side in terms.values()),
                *sides(case),
            ],
            "smaller": lambda case: chain(smaller(case), from_shapes.cuts(patterns, uneven, case)),
        }

    @cached_property
    def patterns(self) -> Patterns:
        return {name: parse_pattern(name, text) for name, text in self.shapes.items()}

    @cached_property
    def _signature(self) -> inspect.Signature:
        return inspect.signature(self.reference)

    def check_signature(self, case: Case) -> None:
        """Refuse a case from outside whose arguments are not this op's."""
        require(ABSENT.of(case) == self._absent(case), "its plan must name the absent tensors")
        try:
            self._signature.bind(*case.positions, **case.attrs)
        except TypeError as error:
            require(False, f"{error}; {self.name} takes ({', '.join(self._signature.parameters)})")

    def from_outside(self, case: Case) -> Case:
        """The case for a call that a user has made."""
        return self.with_absent(case)

    def with_absent(self, case: Case) -> Case:
        """With None for the optional tensors that a case from outside lacks."""
        return ABSENT.set(case, absent) if (absent := self._absent(case)) else case

    def _absent(self, case: Case) -> dict[str, int]:
        names = enumerate(self.tensor_names() or ())
        return {n: i for i, n in names if n in self.optional_tensors and n not in case.tensors}

    def tensor_names(self) -> list[str] | None:
        """In order; None for an op that takes any number."""
        parameters = self._signature.parameters.values()
        if any(p.kind is p.VAR_POSITIONAL for p in parameters):
            return None
        return [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]

    def attr_names(self) -> list[str]:
        """Those that every kernel must take."""
        names = [p.name for p in self._signature.parameters.values() if p.kind is p.KEYWORD_ONLY]
        return [name for name in names if name not in self.optional]

    def check_valid(self, case: Case) -> None:
        """Raise InvalidCall for any broken rule that can be told without a worker."""
        self.evaluate(case)

    def check_rules(self, case: Case) -> None:
        """Raise InvalidCall for a broken rule that the op states, and so its reference need not."""
        for name, dtypes in self.own_dtypes.items():
            fits = name not in case.tensors or dtype_name(case.tensors[name]) in dtypes
            require(fits, f"{name} has the wrong dtype")
        for name in self.packed:
            require(name not in case.tensors or case.tensors[name].ndim, f"{name} needs an axis")
        for name in self.indices_in(case):
            require("int" in dtype_name(case.tensors[name]), f"{name} must hold integers")
        if self.shapes:
            names = [*self.shapes]
            require(case.positions == names, f"{self.name} takes the tensors {', '.join(names)}")
            own = {*self.own_dtypes, *self.indices}
            shared = {dtype_name(v) for name, v in case.tensors.items() if name not in own}
            require(len(shared) <= 1, "the tensors must have one dtype")
            require(shared <= set(self.dtypes), "the tensors have the wrong dtype")
            solve(self.patterns, case.tensors)
        self.validate(case)

    def expect(self, case: Case, arithmetic: ByDtype) -> Expected:
        """The right outputs, each with its quickest bound first."""
        bounds = partial(self.evaluate, case)
        if self.shortcut:
            self.check_rules(case)
            with np.errstate(all="ignore"):
                quick = self.shortcut(*self._arguments(case, arithmetic).values(), **case.attrs)
            if isinstance(quick, Ball):
                quick = Bounded(quick, quick.arithmetic.dtype)
            if quick is not None:
                full: Callable[[], Any] = partial(opinions.full, bounds, arithmetic)
                return [replace(quick, second_opinion=lambda: full()[0])]
        ask = opinions.hopeful if case.elements > long_sums.LONG else opinions.full
        return ask(bounds, arithmetic)

    def evaluate(self, case: Case, arithmetic: ByDtype = Arithmetic) -> Expected:
        """The reference's answer. `arithmetic` says how each dtype is computed with."""
        self.check_rules(case)
        with np.errstate(all="ignore"):
            return self._outputs(case, self._arguments(case, arithmetic))

    def expect_gradients(
        self, case: Case, arithmetic: ByDtype, cotangents: Sequence[Array], names: Sequence[str]
    ) -> list[Bounded]:
        """The gradients of the named tensors. There is a cotangent for each float output."""
        bounds = partial(self.differentiate, case, cotangents=cotangents, names=names)
        ask = opinions.hopeful if case.elements > long_sums.LONG else opinions.full
        return ask(bounds, arithmetic)

    def differentiate(
        self,
        case: Case,
        arithmetic: ByDtype,
        cotangents: Sequence[Array],
        names: Sequence[str],
    ) -> list[Bounded]:
        found = self._gradients(case, arithmetic, cotangents, names, keeps_range=False)
        if any(map(_may_overflow_float16, found)) and self._is_ordinary(case, arithmetic):
            wide = self._gradients(case, arithmetic, cotangents, names, keeps_range=True)
            # A huge derivative is no ordinary one for meeting a cotangent of zero.
            seeds = [np.where(c == 0, np.ones_like(c), c) for c in cotangents]
            unmasked = self._gradients(case, arithmetic, seeds, names, keeps_range=True)
            return [_without_overflow(*each) for each in zip(found, wide, unmasked, strict=True)]
        return found

    def _gradients(
        self,
        case: Case,
        arithmetic: ByDtype,
        cotangents: Sequence[Array],
        names: Sequence[str],
        keeps_range: bool,
    ) -> list[Bounded]:
        # A backward pass may save any intermediate in the tensors' dtype.
        arguments = self._arguments(
            case, lambda d: replace(arithmetic(d), rounds_steps=True, keeps_range=keeps_range)
        )
        inputs = {f"grad_{n}": ball for n in names if isinstance(ball := arguments[n], Ball)}
        for ball in inputs.values():
            ball.tracked = True
        with np.errstate(all="ignore"):
            outputs = differentiable_outputs(self._outputs(case, arguments))
            return bounded_gradients(
                [o for o in outputs if isinstance(o, Bounded)], cotangents, inputs
            )

    def _is_ordinary(self, case: Case, arithmetic: ByDtype) -> bool:
        """Whether the inputs are of everyday size, and the forward pass cannot overflow."""
        floats = (v for v in case.tensors.values() if is_float(dtype_name(v)))
        return all((np.abs(v.astype(np.float64)) <= _ORDINARY).all() for v in floats) and all(
            (output.ball.magnitude <= float_format(output.dtype).largest).all()
            for output in differentiable_outputs(self.evaluate(case, arithmetic))
            if isinstance(output, Bounded) and is_float(output.dtype)
        )

    def _arguments(self, case: Case, arithmetic: ByDtype) -> dict[str, Ball | Array | None]:
        given: dict[str, Ball | Array | None] = dict.fromkeys(case.positions)
        for name, values in case.tensors.items():
            if is_float(dtype := dtype_name(values)):
                given[name] = Ball.input(values, arithmetic(dtype))
            else:
                given[name] = unpacked(values, self.packed[name]) if name in self.packed else values
        return given

    def _outputs(self, case: Case, arguments: Mapping[str, Ball | Array | None]) -> Expected:
        result = self.reference(*arguments.values(), **case.attrs)
        if isinstance(result, AnyOf):
            return result
        return [_as_output(item) for item in (result if isinstance(result, tuple) else [result])]


def _may_overflow_float16(gradient: Bounded) -> bool:
    ball = gradient.ball
    return gradient.dtype == "float16" and not ball.is_ordinary and bool(np.isinf(ball.rad).any())


def _without_overflow(narrow: Bounded, wide: Bounded, unmasked: Bounded) -> Bounded:
    """An ordinary gradient of ordinary inputs has a formula that stays within float16."""
    size = np.maximum(wide.ball.absolute, unmasked.ball.absolute)
    ordinary = np.isinf(narrow.ball.rad) & (size <= _ORDINARY)
    return replace(narrow, ball=wide.ball.where(ordinary, narrow.ball))


def _as_output(result: Any) -> Bounded | Array:
    if isinstance(result, Ball):
        return Bounded(result, result.arithmetic.dtype)
    return result if isinstance(result, Bounded) else np.asarray(result)
