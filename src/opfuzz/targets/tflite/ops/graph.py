"""Graphs for LiteRT: written for TensorFlow, and converted."""

from opfuzz.references.graph.evaluation import Computed
from opfuzz.references.graph.values import Value
from opfuzz.target import Target
from opfuzz.targets.graph.backend import Program
from opfuzz.targets.graph.dialect import GraphBinding
from opfuzz.targets.tf.ops.graph import TensorFlow


class Converted(TensorFlow):
    backend = "opfuzz.targets.tflite.graph_backend:ConverterBackend"
    compiler = "the converter"
    dtypes = ("float32", "int32", "int64", "bool")
    scalars = dynamic = False
    repeats, peeks = 0.02, 1.0
    lacks = f"{TensorFlow.lacks}|nor a flex op|(?i:not (currently )?supported|unsupported)"
    lacks_when_compiled = True

    def refuses(self, computed: Computed) -> str | None:
        values = [each for each in (*computed.operands, computed.result) if isinstance(each, Value)]
        if any(value.ndim > 4 for value in values):
            return "many of LiteRT's builtins take at most 4 axes"
        return super().refuses(computed)

    def runners(self, program: Program, target: Target, threads: int) -> str:
        return (
            "from opfuzz.targets.tflite.graph_backend import converted\n\n"
            f"compiled = lambda f: converted(f, num_threads={threads})\n"
            "unoptimised = precise = lambda f: f"
        )


BINDINGS = [
    GraphBinding(
        dialect=Converted(), targets=["litert"], needs=["tensorflow"], dtypes=["float32", "int32"]
    )
]
