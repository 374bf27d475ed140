"""What compilers look for and fuse, written out in the ways that models write it."""

import math

import numpy as np

from opfuzz.core.dtypes import cast
from opfuzz.references.graph.nodes import Operand
from opfuzz.strategies.graph import steps
from opfuzz.strategies.graph.draft import Draft
from opfuzz.strategies.graph.steps import EPS, either_way, last_two


def start(d: Draft, *ranks: int) -> str:
    """An input, or now and then something computed from one."""
    x = d.input(d.shape(*ranks))
    return steps.arithmetic(d, x) if d.chance(0.15) else x


def _square(d: Draft, x: str) -> str:
    return d.add("pow", x, 2) if d.chance(0.65) else d.add("multiply", x, x)


def _scaled(d: Draft, x: str, factor: float) -> str:
    if d.chance(0.5):
        return d.add("divide", x, 1 / factor)
    return either_way(d, "multiply", x, factor, 0.2)


def _wide(d: Draft, x: str) -> str:
    """Models compute statistics in float32."""
    return d.add("cast", x, dtype="float32") if d.dtype != "float32" and d.chance(0.3) else x


def _narrow(d: Draft, x: str) -> str:
    return x if d[x].dtype == d.dtype else d.add("cast", x, dtype=d.dtype)


def attention(d: Draft) -> str:
    *batch, queries, dim = d.shape(4, 4, 4, 4, 3)
    keys, swaps_heads = d.pick((queries, d.side())), len(batch) == 2 and d.chance(0.25)

    def operand(length: int) -> str:
        if swaps_heads:
            by_token = d.input((batch[0], length, batch[1], dim))
            return d.add("transpose", by_token, perm=(0, 2, 1, 3))
        return d.input((*batch, length, dim))

    q, k, v = operand(queries), operand(keys), operand(keys)
    factor, place = d.pick((0.5, 1 / math.sqrt(dim), 0.25, 2.0)), d.pick("sssssqn")
    q = _scaled(d, q, factor) if place == "q" else q
    scores = d.add("matmul", q, d.add("transpose", k, perm=last_two(len(batch) + 2)))
    scores = _scaled(d, scores, factor) if place == "s" else scores
    shape = d[scores].shape
    style = d.pick(("none", "none", "none", "bias", "where", "hidden"))
    if style == "bias":
        scores = either_way(d, "add", scores, d.weight(d.pick((shape, shape[-2:], d.near(shape)))))
    elif style == "where":
        mask = steps.mask_of(d, d.pick((shape, shape[-2:])))
        scores = d.add("where", mask, scores, d.pick((-math.inf, -1e4, -30.0)))
    elif style == "hidden":
        hidden = cast(np.where(np.tri(shape[-2], shape[-1]), 0, -np.inf), d.dtype)
        d.fixed.add(name := d.tensor(hidden, constant=d.chance(0.4)))
        scores = d.add("add", scores, name)
    weights = _narrow(d, d.add("softmax", _wide(d, scores), axis=d.pick((-1, -1, len(shape) - 1))))
    return d.add("matmul", weights, v)


def norm(d: Draft) -> str:
    x = d.input(d.shape(2, 2, 3, 3, 3, 4))
    if d.chance(0.3):
        x = d.add("add", x, d.input(d.pick((d[x].shape, d.near(d[x].shape)))))
        x = d.add("add", x, steps.vector(d, x)) if d.chance(0.3) else x
        if d.chance(0.6):
            return steps.norm(d, x)
    x, centres = _wide(d, x), d.chance(0.5)
    along = {"axis": d.pick((-1, -1, d[x].ndim - 1)), "keepdims": True}
    if centres:
        x = d.add("subtract", x, d.add("mean", x, **along))
    variance = d.add("add", d.add("mean", _square(d, x), **along), d.pick(EPS))
    style = d.pick(("divide", "divide", "divide", "rsqrt", "reciprocal"))
    if style == "divide":
        x = d.add("divide", x, d.add("sqrt", variance))
    elif style == "rsqrt":
        x = either_way(d, "multiply", x, d.add("rsqrt", variance))
    else:
        x = either_way(d, "multiply", x, d.add("divide", 1, d.add("sqrt", variance)))
    x = _narrow(d, x)
    x = either_way(d, "multiply", x, steps.vector(d, x))
    return d.add("add", x, steps.vector(d, x)) if centres and d.chance(0.85) else x


def _factor(d: Draft, x: str) -> Operand:
    if d.chance(0.5):
        return d.pick((0.5, 2, 0.1, 3.0, -1)) if d[x].is_float else 2
    return d.input(d.near(d[x].shape), d[x].dtype, positive=d.chance(0.5), constant=True)


def _epilogue(d: Draft, x: str, channels: int = -1) -> str:
    """What gets folded into a product or a convolution."""
    for _ in range(d.pick((1, 1, 2, 2, 3))):
        shape = d[x].shape
        sides = shape[channels:][:1] + (1,) * (len(shape) - 2) * (channels == 1)
        style = d.pick(
            ("bias", "bias", "bias", "scale", "activation", "activation", "norm", "move")
        )
        if style == "bias":
            bias = d.weight(d.pick((sides, sides, d.near(shape), d.larger(shape))), d[x].dtype)
            x = either_way(d, d.pick(("add", "add", "add", "subtract")), x, bias, 0.2)
        elif style == "scale":
            factor = d.weight(sides, d[x].dtype, positive=True) if d.chance(0.4) else _factor(d, x)
            x = either_way(d, d.pick(("multiply", "multiply", "divide")), x, factor, 0.2)
        elif style == "move":
            x = d.pick((steps.reshape, steps.transpose, steps.cut, steps.reduction))(d, x)
        else:
            x = steps.batch_norm(d, x) if style == "norm" else steps.activation(d, x)
    return x


def linear(d: Draft) -> str:
    x = d.input(d.shape(2, 2, 2, 3, 3, 4))
    before = d.pick((None, None, None, None, steps.transpose, steps.reshape, steps.cast))
    x = before(d, x) if before else x
    if d.chance(0.25):
        x = either_way(d, d.pick(("multiply", "divide", "add")), x, _factor(d, x), 0.2)
    product, style = (
        steps.matmul(d, x),
        d.pick(("one", "one", "one", "one", "sum", "both", "chain")),
    )
    if style == "chain":
        product = steps.matmul(d, product)
    elif style != "one":
        rows = x if d.chance(0.5) else d.input(d[x].shape, d[x].dtype)
        weight = d.weight((d[x].shape[-1], d[product].shape[-1]), d[x].dtype)
        other = d.add("matmul", rows, weight)
        product = d.add("add", product, other) if style == "sum" else product
        product = d.add("concat", product, other, axis=-1) if d.chance(0.2) else product
    return _epilogue(d, product)


def folded(d: Draft) -> str:
    """A constant that would fold into the node before it, but it adds axes or differs by row."""
    shape, widens = d.shape(2, 2, 2, 3, 4), d.chance(0.55)
    # With equal sides, the constant fits the weights too.
    x = d.input(shape if widens or d.chance(0.3) else (d.pick((2, 3, 4)),) * len(shape))
    if d.chance(0.5):
        columns = d.pick((1, 1, d.side())) if widens else d[x].shape[-1]
        x = d.add("matmul", x, d.input((d[x].shape[-1], columns), constant=d.chance(0.8)))
    else:
        folds = (steps.reduction, steps.arithmetic, steps.activation, steps.transpose, steps.norm)
        x = steps.convolution(d, x) if d[x].ndim == 4 else d.pick(folds)(d, x)
    op = d.pick(("add", "add", "add", "subtract", *["multiply"] * 3, "maximum"))
    shape = d[x].shape
    shape = d.larger(shape) if widens else d.pick((shape, shape[-2:], (*shape[-2:-1], 1)))
    return either_way(d, op, x, d.input(shape, d[x].dtype, constant=True), 0.2)


def convolution(d: Draft) -> str:
    # Blocked kernels want whole vectors of channels.
    channels = d.pick((d.side(), d.side(), d.side(), 8, 16))
    x = d.input(
        (
            d.pick((1, 1, 2)),
            channels,
            *steps.pair(d, 3, 4, 5, 6, min(channels + 1, 4), channels if channels < 8 else 3),
        )
    )
    if d.chance(0.3):
        widths = tuple(d.pick((1, 1, 0, 2)) for _ in range(d.pick((4, 4, 4, 2, 6))))
        x = d.add("pad", x, pad=widths, mode="constant", value=d.pick((0, 0, 0, 1.0, -math.inf)))
    elif d.chance(0.15):
        x = either_way(d, d.pick(("multiply", "add")), x, _factor(d, x))
    if d.chance(0.25):
        x = steps.pool(d, x)
        return _epilogue(d, x, 1) if d.chance(0.5) else x
    x = _epilogue(d, steps.convolution(d, x), 1)
    return d.pick((steps.convolution, steps.pool))(d, x) if d.chance(0.2) else x


def _product(d: Draft, *factors: Operand) -> str:
    """In any order. The first two are tensors."""
    first, *others = d.rng.sample(factors, len(factors))
    for other in sorted(others, key=lambda each: isinstance(each, str) == isinstance(first, str)):
        first = either_way(d, "multiply", first, other, 0.3)
    return str(first)


def _gelu(d: Draft, x: str) -> str:
    if d.chance(0.5):
        gate = d.add("erf", _scaled(d, x, math.sqrt(0.5)))
    else:
        cubic = d.add("multiply", d.add("pow", x, 3), 0.044715)
        gate = d.add("tanh", d.add("multiply", d.add("add", x, cubic), math.sqrt(2 / math.pi)))
    return _product(d, x, d.add("add", gate, 1.0), 0.5)


def _softmax(d: Draft, x: str) -> str:
    along = {"axis": d.axis(x), "keepdims": True}
    top = d.add("max", x, **along)
    lowered = d.add("subtract", x, top) if d.chance(0.8) else x
    powers = d.add("exp", lowered)
    total, style = d.add("sum", powers, **along), d.pick(("softmax", "softmax", "log", "sum"))
    if style == "softmax":
        return d.add("divide", powers, total)
    logarithm = d.add("log", total)
    return d.add("subtract", lowered, logarithm) if style == "log" else d.add("add", logarithm, top)


def activation(d: Draft) -> str:
    x = start(d)
    x = d.add("add", x, steps.vector(d, x)) if d.chance(0.25) else x
    style = d.pick(
        (*("gelu", "softmax") * 3, "silu", "silu", "leaky", "hard", "sigmoid", "log", "glu")
    )
    if style in ("gelu", "softmax"):
        x = _scaled(d, x, d.pick((0.5, 3.0, -1.0))) if d.chance(0.2) else x
        return _gelu(d, x) if style == "gelu" else _softmax(d, x)
    if style in ("silu", "glu"):
        inner = d.add("multiply", x, 1.702) if d.chance(0.4) else x
        x = either_way(d, "multiply", x, d.add("sigmoid", inner))
        return either_way(d, "multiply", x, d.partner(x)) if style == "glu" else x
    if style == "leaky":
        slope = either_way(d, "multiply", x, d.pick((0.1, 0.2, 2.0, -0.5, _factor(d, x))))
        if d.chance(0.5):
            return either_way(d, "maximum", x, slope)
        return d.add("where", d.add("less", x, 0), slope, x)
    if style == "hard":
        gate = d.add("clamp", d.add("add", x, 3.0), low=0, high=6)
        return _product(d, x, gate, 1 / 6) if d.chance(0.7) else d.add("divide", gate, 6.0)
    if style == "sigmoid":
        return d.add("divide", 1, d.add("add", d.add("exp", d.add("negative", x)), 1))
    if d.chance(0.5):
        return d.add("log", d.add("softmax", x, axis=d.axis(x)))
    return d.add("log", d.add("add", d.add("exp", x), 1))


def selection(d: Draft) -> str:
    """A comparison and a choice that together are a maximum, an absolute value or a clamp."""
    x = start(d)
    other = d.add("negative", x) if d.chance(0.25) else d.partner(x)
    mask = either_way(d, d.pick(("less", "less", "less", "equal")), x, other, 0.5)
    if d.chance(0.3):
        mask = d.add("logical_not", mask)
    elif d.chance(0.3):
        second = either_way(d, d.pick(("less", "equal")), x, d.pick((other, d.partner(x))), 0.5)
        mask = d.add(d.pick(("logical_and", "logical_xor", "logical_or")), mask, second)
    if d.chance(0.2):
        return either_way(d, "multiply", x, d.add("cast", mask, dtype=d[x].dtype))
    other = d.partner(x) if d.chance(0.25) else other
    return d.add("where", mask, *d.pick(((x, other), (other, x))))


def pieces(d: Draft) -> str:
    """Parts that are joined again, or a part of what was joined."""
    count, shape = d.pick((2, 2, 3)), d.shape()
    axis = d.rng.randrange(-len(shape), len(shape))
    side = shape[axis]
    if d.chance(0.35):
        x = d.add("concat", *(d.input(shape) for _ in range(count)), axis=axis)
        x = steps.grown(d, x) if d.chance(0.3) else x
        first = d.pick((0, side, side - 1))
        return d.add("slice", x, axis=axis, start=first, stop=first + side, step=d.pick((1, 1, 2)))
    x, splits = d.input(steps.with_side(shape, axis, side * count)), d.chance(0.5)
    parts = [
        d.add("split", x, axis=axis, sections=count, part=n)
        if splits
        else d.add("slice", x, axis=axis, start=n * side, stop=(n + 1) * side, step=1)
        for n in range(count)
    ]
    if d.chance(0.4):
        op = d.pick(("relu", "negative", "tanh", "abs"))
        parts = [d.add(op, part) if d.chance(0.8) else part for part in parts]
    if d.chance(0.4):
        parts = d.rng.choices(parts, k=count) if d.chance(0.3) else parts[::-1]
    if d.chance(0.2):
        return d.add(d.pick(("multiply", "add", "subtract")), *parts[:2])
    return d.add("concat", *parts, axis=axis)
