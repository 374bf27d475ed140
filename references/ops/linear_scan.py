"""The recurrence h = exp(log_decay) * h + drive, along axis 0, in any order of evaluation."""

import numpy as np

from opfuzz.core.dtypes import Array
from opfuzz.references.ball import FUNCTION_ROUNDINGS, Ball, Parents, concatenate

_LONGEST_CHUNK = 256
_LEVELS = 8


def chunk_sums(sizes: Array) -> Array:
    """Along axis 0, the most that a running sum can be which starts anew in each chunk."""
    sums = sizes.cumsum(0)
    sums[_LONGEST_CHUNK:] = np.maximum(sums[_LONGEST_CHUNK:] - sums[:-_LONGEST_CHUNK], 0)
    return np.asarray(sums)


def linear_scan(log_decay: Ball, drive: Ball, start: Ball) -> Ball:
    """The state after each step. An error decays as the state does, so it cannot blow up."""
    roundoff = drive.arithmetic.roundoff
    decay = log_decay.detached().exp()
    # A chunked kernel takes its decays from differences of a running sum of the logarithms.
    doubt = roundoff * chunk_sums(np.nan_to_num(log_decay.absolute))
    states, sizes = _states(decay, doubt, drive.detached(), start.detached())
    loose = decay.widened(decay.magnitude * np.expm1(FUNCTION_ROUNDINGS * doubt))
    found: dict[Ball, tuple[Ball, Array]] = {}

    def adjoint(g: Ball) -> tuple[Ball, Array]:
        """The same recurrence, from the end."""
        if g not in found:
            later = np.roll(np.arange(len(doubt))[::-1], 1)
            zero = g.exact(np.zeros(start.shape))
            values, totals = _states(decay[later], doubt[later], g[::-1], zero)
            found[g] = values[::-1], totals[::-1]
        return found[g]

    def to_log_decay(g: Ball) -> Ball:
        values, totals = adjoint(g)
        before = concatenate([start.detached()[None], states[:-1]], 0)
        # Through that running sum, each pair of steps adds its term at one end and takes it off
        # at the other.
        pairs = chunk_sums((g.absolute * sizes + totals * drive.absolute)[::-1])[::-1]
        cancelled = 2 * FUNCTION_ROUNDINGS * roundoff * (pairs + totals * sizes)
        return (values * loose * before).widened(cancelled)

    parents: Parents = [
        (drive, lambda g: adjoint(g)[0]),
        (log_decay, to_log_decay),
        (start, lambda g: adjoint(g)[0][0] * loose[0]),
    ]
    return Ball(states.mid, states.rad, drive.arithmetic, parents)


def _states(decay: Ball, doubt: Array, drive: Ball, start: Ball) -> tuple[Ball, Array]:
    """Also the total size of each state's terms."""
    arithmetic = drive.arithmetic
    mid = _run(decay.mid, drive.mid, start.mid)
    sizes = _run(decay.mid, drive.absolute, start.absolute)
    before = np.concatenate([start.absolute[None], np.abs(mid[:-1])])
    carried = decay.magnitude * np.concatenate([start.absolute[None], sizes[:-1]])
    # An error in one step's decay scales the state as a whole.
    drift = decay.rad + decay.magnitude * np.expm1(doubt)
    # A parallel scan rounds products of decays, which scale differences of two states.
    regrouped = np.minimum(carried, _LEVELS * decay.magnitude * before) * 2 * arithmetic.roundoff
    # A running sum that is a tree errs anew at each step, and so at both ends of each term.
    ends = np.expm1(FUNCTION_ROUNDINGS * doubt) + 2 * FUNCTION_ROUNDINGS * arithmetic.roundoff
    local = drift * before + regrouped + drive.rad + drive.absolute * ends + arithmetic.underflow
    rad = _run(decay.mid + drift, local, start.rad) + carried * ends
    lost = ~(sizes + rad <= arithmetic.sum_limit) | drive.unknown | decay.unknown | start.unknown
    return Ball(mid, np.where(lost.any(0), np.inf, rad), arithmetic), sizes


def _run(factors: Array, terms: Array, state: Array) -> Array:
    states = terms.copy()
    for factor, current in zip(factors, states, strict=True):
        current += factor * state
        state = current
    return states
