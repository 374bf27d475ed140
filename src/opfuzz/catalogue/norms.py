"""layer_norm, rms_norm, group_norm and batch_norm."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
from hypothesis import strategies as st

from opfuzz.case import Case, Side
from opfuzz.core.dtypes import HALVES, Array, Shape, cast, float_format
from opfuzz.core.errors import require
from opfuzz.op import Items, KernelOp
from opfuzz.references import flaws
from opfuzz.references.arithmetic import Convention
from opfuzz.references.ball import Ball
from opfuzz.references.ops.sums import moments
from opfuzz.references.rules import require_floats
from opfuzz.strategies.invalid import Break, wrong_attr, wrong_rank, wrong_size
from opfuzz.strategies.ops import layers
from opfuzz.strategies.recipe import Input, Recipe
from opfuzz.strategies.shapes import REDUCTION_BUDGETS, shapes, sides
from opfuzz.strategies.values import Generator, Source, anything, choose, finite

# The large ones tell sqrt(var + eps) from sqrt(var) + eps, and the small ones a fixed eps.
_EPS = (1e-5, 1e-6, 1e-3, 1e-5, 0.1, 1e-12, 0.5, 1e-5, 1e-6, 0.0)
_FEATURES = (768, 1024, 1280, 2048, 3072, 4096, 5120, 8192, 12_288, 66_000)


def layer_norm(x: Ball, weight: Ball, bias: Ball, *, eps: float) -> Ball:
    return _normalise(x, *moments(x, -1), weight, eps) + bias


def rms_norm(x: Ball, weight: Ball, *, eps: float) -> Ball:
    return _normalise(x, x.exact(0), x, x.square().mean(-1, keepdims=True), weight, eps)


def group_norm(x: Ball, weight: Ball, bias: Ball, *, num_groups: int, eps: float) -> Ball:
    _require_vectors(x, weight=weight, bias=bias)
    batch, channels = x.shape[:2]
    require(num_groups > 0, "num_groups must be positive")
    require(channels > 0 and channels % num_groups == 0, "num_groups must divide the channels")
    per_group, pixels = channels // num_groups, math.prod(x.shape[2:])
    require(pixels > 0, "a group must not be empty")
    groups = x.reshape((batch, num_groups, per_group * pixels))

    def per_element(vector: Ball) -> Ball:
        spread = vector.reshape((channels, 1)).broadcast_to((channels, pixels))
        return spread.reshape(groups.shape[1:])

    result = _normalise(groups, *moments(groups, -1), per_element(weight), eps) + per_element(bias)
    return result.reshape(x.shape)


def batch_norm(
    x: Ball, mean: Ball, var: Ball, weight: Ball, bias: Ball, *, training: bool, eps: float
) -> Ball:
    """In training the batch's own mean and variance are used, and the given ones are ignored."""
    given = {} if training else {"mean": mean, "var": var}
    _require_vectors(x, weight=weight, bias=bias, **given)
    channels, count = x.shape[1], x.shape[0] * math.prod(x.shape[2:])
    by_channel = x.swapaxes(0, 1)
    rows, column = by_channel.reshape((channels, count)), (channels, 1)
    if training:
        require(count > 1, "training needs more than one value in each channel")
        centre, centred, variance = moments(rows, -1)
    else:
        require(not (var.mid < 0).any(), "var must not be negative")
        centre, variance = mean.reshape(column), var.reshape(column)
        centred = rows.nudged(2) - centre.nudged(4)  # for x * scale + (bias - mean * scale)
    scaled = _normalise(rows, centre, centred, variance, weight.reshape(column), eps)
    return (scaled + bias.reshape(column)).reshape(by_channel.shape).swapaxes(0, 1)


def _require_vectors(x: Ball, **vectors: Ball) -> None:
    require_floats(x, *vectors.values())
    require(x.ndim >= 2, "x has too few axes")
    for name, vector in vectors.items():
        require(vector.shape == x.shape[1:2], f"{name} must be a vector of x's axis 1")


def _normalise(
    x: Ball, centre: Ball, centred: Ball, variance: Ball, weight: Ball, eps: float
) -> Ball:
    """centred / sqrt(variance + eps) * weight."""
    require(eps >= 0, "eps must not be negative")
    scale = _inverse_deviation(variance, eps)
    # Kernels may round to the tensors' dtype first, and apply weight and bias in that.
    result = _stored(_stored(centred * scale) * weight)
    # They may multiply in another order, such as x * (scale * weight) - centre * (scale * weight).
    size = np.where(np.isfinite(x.mid), np.abs(x.mid), 0) + np.abs(centre.mid)
    reach = (size + 1) * (scale.magnitude + 1) * (weight.magnitude + 1)
    overflows = ~(reach <= x.arithmetic.sum_limit) & ~result.surely_nan
    flushed = np.where(overflows, 0, reach) * float_format(x.arithmetic.accumulator).smallest_normal
    result = result.widened(flushed).undecided_where(overflows)
    if x.is_ordinary:
        return result
    # In that order scale * weight may underflow to zero, which makes NaN of an infinite x.
    vanishes = (scale * weight).maybe_zero
    return result.undecided_where(np.isinf(x.mid) & vanishes & ~result.surely_nan)


def _inverse_deviation(variance: Ball, eps: float) -> Ball:
    arithmetic = variance.arithmetic
    roundoff = arithmetic.step_roundoff
    if Convention.FLOAT32_ATTRIBUTES in arithmetic.conventions:
        roundoff = max(roundoff, float_format("float32").roundoff)
    rounded_eps = variance.exact(np.array(eps)).widened(eps * roundoff + arithmetic.underflow)
    # However wide its bound, a variance is never negative, unless it is a difference.
    least = max(eps - 2 * float(rounded_eps.rad), 0.0)
    if flaws.has(flaws.ONE_PASS_VARIANCE):
        # It may cancel all of eps but its last digits, or go below zero and give NaN.
        least = 0.0 if flaws.has(flaws.OVERFLOW) else least / 10_000

    def inverse_root(values: Array) -> Array:
        return np.asarray(1 / np.sqrt(np.maximum(values, least)))

    return (variance + rounded_eps).apply(inverse_root, lambda v: -0.5 * v.rsqrt() / v)


def _stored(value: Ball) -> Ball:
    return value.stored() if value.arithmetic.dtype in HALVES else value


def _parameter(source: Source, shape: Shape, dtype: str) -> Array:
    """Mostly a trained weight or bias, so that an error in the statistics stands out."""
    rng = source.rng
    if rng.random() < 0.25:
        return anything(source, shape, dtype)
    centre, spread = choose(rng, ((1.0, 0.2), (0.0, 1.0), (0.0, 0.1)))
    return cast(rng.normal(centre, spread, shape), dtype)


def _variance(source: Source, shape: Shape, dtype: str) -> Array:
    if source.rng.random() < 0.5:
        return np.abs(finite(source, shape, dtype))
    return cast(np.square(source.rng.normal(1.0, 0.5, shape)), dtype)


@st.composite
def row_calls(draw: st.DrawFn, op: str, names: Sequence[str], dtype: str) -> Recipe:
    if draw(st.sampled_from([*[False] * 9, True])):
        features = draw(st.sampled_from(_FEATURES))
        shape: Shape = (max(1, min(3, 8192 // features)), features)
    elif draw(layers.IS_REAL):
        features = draw(st.sampled_from(layers.HIDDEN))
        length = draw(layers.affordable(layers.LENGTHS, lambda n: n * features <= 8192))
        shape = (2, length, features)
    else:
        shape = draw(shapes(budget=draw(st.sampled_from(REDUCTION_BUDGETS))))
    inputs = {"x": Input(shape, dtype)} | dict.fromkeys(names, Input(shape[-1:], dtype, _parameter))
    return Recipe(op, inputs, {"eps": draw(st.sampled_from(_EPS))})


@st.composite
def _images(draw: st.DrawFn) -> Shape:
    """Batch, channels and up to three more sides. There is always a channel."""
    if draw(layers.IS_REAL):
        return draw(layers.feature_maps(20_000))
    rank = draw(st.sampled_from([4, 4, 3, 4, 2, 4, 5]))
    batch, channels, *rest = draw(sides(rank, budget=draw(st.sampled_from(REDUCTION_BUDGETS))))
    return (batch, channels or 1, *rest)


@st.composite
def _group_calls(draw: st.DrawFn, dtype: str) -> Recipe:
    batch, channels, *rest = draw(_images())
    shape = (batch, channels, *(side or 1 for side in rest))
    divisors = [n for n in range(2, min(channels, 65)) if channels % n == 0]
    vector = Input((channels,), dtype, _parameter)
    groups = draw(st.sampled_from([1, *divisors, channels, *divisors]))
    attrs = {"num_groups": groups, "eps": draw(st.sampled_from(_EPS))}
    return Recipe("group_norm", {"x": Input(shape, dtype), "weight": vector, "bias": vector}, attrs)


@st.composite
def _batch_calls(draw: st.DrawFn, dtype: str) -> Recipe:
    shape = draw(_images())
    training = draw(st.booleans()) and shape[0] * math.prod(shape[2:]) > 1
    fills = {"mean": finite, "var": _variance, "weight": _parameter, "bias": _parameter}
    inputs = {"x": Input(shape, dtype)} | {n: Input(shape[1:2], dtype, f) for n, f in fills.items()}
    return Recipe("batch_norm", inputs, {"training": training, "eps": draw(st.sampled_from(_EPS))})


def _channels(case: Case) -> list[Side]:
    return [dict.fromkeys(case.tensors, 0) | {"x": 1}]


def _rows(case: Case) -> Items | None:
    return Items({"x": 0}) if case.tensors["x"].ndim > 1 else None


def _single_groups(case: Case) -> Iterator[Case]:
    groups, x = case.attrs["num_groups"], case.tensors["x"]
    if groups > 1 and not case.fault:
        width = x.shape[1] // groups
        for part in (slice(width), slice(-width, None)):
            vectors = {name: case.tensors[name][part] for name in ("weight", "bias")}
            yield case.with_tensors(x=x[:, part].copy(), **vectors).with_attrs(num_groups=1)


def _uneven_groups(case: Case, rng: Generator) -> Case:
    channels = case.tensors["x"].shape[1]
    return case.with_attrs(num_groups=next(n for n in range(2, channels + 2) if channels % n))


def _row_norm(reference: Callable[..., Ball], *vectors: str) -> KernelOp:
    return KernelOp(
        shapes={"x": "... features", **dict.fromkeys(vectors, "features")},
        recipes=partial(row_calls, reference.__name__, vectors),
        reference=reference,
        breaks=[wrong_rank("weight", 2)],
        differentiable=["x", *vectors],
        items=_rows,
    )


_AFFINE = [wrong_size("weight", 0), wrong_size("bias", 0)]
OPS = [
    _row_norm(layer_norm, "weight", "bias"),
    _row_norm(rms_norm, "weight"),
    KernelOp(
        recipes=_group_calls,
        reference=group_norm,
        plain={"num_groups": 1},
        breaks=[
            *_AFFINE,
            wrong_rank("x", 1),
            wrong_attr("num_groups", 0, -2),
            Break("value", "num_groups", _uneven_groups),
        ],
        differentiable=["x", "weight", "bias"],
        sides=_channels,
        smaller=_single_groups,
        items=_rows,
    ),
    KernelOp(
        recipes=_batch_calls,
        reference=batch_norm,
        breaks=[*_AFFINE, wrong_size("mean", 0), wrong_size("var", 0)],
        differentiable=["x", "weight", "bias"],
        sides=_channels,
        # In training an item does depend on its neighbours, and a channel does not.
        items=lambda case: (
            Items(_channels(case)[0], 1) if case.attrs["training"] else Items({"x": 0})
        ),
    ),
]
