"""moe_route: each token's best experts, and their weights."""

from collections.abc import Sequence

import numpy as np

from opfuzz.core.dtypes import Array, cast
from opfuzz.core.errors import require
from opfuzz.references.ball import Ball, Parents
from opfuzz.references.expected import AnyOf
from opfuzz.references.ops.rounding import first_miss
from opfuzz.references.ops.softmax import softmax


def moe_route(logits: Ball, *, k: int, renormalize: bool) -> AnyOf:
    tokens, experts = logits.shape
    require(type(k) is int and 1 <= k <= experts, "k must lie between 1 and the number of experts")
    # A kernel may rank the rounded probabilities, among which close logits tie.
    probs = softmax(logits, axis=-1).ball.stored()
    # Where the softmax is NaN some kernels give zeros, but the experts must still be distinct.
    lost = np.asarray(~np.isfinite(probs.mid).all(-1, keepdims=True))
    probs = probs.where(~lost, 0).undecided_where(lost)
    low, high = probs.mid - probs.rad, probs.mid + probs.rad
    best = np.argsort(-probs.mid, -1, kind="stable")
    rows = np.arange(tokens)[:, None]

    def weights_of(ids: Array) -> Ball:
        picked = probs[rows, ids]
        return picked / picked.sum(-1, keepdims=True).stored() if renormalize else picked

    def objection(outputs: Sequence[Array]) -> str | None:
        weights, ids = outputs[0], outputs[1].astype(np.int64)
        for token, slot in np.argwhere((ids < 0) | (ids >= experts))[:1]:
            return f"out1[{token}, {slot}] = {ids[token, slot]} is none of {experts} experts"
        ranked = np.sort(ids, -1)
        for token, slot in np.argwhere(ranked[:, 1:] == ranked[:, :-1])[:1]:
            return f"out1[{token}] holds the expert {ranked[token, slot]} twice"
        least, most = (-np.sort(-ends, -1)[:, :k] for ends in (low, high))
        for token, slot in np.argwhere((high[rows, ids] < least) | (low[rows, ids] > most))[:1]:
            got, wanted = (
                f"{expert} (probability {probs.mid[token, expert]:.6g})"
                for expert in (ids[token, slot], best[token, slot])
            )
            return f"out1[{token}, {slot}] = {got}, expected {wanted}"
        return first_miss(weights, weights_of(ids))

    def at_ties(g: Ball) -> Ball:
        """The gradient follows the kernel's choice, which is not known here."""
        rivals = np.maximum.accumulate(high[rows, best][:, :0:-1], -1)[:, ::-1]
        tied = (low[rows, best][:, :-1] <= rivals)[:, :k].any(-1, keepdims=True)
        return logits.exact(np.zeros(logits.shape)).any_number_where(tied)

    weights = weights_of(best[:, :k])
    parents: Parents = [(weights, lambda g: g), (logits, at_ties)]
    return AnyOf(
        [cast(weights.mid, logits.arithmetic.dtype), best[:, :k].astype(np.int64)],
        objection,
        floats=[Ball(weights.mid, weights.rad, logits.arithmetic, parents)],
        other_dtypes=[logits.arithmetic.accumulator],
    )
