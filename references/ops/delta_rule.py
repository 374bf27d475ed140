"""The gated delta rule, bounded in the chunked form in which fast kernels compute it.

Each step multiplies the state by I - beta·k·kᵀ, which lengthens no vector. The sizes of its
elements would, so a bound that is carried step by step grows without limit. Here an error goes
through the true matrix of a whole chunk.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from opfuzz.core.dtypes import Array
from opfuzz.core.errors import require
from opfuzz.references.ball import FUNCTION_ROUNDINGS, Ball, Parents, concatenate
from opfuzz.references.ops.linear_scan import chunk_sums
from opfuzz.references.ops.rounding import Rounding, computed_in, in_float32

_CHUNK = 64
# In float32 this stands for the sums of a product, and for the steps of a kernel without chunks.
_FINEST_ROUNDOFF = 2.0**-17
_TF32_ROUNDOFF = 2.0**-10
# Up to 2 a step lengthens no vector. A unit key that was rounded to bfloat16 is a little longer.
_MOST_STRENGTH = 2.02


def gated_delta_rule(
    q: Ball, k: Ball, v: Ball, g: Ball, beta: Ball, state: Ball | None, scale: float | None
) -> tuple[Ball, Ball]:
    """The output, and the final state in float32."""
    narrow, (batch, length, heads, dim) = q.arithmetic, q.shape
    require(min(length, heads, dim, *v.shape[2:]) > 0, "only the batch may be empty")
    factor = 1 / math.sqrt(dim) if scale is None else scale
    require(isinstance(factor, int | float) and 0 < factor < math.inf, "scale must be positive")
    q, k, v, g, beta = (in_float32(x).swapaxes(1, 2) for x in (q, k, v, g, beta))
    if (group := v.shape[1] // heads) > 1:
        q, k = (x.rearranged(lambda values: values.repeat(group, 1)) for x in (q, k))
    require(not (g.mid > 0).any(), "g must not be positive")
    strength = beta.mid * np.square(k.mid).sum(-1)
    is_stable = not ((beta.mid < 0) | (strength > _MOST_STRENGTH)).any()
    require(is_stable, "beta times the squared length of its key must be from 0 to 2")

    stored = Rounding.to(narrow.dtype)
    stored = replace(
        stored,
        roundoff=max(stored.roundoff, _FINEST_ROUNDOFF, _TF32_ROUNDOFF * narrow.tf32),
        # A kernel may scale last, and stores the products of keys with the state.
        largest=stored.largest / (4 * max(math.sqrt(dim), 1 / factor)),
    )
    empty = g.exact(np.zeros((batch, v.shape[1], dim, v.shape[-1])))
    carried, outputs = empty if state is None else in_float32(state), []
    reach = np.moveaxis(chunk_sums(np.moveaxis(np.nan_to_num(g.absolute), -1, 0)), 0, -1)
    # A decay may go on any operand, which may then underflow before it meets the others.
    sizes = [np.fmax.reduce(x.absolute, (-1, -2), keepdims=True) for x in (q, v, carried)]
    least = max(stored.smallest, narrow.underflow) * math.sqrt(max(*carried.shape[2:], _CHUNK))
    largest = (1 + sizes[0]) * (1 + sizes[1] + sizes[2])
    floor = least * largest
    carried, q, *tensors = (
        _with_floor(x, 4 * math.sqrt(length) * floor)
        for x in (carried, q, k, v, g[..., None], beta[..., None])
    )
    tensors = [stored(q * float(factor)), *tensors]
    for start in range(0, length, _CHUNK):
        part = np.s_[:, :, start : start + _CHUNK]
        parts = [x[part] for x in tensors] if length > _CHUNK else tensors
        out, carried, unerased = _chunk(parts, carried, reach[part][..., None], stored)
        outputs.append(out)
    out = concatenate(outputs, 2).widened(floor)
    # Longer chunks spread a NaN further back, and a query may meet what a step then erases.
    lost = _is_lost(out) | _is_lost(carried) | (largest * dim * _CHUNK > narrow.sum_limit)
    out = computed_in(narrow, out.undecided_where(lost).swapaxes(1, 2))
    return out, carried.widened(unerased + floor).undecided_where(lost)


def _with_floor(x: Ball, floor: Array) -> Ball:
    """The same value, whose gradient may be off by so much more."""
    return Ball(x.mid, x.rad, x.arithmetic, [(x, lambda g: g.widened(floor))])


def _chunk(
    tensors: list[Ball], state: Ball, reach: Array, stored: Rounding
) -> tuple[Ball, Ball, Array]:
    """Its outputs, the next state, and what is left of the state's error if no step erases it."""
    q, k, v, g, beta = tensors
    length, dim = k.shape[-2:]
    product = partial(_stored_product, stored)
    causal, earlier = np.tri(length, dtype=bool), np.tri(length, k=-1, dtype=bool)
    logs = _running_sum(g, reach)
    gaps = _gaps(logs)
    between, from_start = gaps.where(causal, 0).exp().where(causal, 0), logs.exp()
    to_end = between[..., -1:, :]

    keys, columns = stored(k * beta), stored(k).swapaxes(-1, -2)
    overlaps = stored(product(keys, columns) * between).where(earlier, 0)
    # An upper triangle is inverted without pivoting, which keeps its zeros exact.
    upper = np.where(_is_lost(overlaps), 0, overlaps.mid).swapaxes(-1, -2) + np.eye(length)
    solved = partial(_solved, overlaps, stored(g.exact(np.linalg.inv(upper).swapaxes(-1, -2))))
    # Each step writes `written`, less `erased` times the state at the start of the chunk.
    written, erased = (stored(solved(stored(x)), 2) for x in (v * beta, keys * from_start))

    scores, ends = stored(product(q, columns) * between), stored(columns * to_end)
    reads = stored(q * from_start) - product(scores, erased)
    kept = from_start[..., -1:, :].nudged(4 * length) * np.eye(dim) - product(ends, erased)
    out = product(reads, stored(state, 2)) + product(scores, written)
    # A kernel whose chunk began earlier has no later steps that would erase that error.
    out = out.widened(_product(q.exact(q.mid * from_start.mid), state).rad)
    unerased = from_start.mid[..., -1:, :] * state.rad
    return out, product(kept, state) + product(ends, written), np.nan_to_num(unerased)


def _running_sum(g: Ball, reach: Array) -> Ball:
    """`reach` is how large it can be in a kernel whose chunks start earlier."""

    def pullback(gradient: Ball) -> Ball:
        return _added(gradient, lambda values: np.flip(np.flip(values, -2).cumsum(-2), -2))

    rad = 2 * FUNCTION_ROUNDINGS * g.arithmetic.roundoff * reach + g.rad.cumsum(-2)
    return Ball(g.mid.cumsum(-2), rad, g.arithmetic, [(g, pullback)])


def _gaps(logs: Ball) -> Ball:
    """From each step to each other. That to itself is exact, but has a share in the gradient."""

    def pullback(g: Ball) -> Ball:
        rows = partial(_added, add_up=lambda values: values.sum(-1, keepdims=True))
        return rows(g) - rows(g.swapaxes(-1, -2))

    gaps = logs.detached() - logs.detached().swapaxes(-1, -2)
    return Ball(
        gaps.mid, gaps.rad * (1 - np.eye(gaps.shape[-1])), logs.arithmetic, [(logs, pullback)]
    )


def _added(terms: Ball, add_up: Callable[[Array], Array]) -> Ball:
    """Sums of terms whose errors are independent, or proportional to them."""
    independent = np.sqrt(add_up(np.square(terms.rad)))
    rad = independent + np.abs(add_up(np.copysign(terms.rad, terms.mid)))
    return Ball(add_up(terms.mid), np.where(_is_lost(terms), np.inf, rad), terms.arithmetic)


def _solved(lower: Ball, inverse: Ball, right: Ball) -> Ball:
    """(I + lower)⁻¹ · right. An error in `lower` counts as one in what is left over of `right`."""

    def solve(matrix: Ball, undone: Ball, values: Ball) -> Ball:
        residual = _product(matrix, values.exact(undone.mid @ values.mid)).rad
        return _product(undone, values.widened(residual))

    def to_right(g: Ball) -> Ball:
        return solve(lower.swapaxes(-1, -2), inverse.swapaxes(-1, -2), g)

    def to_lower(g: Ball) -> Ball:
        # Kernels take the gradient of the inverse first, and multiply that by the inverse twice.
        turned = inverse.swapaxes(-1, -2)
        of_inverse = _product(g, right.swapaxes(-1, -2))
        return -_product(solve(lower.swapaxes(-1, -2), turned, of_inverse), turned)

    result = solve(lower, inverse, right)
    parents: Parents = [(right, to_right), (lower, to_lower)]
    return Ball(result.mid, result.rad, right.arithmetic, parents)


def _stored_product(stored: Rounding, a: Ball, b: Ball) -> Ball:
    """A backward pass groups its products otherwise, and so rounds other operands."""
    result = _product(a, b)
    parents: Parents = [
        (a, lambda g: _product(stored(g), stored(b.swapaxes(-1, -2)))),
        (b, lambda g: _product(stored(a.swapaxes(-1, -2)), stored(g))),
    ]
    return Ball(result.mid, result.rad, a.arithmetic, parents)


def _product(a: Ball, b: Ball) -> Ball:
    """a @ b as a constant. The operands' radii cover its own rounding."""
    turned = partial(np.swapaxes, axis1=-1, axis2=-2)
    rad = _spread(a.mid, a.rad, b.mid) + turned(_spread(*map(turned, (b.mid, b.rad, a.mid))))
    if not (a.is_exact or b.is_exact):
        rad += np.sqrt(np.square(a.rad) @ np.square(b.rad))
    rad += a.shape[-1] * a.arithmetic.underflow
    if not (a.is_ordinary and b.is_ordinary):
        rad = np.where(_is_lost(a) | _is_lost(b), np.inf, rad)
    return Ball(a.mid @ b.mid, rad, a.arithmetic)


def _spread(values: Array, errors: Array, other: Array) -> Array:
    """How far errors move `values @ other`: independent ones, equal ones or proportional ones.

    The worst case, in which each has the sign of its partner, would compound from product to
    product until it allowed anything.
    """
    independent = np.sqrt(np.square(errors) @ np.square(other))
    equal, proportional = np.abs(errors @ other), np.abs(np.copysign(errors, values) @ other)
    return np.asarray(np.maximum(independent, np.maximum(equal, proportional)))


def _is_lost(x: Ball) -> Array:
    """For each head, whether any element is of no use."""
    return np.asarray((x.unknown | ~np.isfinite(x.mid)).any((-1, -2), keepdims=True))
