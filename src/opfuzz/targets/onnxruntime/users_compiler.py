"""Single ops through a user's compiler of ONNX models."""

from collections.abc import Callable
from typing import Any

import numpy as np
import onnx

from opfuzz.core.errors import Unsupported
from opfuzz.targets.onnxruntime.graph import Builder, run
from opfuzz.targets.onnxruntime.graph_backend import compiled_by
from opfuzz.targets.onnxruntime.runtime import OnnxRuntime


def through_compiler(compiler: Callable[..., Any], result: Any) -> Any:
    graph = Builder(result if isinstance(result, tuple) else [result])
    model = onnx.shape_inference.infer_shapes(graph.model())
    return compiled_by(compiler, model)(*(np.array(v, order="C") for v in graph.feeds.values()))


class UsersCompiler(OnnxRuntime):
    def evaluated(self, result: Any) -> Any:
        # This also tells which dtypes the op has, whatever the compiler makes of it.
        plain = run(result)
        arrays = Builder(result if isinstance(result, tuple) else [result]).feeds.values()
        outputs = plain if isinstance(plain, tuple) else [plain]
        if any(v.dtype.type.__module__ != "numpy" for v in (*arrays, *outputs)):
            raise Unsupported("a session takes no NumPy arrays of this dtype")
        assert self.target.compiler
        return through_compiler(self.target.compiler, result)
