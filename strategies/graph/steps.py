"""Ways to go on from a value of a draft. Each gives the name of its result."""

import math
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from opfuzz.core.dtypes import Shape, is_float, numpy_dtype
from opfuzz.core.errors import require
from opfuzz.references.graph.nodes import Operand
from opfuzz.strategies.graph.draft import Draft

Step: TypeAlias = Callable[[Draft, str], str]

EPS = (1e-5, 1e-5, 1e-6, 1e-3, 0.1, 0.5)


def positive(d: Draft, x: str) -> str:
    """A value like x, for a root, a logarithm or a divisor."""
    if x in d.positive:
        return x
    if x in d.tensors:
        return d.input(d[x].shape, d[x].dtype, positive=True)
    if d[x].is_float and d.chance(0.5):
        return d.add(d.pick(("exp", "sigmoid", "softplus")), x)
    size = d.add("abs", x) if d.chance(0.6) else d.add("multiply", x, x)
    return d.add("add", size, d.pick((0.5, 1.0)) if d[x].is_float else 1)


def either_way(d: Draft, op: str, a: Operand, b: Operand, swapped: float = 0.3) -> str:
    return d.add(op, b, a) if d.chance(swapped) else d.add(op, a, b)


def arithmetic(d: Draft, x: str) -> str:
    op = d.pick(("add", "add", "subtract", "multiply", "multiply"))
    return either_way(d, op, x, d.partner(x))


def quotient(d: Draft, x: str) -> str:
    op = d.pick(("floor_divide", "remainder", *["divide"] * 8 * d[x].is_float))
    if op == "divide" and d.chance(0.3):
        return d.add(op, d.partner(x), positive(d, x) if d.chance(0.6) else x)
    if d.chance(0.2):
        return d.add(op, x, d.pick((-2, -3, 3, 4, 7)))
    return d.add(op, x, d.partner(x, positive=not d[x].is_float or d.chance(0.7)))


def power(d: Draft, x: str) -> str:
    if not d[x].is_float or d.chance(0.5):
        return d.add("pow", x, d.pick((2, 2, 3, 1, 0)))
    exponent = d.pick((0.5, -0.5, -1, 1.5, 2.0, -2, 4, None))
    whole = exponent is not None and exponent % 1 == 0
    base = x if whole and d.chance(0.5) else positive(d, x)
    return d.add("pow", base, d.partner(x) if exponent is None else exponent)


def function(d: Draft, x: str) -> str:
    op = d.pick(
        ("exp", "tanh", "sigmoid", "sin", "erf", "softplus", "silu", "log", "sqrt", "rsqrt")
    )
    return d.add(op, positive(d, x) if op in ("log", "sqrt", "rsqrt") else x)


def angle(d: Draft, x: str) -> str:
    return either_way(d, "atan2", x, d.partner(x, numbers=False), 0.5)


def sign(d: Draft, x: str) -> str:
    return d.add(d.pick(("negative", "negative", "abs")), x)


def clamp(d: Draft, x: str, op: str = "clamp") -> str:
    ends: list[Any] = d.pick(([0, 6], [-1, 1], sorted(d.number(d[x].dtype) for _ in range(2))))
    ends = d.pick((ends, [-1, 2], [1, 3])) if d.chance(0.3) else ends
    if d.chance(0.3):
        ends[d.pick((0, 1))] = None
    return d.add(op, x, low=ends[0], high=ends[1])


def activation(d: Draft, x: str) -> str:
    op = d.pick(("relu", "relu", "relu", "clamp", "clamp", "gelu", "sigmoid", "tanh", "silu"))
    if op == "gelu":
        return d.add(op, x, approximate=d.pick(("none", "tanh")))
    return clamp(d, x) if op == "clamp" else d.add(op, x)


def extreme(d: Draft, x: str) -> str:
    return either_way(d, d.pick(("maximum", "minimum")), x, d.partner(x, numbers=False))


def comparison(d: Draft, x: str) -> str:
    return either_way(d, d.pick(("less", "less", "less", "equal")), x, d.partner(x), 0.5)


def logic(d: Draft, x: str) -> str:
    mask = x if d[x].dtype == "bool" else comparison(d, x)
    op = d.pick(("logical_and", "logical_xor", "logical_or", "logical_not"))
    if op == "logical_not":
        return d.add(op, mask)
    other = comparison(d, x) if mask != x and d.chance(0.6) else d.partner(mask)
    return either_way(d, op, mask, other)


def select(d: Draft, x: str) -> str:
    if d[x].dtype == "bool":
        mask, x = x, d.input(d[x].shape)
    elif d.chance(0.6):
        mask = logic(d, x) if d.chance(0.3) else comparison(d, x)
    else:
        mask = d.weight(d.near(d[x].shape), "bool")
    other = d.partner(x)
    return d.add("where", mask, *d.pick(((x, other), (other, x))))


def cast(d: Draft, x: str) -> str:
    dtypes = [
        dtype for dtype in d.abilities.dtypes if not d.abilities.oracle.tracks or is_float(dtype)
    ]
    dtype = d.pick((d.dtype, d.pick(d.abilities.floats), d.pick(dtypes), d.pick(dtypes)))
    if dtype == "uint8" and d[x].is_float:
        x = d.add("abs", x)
    return d.add("cast", x, dtype=dtype)


def promoted(d: Draft, x: str) -> str:
    """An operand of another dtype, which the framework promotes."""
    narrow = d.input(d.near(d[x].shape), d.pick(d.abilities.dtypes), constant=d.chance(0.3))
    other = d.add("cast", narrow, dtype=d[x].dtype, implicit=True)
    return either_way(d, d.pick(("add", "multiply", "subtract", "less", "maximum")), x, other)


def bitcast(d: Draft, x: str) -> str:
    size = numpy_dtype(d[x].dtype).itemsize
    same = [t for t in d.abilities.dtypes if numpy_dtype(t).itemsize == size and t != "bool"]
    require(same and not d.abilities.oracle.tracks, "it has no gradient")
    return d.add("bitcast", x, dtype=d.pick([t for t in same if t != d[x].dtype] or same))


def reshape(d: Draft, x: str) -> str:
    shape = list(d[x].shape)
    style, at = d.pick(("merge", "split", "one", "squeeze", "shuffle", "flat")), 0
    if shape:
        at = d.rng.randrange(len(shape))
    if style == "merge" and at + 1 < len(shape):
        shape[at : at + 2] = [d.pick((-1, shape[at] * shape[at + 1]))]
    elif style == "split" and shape and shape[at] % 2 == 0:
        shape[at : at + 1] = d.pick(([2, shape[at] // 2], [shape[at] // 2, 2]))
    elif style == "squeeze" and 1 in shape:
        shape.remove(1)
    elif style == "shuffle":
        d.rng.shuffle(shape)
    elif style == "flat":
        shape = [-1]
    else:
        shape.insert(d.rng.randint(0, len(shape)), 1)
    return d.add("reshape", x, shape=tuple(shape))


def last_two(rank: int) -> Shape:
    return (*range(rank - 2), rank - 1, rank - 2)


def transpose(d: Draft, x: str) -> str:
    require((rank := d[x].ndim) > 1, "it has one axis")
    perm = last_two(rank) if d.chance(0.3) else tuple(d.rng.sample(range(rank), rank))
    return d.add("transpose", x, perm=perm)


def span(d: Draft, x: str) -> dict[str, int]:
    axis = d.axis(x)
    side = d[x].shape[axis]
    start = d.pick((0, 0, 1, 1, d.rng.randrange(side), -d.rng.randint(1, side)))
    stop = d.pick((side, side, side + 3, -1, d.rng.randint(1, side)))
    return {"axis": axis, "start": start, "stop": stop, "step": d.pick((1, 1, 1, 2, 2, 3))}


def cut(d: Draft, x: str) -> str:
    return d.add("slice", x, **span(d, x))


def window(d: Draft, x: str, axis: int | None = None) -> str:
    axis = d.axis(x) if axis is None else axis
    side = d[x].shape[axis]
    size = d.pick((d.rng.randint(1, side), (side + 1) // 2))
    start = d.indices((), side + 3, constants=0.2)  # a constant one makes it a plain slice
    return d.add("dynamic_slice", x, start, axis=axis, size=size)


def flip(d: Draft, x: str) -> str:
    return d.add("flip", x, axis=d.axis(x))


def broadcast(d: Draft, x: str) -> str:
    shape = [d.side() if side == 1 else side for side in d[x].shape]
    leading = [d.pick((1, d.side()))] if tuple(shape) == d[x].shape or d.chance(0.3) else []
    return d.add("broadcast", x, shape=(*leading * d.chance(0.9), *shape))


def clone(d: Draft, x: str) -> str:
    return d.add("clone", x)


def with_side(shape: Shape, axis: int, side: int) -> Shape:
    return tuple(side if at == axis % len(shape) else n for at, n in enumerate(shape))


def concat(d: Draft, x: str) -> str:
    axis, value = d.axis(x), d[x]
    alike = [name for name in d.fitting(x) if d[name].shape == value.shape]
    parts = [x]
    for _ in range(d.pick((1, 1, 1, 2, 0))):
        fresh = with_side(value.shape, axis, d.side())
        parts.append(d.pick(alike) if d.chance(0.6) else d.weight(fresh, value.dtype))
    d.rng.shuffle(parts)
    return d.add("concat", *parts, axis=axis)


def pad(d: Draft, x: str) -> str:
    require(rank := d[x].ndim, "it has no axis")
    widths = tuple(d.pick((0, 1, 1, 2, 1, -1)) for _ in range(2 * d.rng.randint(1, min(rank, 2))))
    mode = d.pick((*["constant"] * 6, "reflect", "replicate", "circular"))
    is_plain = mode != "constant" or d[x].dtype == "bool" or d.chance(0.5)
    return d.add("pad", x, pad=widths, mode=mode, value=0 if is_plain else d.number(d[x].dtype))


def gather(d: Draft, x: str) -> str:
    axis, shape = d.axis(x), d[x].shape
    if d[x].dtype != "bool" and d.chance(0.2):
        best = d.add("argmax", x, axis=axis)
        index = d.add("reshape", best, shape=with_side(shape, axis, 1))
    else:
        index = d.indices(with_side(shape, axis, d.pick((shape[axis], d.side(), 1))), shape[axis])
    return d.add("gather", x, index, axis=axis)


def source(d: Draft, x: str, shape: Shape, *, numbers: bool = False) -> Operand:
    """What to write into x."""
    dtype = d[x].dtype
    values = d.evaluation.values
    alike = [n for n, v in values.items() if getattr(v, "shape", None) == shape and n != x]
    alike = [name for name in alike if d[name].dtype == dtype]
    if alike and d.chance(0.4):
        return d.pick(alike)
    if dtype != "bool" and d.chance(0.4):
        number = d.number(dtype)
        return number if numbers and d.chance(0.4) else d.uniform(number, shape, dtype)
    return d.input(shape, dtype)


def put(d: Draft, x: str, op: str = "index_put") -> str:
    require(shape := d[x].shape, "it has no axis")
    accumulate, count = d[x].dtype != "bool" and d.chance(0.3), d.rng.randint(1, shape[0])
    index = d.indices((count,), shape[0], distinct=not accumulate)
    rows = source(d, x, d.pick(((count, *shape[1:]),) * 3 + (shape[1:],)), numbers=True)
    return d.add(op, x, index, rows, accumulate=accumulate)


def scatter(d: Draft, x: str) -> str:
    op, shape = d.pick(("slice_scatter", "slice_scatter", "copy", "scatter_add")), d[x].shape
    if op == "copy":
        return d.add(op, x, source(d, x, d.pick((shape, shape, shape[-1:])), numbers=True))
    where = span(d, x)
    axis = where["axis"]
    if op == "scatter_add":
        shape = with_side(shape, axis, d.side())
        return d.add(op, x, d.indices(shape, d[x].shape[axis]), source(d, x, shape), axis=axis)
    side = len(range(shape[axis])[where["start"] : where["stop"] : where["step"]])
    return d.add(op, x, source(d, x, with_side(shape, axis, side)), **where)


def reduction(d: Draft, x: str) -> str:
    op = d.pick(("sum", "sum", "max", *("mean", "mean", "var", "logsumexp") * d[x].is_float))
    axis: int | Shape = d.axis(x)
    if op in ("sum", "mean", "max") and (rank := d[x].ndim) > 1 and d.chance(0.25):
        axis = tuple(sorted(d.rng.sample(range(rank), d.rng.randint(2, rank))))
    extra = {"correction": d.pick((0, 1))} if op == "var" else {}
    return d.add(op, x, axis=axis, keepdims=d.chance(0.5), **extra)


def scan(d: Draft, x: str) -> str:
    op = d.pick(("cumsum", *("softmax", "softmax", "log_softmax") * d[x].is_float))
    return d.add(op, x, axis=d.axis(x))


def order(d: Draft, x: str) -> str:
    op, axis = d.pick(("argmax", "argmax", "sort", "topk")), d.axis(x)
    attrs: dict[str, Any] = {"descending": d.chance(0.5)}
    if op == "argmax":
        return d.add(op, x, axis=axis)
    if op == "topk":
        attrs = {"k": d.rng.randint(1, d[x].shape[axis]), "largest": d.chance(0.8)}
    if d.chance(0.4):
        d.add(op, x, axis=axis, part=1, **attrs)
    return d.add(op, x, axis=axis, part=0, **attrs)


def matmul(d: Draft, x: str) -> str:
    shape, dtype = d[x].shape, d[x].dtype
    require(len(shape) > 1, "it has one axis")
    if d.chance(0.15):
        return d.add("matmul", x, d.add("transpose", x, perm=last_two(len(shape))))
    batch, side = d.pick(((), (), shape[:-2])), d.pick((d.side(), d.side(), 1, shape[-1]))
    if d.chance(0.2):
        return d.add("matmul", d.weight((*batch, side, shape[-2]), dtype), x)
    if d.chance(0.3):
        other = d.weight((*batch, side, shape[-1]), dtype)
        return d.add("matmul", x, d.add("transpose", other, perm=last_two(len(batch) + 2)))
    return d.add("matmul", x, d.weight((*batch, shape[-1], side), dtype))


def vector(d: Draft, x: str, axis: int = -1, *, positive: bool = False) -> str:
    require(d[x].ndim > max(axis, 0), "it has too few axes")
    return d.weight((d[x].shape[axis],), d[x].dtype, positive=positive)


def batch_norm(d: Draft, x: str) -> str:
    require(d[x].ndim > 1, "it has no channels")
    is_constant, channels, dtype = d.chance(0.7), d[x].shape[1:2], d[x].dtype
    vectors = [d.input(channels, dtype, positive=n == 1, constant=is_constant) for n in range(4)]
    return d.add("batch_norm", x, *vectors, training=d.chance(0.15), eps=d.pick(EPS))


def norm(d: Draft, x: str) -> str:
    op, eps = d.pick(("layer_norm", "layer_norm", "rms_norm", "group_norm", "batch")), d.pick(EPS)
    if op == "batch":
        return batch_norm(d, x)
    if op == "group_norm":
        weight, bias = vector(d, x, 1), vector(d, x, 1)
        groups = math.gcd(d[x].shape[1], d.pick((1, 2, 4)))
        return d.add(op, x, weight, bias, num_groups=groups, eps=eps)
    return d.add(op, x, *(vector(d, x) for _ in range(1 + (op == "layer_norm"))), eps=eps)


def pair(d: Draft, *options: int) -> Shape:
    return (d.pick(options), d.pick(options)) if d.chance(0.3) else (d.pick(options),) * 2


def convolution(d: Draft, x: str) -> str:
    require(d[x].ndim == 4, "it is no image")
    channels, dtype, kernel = d[x].shape[1], d[x].dtype, pair(d, 1, 3, 3, 2)
    groups = d.pick((1, 1, 1, 1, channels, math.gcd(channels, 2)))
    outputs = groups * d.pick((1, channels // groups, d.side() if groups < 8 else 1))
    attrs = {"stride": pair(d, 1, 1, 1, 2), "dilation": pair(d, 1, 1, 1, 1, 2), "groups": groups}
    attrs["padding"] = d.pick(((0, 0), tuple(side // 2 for side in kernel)))
    is_constant, op, shape = d.chance(0.75), "conv2d", (outputs, channels // groups)
    if d.chance(0.15):
        op, shape = "conv_transpose2d", (channels, outputs // groups)
        attrs["output_padding"] = (0, 0)
    weight = d.input((*shape, *kernel), dtype, constant=is_constant)
    return d.add(op, x, weight, d.input((outputs,), dtype, constant=is_constant), **attrs)


def pool(d: Draft, x: str) -> str:
    kernel = pair(d, 2, 3, 1)
    padding = d.pick(((0, 0), (0, 0), tuple(side // 2 for side in kernel)))
    attrs = {"kernel_size": kernel, "stride": pair(d, 1, 2), "padding": padding}
    if d.chance(0.5):
        return d.add("max_pool2d", x, **attrs, ceil_mode=d.chance(0.15))
    return d.add("avg_pool2d", x, **attrs, ceil_mode=False, count_include_pad=d.chance(0.5))


def attention(d: Draft, x: str) -> str:
    require(d[x].ndim == 4, "it has no heads")
    shape = with_side(d[x].shape, 2, d.pick((d[x].shape[2], d.side())))
    k, v = (
        x if shape == d[x].shape and d.chance(0.2) else d.input(shape, d[x].dtype) for _ in "kv"
    )
    return d.add("attention", x, k, v, is_causal=d.chance(0.3), scale=d.pick((None, 0.5, 1.0)))


def write(d: Draft, x: str) -> str:
    """In place, and perhaps through a view."""
    target = d.pick((cut, transpose, reshape))(d, x) if d.chance(0.3) else x
    op = d.pick(("add_", "add_", "multiply_", "subtract_", "copy_", "copy_", "put", "put", "unary"))
    if op == "put":
        put(d, target, "index_put_")
    elif op == "unary":
        op = d.pick(("relu_", "negative_", "clamp_"))
        clamp(d, target, op) if op == "clamp_" else d.add(op, target)
    else:
        d.add(op, target, own_rearrangement(d, target) if d.chance(0.6) else d.partner(target))
    return x


def own_rearrangement(d: Draft, x: str) -> str:
    """A new tensor, whose elements come from other places of x."""
    style, shape = (
        d.pick(("flip", "flip", "flip", "roll", "gather", "swap", "sum", "cumsum")),
        d[x].shape,
    )
    axis = d.pick((0, d.axis(x)))
    if style == "roll":
        ends = ((1, shape[axis]), (0, 1))
        parts = [d.add("slice", x, axis=axis, start=a, stop=b, step=1) for a, b in ends]
        return d.add("concat", *parts, axis=axis)
    if style == "gather":
        return d.add("gather", x, d.indices(shape, shape[axis]), axis=axis)
    if style == "swap":
        swapped = d.add("transpose", x, perm=last_two(len(shape)))
        return d.add("clone", swapped) if d.chance(0.6) else d.add("multiply", swapped, 2)
    return d.add(style, x, axis=axis, **({"keepdims": True} if style == "sum" else {}))


MOVES: Mapping[Step, float] = {
    reshape: 3,
    transpose: 3,
    cut: 2,
    flip: 1,
    broadcast: 1.2,
    concat: 1.5,
    pad: 1,
    clone: 0.6,
    window: 0.8,
    gather: 0.8,
    put: 0.8,
    scatter: 1.2,
}
_OF_NUMBERS: Mapping[Step, float] = {
    arithmetic: 9,
    quotient: 2.5,
    power: 1.2,
    sign: 1.5,
    clamp: 1,
    extreme: 1.5,
    write: 2,
    comparison: 0.7,
    logic: 0.6,
    select: 2,
    cast: 2.5,
    promoted: 1,
    bitcast: 0.6,
    reduction: 4,
    scan: 1.5,
    order: 1,
    matmul: 2.5,
    **MOVES,
}
_OF_FLOATS: Mapping[Step, float] = {
    **_OF_NUMBERS,
    function: 4,
    activation: 3,
    angle: 0.5,
    norm: 1.2,
    convolution: 2,
    pool: 1.5,
    attention: 1,
}
_OF_BOOLS: Mapping[Step, float] = {**MOVES, logic: 8, select: 12, cast: 8}


def steps_for(d: Draft, x: str) -> Mapping[Step, float]:
    return _OF_FLOATS if d[x].is_float else _OF_BOOLS if d[x].dtype == "bool" else _OF_NUMBERS


def any_step(d: Draft, x: str, favoured: Mapping[Step, float] | None = None) -> Step:
    steps = steps_for(d, x)
    weights = [weight * (favoured or {}).get(step, 1) for step, weight in steps.items()]
    return d.rng.choices(list(steps), weights)[0]


def grown(d: Draft, x: str, favoured: Mapping[Step, float] | None = None) -> str:
    """After any one step, or x itself if none will do."""
    for _ in range(6):
        with d.trying():
            return any_step(d, x, favoured)(d, x)
    return x


def mask_of(d: Draft, shape: Shape) -> str:
    """A constant that hides some places of each line, and never the first."""
    seen = np.tri(shape[-2], shape[-1]) > 0 if d.chance(0.5) else d.numbers.random(shape) < 0.7
    seen[..., 0] = True
    d.fixed.add(name := d.tensor(seen, constant=d.chance(0.4)))
    return name
