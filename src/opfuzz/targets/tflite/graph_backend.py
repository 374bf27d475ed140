"""Graphs through TensorFlow's converter, run by LiteRT."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from opfuzz.targets.graph.backend import Backend, Program
from opfuzz.worker.scratch import keep_temporary_files_in_scratch

# By stage, the kernels that run without it.
_RESOLVERS = {
    "LiteRT's optimised kernels": OpResolverType.BUILTIN_REF,
    "XNNPACK": OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
}


def converted(function: Callable[..., Any], **options: Any) -> Any:
    """It is converted for the shapes of each call."""
    interpreters: dict[object, Any] = {}

    def call(*tensors: Any) -> Any:
        if (key := repr([t.shape for t in tensors])) not in interpreters:
            traced = tf.function(function, autograph=False)
            graph = traced.get_concrete_function(*map(tf.constant, tensors))
            model = tf.lite.TFLiteConverter.from_concrete_functions([graph], traced).convert()
            interpreters[key] = Interpreter(model_content=model, **options)
            interpreters[key].allocate_tensors()
        call.interpreter = interpreter = interpreters[key]  # type: ignore[attr-defined]
        for details, tensor in zip(interpreter.get_input_details(), tensors, strict=True):
            interpreter.set_tensor(details["index"], np.asarray(tensor))
        interpreter.invoke()
        results = interpreter.get_output_details()
        return [tf.constant(interpreter.get_tensor(details["index"])) for details in results]

    return call


def _on_arrays(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *arrays: [np.asarray(result) for result in function(*map(tf.constant, arrays))]


class ConverterBackend(Backend):
    def unoptimised(self, plain: Any) -> Callable[..., Any]:
        return _on_arrays(plain)

    def built_in(self, plain: Any, program: Program, without: str) -> Callable[..., Any]:
        keep_temporary_files_in_scratch()
        resolver = _RESOLVERS.get(without, OpResolverType.AUTO)
        threads = self.runtime.threads  # type: ignore[attr-defined]
        self._call = converted(plain, num_threads=threads, experimental_op_resolver_type=resolver)
        return _on_arrays(self._call)

    def rewrites(self, arguments: Sequence[Any]) -> list[str]:
        # No public call tells; this one is what LiteRT's own tools use.
        return [f"makes {op['op_name']}" for op in self._call.interpreter._get_ops_details()]

    def parts_of(self, stage: str) -> list[str]:
        order = ["the converter", *_RESOLVERS]
        return order[order.index(stage) + 1 :][:1]
