"""The chained oracle: a graph's values with their bounds, node by node."""

import operator
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np

from opfuzz.case import CONSTANTS, Case
from opfuzz.core.dtypes import ALL, Array, dtype_name
from opfuzz.core.errors import InvalidCall, Unsupported, require
from opfuzz.references.arithmetic import Arithmetic
from opfuzz.references.autodiff import gradients
from opfuzz.references.ball import Ball
from opfuzz.references.graph import arithmetic, jumps, moves
from opfuzz.references.graph.memory import Memory
from opfuzz.references.graph.nodes import OUTPUTS, SCALAR_ATTRS, Node, Number, nodes_of
from opfuzz.references.graph.values import Catalogued, Step, Value
from opfuzz.references.rules import require_axis

RULES = {**moves.RULES, **jumps.RULES, **arithmetic.RULES}
WRITING = ("add", "subtract", "multiply", "negative", "relu", "clamp", "copy", "index_put")
"""The ops that also come with `_`, and write to their first operand."""
TAKES_SCALARS = {
    **dict.fromkeys(("add", "subtract", "multiply", "divide", "less", "equal"), (0, 1)),
    **dict.fromkeys(("pow", "floor_divide", "remainder", "copy"), (1,)),
    "where": (1, 2),
    "index_put": (2,),
}
"""The operands that may be Python numbers."""
LIKE = {
    **dict.fromkeys(("subtract", "negative", "broadcast", "copy", "atan2"), "add"),
    **dict.fromkeys(("maximum", "clamp", "relu"), "minimum"),
    "index_put": "scatter_add",
}
"""For an op that only graphs have, the catalogue's that computes in the same way."""
_OF_SCALARS = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}

Known: TypeAlias = Value | Number


@dataclass(frozen=True)
class Computed:
    """A node's operands and result as they were then. Later writes do not change them."""

    node: Node
    operands: list[Known]
    attrs: dict[str, Any]
    """With numbers in the place of scalars' names."""
    result: Known

    @property
    def tensors(self) -> list[Value]:
        return [each for each in self.operands if isinstance(each, Value)]

    @property
    def dtype(self) -> str:
        """That of the tensors which a scalar operand meets."""
        return _data_dtype(self.node, self.operands)


@dataclass(frozen=True)
class Oracle:
    ops: Mapping[str, Catalogued]
    arithmetic: Callable[[str, str], Arithmetic] = lambda op, dtype: Arithmetic(dtype)
    """How the target computes an op in a dtype."""
    tracks: bool = False
    """Gradients will be asked for."""

    def evaluate(self, call: Case, slack: Mapping[str, float] | None = None) -> "Evaluation":
        """`slack` is what nodes are known to be off by. Raises InvalidCall or Unsupported."""
        evaluation = Evaluation(self, slack or {})
        evaluation.values.update(call.attrs)
        for name, values in call.tensors.items():
            evaluation.give(name, values, name in CONSTANTS.of(call), name not in call.layouts)
        for node in nodes_of(call):
            evaluation.commit(evaluation.compute(node))
        evaluation.outputs = [evaluation.tensor(name) for name in OUTPUTS.of(call)]
        return evaluation


class Evaluation:
    def __init__(self, oracle: Oracle, slack: Mapping[str, float]) -> None:
        self._oracle, self._slack, self._memory = oracle, slack, Memory()
        self._constants: set[str] = set()
        self.values: dict[str, Known] = {}
        """What each name holds now."""
        self.inputs: dict[str, Value] = {}
        """What they held before the call."""
        self.computed: dict[str, Computed] = {}
        self.outputs: list[Value] = []

    def step(self, op: str) -> Step:
        return Step(self._oracle.ops, partial(self._oracle.arithmetic, op))

    def give(self, name: str, values: Array, constant: bool, contiguous: bool = True) -> None:
        moves.require_size(values.shape)
        require(dtype_name(values) in ALL, f"{name} has a dtype that graphs do not have")
        with np.errstate(all="ignore"):
            self.values[name] = value = self.step("add").given(values)
        self._memory.allocate(name, value, contiguous=contiguous)
        if constant:
            self._constants.add(name)
        else:
            self.inputs[name] = value
            if value.is_float:
                value.ball.tracked = self._oracle.tracks

    def tensor(self, name: str) -> Value:
        value = self._known(name)
        require(isinstance(value, Value), f"{name} is no tensor")
        assert isinstance(value, Value)
        return value

    def _known(self, operand: str | Number) -> Known:
        if not isinstance(operand, str):
            return operand
        require(operand in self.values, f"{operand!r} is not defined, or a write may change it")
        return self.values[operand]

    def is_writable(self, name: str) -> bool:
        """Autograd lets nothing write to a tensor whose gradient is asked for."""
        family = self._memory.family(name)
        return family not in self._constants and not (self._oracle.tracks and family in self.inputs)

    def compute(self, node: Node) -> Computed:
        """It changes nothing, so that a strategy can look at a node before it takes it."""
        operands = [self._known(operand) for operand in node.inputs]
        attrs = {k: self._known(v) if k in SCALAR_ATTRS and v else v for k, v in node.attrs.items()}
        require(not any(isinstance(v, Value) for v in attrs.values()), "an attribute is no tensor")
        try:
            with np.errstate(all="ignore"):
                result = self._result(node, operands, attrs)
                result = self._checked(node, result) if isinstance(result, Value) else result
        except InvalidCall:
            raise
        except (TypeError, ValueError, IndexError, ZeroDivisionError) as error:
            # As NumPy and Python refuse shapes that do not fit, and arguments that do not.
            raise InvalidCall(f"{node.op} does not take these arguments: {error}") from None
        return Computed(node, operands, attrs, result)

    def _result(self, node: Node, operands: list[Known], attrs: dict[str, Any]) -> Known:
        op, step = node.pure_op, self.step(node.pure_op)
        if node.op == "size":
            return _size(*operands, **attrs)
        if node.op in _OF_SCALARS and not any(isinstance(each, Value) for each in operands):
            number: Number = _OF_SCALARS[node.op](*operands, **attrs)
            # JAX computes these in 32 bits.
            require(abs(number) < 2**20 and number * 8 % 1 == 0, "a scalar must stay exact")
            return number
        require(op in RULES or op in self._oracle.ops, f"there is no op {node.op!r}")
        require(not node.writes or op in WRITING, f"there is no op {node.op!r}")
        values = []
        for place, each in enumerate(operands):
            if not isinstance(each, Value):
                takes = place in TAKES_SCALARS.get(op, ()) and not (node.writes and place == 0)
                require(takes, f"{node.op} takes a tensor there")
                each = step.scalar(each, _data_dtype(node, operands))
            values.append(each)
        rule = RULES.get(op) or partial(arithmetic.catalogued, op)
        return rule(step, *values, **attrs)

    def _checked(self, node: Node, result: Value) -> Value:
        moves.require_size(result.shape)
        if node.writes:
            target = str(node.inputs[0])
            require(result.shape == self.tensor(target).shape, "it must keep its operand's shape")
            require(self.is_writable(target), f"{target} cannot be written to")
            self._memory.check_write(node)
        if (slack := self._slack.get(node.name)) is not None:
            if not (result.is_float and np.isfinite(slack)):
                return result.open_where(np.ones(result.shape, bool))
            return replace(result, data=result.ball.widened(slack), whole=False)
        has_gaps = self._oracle.tracks and result.is_float and not result.ball.is_ordinary
        if has_gaps and (result.doubt | np.isnan(result.ball.mid)).any():
            raise Unsupported("a value inside the graph is not a number, so gradients are open")
        return result

    def commit(self, computed: Computed) -> None:
        node, result = computed.node, computed.result
        if node.writes:
            assert isinstance(result, Value)
            changes = dict(self._memory.after_write(str(node.inputs[0]), result, self.values))
            unknown = [name for name, value in changes.items() if value is None]
            require(not self.inputs.keys() & unknown, "strides decide whether it changes an input")
            self.values.update({name: v for name, v in changes.items() if v is not None})
            for name in unknown:
                self.values.pop(name, None)
        else:
            self.values[node.name] = result
            if isinstance(result, Value):
                self._memory.note(node, result, next(iter(computed.tensors), None))
        self.computed[node.name] = computed

    @property
    def seeded(self) -> list[int]:
        """The outputs that have a gradient."""
        return [n for n, out in enumerate(self.outputs) if out.is_float and out.ball.tracked]

    @property
    def tracked(self) -> list[str]:
        return [name for name, v in self.inputs.items() if v.is_float and v.ball.tracked]

    def gradients(self, cotangents: Sequence[Array]) -> dict[str, Value]:
        """Of the `tracked` inputs. There is a cotangent for each output that is `seeded`."""
        outputs = [self.outputs[position].ball for position in self.seeded]
        seeds = [
            out.exact(c.astype(np.float64)) for out, c in zip(outputs, cotangents, strict=True)
        ]
        with np.errstate(all="ignore"):
            found = gradients(outputs, seeds, [self.inputs[name].ball for name in self.tracked])
            return {
                name: self.step("add").result(_if_finite(ball), self.inputs[name].dtype)
                for name, ball in zip(self.tracked, found, strict=True)
            }


def _if_finite(gradient: Ball) -> Ball:
    return gradient.detached().undecided_where(~np.isfinite(gradient.mid))


def _size(x: Known, /, *, axis: int) -> int:
    require(isinstance(x, Value), "size takes a tensor")
    assert isinstance(x, Value)
    require_axis(x.data, axis)
    return x.shape[axis]


def _data_dtype(node: Node, operands: Sequence[Known]) -> str:
    data = [each for each in operands[node.op == "where" :] if isinstance(each, Value)]
    require(data or "dtype" in node.attrs, f"{node.op} needs a tensor")
    return data[0].dtype if data else str(node.attrs["dtype"])


@np.errstate(all="ignore")
def tested_share(value: Value) -> float:
    """The share of its elements whose bound is under a quarter of their size, or of the usual."""
    if not value.is_float:
        return 1 - float(value.doubt.mean())
    ball = value.sharp
    size = ball.absolute if ball.is_ordinary else np.where(np.isfinite(ball.mid), ball.absolute, 0)
    return float((4 * ball.rad <= np.maximum(size, max(size.mean(), 0.05))).mean())
