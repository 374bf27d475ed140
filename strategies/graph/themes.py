"""The sorts of graph that are drawn, and how often."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from opfuzz.core.dtypes import INTEGERS, Shape, is_float
from opfuzz.core.errors import require
from opfuzz.references.graph.nodes import Operand
from opfuzz.references.graph.values import Value
from opfuzz.strategies.graph import patterns, steps
from opfuzz.strategies.graph.draft import Abilities, Draft
from opfuzz.strategies.graph.formulas import formula
from opfuzz.strategies.graph.patterns import start
from opfuzz.strategies.graph.steps import either_way, grown

_WITH_TWO_RESULTS = ("causal_conv1d", "add_rms_norm")


@dataclass(frozen=True)
class Theme:
    draw: Callable[[Draft], str]
    weight: float
    misses: float = 0.3
    """The share of its graphs in which something is then changed."""
    floats: bool = False
    parts: int = 1
    """So many small ones share a graph, since a compilation has a fixed cost."""
    rewritten: bool = False
    """It aims at a compiler's graph passes, more than at the code that comes after them."""
    suits: Callable[[Abilities], bool] = lambda abilities: True


def free(d: Draft) -> str:
    """Each graph favours a few steps, so that they meet each other."""
    x = d.input(d.shape(0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 4, 5))
    favoured = dict.fromkeys(d.rng.sample(list(steps.steps_for(d, x)), 4), 6.0)
    count = d.pick((2, 3, 3, 4, 4, 5, 6, 7, 8, 10, 11))
    for _ in range(count):
        if len(d.nodes) < count:
            known = [name for name, v in d.evaluation.values.items() if isinstance(v, Value)]
            x = grown(d, x if x in known and d.chance(0.8) else d.pick(known), favoured)
    return x


_MERGED: dict[steps.Step, float] = {
    **dict.fromkeys(steps.MOVES, 2.5),
    steps.cut: 6,
    steps.window: 4,
    steps.clamp: 4,
    steps.cast: 2,
}


def twice(d: Draft) -> str:
    """Two nodes of a kind in a row, which a compiler would like to merge or to cancel."""
    x = d.input(d.shape() if d.chance(0.5) else (*d.shape(0, 1), d.pick((7, 10, 12))))
    step = steps.any_step(d, x, _MERGED)
    if step is steps.window:
        axis = d.axis(x)
        return steps.window(d, steps.window(d, x, axis), axis)
    x = step(d, x)
    x = grown(d, x) if d.chance(0.25) else x
    return step(d, x)


def siblings(d: Draft) -> str:
    """Two nodes on the same operands, which are nearly one."""
    x = start(d)
    before = len(d.nodes)
    step = steps.any_step(d, x)
    first = step(d, x)
    node = d.nodes[-1]
    if len(node.inputs) == 2 and not node.attrs and len(d.nodes) > before and d.chance(0.6):
        second = d.add(node.op, *node.inputs[::-1])
    else:
        second = step(d, x)
        if (other := d.nodes[-1]).op != node.op and d.chance(0.7):
            second = d.add(node.op, *node.inputs, **_varied(d, node.inputs[0], dict(node.attrs)))
        elif other.inputs != node.inputs:
            with d.trying():
                second = d.add(node.op, *node.inputs, **other.attrs)
    with d.trying():
        return d.add(d.pick(("subtract", "add")), first, second) if d.chance(0.4) else second
    return second


def _varied(d: Draft, x: Operand, attrs: dict[str, object]) -> dict[str, object]:
    return {**attrs, "axis": d.axis(str(x))} if "axis" in attrs else attrs


def _neutral(d: Draft, x: str, number: int) -> Operand:
    if d.chance(0.5):
        return float(number) if d[x].is_float and d.chance(0.5) else number
    name = d.uniform(number, d.pick((d.near, d.larger))(d[x].shape), d[x].dtype)
    if name in d.tensors and d.tensors[name].size > 1 and d.chance(0.25):
        almost = d.tensors[name].copy()
        almost.flat[-1] = 2
        return d.tensor(almost, constant=True)
    return name


def identity(d: Draft) -> str:
    """Nodes that change nothing, or nearly nothing."""
    x = start(d) if d.chance(0.8) else grown(d, start(d))
    style = d.pick(("neutral", "neutral", "neutral", "self", "undo", "whole"))
    if style == "neutral":
        op = d.pick(("add", "subtract", "multiply", "multiply", "divide", "pow", "floor_divide"))
        number = d.pick((0, 0, 0, 1) if op in ("add", "subtract") else (1, 1, 1, 0, -1))
        x = either_way(d, op, x, _neutral(d, x, number))
    elif style == "self":
        x = d.add(d.pick(("subtract", "divide", "equal", "less", "maximum", "add", "atan2")), x, x)
    elif style == "undo":
        other = d.partner(x, positive=True)
        there, back = d.pick(_INVERSES)
        x = d.add(back, d.add(there, x, other), other)
    else:
        x = _whole(d, x)
    return grown(d, x) if len(d.nodes) < 2 and d.chance(0.7) else x


_INVERSES = (
    *(("add", "subtract"), ("subtract", "add"), ("multiply", "divide"), ("divide", "multiply")),
    *(("floor_divide", "multiply"), ("multiply", "floor_divide"), ("maximum", "minimum")),
)


def _whole(d: Draft, x: str) -> str:
    shape, axis = d[x].shape, d.axis(x)
    everything = {"axis": axis, "start": 0, "stop": shape[axis], "step": d.pick((1, 1, 2))}
    options: list[Callable[[], str]] = [
        lambda: d.add("slice", x, **everything),
        lambda: d.add("slice_scatter", d.input(shape, d[x].dtype), x, **everything),
        lambda: d.add("copy", d.input(shape, d[x].dtype), x),
        lambda: d.add("pad", x, pad=d.pick(((0, 0), (1, -1), (-1, 1))), mode="constant", value=0),
        lambda: d.add("cast", steps.cast(d, x), dtype=d[x].dtype),
        lambda: d.add("reshape", steps.transpose(d, x), shape=shape),
        lambda: d.add("broadcast", x, shape=d.pick((shape, (1, *shape)))),
        lambda: d.add("sum", d.add("reshape", x, shape=(1, *shape)), axis=0, keepdims=False),
        lambda: d.add("concat", x, axis=axis),
        lambda: d.add("clone", x),
    ]
    return d.pick(options)()


def algebra(d: Draft) -> str:
    """Any two or three steps of arithmetic, with constants or with a shared operand."""
    x = d.input(d.shape(), positive=d.chance(0.25))
    ops: tuple[str, ...] = ("add", "subtract", "multiply", "multiply", "maximum", "minimum")
    ops += ("divide", "divide") if d[x].is_float else ("floor_divide", "remainder")
    if d.chance(0.4):
        inner = d.pick(ops)
        a, b = (either_way(d, inner, x, d.partner(x, numbers=False)) for _ in "ab")
        return d.add(d.pick(ops), a, b)
    for _ in range(d.pick((2, 2, 3))):
        constant = d.input(d.near(d[x].shape), positive=d.chance(0.5), constant=True)
        x = either_way(d, d.pick(ops), x, constant)
    return x


def through(d: Draft) -> str:
    """A node that a compiler would like to move across a reduction, a product or a view."""
    x = d.input(d.shape(2, 2, 3, 3, 4))
    before = (*(steps.transpose, steps.broadcast, steps.arithmetic) * 2, steps.reshape, steps.flip)
    x = d.pick((*before, steps.sign, steps.function, steps.pad, steps.concat, steps.cast))(d, x)
    middle = (steps.reduction, steps.reduction, steps.reduction, steps.scan, steps.order)
    x = d.pick((*middle, steps.arithmetic, steps.matmul, steps.cut, steps.gather, steps.pad))(d, x)
    after = (steps.transpose, steps.transpose, steps.reshape, steps.reduction, steps.arithmetic)
    return d.pick(after)(d, x) if d.chance(0.5) else x


def high_rank(d: Draft) -> str:
    """Libraries hold a fixed number of axes, and a compiler calls them only from some size on."""
    shape = [d.pick((1, 2, 2, 2, 3)) for _ in range(d.pick((5, 6, 7, 7, 7, 8, 8)))]
    least = d.pick((100, 4096, 8192, 8192))
    while math.prod(shape) < least:
        shape[d.pick((-1, -1, -2, -3, d.rng.randrange(len(shape))))] *= 2
    if d.chance(0.55):
        return d.pick((formula, large))(d, tuple(shape))
    # A contraction, as einsum writes it out.
    x = d.input(tuple(shape))
    product = d.add("multiply", x, d.input(d[x].shape if d.chance(0.8) else d.near(d[x].shape)))
    if d.chance(0.25):
        return steps.reduction(d, product)
    return d.add("sum", product, axis=d.rng.randrange(len(shape)), keepdims=d.chance(0.3))


def _large_shape(d: Draft) -> Shape:
    style = d.pick(("rows", "wide", "square"))
    if style == "rows":
        return d.pick((32_769, 33_000, 40_001, 65_537)), d.pick((1, 2, 3))
    if style == "wide":
        return d.pick((1, 2, 3)), d.pick((1025, 4097, 8193, 5000))
    return d.pick((33, 64, 67, 130)), d.pick((33, 64, 100, 129))


def large(d: Draft, shape: Shape | None = None) -> str:
    """Sizes from which a compiler tiles, splits, uses threads or calls a library."""
    if shape is None and d.chance(0.3):
        return formula(d, _large_shape(d))
    x = d.input(shape or _large_shape(d))
    x = steps.transpose(d, x) if d.chance(0.3) else x
    for _ in range(d.pick((1, 1, 1, 2))):
        if d.chance(0.5):
            other = d.input(d[x].shape if d.chance(0.7) else d.near(d[x].shape))
            x = d.add(d.pick(("multiply", "multiply", "add", "subtract")), x, other)
        else:
            x = d.pick((steps.arithmetic, steps.activation, steps.cast, steps.select, grown))(d, x)
    last = (*[steps.reduction] * 6, steps.scan, steps.order, steps.matmul, steps.norm, grown)
    x = d.pick(last)(d, x)
    return grown(d, x) if d.chance(0.3) else x


def writes(d: Draft) -> str:
    """Writes to one tensor, and reads of it before, between and after them."""
    x = d.input(d.shape(1, 2, 2, 2, 3))
    if d.abilities.oracle.tracks or d.chance(0.25):
        x = d.pick((steps.clone, steps.arithmetic, steps.scatter, steps.put, steps.concat))(d, x)
    for turn in range(d.pick((1, 2, 2, 2, 3))):
        with d.trying():
            if d.chance(0.25):
                d.pick((grown, steps.clone, steps.cut, steps.transpose, steps.scatter))(d, x)
            steps.put(d, x, "index_put_") if d.chance(0.35 * (not turn)) else steps.write(d, x)
    return grown(d, x) if d.chance(0.4) else x


def updates(d: Draft) -> str:
    """A changed copy beside its original, which a compiler would like to change in place."""
    x = start(d)
    changed = d.pick((steps.put, steps.scatter))(d, x)
    if d.chance(0.4):
        changed = d.pick((steps.put, steps.scatter, steps.cut, steps.window))(d, changed)
    other = steps.own_rearrangement(d, d.pick((x, changed))) if d.chance(0.5) else x
    if d.abilities.writes and d.chance(0.3):
        return d.add("copy_", x, changed)
    return d.add(d.pick(("add", "subtract", "multiply")), changed, other)


def indices(d: Draft) -> str:
    """Arithmetic on counts and constants, which compilers fold into their index expressions."""
    require(wide := [t for t in ("int64", "int64", "int32") if t in d.abilities.dtypes], "no ints")
    side, dtype = d.shape(1)[0] + 1, d.pick((*wide, *wide, d.dtype))
    first, stride = d.pick((0, 0, 0, 1, -3, side)), d.pick((1, 1, 1, 2, -1))
    x = d.add("arange", start=first, stop=first + side * stride, step=stride, dtype=dtype)
    huge = {"int64": (2**31 - 1, 2**30 + 1, -(10**9), 2**31, 10**12), "int32": (50_000, 2**24 + 1)}
    for _ in range(d.pick((1, 1, 2, 2, 3))):
        dtype = d[x].dtype
        number = d.pick(huge[dtype]) if dtype in huge and d.chance(0.5) else d.number(dtype) or 3
        shape = d.pick((None, (), (1,), (1,), (side,), (d.side(), 1)))
        other = number if shape is None else d.uniform(number, shape, dtype)
        op = d.pick(
            ("multiply", "multiply", "multiply", "add", "subtract", "floor_divide", "remainder")
        )
        with d.trying():
            x = either_way(d, op, x, other, 0.2) if d.chance(0.8) else grown(d, x)
    style = d.pick(("add", "add", "add", "cast", "mask", "gather"))
    if style == "gather" and d[x].dtype in INTEGERS:
        table = d.input((*d[x].shape[:-1], side))
        return d.add("gather", table, d.add("remainder", x, side), axis=-1)
    if style == "mask":
        return steps.select(d, steps.comparison(d, x))
    x = steps.cast(d, x) if style == "cast" else x
    return either_way(d, d.pick(("add", "add", "multiply")), x, d.input(d[x].shape, d[x].dtype))


def scalars(d: Draft) -> str:
    """A Python number that is both an operand and an attribute. Compilers treat those apart."""
    x, first = d.input(d.shape(1, 2, 2, 3)), d.scalar()

    def number() -> str:
        name = first if d.chance(0.85) else d.scalar()
        return d.add(d.pick(("add", "multiply")), name, d.pick((0.5, 2))) if d.chance(0.5) else name

    def as_operand(x: str) -> str:
        return d.add(d.pick(("multiply", "multiply", "add", "subtract", "divide")), x, number())

    def as_attribute(x: str) -> str:
        options: list[Callable[[], str]] = [
            lambda: d.add("rms_norm", x, steps.vector(d, x), eps=number()),
            lambda: d.add("layer_norm", x, steps.vector(d, x), steps.vector(d, x), eps=number()),
            lambda: d.add("clamp", x, low=None, high=number()),
            lambda: d.add("pad", x, pad=(1, 0), mode="constant", value=number()),
            lambda: d.add("add", x, d.add("full", shape=(1,), value=number(), dtype=d[x].dtype)),
            lambda: d.add("pow", steps.positive(d, x), number()),
            lambda: d.add("where", d.add("less", x, number()), x, number()),
        ]
        return d.pick(options[:2] if d.chance(0.3) else options)()

    for use in d.pick(((as_operand, as_attribute),) * 3 + ((as_attribute, as_operand),)):
        x = use(x)
    return x


def leading(d: Draft) -> str:
    """Any other op of the catalogue, with the nodes that a compiler may fuse into it."""
    call = d.abilities.leading(d.rng, d.dtype)
    require(call is not None, "the target has no such op")
    assert call is not None
    names = [d.tensor(values) for values in call.tensors.values()]
    d.fixed.update(names)
    several = {"part": d.pick((0, 0, 1))} if call.op in _WITH_TWO_RESULTS else {}
    x = grown(d, d.add(call.op, *names, **call.attrs, **several))
    return grown(d, x) if d.chance(0.4) else x


THEMES = {
    "free": Theme(free, 16, misses=0.1),
    "formulas": Theme(formula, 30, misses=0.15, parts=4, rewritten=True),
    "twice": Theme(twice, 8, parts=3, rewritten=True),
    "siblings": Theme(siblings, 4, parts=2, rewritten=True),
    "identity": Theme(identity, 5, parts=3, rewritten=True),
    "algebra": Theme(algebra, 2, parts=3),
    "through": Theme(through, 4, parts=2),
    "large": Theme(large, 3, misses=0.1),
    "high rank": Theme(high_rank, 3, misses=0.1, parts=2),
    "writes": Theme(writes, 10, parts=2, suits=lambda abilities: abilities.writes),
    "updates": Theme(updates, 3),
    "indices": Theme(indices, 5, parts=3, suits=lambda abilities: not abilities.oracle.tracks),
    "scalars": Theme(scalars, 2, 0.1, floats=True, suits=lambda abilities: abilities.scalars),
    "leading": Theme(leading, 1.5, misses=0, floats=True),
    "attention": Theme(patterns.attention, 7, misses=0.8, floats=True, rewritten=True),
    "norm": Theme(patterns.norm, 6, misses=0.75, floats=True, rewritten=True),
    "linear": Theme(patterns.linear, 8, misses=0.5, rewritten=True),
    "folded": Theme(patterns.folded, 5, misses=0.1, parts=4, rewritten=True),
    "convolution": Theme(patterns.convolution, 5, misses=0.5, floats=True),
    "activation": Theme(patterns.activation, 5, misses=0.7, floats=True, rewritten=True),
    "selection": Theme(patterns.selection, 2, parts=2),
    "pieces": Theme(patterns.pieces, 3, misses=0.5, rewritten=True),
}


def themes_for(abilities: Abilities, dtype: str) -> list[str]:
    return [
        name
        for name, theme in THEMES.items()
        if theme.suits(abilities) and (is_float(dtype) or not theme.floats)
    ]
