"""The keywords that describe a user's op, and the checks that they make sense."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Any

import numpy as np

from opfuzz.core.dtypes import check_dtype, is_float
from opfuzz.core.errors import OpfuzzError, Unsupported, unknown_name
from opfuzz.core.shapes import ANY_LENGTH, Pattern, conditions_of, lengths_of, parse_pattern
from opfuzz.core.terms import Condition, Term, parse_term, satisfy
from opfuzz.kernels import convention
from opfuzz.kernels.modules import AsFunctions
from opfuzz.kernels.spec import Spec
from opfuzz.kernels.structure import End, Structure


@dataclass(frozen=True, kw_only=True)
class Description:
    """As the user wrote them, with lists for names that may stand alone."""

    shapes: Mapping[str, str] = field(default_factory=dict)
    limits: Mapping[str, Any] = field(default_factory=dict)
    multiples: Mapping[str, int] = field(default_factory=dict)
    input_dtypes: Mapping[str, Any] = field(default_factory=dict)
    ranges: Mapping[str, Any] = field(default_factory=dict)
    indices: Mapping[str, Any] = field(default_factory=dict)
    offsets: Mapping[str, Any] = field(default_factory=dict)
    sentinels: Mapping[str, Any] = field(default_factory=dict)
    attrs: Mapping[str, Any] = field(default_factory=dict)
    distinct: Sequence[str] = ()
    optional: Sequence[str] = ()
    out: Sequence[str] = ()
    output_dtypes: Sequence[Any] = ()
    prepare: Callable[..., Any] | None = None

    @classmethod
    def of(cls, **keywords: Any) -> "Description":
        given = {name: value for name, value in keywords.items() if value is not None}
        for name, value in given.items():
            default = getattr(cls(), name)
            if default == ():
                given[name] = listed(value)
            if default == {} and not isinstance(value, Mapping):
                raise OpfuzzError(f"{name}= takes a dict, not {value!r}")
            if default == () and isinstance(value, Mapping):
                raise OpfuzzError(f"{name}= takes a list, not {value!r}")
            if default is None and not callable(value):
                raise OpfuzzError(f"{name}= takes a function, not {value!r}")
        return cls(**given)


@dataclass(frozen=True, kw_only=True)
class Subject:
    """The kernel that is described, and what else its Spec needs."""

    name: str
    parts: AsFunctions
    is_own_reference: bool
    framework: str
    dtypes: Sequence[str]
    written: Sequence[str]


def spec_of(subject: Subject, said: Description) -> Spec:
    parts, reference = subject.parts, subject.parts.reference
    fixed_shapes = {name: parts.shapes[name] for name in parts.slots}
    patterns = _patterns(parts.kernel, {**parts.shapes, **said.shapes, **fixed_shapes})
    tensors, keywords = list(patterns), list(parts.attrs)
    _check_fit("kernel", parts.kernel, tensors, keywords)
    own = convention.parameter_names(reference)
    given = [tensor for tensor in tensors if tensor not in said.out or tensor in own]
    _check_fit("reference", reference, given, keywords)
    named = (said.input_dtypes, said.ranges, said.indices, said.offsets, said.sentinels)
    for names in (*named, said.distinct, said.optional):
        check_keys("tensor", names, tensors)
    if set(given) <= set(said.optional):
        raise OpfuzzError("optional= names every input, and a call needs at least one")
    if said.prepare:
        taken = convention.names_taken(said.prepare, [*tensors, *keywords])
        why = f"may only take what shapes= and attrs= name ({', '.join([*tensors, *keywords])})"
        convention.check_call("prepare= function", said.prepare, 0, taken, why)
    dtypes = _input_dtypes(said, subject.framework)
    structures = _structures(said, patterns, dtypes, subject.dtypes)
    possible = _possible_lengths(patterns, structures, said.limits, keywords)
    in_place = [tensor for tensor in subject.written if tensor in given]
    floats = [name for name in given if any(map(is_float, dtypes.get(name, subject.dtypes)))]
    spec = Spec(
        name=subject.name,
        is_own_reference=subject.is_own_reference,
        reference=convention.callable_by_position(reference, given, in_place)[0],
        reference_name=convention.name_of(reference),
        reference_inputs=given,
        patterns=patterns,
        lengths=_allowed_lengths(possible, said.limits, said.multiples),
        side_attrs=[s for s in possible if s in keywords and s not in lengths_of(patterns)],
        dtypes=subject.dtypes,
        input_dtypes=dtypes,
        output_dtypes=[None if d is None else dtype_names(d)[0] for d in said.output_dtypes],
        ranges={name: tuple(ends) for name, ends in said.ranges.items() if name not in structures},
        structures=structures,
        optional=said.optional,
        prepare=said.prepare,
        attrs=parts.attrs,
        differentiable=[name for name in floats or given if name not in (*said.out, *parts.frozen)],
        slots=parts.slots,
        returned=parts.returned,
    )
    _check_possible(spec)
    return spec


def listed(names: Any) -> list[Any]:
    return list(names) if isinstance(names, list | tuple | set) else [names]


def dtype_names(dtypes: Any) -> list[str]:
    """Names, from names or from any framework's dtype objects."""
    texts = [str(getattr(d, "name", getattr(d, "__name__", d))) for d in listed(dtypes)]
    names = [text.rpartition(".")[2] for text in texts]
    if not names:
        raise OpfuzzError("a list of dtypes is empty")
    for name in names:
        check_dtype(name)
    return names


def check_keys(what: str, given: Iterable[str], valid: Sequence[str]) -> None:
    for name in given:
        if name not in valid:
            raise unknown_name(what, str(name), valid)


def _patterns(function: Callable[..., Any], shapes: Mapping[str, str]) -> dict[str, Pattern]:
    """In the order of the function's parameters, which `shapes` must name."""
    parameters = convention.parameter_names(function)
    unknown = [name for name in shapes if name not in parameters]
    if unknown and convention.positional_names(function):
        raise OpfuzzError(
            f"shapes= names {unknown[0]!r}, but the kernel {convention.name_of(function)} "
            f"takes ({', '.join(parameters)})"
        )
    order = [name for name in dict.fromkeys((*parameters, *shapes)) if name in shapes]
    return {name: parse_pattern(name, shapes[name]) for name in order}


def _check_fit(role: str, function: Any, tensors: list[str], attrs: list[str]) -> None:
    count = convention.positional_count(function, tensors)
    why = f"does not fit shapes= and attrs=, which give it ({', '.join([*tensors, *attrs])})"
    convention.check_call(role, function, count, [*tensors[count:], *attrs], why)


def _input_dtypes(said: Description, framework: str) -> dict[str, Sequence[str]]:
    ends = {name: _ends(name, pair) for name, pair in said.ranges.items()}
    counts = [
        name
        for name, pair in ends.items()
        if all(isinstance(end, Term) for end in pair)
        and (name in (*said.distinct, *said.sentinels) or _has_sides(pair))
    ]
    return (
        dict.fromkeys([*counts, *said.offsets], ("int32",))
        | dict.fromkeys(said.indices, ("int32" if framework == "jax" else "int64",))
        | {tensor: dtype_names(names) for tensor, names in said.input_dtypes.items()}
    )


def _term(what: str, given: object) -> Term:
    if isinstance(given, Integral):
        return Term(int(given))
    if not (isinstance(given, str) and (term := parse_term(given))):
        raise OpfuzzError(
            f"cannot read {given!r} in {what}; give a whole number, a side, or a term such as "
            '"pages*size"'
        )
    return term


def _ends(name: str, ends: Any) -> tuple[End, End]:
    is_pair = isinstance(ends, tuple | list) and len(ends) == 2
    numbers = [end for end in ends if not isinstance(end, str)] if is_pair else [None]
    finite = all(isinstance(end, Real) and math.isfinite(end) for end in numbers)
    if not finite or numbers != sorted(numbers):  # type: ignore[type-var]
        raise OpfuzzError(f"the range of {name} must be finite (low, high), not {ends!r}")
    low, high = (
        _term(f"the range of {name}", end) if isinstance(end, str | Integral) else float(end)
        for end in ends
    )
    return low, high


def _has_sides(ends: Iterable[End]) -> bool:
    return any(isinstance(end, Term) and end.sides for end in ends)


def _structures(
    said: Description,
    patterns: Mapping[str, Pattern],
    own_dtypes: Mapping[str, Sequence[str]],
    shared_dtypes: Sequence[str],
) -> dict[str, Structure]:
    found, marked = {}, [*said.distinct, *said.sentinels]
    for name, given in said.ranges.items():
        if _has_sides(ends := _ends(name, given)) or name in marked:
            found[name] = Structure("ranges", *ends)
    for name, side in said.indices.items():
        found[name] = Structure("indices", Term(0), _term(f"the indices {name}", side) - Term(1))
    for name, side in said.offsets.items():
        if name in (*said.indices, *said.ranges, *marked):
            raise OpfuzzError(f"{name} holds offsets, so no other keyword can describe its values")
        if patterns[name].leading or len(patterns[name].terms) != 1:
            raise OpfuzzError(
                f'{name} holds offsets, so its shape must be one axis, such as "batch+1", '
                f"and not {str(patterns[name])!r}"
            )
        found[name] = Structure("offsets", Term(0), _term(f"the offsets {name}", side))
    for name in marked:
        if name not in found:
            keyword = "distinct" if name in said.distinct else "sentinels"
            raise OpfuzzError(f"{keyword}= names {name}, so indices= or ranges= must name it too")
        sentinel = None
        if name in said.sentinels:
            sentinel = _term(f"the sentinel of {name}", said.sentinels[name])
        found[name] = replace(found[name], distinct=name in said.distinct, sentinel=sentinel)
    for name, each in found.items():
        dtypes = own_dtypes.get(name, shared_dtypes)
        is_whole = all("int" in dtype for dtype in dtypes)
        if not is_whole and (each.keyword != "ranges" or name in marked or "bool" in dtypes):
            what = "counts" if each.keyword == "ranges" else each.keyword
            raise OpfuzzError(f"{name} holds {what}, so it needs an integer dtype")
        if is_whole:
            low = each.low if isinstance(each.low, Term) else Term(math.ceil(each.low))
            high = each.high if isinstance(each.high, Term) else Term(math.floor(each.high))
            found[name] = replace(each, low=low, high=high)
    return found


def _possible_lengths(
    patterns: Mapping[str, Pattern],
    structures: Mapping[str, Structure],
    limits: Iterable[str],
    attrs: Sequence[str],
) -> dict[str, range]:
    """A side that is in no shape must be in `limits` or `attrs`, or a slip would make a new one."""
    shaped = lengths_of(patterns)
    possible, declared = dict(shaped), [*shaped, *limits, *attrs]
    for name, structure in structures.items():
        for side in (side for term in structure.terms for side in term.sides):
            if side not in declared:
                raise OpfuzzError(
                    f"{unknown_name('side', side, declared)} (it describes {name}, and a side "
                    "that is in no shape must be in limits= or attrs=)"
                )
            possible.setdefault(side, ANY_LENGTH)
        for side in structure.sentinel.sides if structure.sentinel else ():
            if side not in (*shaped, *attrs):
                raise OpfuzzError(f"the sentinel of {name} is {side}, which no call tells a kernel")
    return possible


def _allowed_lengths(
    possible: Mapping[str, range], limits: Mapping[str, Any], multiples: Mapping[str, int]
) -> dict[str, Sequence[int]]:
    check_keys("side", [*limits, *multiples], list(possible))
    allowed: dict[str, Sequence[int]] = {}
    for side, lengths in possible.items():
        limit, step, least = limits.get(side, lengths), multiples.get(side, 1), lengths.start
        if type(step) is not int or step < 1:
            raise OpfuzzError(
                f"the multiple of {side} must be a positive whole number, not {step!r}"
            )
        if type(limit) is int:
            limit = range(limit + 1)
        elif isinstance(limit, tuple) and [type(end) for end in limit] == [int, int]:
            limit = range(limit[0], limit[1] + 1)
        if isinstance(limit, range) and limit.step == 1:
            allowed[side] = range(-(-max(limit.start, least) // step) * step, limit.stop, step)
        elif isinstance(limit, list | set | range) and all(type(n) is int for n in limit):
            allowed[side] = sorted(n for n in limit if n >= least and n % step == 0)
        else:
            raise OpfuzzError(
                f"the limit of {side} must be a largest length, a pair (smallest, largest) or a "
                f"list of lengths, not {limit!r}"
            )
        if not allowed[side] or allowed[side][-1] == 0:
            raise OpfuzzError(f"no length of {side} above 0 meets its limit and its multiple")
    return allowed


def _check_possible(spec: Spec) -> None:
    """There must be a call without an empty side."""
    needs = [Condition(Term(side), 1) for side in spec.lengths]

    def check(more: Iterable[Condition], why: str) -> None:
        needs.extend(more)
        with suppress(Unsupported):
            if satisfy(needs, spec.lengths) is not None:
                return
        raise OpfuzzError(why)

    for name, pattern in spec.patterns.items():
        why = f"the limits of the sides leave {name} no shape {str(pattern)!r}"
        check(conditions_of({name: pattern}), why)
    for name, each in spec.structures.items():
        dtypes = spec.input_dtypes.get(name, spec.dtypes)
        for dtype in dtypes if each.sentinel and not each.sentinel.sides else ():
            assert each.sentinel
            if not np.iinfo(dtype).min <= each.sentinel.value({}) <= np.iinfo(dtype).max:
                raise OpfuzzError(f"{name} is {dtype}, which cannot hold {each.sentinel}")
        values = f"{' or '.join(dtypes)} values from {each.low} to {each.high}"
        why = f"whatever the lengths of the sides, {name} can have no {values}"
        if each.keyword == "offsets":
            why = f"{name} holds offsets, so it must have room for two or more {values}"
        elif each.distinct:
            why = (
                f"{name} cannot be distinct, since its shape {str(spec.patterns[name])!r} always "
                f"has more places than there are {values}"
            )
        check(spec.needs_of(name), why)
