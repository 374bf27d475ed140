"""Judging outputs against what a reference expects."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from opfuzz.bench import Bench
from opfuzz.core.dtypes import FLOAT8S, Array, cast, dtype_name, float_format, identical, is_float
from opfuzz.findings.failure import Facts, Failure
from opfuzz.properties.mismatch import mismatches
from opfuzz.properties.totals import wrong_totals
from opfuzz.references.expected import ANY_NUMBER, AnyOf, Bounded, Expected, Output


def judge(bench: Bench, got: Sequence[Array], expected: Expected) -> list[Failure]:
    """Everything that is wrong with a call's outputs."""
    wanted = expected.example if isinstance(expected, AnyOf) else expected
    if len(got) != len(wanted):
        return [Failure("wrong-shape", f"{len(got)} outputs, expected {len(wanted)}")]
    if isinstance(expected, AnyOf):
        bench.decided[output_name(0)] = expected.example[0].size > 0
        return _judge_choice(got, expected)
    bench.results = list(got)
    return [
        failure
        for index, (values, output) in enumerate(zip(got, expected, strict=True))
        for failure in judge_tensor(bench, values, output, output_name(index))
    ]


def judge_gradients(
    bench: Bench,
    outputs: Sequence[Array],
    got: Mapping[str, Array | None],
    expected: Sequence[Bounded],
) -> list[Failure]:
    """The same for its gradients, by their tensors' names. None is one that was not computed."""
    bench.results = [*outputs, *got.values()]
    beside = {f"grad_{name}": values for name, values in got.items() if values is not None}
    return [
        failure
        for (name, values), gradient in zip(got.items(), expected, strict=True)
        if values is not None
        for failure in judge_tensor(bench, values, gradient, f"grad_{name}", beside)
    ]


def output_name(index: int) -> str:
    return f"out{index or ''}"


def judge_tensor(
    bench: Bench, got: Array, expected: Output, name: str, beside: Mapping[str, Array] | None = None
) -> list[Failure]:
    """`beside` holds the call's other results by name, for totals that reach into them."""
    if isinstance(expected, Bounded):
        if dtype_name(got) != expected.dtype and dtype_name(got) in expected.other_dtypes:
            expected = replace(expected, dtype=dtype_name(got))
        shape, dtype = expected.ball.shape, expected.dtype
    else:
        shape, dtype = expected.shape, dtype_name(expected)
    if failure := wrong_form(got.shape, dtype_name(got), shape, dtype, name):
        if failure.kind != "wrong-dtype":
            return [failure]
        stored = _as_stored(expected, dtype, dtype_name(got))
        return [failure, *_judge_values(bench, got, stored, name, beside)]
    return _judge_values(bench, got, expected, name, beside)


def _as_stored(expected: Output, dtype: str, found: str) -> Output:
    """Rounding into the wrong dtype is no second fault."""
    if not (is_float(dtype) and is_float(found)):
        return expected
    if not isinstance(expected, Bounded):
        return cast(expected, found)
    coarser = max((dtype, found), key=lambda name: float_format(name).roundoff)
    return replace(expected, dtype=coarser, exact=False)


def _judge_values(
    bench: Bench, got: Array, expected: Output, name: str, beside: Mapping[str, Array] | None
) -> list[Failure]:
    with np.errstate(all="ignore"):
        if isinstance(expected, Bounded):
            return _judge_bounded(bench, got.astype(np.float64), expected, name, beside or {})
        bench.decided[name] = got.size > 0
        if is_float(dtype_name(expected)) or is_float(dtype_name(got)):
            got, expected = got.astype(np.float64), expected.astype(np.float64)
        return mismatches(~identical(got, expected), got, expected, np.zeros(got.shape), name)


def allowed_error(expected: Bounded) -> Array:
    """The radius, and the rounding of the result into its dtype."""
    if not is_float(expected.dtype):
        return expected.ball.rad
    ball, stored = expected.ball, float_format(expected.dtype)
    bound = ball.rad
    if not expected.exact:
        bound = ball.magnitude * stored.roundoff
        bound += ball.rad
        bound += stored.smallest_subnormal / 2
    if ball.arithmetic.approximates:
        bound = bound + _allowance(expected)
    if ball.arithmetic.flushes:
        bound = bound + float_format(ball.arithmetic.accumulator).smallest_normal
    return np.asarray(
        bound if ball.is_ordinary else np.where(np.isfinite(ball.mid), bound, ball.rad)
    )


def _allowance(expected: Bounded) -> float:
    """The absolute error that `approximates` allows an output."""
    return expected.ball.arithmetic.absolute_error if expected.is_approximable else 0.0


def _judge_bounded(
    bench: Bench, got: Array, expected: Bounded, name: str, beside: Mapping[str, Array]
) -> list[Failure]:
    mid, bound = expected.ball.mid, allowed_error(expected)
    if got.size == 0:
        bench.decided.setdefault(name, False)
        return []
    # A NaN here, also that of 0 / 0, leaves the verdict to the longer look below.
    worst = float(np.maximum.reduce(np.abs(got - mid) / bound, None))
    impossible = (got < expected.low) | (got > expected.high) if expected.has_range else np.False_
    if expected.ball.is_ordinary and worst <= 1 and not impossible.any():
        bench.decided[name] = True
        bench.bound_used = max(bench.bound_used, worst)
    else:
        decided = (np.isfinite(mid) & (bound < ANY_NUMBER)).any()
        bench.decided[name] = bench.decided.get(name) or bool(decided)
        if (wrong := outside(got, expected, bound) | impossible).any():
            bench.saw_trouble = True
            if expected.second_opinion:
                return _judge_bounded(bench, got, _second_opinion(expected), name, beside)
            if failures := _wrong_elements(got, expected, bound, wrong, impossible, name):
                return failures
    if expected.totals:
        bench.decided[name] |= any(np.isfinite(total.rad).any() for total in expected.totals)
        allowance = _allowance(expected) * expected.ball.arithmetic.approximates
        if failures := wrong_totals(got, expected, name, allowance, beside):
            bench.saw_trouble = True
            if expected.second_opinion:
                return _judge_bounded(bench, got, _second_opinion(expected), name, beside)
            return failures
    _count_weakness(bench, mid, bound, name)
    return []


def _second_opinion(first: Bounded) -> Bounded:
    """It keeps what it does not say anew."""
    assert first.second_opinion
    second = first.second_opinion()
    second = replace(second, approximate=second.approximate or first.approximate)
    if not second.has_range:
        second = replace(second, low=first.low, high=first.high)
    return replace(second, dtype=first.dtype)


def _wrong_elements(
    got: Array,
    expected: Bounded,
    bound: Array,
    wrong: Array,
    impossible: Array | np.bool_,
    name: str,
) -> list[Failure]:
    """Wrong values, or else lost precision if `approximates` would allow them all."""
    mid, plainly = expected.ball.mid, wrong
    if allowance := _allowance(expected):
        loose = expected.approximate() if expected.approximate else expected
        loose = replace(loose, dtype=expected.dtype)
        room = allowed_error(loose) + (0.0 if loose.ball.arithmetic.approximates else allowance)
        plainly = wrong & outside(got, loose, room) | impossible
    if impossible.any():
        low, high = (np.full(got.shape, end, np.float64) for end in (expected.low, expected.high))
        return mismatches(plainly, got, mid, bound, name, low=low, high=high)
    if plainly.any() or expected.ball.arithmetic.approximates:
        return mismatches(plainly, got, mid, bound, name)
    why = f"it is wrong only in absolute terms, as if a step were off by {allowance:.2g} or less"
    return [
        replace(failure, kind="lost-precision", message=f"{failure.message}\n{why}")
        for failure in mismatches(wrong, got, mid, bound, name)
    ]


def outside(got: Array, expected: Bounded, bound: Array) -> Array:
    """Where float64 values are not within the bound of what a right kernel may have stored."""
    mid = expected.ball.mid
    largest = float_format(expected.dtype).largest if is_float(expected.dtype) else np.inf
    right = (np.abs(got - mid) <= bound) | np.isinf(bound) | identical(got, mid)
    # The bound of a value near float64's largest may be as wide, and still say something.
    right |= (bound >= ANY_NUMBER) & ~np.isnan(got) & ~(np.isfinite(mid) & (np.abs(mid) > bound))
    right |= ((got == np.inf) & (mid + bound > largest)) | (
        (got == -np.inf) & (mid - bound < -largest)
    )
    if expected.dtype in FLOAT8S:
        # Casts to float8 saturate, or give NaN or infinity, by framework and format.
        right |= np.abs(mid) + bound > largest
    return np.asarray(~right)


def _count_weakness(bench: Bench, mid: Array, bound: Array, name: str) -> None:
    """Count the passes that prove little. One decided element is enough to prove something."""
    first = abs(float(mid.flat[0])) > float(bound.flat[0])
    if name == output_name(0) and not first:
        if (undecided := bound >= ANY_NUMBER).all():
            bench.count("weak:undecided")
        elif ((np.abs(mid) <= bound) | undecided).all():
            bench.count("weak:zeros would pass")


def wrong_form(
    got_shape: Sequence[int], got_dtype: str, shape: Sequence[int], dtype: str, name: str
) -> Failure | None:
    for kind, what, found, wanted in (
        ("wrong-shape", "shape", list(got_shape), list(shape)),
        ("wrong-dtype", "dtype", got_dtype, dtype),
    ):
        if found != wanted:
            facts: Facts = {"output": name, "got": found, "expected": wanted}
            return Failure(kind, f"{name} has {what} {found}, expected {wanted}", name, facts)
    return None


def _judge_choice(got: Sequence[Array], expected: AnyOf) -> list[Failure]:
    for index, (values, example) in enumerate(zip(got, expected.example, strict=True)):
        free_shape = not expected.same_shape and values.ndim == example.ndim
        indices = example.dtype == np.int64 and values.dtype.kind in "iu"
        other = is_float(dtype_name(example)) and dtype_name(values) in expected.other_dtypes
        shape = values.shape if free_shape else example.shape
        dtype = dtype_name(values if indices or other else example)
        if failure := wrong_form(
            values.shape, dtype_name(values), shape, dtype, output_name(index)
        ):
            return [failure]
    with np.errstate(all="ignore"):
        objection = expected.objection(got)
    if objection is None:
        return []
    evidence = {"got": got[-1], "expected": expected.example[-1]}
    facts: Facts = {"output": output_name(len(got) - 1), "objection": objection}
    return [Failure("wrong-value", objection, output_name(0), facts, evidence)]
