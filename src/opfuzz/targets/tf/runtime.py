"""TensorFlow: eager, as a graph, and compiled by XLA. Stand-alone scripts copy the functions."""

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow as tf

from opfuzz.case import Case
from opfuzz.core.dtypes import Array
from opfuzz.core.errors import OpfuzzError
from opfuzz.runtime import Runtime, under_test
from opfuzz.target import Target, Tensor
from opfuzz.worker.scratch import keep_temporary_files_in_scratch

LOGICAL_CPUS = 8
# A graph's error opens with the stack that traced it, which is ours and would bury the cause.
_TRACE = re.compile(r"\AGraph execution error:\s*(Detected at node .*\n(\n|[ <].*\n)*)*")


@contextlib.contextmanager
def without_our_trace() -> Iterator[None]:
    try:
        yield
    except tf.errors.OpError as error:
        raise type(error)(error.node_def, error.op, _TRACE.sub("", error.message)) from None


def to_host(tensor: Tensor) -> Array:
    # NumPy refuses what a 0-d bfloat16 tensor's __array__ returns.
    return np.array(tensor.numpy(), order="C")


def both_passes(function: Callable[..., list[Tensor]], count: int, positions: Sequence[int]) -> Any:
    """From `count` inputs and then the cotangents to the outputs and the gradients."""

    def passes(*tensors: Tensor) -> Any:
        wanted = [tensors[position] for position in positions]
        with tf.GradientTape() as tape:
            tape.watch(wanted)
            outputs = function(*tensors[:count])
        floats = [output for output in outputs if output.dtype.is_floating]
        seeds = zip(tensors[count:], floats, strict=True)
        found = tape.gradient(floats, wanted, [tf.cast(s, out.dtype) for s, out in seeds])
        return outputs, [None if g is None else tf.convert_to_tensor(g) for g in found]

    return passes


class TensorFlowRuntime(Runtime):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        keep_temporary_files_in_scratch()  # AutoGraph writes a file for each function
        if not target.is_kernel:
            tf.config.experimental.enable_tensor_float_32_execution(False)
            # A user's file may have started the runtime already, with devices of its own choice.
            with contextlib.suppress(RuntimeError):
                logical = [tf.config.LogicalDeviceConfiguration()] * LOGICAL_CPUS
                cpu = tf.config.list_physical_devices("CPU")[0]
                tf.config.set_logical_device_configuration(cpu, logical)
        name = (target.device or "cpu").lower()
        if name != "cpu" and not {name, f"{name}:0"} & set(self.devices()):
            raise OpfuzzError(f"tf has no device {name!r}; it sees {', '.join(self.devices())}")
        if name != "cpu":
            tf.config.set_soft_device_placement(False)  # it would fall back to the CPU quietly
        self.device = name.upper() if ":" in name else f"{name.upper()}:0"

    def versions(self) -> dict[str, str]:
        return {"tensorflow": tf.__version__}

    def devices(self) -> list[str]:
        names = [d.name.removeprefix("/device:").lower() for d in tf.config.list_logical_devices()]
        return ["cpu", *(name for name in names if not name.startswith("cpu"))]

    def to_device(self, values: Array) -> Tensor:
        with tf.device(self.device):
            return tf.constant(np.array(values, order="C"))

    def is_tensor(self, value: object) -> bool:
        return bool(tf.is_tensor(value))

    to_host = staticmethod(to_host)

    def execute(self, key: object, function: Callable[..., Any], *tensors: Tensor) -> Any:
        """Run a function of tensors. Equal keys mean the same function."""
        return function(*tensors)

    def call(
        self, function: Callable[..., Any], tensors: Sequence[Tensor], attrs: Mapping[str, Any]
    ) -> Any:
        with tf.device(self.device):
            return self.execute((function, repr(attrs)), lambda *t: function(*t, **attrs), *tensors)

    def backward(
        self, case: Case, positions: Sequence[int], cotangents: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor | None]]:
        key, inputs = (
            (self.function(case), repr(case.keywords), tuple(positions)),
            self.inputs(case),
        )
        passes = both_passes(self.forward(case), len(inputs), positions)
        with under_test(), tf.device(self.device):
            outputs, gradients = self.execute(key, passes, *inputs, *cotangents)
        return outputs, gradients


class GraphRuntime(TensorFlowRuntime):
    """It calls the traced graph itself, which `run_functions_eagerly` does not reach."""

    uses_xla = False

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._graphs: dict[object, Any] = {}
        self.compilations = 0

    def execute(self, key: object, function: Callable[..., Any], *tensors: Tensor) -> Any:
        key = (key, *((tuple(t.shape), t.dtype) for t in tensors))
        if key not in self._graphs:
            if len(self._graphs) > 64:
                self._graphs.clear()
            traced = tf.function(function, autograph=False, jit_compile=self.uses_xla)
            graph = traced.get_concrete_function(*tensors)
            # With this attribute TensorFlow raises if XLA cannot compile, and never falls back.
            if self.uses_xla and not graph.function_def.attr["_XlaMustCompile"].b:
                raise OpfuzzError("TensorFlow did not mark the graph for XLA")
            self._graphs[key] = graph
            self.compilations += 1
        with without_our_trace():
            return self._graphs[key](*tensors)


class XlaRuntime(GraphRuntime):
    uses_xla = True
