"""sigmoid, softplus, silu and gelu.

gelu is defined by 1 + erf or 1 + tanh, and softplus by log(1 + exp(x)). These lose the negative
tail, so the bounds there are absolute: a few roundings of 1. Those of the others are relative.
"""

import math

import numpy as np
import scipy  # it imports scipy.special on first use, which other ops need not wait for

from opfuzz.catalogue.broadcasting import (
    unary,
)
from opfuzz.core.dtypes import Array
from opfuzz.core.errors import require
from opfuzz.op import OptionalAttr
from opfuzz.references.ball import FUNCTION_ROUNDINGS, Ball
from opfuzz.references.expected import Bounded, within

# PyTorch's softplus returns x from here on.
_SOFTPLUS_THRESHOLD = 20
# Past these, tanh(x / 2) and erf(x / √2) are -1 in every format, so nothing is left to cancel.
_SIGMOID_TAIL, _NORMAL_TAIL = 40, 9
# exp of minus this is zero in every format.
_VANISHES = 800


def sigmoid(x: Ball) -> Bounded:
    y = x.apply(scipy.special.expit, _sigmoid_slope)
    return within(y.widened(y.mid * _exp_error(x) + _lost_to_overflow(x, y.mid)), 0.0, 1.0)


def _sigmoid_slope(x: Ball) -> Ball:
    y = sigmoid(x).ball
    return y * (1 - y)


def _exp_error(x: Ball) -> Array:
    """The relative error that exp(-x), and adding 1 to it, bring into the last step."""
    arithmetic = x.arithmetic
    # Kernels compute exp2(x * log2(e)), which rounds the argument.
    argument = 2 * arithmetic.roundoff * np.clip(-x.mid, 0, _VANISHES)
    return np.asarray(argument + 2 * arithmetic.step_roundoff + 2 * arithmetic.roundoff)


def _lost_to_overflow(x: Ball, gate: Array) -> Array:
    """1 / (1 + exp(-x)) is 0 once the power overflows."""
    return np.where(gate * x.arithmetic.step_limit < 1.01, gate, 0.0)


def softplus(x: Ball) -> Bounded:
    y = x.apply(lambda v: np.logaddexp(v, 0), _softplus_slope)
    past_threshold = np.where(x.mid > _SOFTPLUS_THRESHOLD, np.exp(-x.mid), 0.0)
    return within(y.widened(_cancellation(x) + past_threshold), 0.0)


def _softplus_slope(x: Ball) -> Ball:
    # From the rounded output y it is 1 - exp(-y), which cancels, or exp(x - y), which has the
    # absolute error of y for a relative one.
    y, slope = softplus(x).ball, _cancelling_gate(x)
    return slope.widened(slope.mid * np.expm1(y.rad + np.abs(x.mid) * x.arithmetic.step_roundoff))


def silu(x: Ball) -> Bounded:
    def slope(v: Ball) -> Ball:
        y = sigmoid(v).ball
        return y + v * y * (1 - y)

    arithmetic, size, gate = x.arithmetic, np.abs(x.mid), scipy.special.expit(x.mid)
    y = x.apply(lambda v: v * scipy.special.expit(v), slope, slope=1.1)
    # The gate is a step of its own, which may be rounded, flushed or approximated.
    error = size * (gate * (_exp_error(x) + arithmetic.step_roundoff) + _lost_to_overflow(x, gate))
    error += np.minimum(size, _VANISHES) * arithmetic.underflow
    if arithmetic.approximates:
        error += np.minimum(size, _SIGMOID_TAIL) * arithmetic.absolute_error
    return _gated(x, y.widened(error))


def gelu(x: Ball, *, approximate: str = "none") -> Bounded:
    require(approximate in ("none", "tanh"), "approximate must be none or tanh")
    y = _tanh_gelu(x) if approximate == "tanh" else _erf_gelu(x)
    y = y.widened(np.minimum(np.abs(x.mid), _NORMAL_TAIL) * _cancellation(x))
    # x * (1 + erf) may come before the halving.
    return _gated(x, y.undecided_where(np.isfinite(x.mid) & (x.mid > x.arithmetic.sum_limit / 2)))


def _erf_gelu(x: Ball) -> Ball:
    def slope(v: Ball) -> Ball:
        density = (v.square() * -0.5).exp() * (1 / math.sqrt(2 * math.pi))
        return (
            v.apply(scipy.special.ndtr, lambda _: density).widened(_cancellation(v)) + v * density
        )

    return x.apply(lambda v: v * scipy.special.ndtr(v), slope, slope=1.13)


def _tanh_gelu(x: Ball) -> Ball:
    """(1 + tanh(u)) / 2 is sigmoid(2u), for u = √(2/π) · (x + 0.044715 x³)."""
    linear = 2 * math.sqrt(2 / math.pi)
    cubic = linear * 0.044715

    def slope(v: Ball) -> Ball:
        gate = _cancelling_gate(v * (v.square() * cubic + linear))
        bend = (gate * (1 - gate)).where(np.abs(v.mid) < _NORMAL_TAIL, 0)
        return gate + v * bend * (v.square() * (3 * cubic) + linear)

    def value(v: Array) -> Array:
        return np.asarray(v * scipy.special.expit(v * (linear + cubic * v * v)))

    # The polynomial's roundings, constants included, move the gate along its slope.
    near = np.minimum(np.abs(x.mid), _SIGMOID_TAIL)
    logit = near * (linear + cubic * near * near)
    moved = near * logit * scipy.special.expit(-logit) * 8 * x.arithmetic.step_roundoff
    return x.apply(value, slope, slope=1.13).widened(moved)


def _gated(x: Ball, product: Ball) -> Bounded:
    """x times a gate, which keeps its sign. At -inf the formula gives NaN and the limit is 0."""
    low, high = np.where(x.mid > 0, 0.0, -np.inf), np.where(x.mid < 0, 0.0, np.inf)
    return within(product.undecided_where(x.mid == -np.inf), low, high)


def _cancelling_gate(x: Ball) -> Ball:
    return x.apply(scipy.special.expit, _sigmoid_slope).widened(_cancellation(x))


def _cancellation(x: Ball) -> float:
    """The absolute error of (1 + f) / 2, for a library function f that is near -1."""
    return FUNCTION_ROUNDINGS * x.arithmetic.roundoff + x.arithmetic.step_roundoff


BY_TANH = OptionalAttr("none", lambda recipe, rng: recipe.with_attrs(approximate="tanh"))

OPS = [*map(unary, (sigmoid, softplus, silu)), unary(gelu, optional={"approximate": BY_TANH})]
