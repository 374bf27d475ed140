"""Graphs as ONNX models."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from opfuzz.case import CONSTANTS
from opfuzz.core.dtypes import ALL, Array, cast, dtype_name
from opfuzz.core.layout import Layout
from opfuzz.references.graph.evaluation import Computed
from opfuzz.references.graph.nodes import DYNAMIC, LATER_CALLS, OUTPUTS, inputs_of
from opfuzz.references.graph.values import Value
from opfuzz.registry import built_in_targets
from opfuzz.target import Target
from opfuzz.targets.graph.backend import Program
from opfuzz.targets.graph.dialect import VARIANT, Dialect, Draw, GraphBinding, data_literal
from opfuzz.targets.onnxruntime.graph import Builder, node
from opfuzz.targets.onnxruntime.graph_nodes import EMITTERS, TYPES, Site

# Most models in use have the older one, and some optimisers know only one of them.
_OPSETS = {"": 18, "opset 23": 23}
_FIRST_OPSET = {"Gelu": 20, "GridSample": 20, "GroupNormalization": 21, "Resize": 19, "Pad": 19}

_RUNNERS = """
import onnxruntime
from onnx.reference import ReferenceEvaluator

def function_of(runner, model):
    names = [each.name for each in model.graph.input]
    return lambda *arrays: runner.run(None, dict(zip(names, arrays)))

def session(model, level):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = {threads}
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    return onnxruntime.InferenceSession(model.SerializeToString(), options, {providers})

compiled = lambda model: function_of(session(model, "ORT_ENABLE_ALL"), model)
unoptimised = lambda model: function_of(session(model, "ORT_DISABLE_ALL"), model)
precise = lambda model: function_of(ReferenceEvaluator(model), model)
"""


def _array(values: Array) -> str:
    return f"np.array({data_literal(values)}, np.{dtype_name(values).replace('bool', 'bool_')})"


def _attribute(value: Any) -> str:
    is_tensor = isinstance(value, np.ndarray)
    return f"numpy_helper.from_array({_array(value)})" if is_tensor else repr(value)


class Onnx(Dialect):
    backend = "opfuzz.targets.onnxruntime.graph_backend:OnnxBackend"
    compiler, eager = "graph optimisation", "onnxruntime"
    borrowed = (
        *("add", "multiply", "divide", "minimum", "where", "pow", "remainder", "matmul", "concat"),
        *("exp", "log", "sqrt", "sin", "tanh", "erf", "sigmoid", "softplus", "gelu"),
        *(
            "softmax",
            "log_softmax",
            "logsumexp",
            "cumsum",
            "argmax",
            "topk",
            "gather",
            "scatter_add",
        ),
        *("layer_norm", "rms_norm", "batch_norm", "attention"),
        *("conv2d", "conv_transpose2d", "max_pool2d", "avg_pool2d"),
    )
    leading = ("cross_entropy", "interpolate", "grid_sample")
    dtypes = tuple(dtype for dtype in ALL if dtype in TYPES)
    variants = ("", "", "opset 23")
    scalars, dynamic = False, True
    lacks = "NOT_IMPLEMENTED|Type Error|unsupported type|Unsupported|not supported"
    widen = "lambda t: t.astype(np.float64) if t.dtype.kind == 'f' else t"

    def refuses(self, computed: Computed) -> str | None:
        op = computed.node.op
        if not computed.tensors and op not in ("full", "arange"):
            return "a model has no Python scalars"
        if op in ("floor_divide", "remainder") and computed.tensors[0].is_float == (
            op == "remainder"
        ):
            return f"ONNX has no {op} of this dtype"
        known = op in EMITTERS or op in self.borrowed or op in self.leading
        return None if known else f"ONNX has no {op}"

    def argument(self, values: Array, layout: Layout | None, target: Target) -> str:
        return _array(values)

    def runners(self, program: Program, target: Target, threads: int) -> str:
        provider = (target.device or "cpu").partition(":")[0].upper() + "ExecutionProvider"
        return _RUNNERS.format(threads=threads, providers=[provider])

    def program(self, draw: Draw) -> Program:
        case = draw.case
        # The builder tells arrays apart by their identity.
        given: dict[str, Any] = {name: values.copy() for name, values in case.tensors.items()}
        values, shared = dict(given), dict[str, Any]()
        for computed in draw.evaluation.computed.values():
            attrs = {key: value for key, value in computed.attrs.items() if key != "part"}
            key = repr((computed.node.op, computed.node.inputs, attrs))
            if "part" not in computed.attrs or key not in shared:
                shared[key] = self._emitted(computed, values, attrs)
            made = shared[key]
            values[computed.node.name] = (
                made[computed.attrs["part"]] if isinstance(made, tuple) else made
            )
        outputs = OUTPUTS.of(case)
        results = [
            node("Identity", values[name]) if name in (*given, *outputs[:n]) else values[name]
            for n, name in enumerate(outputs)
        ]
        return Program(_source(draw, Builder(results), given))

    def _emitted(self, computed: Computed, values: Mapping[str, Any], attrs: dict[str, Any]) -> Any:
        operands = []
        for operand, known in zip(computed.node.inputs, computed.operands, strict=True):
            if not isinstance(operand, str):
                operands.append(cast(operand, computed.dtype))
            elif isinstance(known, Value):
                operands.append(values[operand])
            else:
                operands.append(node("Cast", values[operand], to=TYPES[computed.dtype][1]))
        if emit := EMITTERS.get(computed.node.op):
            return emit(Site(computed), *operands, **attrs)
        return (
            built_in_targets()[self.eager].bindings[computed.node.op].function(*operands, **attrs)
        )


def _source(draw: Draw, graph: Builder, given: Mapping[str, Array]) -> str:
    case, arrays = draw.case, graph.feeds | graph.stored
    own = {id(values): name for name, values in given.items()}
    names = {"": ""} | {n: own.get(id(v), f"c{at}") for at, (n, v) in enumerate(arrays.items())}
    results = (name for _, _, outputs, _ in graph.nodes for name in outputs)
    names |= {name: f"t{number}" for number, name in enumerate(results, 1)}
    lines = []
    for op_type, inputs, outputs, attributes in graph.nodes:
        keywords = "".join(
            f", {key}={_attribute(v)}"
            for key, v in attributes.items()
            if v is not None and not (key == "dilations" and set(v) == {1})
        )
        ends = [[names[name] for name in each] for each in (inputs, outputs)]
        lines.append(f"helper.make_node({op_type!r}, {ends[0]}, {ends[1]}{keywords})")
    inputs = inputs_of(case)
    calls: list[Mapping[str, Any]] = [{}, *(call["shapes"] for call in LATER_CALLS.of(case))]
    is_open = DYNAMIC.of(case) or any(calls)

    def sides(name: str) -> list[Any]:
        """Sides that are equal in every call have one name."""
        shapes = [call.get(name, case.tensors[name].shape) for call in calls]
        return [
            "n" + "_".join(map(str, lengths))
            if len(set(lengths)) > 1 or (DYNAMIC.of(case) and lengths[0] > 1)
            else lengths[0]
            for lengths in zip(*shapes, strict=True)
        ]

    def info(name: str, dtype: str, shape: Any) -> str:
        return f"helper.make_tensor_value_info({name!r}, TensorProto.{TYPES[dtype][0]}, {shape})"

    lists = [
        lines,
        [info(name, dtype_name(case.tensors[name]), sides(name)) for name in inputs],
        [
            info(names[name], v.dtype, [None] * v.ndim if is_open else list(v.shape))
            for name, v in zip(graph.results, draw.evaluation.outputs, strict=True)
        ],
        [
            f"numpy_helper.from_array({_array(values)}, {names[name]!r})"
            for name, values in arrays.items()
            if names[name] not in inputs or names[name] in CONSTANTS.of(case)
        ],
    ]
    nodes, ins, outs, stored = ("".join(f"\n    {item}," for item in each) for each in lists)
    return f"""from onnx import TensorProto, helper, numpy_helper

nodes = [{nodes}
]
inputs = [{ins}
]
outputs = [{outs}
]
constants = [{stored}
]
{draw.name} = helper.make_model(
    helper.make_graph(nodes, "graph", inputs, outputs, constants),
    opset_imports=[helper.make_opsetid("", {_opset(draw, graph)})],
    ir_version=10,
)"""


def _opset(draw: Draw, graph: Builder) -> int:
    needed = [_OPSETS.get(str(VARIANT.of(draw.case)), 18), graph.opset * (graph.opset > 22)]
    for op_type, _, _, attributes in graph.nodes:
        plain_pad = op_type == "Pad" and attributes["mode"] != "wrap"
        needed += [
            0 if plain_pad else _FIRST_OPSET.get(op_type, 0),
            22 * attributes.get("ceil_mode", 0),
        ]
    return max(needed)


_DIALECT = Onnx()
BINDINGS = [GraphBinding(dialect=_DIALECT, dtypes=[d for d in _DIALECT.dtypes if d != "bool"])]
