"""ONNX graphs: bindings emit nodes, and `run` builds one model of all that a result needs.

A binding's tensors are arrays or other bindings' results, so bindings can be chained.
This code is copied into stand-alone scripts.
"""

import ctypes
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opfuzz.core.dtypes import Array

OPTIONS: dict[str, Any] = {}
SESSIONS: dict[object, Any] = {}


@dataclass(frozen=True)
class Value:
    """One output of a node that has not run."""

    node: tuple[Any, ...]
    position: int


def node(
    op_type: str, /, *inputs: Any, outputs: int = 1, opset: int = 21, **attributes: Any
) -> Any:
    """A Value, or a tuple of `outputs` Values. An input of None is left out."""
    made = (op_type, inputs, outputs, opset, attributes)
    values = tuple(Value(made, position) for position in range(outputs))
    return values[0] if outputs == 1 else values


def constant(values: Array) -> Callable[[], Array]:
    """A read-only array is stored in the model."""
    held = values.copy()
    held.flags.writeable = False
    return lambda: held


class Builder:
    """The nodes and arrays that some results depend on, each once."""

    def __init__(self, results: Sequence[Any]) -> None:
        self.nodes: list[tuple[str, list[str], list[str], dict[str, Any]]] = []
        self.feeds: dict[str, Array] = {}
        self.stored: dict[str, Array] = {}
        self.opset = 0
        self._names: dict[int, list[str]] = {}
        self.results = [self._add(result) for result in results]

    def _add(self, value: Any) -> str:
        if value is None:
            return ""
        if isinstance(value, np.ndarray | np.generic):
            (name,) = self._names.setdefault(id(value), [f"in{len(self._names)}"])
            array = np.asarray(value)
            (self.feeds if array.flags.writeable else self.stored)[name] = array
            return name
        if id(value.node) not in self._names:
            op_type, operands, count, opset, attributes = value.node
            inputs = [self._add(operand) for operand in operands]
            outputs = [f"out{len(self.nodes)}_{index}" for index in range(count)]
            self.nodes.append((op_type, inputs, outputs, attributes))
            self.opset, self._names[id(value.node)] = max(self.opset, opset), outputs
        return self._names[id(value.node)][int(value.position)]

    def key(self) -> object:
        """Equal for equal models, and much quicker to make."""
        arrays = [(n, v.dtype, v.shape) for n, v in (self.feeds | self.stored).items()]
        contents = [(name, values.tobytes()) for name, values in self.stored.items()]
        return repr((self.nodes, self.opset, self.results, arrays, OPTIONS)), *contents

    def model(self) -> Any:
        from onnx import helper, numpy_helper

        types = {name: helper.np_dtype_to_tensor_dtype(v.dtype) for name, v in self.feeds.items()}
        graph = helper.make_graph(
            [helper.make_node(*head, **attributes) for *head, attributes in self.nodes],
            "graph",
            [helper.make_tensor_value_info(n, types[n], v.shape) for n, v in self.feeds.items()],
            [helper.make_empty_tensor_value_info(name) for name in self.results],
            [numpy_helper.from_array(values, name) for name, values in self.stored.items()],
        )
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def run(result: Any) -> Any:
    """The array of a Value, or those of a tuple of Values. An array is its own.

    A binding that must see an operand's shape or values runs it, which cuts the graph there.
    """
    if isinstance(result, np.ndarray):
        return result
    import onnxruntime
    from onnx import helper

    graph = Builder(result if isinstance(result, tuple) else [result])
    if (key := graph.key()) not in SESSIONS:
        SESSIONS.clear()
        SESSIONS[key] = new_session(graph.model().SerializeToString())
    wrap = onnxruntime.OrtValue.ortvalue_from_numpy_with_onnx_type
    feeds = {name: np.array(values, order="C") for name, values in graph.feeds.items()}
    values = {n: wrap(v, helper.np_dtype_to_tensor_dtype(v.dtype)) for n, v in feeds.items()}
    arrays = []
    # ONNX Runtime cannot hand bfloat16 to NumPy, so the bytes are copied out.
    for value in SESSIONS[key].run_with_ort_values(graph.results, values):
        array = np.empty(value.shape(), helper.tensor_dtype_to_np_dtype(value.element_type()))
        if array.size:
            ctypes.memmove(array.ctypes.data, value.data_ptr(), array.nbytes)
        arrays.append(array)
    return tuple(arrays) if isinstance(result, tuple) else arrays[0]


def new_session(model: bytes, disabled: Sequence[str] = (), **settings: Any) -> Any:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = OPTIONS["threads"]
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if not OPTIONS["device"].startswith("cpu"):
        options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    for name, value in settings.items():
        setattr(options, name, value)
    return onnxruntime.InferenceSession(
        model, options, [chosen_provider()], enable_fallback=0, disabled_optimizers=list(disabled)
    )


def chosen_provider() -> tuple[str, dict[str, str]]:
    import onnxruntime

    kind, _, index = OPTIONS["device"].partition(":")
    available = onnxruntime.get_available_providers()
    name = next(name for name in available if name.lower() == f"{kind}executionprovider")
    settings = {"device_id": index} if index else {}
    if kind == "cuda":
        settings["use_tf32"] = "0"
    return name, settings
