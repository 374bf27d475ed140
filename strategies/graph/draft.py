"""A graph while it is drawn. The oracle sees each node first, so the graph stays valid."""

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from random import Random
from typing import Any, TypeVar

import numpy as np

from opfuzz.case import CONSTANTS, Case
from opfuzz.core.dtypes import ALL, FLOATS, Array, Shape, cast, is_float
from opfuzz.core.errors import InvalidCall, Unsupported, require
from opfuzz.references.graph.evaluation import Computed, Oracle, tested_share
from opfuzz.references.graph.nodes import GRAPH, Node, Number, Operand, with_nodes
from opfuzz.references.graph.values import Value

T = TypeVar("T")

MOST_NODES, MOST_DRAWN = 14, 300_000
"""The latter counts the elements of one value."""
_LARGEST_VALUE = 1e12
_SHORT = (2, 3, 4, 2, 3, 4, 5, 8, 1, 6)
_TAILS = (7, 9, 15, 16, 17, 31, 32, 33, 64, 67)
_SPECIAL = (0, 1, 1, 0, -1, 2, 2, 3)
_FRACTIONS = (0.5, 0.5, 0.25, 1.5, -0.5, 0.1, 6, -2.5, 1 / 3)


@dataclass(frozen=True)
class Abilities:
    """What the graphs for one target may hold."""

    oracle: Oracle
    takes: Callable[[Computed], bool] = lambda computed: True
    dtypes: Sequence[str] = ALL
    writes: bool = True
    scalars: bool = True
    """Its functions take Python numbers."""
    dynamic: bool = True
    repeats: float = 0.1
    """The share of graphs that are called several times."""
    leading: Callable[[Random, str], Case | None] = lambda rng, dtype: None
    """A small call of an op that takes only inputs."""

    @property
    def floats(self) -> list[str]:
        return [dtype for dtype in FLOATS if dtype in self.dtypes]


@dataclass(frozen=True)
class Sketch:
    """A graph, and what its inputs need when they get new values."""

    case: Case
    theme: str
    positive: frozenset[str] = frozenset()
    fixed: frozenset[str] = frozenset()


@np.errstate(all="ignore")
def is_useful(computed: Computed) -> bool:
    """Whether a node's result is mostly decided, and of a size that later nodes can take."""
    result = computed.result
    if not isinstance(result, Value):
        return True
    if result.data.size > MOST_DRAWN or tested_share(result) < 0.6:
        return False
    if not result.is_float:
        return True
    ball = result.ball
    finite = ball.is_ordinary or not np.isnan(ball.mid).any()
    return finite and np.max(ball.absolute, where=np.isfinite(ball.mid), initial=0) < _LARGEST_VALUE


class Draft:
    def __init__(self, rng: Random, abilities: Abilities, dtype: str) -> None:
        self.rng, self.abilities, self.dtype = rng, abilities, dtype
        self.numbers = np.random.default_rng(rng.getrandbits(64))
        self.evaluation = abilities.oracle.evaluate(Case(GRAPH))
        self.nodes: list[Node] = []
        self.tensors: dict[str, Array] = {}
        self.scalars: dict[str, Number] = {}
        self.constants: list[str] = []
        self.positive: set[str] = set()
        self.fixed: set[str] = set()
        # With equal sides, a graph that gets another axis or order stays valid.
        self._sides = [self.pick(_SHORT) for _ in range(self.pick((1, 1, 1, 2, 3, 4, 4)))]
        self._axis: int | None = None
        self._tail = self.pick(_TAILS) if self.chance(0.25) else None

    def pick(self, options: Sequence[T]) -> T:
        return self.rng.choice(options)

    def chance(self, share: float) -> bool:
        return self.rng.random() < share

    def side(self) -> int:
        return self.pick(self._sides)

    def shape(self, *ranks: int) -> Shape:
        sides = [self.side() for _ in range(self.pick(ranks or (1, 2, 2, 2, 3, 3, 4)))]
        if sides and self._tail:
            sides[self.pick((-1, -1, 0))] = self._tail
        return tuple(sides)

    def axis(self, x: str) -> int:
        """Often the last one again, since two nodes merge only along one axis."""
        require(rank := self[x].ndim, "it has no axis")
        if self._axis is None or not -rank <= self._axis < rank or self.chance(0.45):
            self._axis = self.pick((-1, self.rng.randrange(rank), self.rng.randrange(-rank, rank)))
        return self._axis

    def __getitem__(self, name: str) -> Value:
        return self.evaluation.tensor(name)

    def tensor(self, values: Array, constant: bool = False) -> str:
        name = f"x{len(self.tensors)}"
        self.evaluation.give(name, values, constant)
        self.tensors[name] = values
        self.constants += [name] * constant
        return name

    def input(
        self, shape: Shape, dtype: str = "", *, positive: bool = False, constant: bool = False
    ) -> str:
        dtype = dtype or self.dtype
        require(math.prod(shape) <= MOST_DRAWN, "it would be too large")
        if is_float(dtype):
            values: Array = self.numbers.standard_normal(shape)
            values = np.abs(values) + 0.25 if positive else values
            values = np.round(values * 8) / 8 if constant and self.chance(0.7) else values
        else:
            low = 1 if positive else 0 if dtype in ("uint8", "bool") else -5
            values = self.numbers.integers(low, 2 if dtype == "bool" else 7, shape)
        name = self.tensor(cast(values, dtype), constant)
        self.positive |= {name} if positive else set()
        return name

    def weight(self, shape: Shape, dtype: str = "", *, positive: bool = False) -> str:
        """Compilers fold those that they can see."""
        is_constant = math.prod(shape) <= 5000 and self.chance(0.6)
        return self.input(shape, dtype, positive=positive, constant=is_constant)

    def uniform(self, number: Number, shape: Shape, dtype: str) -> str:
        """A constant, or a node that makes one."""
        if math.prod(shape) > 5000 or (self.chance(0.3) and self.has_room):
            return self.add("full", shape=shape, value=number, dtype=dtype)
        return self.tensor(cast(np.full(shape, number), dtype), constant=True)

    def indices(
        self, shape: Shape, count: int, *, distinct: bool = False, constants: float = 0.55
    ) -> str:
        require(math.prod(shape) <= MOST_DRAWN, "it would be too large")
        values = self.numbers.permutation(count)[: shape[0]] if distinct else None
        values = self.numbers.integers(0, count, shape) if values is None else values
        values = np.sort(values, -1) if shape and self.chance(0.4) else values
        dtypes = [dtype for dtype in ("int64", "int64", "int32") if dtype in self.abilities.dtypes]
        return self.tensor(cast(values, self.pick(dtypes)), constant=self.chance(constants))

    def number(self, dtype: str) -> Number:
        """Mostly one that an algebraic rule looks for."""
        if not is_float(dtype):
            number = self.pick((*_SPECIAL, 4, 7, -3, 100))
            return abs(number) if dtype == "uint8" else number
        return self.pick((*_SPECIAL, *map(float, _SPECIAL), *_FRACTIONS))

    def scalar(self) -> str:
        """A Python number that the function takes."""
        require(self.abilities.scalars, "the target takes no scalars")
        name = f"s{len(self.scalars)}"
        self.scalars[name] = self.evaluation.values[name] = self.pick((1.0, 2.0, 0.5, 1.5, 2, 3))
        return name

    def larger(self, shape: Shape) -> Shape:
        """One that broadcasts it to more axes, and often along its sides of 1."""
        shape = tuple(self.side() if side == 1 and self.chance(0.7) else side for side in shape)
        kept = tuple(side if self.chance(0.5) else 1 for side in shape)
        row = (1,) * (len(shape) - 1) + shape[-1:]
        return (self.pick((1, 1, self.side())), *self.pick((shape, kept, row, row)))

    def near(self, shape: Shape) -> Shape:
        """One that broadcasts with it, and now and then makes the result larger."""
        kept = tuple(side if self.chance(0.5) else 1 for side in shape)
        larger = self.larger(shape)
        last, column = shape[-1:], (*shape[-2:-1], 1)
        options = (shape, shape, shape, last, last, column, kept, (), (1,), (1, 1, *last), larger)
        return self.pick(options)

    def partner(self, x: str, *, numbers: bool = True, positive: bool = False) -> Operand:
        """A second operand: a value of the graph, a number, a constant or a new input."""
        value, roll = self[x], self.rng.random()
        dtype, numbers = value.dtype, numbers and value.dtype != "bool"
        if roll < 0.35 and not positive:
            return self.pick(self.fitting(x)[-4:])
        if roll < 0.55 and numbers:
            if self.abilities.scalars and is_float(dtype) and self.chance(0.15):
                return self.pick(list(self.scalars)) if self.scalars else self.scalar()
            if value.ndim and self.chance(0.08):
                return self.add("size", x, axis=self.axis(x))
            return (abs(self.number(dtype)) or 2) if positive else self.number(dtype)
        shape = self.near(value.shape)
        if roll < 0.65 and dtype != "bool" and math.prod(shape) <= 5000:
            return self.uniform(abs(self.number(dtype)) or positive * 2, shape, dtype)
        is_constant = roll < 0.78 and math.prod(shape) <= 5000
        return self.input(shape, dtype, positive=positive, constant=is_constant)

    def fitting(self, x: str) -> list[str]:
        """The values that broadcast to its shape, itself included."""
        like = self[x]
        return [
            name
            for name, value in self.evaluation.values.items()
            if isinstance(value, Value)
            and value.dtype == like.dtype
            and value.ndim <= like.ndim
            and all(n in (1, m) for n, m in zip(value.shape[::-1], like.shape[::-1], strict=False))
        ]

    @property
    def has_room(self) -> bool:
        return len(self.nodes) < MOST_NODES

    def add(self, op: str, /, *inputs: Operand, **attrs: Any) -> str:
        """The name of the result. Raises InvalidCall for a node that cannot be, or tests little."""
        node = Node(f"t{len(self.nodes)}", op, inputs, attrs)
        require(self.has_room and (self.abilities.writes or not node.writes), "it cannot be added")
        computed = self.evaluation.compute(node)
        require(is_useful(computed) and self.abilities.takes(computed), "it would test nothing")
        self.evaluation.commit(computed)
        self.nodes.append(node)
        return str(inputs[0]) if node.writes else node.name

    def trying(self) -> suppress:
        """What the block has added until a node is refused stays."""
        return suppress(InvalidCall, Unsupported)

    def sketch(self, theme: str) -> Sketch:
        """Its outputs are what nothing reads, and now and then what something does."""
        values = self.evaluation.values
        tensors = [n.name for n in self.nodes if isinstance(values.get(n.name), Value)]
        read = {name for node in self.nodes for name in node.reads[node.writes :]}
        outputs = [name for name in tensors if name not in read][-6:]
        written = [name for node in self.nodes if node.writes for name in node.reads[:1]]
        outputs = outputs or [name for name in written if name in values][-1:]
        require(outputs, "it has no result")
        if tensors and self.chance(0.2):
            outputs.insert(self.pick((0, len(outputs))), self.pick(tensors))
        case = Case(GRAPH, self.tensors, self.scalars).with_names(CONSTANTS, self.constants)
        case = with_nodes(case, self.nodes, outputs)
        return Sketch(case, theme, frozenset(self.positive), frozenset(self.fixed))
