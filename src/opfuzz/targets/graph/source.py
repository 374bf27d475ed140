"""Graphs as Python functions, one line for each node.

Only names that `check_form` has passed and the `repr` of plain data come from a case.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from opfuzz.case import CONSTANTS
from opfuzz.core.dtypes import Array, is_float, numpy_dtype
from opfuzz.references.graph.evaluation import Computed
from opfuzz.references.graph.nodes import DYNAMIC, OUTPUTS, inputs_of
from opfuzz.references.graph.values import Value
from opfuzz.registry import built_in_targets
from opfuzz.target import Target
from opfuzz.targets.graph.backend import Program
from opfuzz.targets.graph.dialect import MOST_LISTED, Dialect, Draw

OPERATORS = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "floor_divide": "{0} // {1}",
    "remainder": "{0} % {1}",
    "pow": "{0} ** {1}",
    "less": "{0} < {1}",
    "equal": "{0} == {1}",
    "negative": "-{0}",
    "matmul": "{0} @ {1}",
    "logical_and": "{0} & {1}",
    "logical_or": "{0} | {1}",
    "logical_xor": "{0} ^ {1}",
    "logical_not": "~{0}",
    "size": "{0}.shape[{axis}]",
    "slice": "{0}[{span}]",
}
_PROMOTING = ("add", "subtract", "multiply", "divide", "less", "equal", "maximum", "minimum")


@dataclass(frozen=True)
class Line:
    """A node, with the code for its operands and attributes."""

    computed: Computed
    operands: Sequence[str]
    texts: Mapping[str, str]

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.computed.attrs

    @property
    def first(self) -> Value:
        return self.computed.tensors[0]


Spelling: TypeAlias = str | Callable[[Line], str]
"""A format string, or what gives one. `{0}` is an operand, `{axis}` an attribute, `{all}` the
operands, `{own}` the operands' dtype and `{span}` a slice."""


class SourceDialect(Dialect):
    imports: str
    spellings: Mapping[str, Spelling]
    promotes = False
    """It converts an operand to the other's dtype, if that is the wider."""

    @abstractmethod
    def dtype(self, name: str) -> str: ...

    @abstractmethod
    def with_gradients(
        self, call: str, parameters: str, outputs: str, inputs: str, seeds: str
    ) -> str:
        """The body of a function that wraps `program`. Its step gives outputs, then gradients."""

    def placement(self, target: Target) -> str:
        """Further arguments for what makes a tensor."""
        return ""

    def number(self, text: str, computed: Computed) -> str:
        """A Python number as an operand."""
        return text

    def refuses(self, computed: Computed) -> str | None:
        op = computed.node.op
        known = op in self.spellings or op in self.borrowed or op in self.leading
        return None if known else f"the target has no {op}"

    def constant(self, values: Array, target: Target) -> str:
        return self.argument(values, None, target)

    def program(self, draw: Draw) -> Program:
        case, nodes = draw.case, list(draw.evaluation.computed.values())
        names, above, body = dict[str, str](), list[str](), list[str]()
        for name in CONSTANTS.of(case):
            text = self.constant(case.tensors[name], draw.target)
            if case.tensors[name].size > MOST_LISTED:
                names[name] = f"{draw.name}_{name}".upper()
                above.append(f"{names[name]} = {text}")
            else:
                body.append(f"{name} = {text}")
        shared: dict[str, str] = {}
        for computed in nodes:
            node = computed.node
            if self.promotes and _is_promotion(computed, nodes, OUTPUTS.of(case)):
                names[node.name] = names.get(str(node.inputs[0]), str(node.inputs[0]))
                continue
            text = self._spelt(computed, names, draw.target)
            if node.writes:
                shared.clear()
            elif "part" in node.attrs:
                if text not in shared:
                    body.append(f"{shared.setdefault(text, f'{node.name}_parts')} = {text}")
                text = self.part(f"{shared[text]}[{node.attrs['part']!r}]", computed)
            body.append(text if node.writes else f"{node.name} = {text}")
        results = [names.get(name, name) for name in OUTPUTS.of(case)]
        body.append(f"return {_tuple(results)}")
        head = f"def {draw.name}({', '.join([*inputs_of(case), *case.attrs])}):"
        parts = [self.imports, "\n".join(above), "\n    ".join([head, *body]), self._backward(draw)]
        helpers = {c.node.op for c in nodes if c.node.op not in self.spellings}
        dtypes = [values.dtype for values in case.tensors.values()]
        dtypes += [numpy_dtype(c.result.dtype) for c in nodes if isinstance(c.result, Value)]
        return Program(
            source="\n\n".join(filter(None, parts)),
            borrowed=[(self.eager, op) for op in sorted(helpers)],
            backward=bool(draw.evaluation.tracked),
            dynamic=DYNAMIC.of(case) and self.can_be_dynamic(draw),
            wide=any(dtype.itemsize == 8 for dtype in dtypes),
        )

    def part(self, text: str, computed: Computed) -> str:
        return text

    def can_be_dynamic(self, draw: Draw) -> bool:
        return self.dynamic

    def _backward(self, draw: Draw) -> str:
        evaluation, case = draw.evaluation, draw.case
        if not evaluation.tracked:
            return ""
        inputs, seeds = inputs_of(case), [f"grad_out{n}" for n in evaluation.seeded]
        body = self.with_gradients(
            call=f"program({', '.join([*inputs, *case.attrs])})",
            parameters=", ".join([*inputs, *seeds, *case.attrs]),
            outputs=", ".join(f"out[{n}]" for n in evaluation.seeded),
            inputs=", ".join(evaluation.tracked),
            seeds=", ".join(seeds),
        )
        return f"def with_gradients(program):{body}\n    return step"

    def _spelt(self, computed: Computed, names: Mapping[str, str], target: Target) -> str:
        node = computed.node
        operands = [names.get(x, x) if isinstance(x, str) else repr(x) for x in node.inputs]
        if computed.tensors:
            pairs = zip(operands, computed.operands, strict=True)
            operands = [t if isinstance(v, Value) else self.number(t, computed) for t, v in pairs]
        texts = {key: v if v in node.reads else repr(v) for key, v in node.attrs.items()}
        if node.op not in self.spellings:
            function = built_in_targets()[self.eager].bindings[node.op].function
            keywords = (f"{key}={text}" for key, text in texts.items() if key != "part")
            return f"{function.__name__}({', '.join([*operands, *keywords])})"
        texts |= {"all": ", ".join(operands), "placed": self.placement(target)}
        if "dtype" in node.attrs:
            texts["dtype"] = self.dtype(node.attrs["dtype"])
        if computed.tensors:
            texts["own"] = self.dtype(computed.dtype)
        if "stop" in node.attrs and "axis" in node.attrs:
            texts["span"] = _span(computed)
        spelling = self.spellings[node.op]
        if not isinstance(spelling, str):
            spelling = spelling(Line(computed, operands, texts))
        return spelling.format(*operands, **texts)


def _tuple(items: Sequence[str]) -> str:
    return f"({items[0]},)" if len(items) == 1 else ", ".join(items)


def _span(computed: Computed) -> str:
    attrs = computed.attrs
    ends = f"{attrs['start']!r}:{attrs['stop']!r}" + f":{attrs['step']!r}" * (attrs["step"] != 1)
    return ", ".join([*":" * (attrs["axis"] % computed.tensors[0].ndim), ends])


def _is_promotion(cast: Computed, nodes: Sequence[Computed], outputs: Sequence[str]) -> bool:
    """Whether leaving this node out leaves every reader's result as it is."""
    name = cast.node.name
    if not cast.attrs.get("implicit") or name in outputs or any(c.node.writes for c in nodes):
        return False
    source, old, new = cast.tensors[0], cast.dtype, cast.attrs["dtype"]
    is_wider = numpy_dtype(new).itemsize > numpy_dtype(old).itemsize and is_float(old) == is_float(
        new
    )
    implicit = {c.node.name for c in nodes if c.attrs.get("implicit")}
    return (is_wider or old == "bool" or (is_float(new) and not is_float(old))) and all(
        reader.node.op in _PROMOTING
        and (old != "bool" or reader.node.op != "subtract")
        and len(reader.tensors) == 2
        and len(implicit & set(reader.node.reads)) == 1 == reader.node.reads.count(name)
        # PyTorch lets no tensor without axes widen one that has some.
        and (min(v.ndim for v in reader.tensors) > 0 or source.ndim == 0)
        for reader in nodes
        if name in reader.node.reads
    )
