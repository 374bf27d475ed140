"""Open3D's ops: eager, and in graphs whose shapes relax."""

from collections.abc import Callable
from typing import Any

import open3d
import open3d.ml.tf
import tensorflow as tf

from opfuzz.target import Target, Tensor
from opfuzz.targets.tf.runtime import TensorFlowRuntime


class Open3DRuntime(TensorFlowRuntime):
    in_a_loop = f"{__name__}:RelaxedGraphRuntime"

    def versions(self) -> dict[str, str]:
        return {"open3d": open3d.__version__, **super().versions()}


class RelaxedGraphRuntime(Open3DRuntime):
    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._graphs: dict[object, Any] = {}

    @property
    def compilations(self) -> int:
        return sum(graph.experimental_get_tracing_count() for graph in self._graphs.values())

    def execute(self, key: object, function: Callable[..., Any], *tensors: Tensor) -> Any:
        if key not in self._graphs:
            self._graphs[key] = tf.function(function, autograph=False, reduce_retracing=True)
        return self._graphs[key](*tensors)
