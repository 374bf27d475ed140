"""top_k_top_p: the k likeliest tokens, and of those the fewest that hold p of their mass."""

from collections.abc import Sequence

import numpy as np

from opfuzz.core.dtypes import Array, cast, float_format
from opfuzz.core.errors import require
from opfuzz.references.ball import FUNCTION_ROUNDINGS, Ball
from opfuzz.references.expected import AnyOf
from opfuzz.references.ops.rounding import first_miss

# A row that was rounded to bfloat16, or has lost its tail in float16, adds up to this near 1.
_NEAR_ONE = 0.01


def top_k_top_p(probs: Ball, *, k: int, p: float) -> AnyOf:
    require(type(k) is int and 1 <= k <= probs.shape[1], "k must lie between 1 and the vocabulary")
    require(isinstance(p, int | float) and 0 <= p <= 1, "p must be from 0 to 1")
    excess = np.abs(probs.mid.sum(-1, keepdims=True) - 1)
    is_distribution = (probs.mid >= 0).all() and (excess <= _NEAR_ONE).all()
    require(bool(is_distribution), "each row of probs must be a distribution")
    order = np.argsort(-probs.mid, -1, kind="stable")
    ranked = np.take_along_axis(probs.mid, order, -1)
    mass = ranked.cumsum(-1)
    count = _reaching(mass[:, :k], p * mass[:, k - 1 : k])
    example = np.zeros(probs.shape)
    np.put_along_axis(example, order, ranked * (np.arange(probs.shape[1]) < count), -1)
    example /= example.sum(-1, keepdims=True)

    def objection(outputs: Sequence[Array]) -> str | None:
        kept = outputs[0] != 0
        in_order = np.take_along_axis(kept, order, -1)
        if wrong := _wrong_cut(probs, ranked, in_order, order, k, p, excess):
            return wrong
        values = _rounded(probs).where(kept, 0)
        result = values / values.sum(-1, keepdims=True).stored()
        # A kernel that drops nothing may return the row as it is.
        whole = (kept | (probs.mid <= _blur(probs, probs.mid))).all(-1, keepdims=True)
        return first_miss(outputs[0], result.widened(whole * excess * result.magnitude))

    return AnyOf([cast(example, probs.arithmetic.dtype)], objection)


def _blur(probs: Ball, values: Array) -> Array:
    """A kernel may rescale and store the probabilities, or work on their logarithms."""
    arithmetic, stored = probs.arithmetic, float_format(probs.arithmetic.dtype)
    logs = FUNCTION_ROUNDINGS - 4 * np.log(np.maximum(values, arithmetic.underflow))
    smallest = max(arithmetic.underflow, stored.smallest_subnormal)
    return np.asarray(values * (stored.roundoff + logs * arithmetic.roundoff) + smallest)


def _rounded(probs: Ball) -> Ball:
    return probs.widened(np.where(probs.mid > 0, _blur(probs, probs.mid), 0.0))


def _reaching(mass: Array, threshold: Array) -> Array:
    """For each row, the fewest leading tokens whose mass reaches the threshold, or else all."""
    return np.asarray(np.minimum((mass < threshold).sum(-1, keepdims=True) + 1, mass.shape[1]))


def _wrong_cut(
    probs: Ball, ranked: Array, kept: Array, order: Array, k: int, p: float, excess: Array
) -> str | None:
    """`ranked` and `kept` are in descending `order`."""
    blur, mass, vocab = _blur(probs, ranked), ranked.cumsum(-1), ranked.shape[1]
    low, high = ranked - blur, ranked + blur

    def with_ties(count: Array) -> Array:
        """A kernel that cuts at a value keeps all tokens that have it."""
        return np.asarray((high >= np.take_along_axis(low, count - 1, -1)).sum(-1, keepdims=True))

    widest = with_ties(np.full((len(ranked), 1), k))
    total = Ball(ranked, blur, probs.arithmetic).where(np.arange(vocab) < widest, 0)
    total = total.sum(-1, keepdims=True).stored()
    # The running sum and the total both err. Without a cut by k, a kernel may take 1 for the total.
    slack = 2 * total.rad + excess * (total.mid >= mass[:, -1:] - total.rad)
    fewest = _reaching(mass[:, :k], p * mass[:, k - 1 : k] - slack)
    most = np.minimum(with_ties(_reaching(mass, p * total.mid + slack)), widest)
    # A token that may have been flushed to zero does not show whether it was kept.
    fewest = np.minimum(fewest, (low > 0).sum(-1, keepdims=True))
    count = kept.sum(-1, keepdims=True)
    for row in np.flatnonzero((count < fewest) | (count > most))[:1]:
        wanted = " to ".join(map(str, sorted({fewest[row, 0], most[row, 0]})))
        return f"out[{row}] keeps {count[row, 0]} of {vocab} tokens, expected {wanted}"
    last_kept = np.where(kept, high, np.inf).min(-1, keepdims=True)
    for row, place in np.argwhere(~kept & (low > last_kept))[:1]:
        dropped = f"token {order[row, place]} (probability {ranked[row, place]:.6g})"
        return f"out[{row}] drops {dropped}, and keeps a less likely one"
    return None
