"""conv2d and conv_transpose2d. Each is the other's gradient, so both are one sum over a table."""

import numpy as np

from opfuzz.core.dtypes import Array, Shape
from opfuzz.core.errors import require
from opfuzz.references import flaws
from opfuzz.references.ball import Ball, Parents
from opfuzz.references.ops.factors import as_factor
from opfuzz.references.ops.windows import (
    OUTSIDE,
    Pair,
    inverted,
    read,
    require_pairs,
    window_pixels,
)
from opfuzz.references.rules import require_floats, require_rank

# The transforms of F(4x4, 3x3) amplify rounding. Smaller tiles need less.
_WINOGRAD_ROUNDINGS = 32


def conv2d(
    x: Ball, weight: Ball, bias: Ball, *, stride: Pair, padding: Pair, dilation: Pair, groups: int
) -> Ball:
    _require_layer(x, weight, bias, stride, padding, dilation, groups)
    outputs, inputs, height, width = weight.shape
    require(x.shape[1] == inputs * groups, "x must have groups * weight.shape[1] channels")
    require(outputs % groups == 0, "groups must divide the output channels")
    require(bias.shape == (outputs,), "bias must have one element for each output channel")
    image, kernel = x.shape[2:], weight.shape[2:]
    size = tuple(
        (n + 2 * p - d * (k - 1) - 1) // s + 1
        for n, k, s, p, d in zip(image, kernel, stride, padding, dilation, strict=True)
    )
    require(min(size) > 0, "the kernel must fit into the padded image")
    table = window_pixels(image, size, kernel, stride, padding, dilation)
    filters = weight.reshape((groups, outputs // groups, inputs, height * width)).swapaxes(1, 3)
    return _layer(x, filters, bias, table, size, _suits_winograd(kernel, stride, dilation))


def conv_transpose2d(
    x: Ball,
    weight: Ball,
    bias: Ball,
    *,
    stride: Pair,
    padding: Pair,
    output_padding: Pair,
    dilation: Pair,
    groups: int,
) -> Ball:
    _require_layer(x, weight, bias, stride, padding, dilation, groups)
    require_pairs(0, output_padding=output_padding)
    require(
        all(
            extra < max(s, d) for extra, s, d in zip(output_padding, stride, dilation, strict=True)
        ),
        "output_padding must be less than stride or dilation",
    )
    inputs, outputs, height, width = weight.shape
    require(x.shape[1] == inputs, "x must have weight.shape[0] channels")
    require(inputs % groups == 0, "groups must divide the input channels")
    require(bias.shape == (outputs * groups,), "bias must have one element for each output channel")
    image, kernel = x.shape[2:], weight.shape[2:]
    size = tuple(
        (n - 1) * s - 2 * p + d * (k - 1) + extra + 1
        for n, k, s, p, d, extra in zip(
            image, kernel, stride, padding, dilation, output_padding, strict=True
        )
    )
    require(min(size) > 0, "padding must leave some of the output")
    table = inverted(
        window_pixels(size, image, kernel, stride, padding, dilation), size[0] * size[1]
    )
    by_group = weight.reshape((groups, inputs // groups, outputs, height * width))
    filters = by_group.swapaxes(1, 3).swapaxes(2, 3)
    return _layer(x, filters, bias, table, size, _suits_winograd(kernel, stride, dilation))


def _require_layer(
    x: Ball, weight: Ball, bias: Ball, stride: Pair, padding: Pair, dilation: Pair, groups: int
) -> None:
    require(type(groups) is int and groups > 0, "groups must be a positive int")
    require_floats(x, weight, bias)
    require_rank("x", x, 4)
    require_rank("weight", weight, 4)
    require(0 not in (*x.shape[1:], *weight.shape), "only the batch may be empty")
    require_pairs(1, stride=stride, dilation=dilation)
    require_pairs(0, padding=padding)


def _suits_winograd(kernel: Shape, stride: Pair, dilation: Pair) -> bool:
    return kernel == (3, 3) and stride == dilation == (1, 1)


def as_bias(bias: Ball, terms: int) -> Ball:
    """A kernel may start its sum from the bias, where each term rounds it and may overflow it."""
    arithmetic = bias.arithmetic
    flawed = flaws.sum_error(bias.mid, bias.magnitude, np.asarray(terms), arithmetic.dtype)
    start = bias.widened(terms * arithmetic.roundoff * bias.magnitude + flawed)
    return start.undecided_where(np.isfinite(bias.mid) & (bias.magnitude > bias.limit / 1024))


def _layer(x: Ball, filters: Ball, bias: Ball, table: Array, size: Shape, winograd: bool) -> Ball:
    """`filters` is (group, tap, input channel, output channel)."""
    groups, taps, inputs, outputs = filters.shape
    batch, _, height, width = x.shape
    pixels = x.reshape((batch, groups, inputs, height * width)).swapaxes(0, 1).swapaxes(2, 3)
    sums = _correlate(as_factor(pixels), as_factor(filters), table, winograd)
    sums = sums.swapaxes(2, 3).swapaxes(0, 1)
    start = as_bias(bias, taps * inputs)
    # A kernel may also store the sum, and add the bias in a second pass.
    return sums.reshape((batch, groups * outputs, *size)).stored() + start.reshape((-1, 1, 1))


def _correlate(pixels: Ball, filters: Ball, table: Array, winograd: bool) -> Ball:
    """From (group, item, pixel, input channel) to (group, item, window, output channel)."""
    groups, taps, inputs, outputs = filters.shape
    _, batch, count, _ = pixels.shape
    patches = pixels.detached().rearranged(lambda values: read(values, table, 2))
    sums = (
        patches.reshape((groups, batch * len(table), taps * inputs))
        .matmul(filters.reshape((groups, taps * inputs, outputs)), exact_if_whole=False)
        .reshape((groups, batch, len(table), outputs))
    )
    if not filters.is_ordinary:
        # A kernel may skip the taps outside the image, or multiply them by zero.
        unusual = ~np.isfinite(filters.mid).all(axis=2)
        sums = sums.undecided_where(((table == OUTSIDE) @ unusual)[:, None])
    if winograd:
        # Its tiles multiply each weight by pixels that the weight never meets, and cancel that.
        peaks = _finite_size(pixels).max(axis=2) * _WINOGRAD_ROUNDINGS * pixels.arithmetic.roundoff
        sums = sums.widened((peaks @ _finite_size(filters).sum(axis=1))[:, :, None])

    def pullback(g: Ball) -> Ball:
        # One sum over taps and channels, since a kernel may add them in any order.
        return _correlate(g, filters.detached().swapaxes(2, 3), inverted(table, count), winograd)

    parents: Parents = [(sums, lambda g: g), (pixels, pullback)]
    return Ball(sums.mid, sums.rad, sums.arithmetic, parents)


def _finite_size(ball: Ball) -> Array:
    return np.where(np.isfinite(ball.magnitude), ball.magnitude, 0.0)
