"""Scaled dot-product attention, with room for the ways in which fused kernels compute it."""

import math
from dataclasses import replace
from functools import cache

import numpy as np

from opfuzz.core.dtypes import HALVES, Array, float_format
from opfuzz.core.errors import require
from opfuzz.references.arithmetic import Convention
from opfuzz.references.ball import ANY_NUMBER, FUNCTION_ROUNDINGS, Ball, Parents
from opfuzz.references.ops.factors import as_factor
from opfuzz.references.ops.rounding import computed_in
from opfuzz.references.rules import require_floats, require_rank


def attention(q: Ball, k: Ball, v: Ball, *, is_causal: bool, scale: float | None) -> Ball:
    require_floats(q, k, v)
    for name, tensor in (("q", q), ("k", k), ("v", v)):
        require_rank(name, tensor, 4)
    require(q.shape[:2] == k.shape[:2] == v.shape[:2], "q, k and v must agree in batch and heads")
    require(q.shape[3] == k.shape[3] > 0, "q and k must have one dim, of at least 1")
    require(k.shape[2] == v.shape[2] > 0, "k and v must have one length, of at least 1")
    factor = 1 / math.sqrt(q.shape[3]) if scale is None else scale
    queries, keys = q.shape[2], k.shape[2]
    return attend(q, k, v, np.tri(queries, keys, 0 if is_causal else keys, dtype=bool), factor)


def attend(
    q: Ball,
    k: Ball,
    v: Ball,
    visible: Array,
    scale: float,
    *,
    softcap: float | None = None,
    bias: Ball | None = None,
    split: bool = False,
) -> Ball:
    """Leading axes broadcast, and a row that sees no key gives 0.

    With `split`, a kernel may store the outputs of several runs of keys, and then merge them.
    """
    require(isinstance(scale, int | float) and math.isfinite(scale), "scale must be finite")
    if q.arithmetic.dtype == "float64" and Convention.FLOAT32_SOFTMAX in q.arithmetic.conventions:
        narrow = replace(q.arithmetic, dtype="float32")
        wide, (q, k, v) = q.arithmetic, (computed_in(narrow, tensor) for tensor in (q, k, v))
        bias = bias and computed_in(narrow, bias)
        out = attend(q, k, v, visible, scale, softcap=softcap, bias=bias, split=split)
        return computed_in(wide, out)

    scores, values = _scores(q, as_factor(k), float(scale)), as_factor(v.detached())
    if softcap is not None:
        scores = _capped(scores, float(softcap))
    if bias is not None:
        scores, visible = _biased(scores, bias, visible)
    weights = _weights(scores, visible)
    out = _mix(weights.stored() if split else weights, values, visible)
    if split:  # a stored part may be subnormal, and the parts' weights add up to 1
        out = out.widened(float_format(q.arithmetic.dtype).smallest_subnormal / 2)

    @cache
    def weights_again() -> Ball:
        """A flash kernel adds up each score anew, so even a weight of nearly 1 may pass 1."""
        sizes = [np.where(np.isfinite(x.mid), x.absolute, 0.0) for x in (q, k)]
        terms = abs(scale) * (sizes[0] @ sizes[1].swapaxes(-1, -2))
        error = np.minimum(scores.rad, (q.shape[-1] + 2) * q.arithmetic.roundoff * terms)
        growth = np.expm1(np.minimum(2 * np.nan_to_num(error), 700))
        return weights.widened(np.nan_to_num(weights.mid) * growth)

    def score_gradient(g: Ball) -> Ball:
        # Flash kernels take each row's Σ p·dp from the stored output, which errs the more.
        centre = (g * out.stored()).sum(-1, keepdims=True)
        gradient = weights_again() * (g @ values.swapaxes(-1, -2) - centre)
        # They may also scale this before they store it, which can make it subnormal.
        return gradient.widened(
            float_format(q.arithmetic.dtype).smallest_subnormal / (abs(scale) or 1)
        )

    parents: Parents = [
        (scores, score_gradient),
        (v, lambda g: weights_again().swapaxes(-1, -2) @ g),
    ]
    return Ball(out.mid, out.rad, out.arithmetic, parents)


def _scores(q: Ball, k: Ball, scale: float) -> Ball:
    """The scale may go on q, which is then stored, on the products, or partly on k."""
    columns = k.swapaxes(-1, -2)
    size = abs(scale) or 1
    scores = (q * scale).stored() @ columns.widened(q.arithmetic.underflow / min(size, 1))
    rows, columns_size = (np.where(np.isfinite(x.mid), np.abs(x.mid), 0.0) for x in (q, columns))
    # Twice leaves room for the factor log2(e) of a kernel that calls exp2.
    limit = q.arithmetic.step_limit / (2 * max(size, 1))
    overflows = (rows @ columns_size > limit) | (columns_size > limit).any(-2, keepdims=True)
    stored_limit = float_format(q.arithmetic.dtype).largest / (2 * size)
    overflows |= (rows > stored_limit).any(-1, keepdims=True)
    return scores.undecided_where(overflows & ~scores.surely_nan)


def _capped(scores: Ball, cap: float) -> Ball:
    # A tanh that is made of exponentials gives NaN for infinity.
    return (_tanh(scores / cap) * cap).undecided_where(np.isinf(scores.mid))


def _tanh(x: Ball) -> Ball:
    """Kernels take it from a sigmoid or, in half precision, from an instruction of eleven bits."""
    result = x.apply(np.tanh, lambda x: 1 - _tanh(x).square())
    relative = 2.0**-11 if x.arithmetic.dtype in HALVES else 0.0
    return result.widened(x.arithmetic.absolute_error + relative * result.absolute)


def _biased(scores: Ball, bias: Ball, visible: Array) -> tuple[Ball, Array]:
    """A bias of -inf hides a key. So does the most negative number, beside an ordinary key."""
    limit = scores.arithmetic.step_limit
    sunk = bias.mid < -limit / 2
    scores, seen = scores + bias.where(~sunk, 0), visible & ~sunk
    size = np.where(np.isfinite(scores.mid), scores.magnitude, 0.0)
    may_count = (size > limit / 8).any(-1, keepdims=True) | ~seen.any(-1, keepdims=True)
    overflows = (size > limit / 2) | (visible & sunk & np.isfinite(bias.mid) & may_count)
    return scores.undecided_where(overflows & ~scores.surely_nan), seen


def _weights(scores: Ball, visible: Array) -> Ball:
    """The softmax of each row's visible scores.

    Step-by-step bounds would give up on large scores. These use that weights add up to one, so
    a row whose best key is beyond doubt stays decided.
    """
    roundoff, step_roundoff = scores.arithmetic.roundoff, scores.arithmetic.step_roundoff
    usable = np.isfinite(scores.mid) & ~scores.unknown
    nan = (np.isnan(scores.mid) | (scores.mid == np.inf)) & ~scores.unknown & visible
    nan, blind = nan.any(-1, keepdims=True), ~visible.any(-1, keepdims=True)
    visible = visible | blind
    mid = np.where(visible, np.where(usable, scores.mid, 0.0), -np.inf)
    reach = np.where(usable, scores.rad + FUNCTION_ROUNDINGS * roundoff * scores.magnitude, 0.0)
    top = mid.max(-1, keepdims=True)
    mid = mid - top
    reach = reach + np.where(visible, -mid, 0.0) * step_roundoff
    weights = np.exp(mid)
    weights /= weights.sum(-1, keepdims=True)
    high = np.minimum(np.exp(mid + reach - _logsumexp(mid - reach)), 1.0)
    low = np.exp(mid - reach - _logsumexp(mid + reach))
    low = np.maximum(low, 1 - (high.sum(-1, keepdims=True) - high))
    # Weights that fail to add up: the shift may be a rounded logsumexp, and each key rounds an
    # online softmax's sum and rescales it.
    drift = roundoff * (FUNCTION_ROUNDINGS * (np.abs(top) + 4) + 2 * scores.shape[-1])
    drift = drift + 3 * step_roundoff
    rad = np.maximum(high - weights, weights - low) + high * np.expm1(drift)
    rad = rad + scores.arithmetic.underflow

    # A hidden score may be skipped or have -inf added, and a block of -inf may be NaN or not.
    undecided = ~usable.all(-1, keepdims=True)
    rad = np.where(drift > 1, ANY_NUMBER, rad)
    if blind.any():
        weights, rad = np.where(blind, 0.0, weights), np.where(blind, 0.0, rad)
    rad = np.where(nan, 0.0, np.where(undecided, np.inf, rad))
    return Ball(np.where(nan, np.nan, weights), rad, scores.arithmetic)


def _logsumexp(values: Array) -> Array:
    top = values.max(-1, keepdims=True)
    return np.asarray(top + np.log(np.exp(values - top).sum(-1, keepdims=True)))


def _mix(weights: Ball, v: Ball, visible: Array) -> Ball:
    # Weights may be stored before they meet v, and again in the sum that they are divided by.
    out = weights.stored().stored() @ v
    # Until that division every weight may be near 1, and a hidden NaN may be read or skipped.
    total = np.where(np.isfinite(v.mid), np.abs(v.mid), 0.0).sum(-2, keepdims=True)
    doubtful = (total > v.arithmetic.sum_limit / 2) | np.isnan(v.mid).any(-2, keepdims=True)
    if not doubtful.any():
        return out
    # A row whose scores overflow to -inf may count as one that sees no key.
    sees_nan = ((visible * 1.0) @ np.isnan(v.mid) > 0) & ~weights.maybe_nan[..., :1]
    return out.undecided_where(doubtful & ~sees_nan & ~weights.surely_nan[..., :1])
