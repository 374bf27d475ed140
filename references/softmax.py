"""softmax."""

from opfuzz.references.ball import Ball
from opfuzz.references.rules import require_axis, require_floats


def shifted(x: Ball, axis: int) -> Ball:
    """x less its maximum. Any shift cancels in the end, so this one carries no error."""
    top = x.max(axis, keepdims=True)
    shift = x.exact(top.mid).undecided_where(top.unknown)
    # Kernels may scale x by log2(e) before they shift it, or shift by the rounded logsumexp.
    return x.nudged(4) - shift


def softmax(x: Ball, *, axis: int) -> Ball:
    require_floats(x)
    require_axis(x, axis)
    powers = shifted(x, axis).exp()
    return powers / powers.sum(axis, keepdims=True)
