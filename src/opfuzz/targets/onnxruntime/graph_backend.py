"""Graphs in ONNX Runtime, with all of its optimisers or with one turned off."""

import os
import re
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime

from opfuzz.core.errors import OpfuzzError
from opfuzz.targets.graph.backend import Backend, Program, changes
from opfuzz.targets.onnxruntime.graph import new_session
from opfuzz.worker.scratch import scratch_folder

# Its log names the transformer that runs these, and not the rule.
_RULES = (
    *("EliminateIdentity", "EliminateSlice", "UnsqueezeElimination", "ExpandElimination"),
    *("CastElimination", "CastChainElimination", "PreShapeNodeElimination", "NoopElimination"),
    *("DivMulFusion", "FuseReluClip", "GemmSumFusion", "GemmTransposeFusion", "NotWhereFusion"),
    *("ConvAddFusion", "ConvMulFusion", "ConvBNFusion", "Pad_Fusion"),
    "MatMul_BatchNormalization_Fusion",
)
_OFF = {"graph_optimization_level": onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL}


def function_of(made: Any, model: Any) -> Callable[..., Any]:
    """From what a compiler returned: a model, something with a session's `run`, or a function."""
    if isinstance(made, onnx.ModelProto | bytes):
        made = new_session(made if isinstance(made, bytes) else made.SerializeToString(), **_OFF)
    if not (hasattr(made, "run") or callable(made)):
        raise OpfuzzError(
            f"the compiler returned {type(made).__name__}, and not a model, a session or a function"
        )
    names = [each.name for each in model.graph.input]
    # An optimiser may drop an input that nothing reads any more.
    taken = [each.name for each in made.get_inputs()] if hasattr(made, "get_inputs") else names

    def call(*arrays: Any) -> Any:
        if not hasattr(made, "run"):
            return made(*arrays)
        feeds = {n: np.asarray(v) for n, v in zip(names, arrays, strict=True) if n in taken}
        return [np.asarray(result) for result in made.run(None, feeds)]

    return call


def compiled_by(compiler: Callable[..., Any], model: Any) -> Callable[..., Any]:
    """It gets a copy, since a pass may change its model in place."""
    return function_of(compiler(onnx.ModelProto.FromString(model.SerializeToString())), model)


class OnnxBackend(Backend):
    def unoptimised(self, plain: Any) -> Callable[..., Any]:
        return function_of(plain, plain)

    def by_user(self, compiler: Callable[..., Any], plain: Any) -> Callable[..., Any]:
        return compiled_by(compiler, plain)

    def built_in(self, plain: Any, program: Program, without: str) -> Callable[..., Any]:
        self._model = plain
        return function_of(new_session(plain.SerializeToString(), [without] * bool(without)), plain)

    def _logged(self, **settings: Any) -> str:
        """What another session of the last model writes while it starts."""
        with tempfile.TemporaryFile(dir=scratch_folder()) as log:
            before = os.dup(2)
            os.dup2(log.fileno(), 2)
            try:
                new_session(self._model.SerializeToString(), log_severity_level=1, **settings)
            finally:
                os.dup2(before, 2)
                os.close(before)
            log.seek(0)
            return log.read().decode(errors="replace")

    def rewrites(self, arguments: Sequence[Any]) -> list[str]:
        path = Path(scratch_folder() or tempfile.gettempdir(), f"optimised-{os.getpid()}.onnx")
        log = self._logged(optimized_model_filepath=str(path))
        models = (self._model, onnx.ModelProto.FromString(path.read_bytes()))
        before, after = ({node.op_type for node in model.graph.node} for model in models)
        fired = re.findall(r"GraphTransformer (\w+) modified: 1", log)
        return [*dict.fromkeys(fired), *changes(before & after, after)]

    def parts_of(self, stage: str) -> list[str]:
        if stage.endswith("RuleBasedTransformer"):
            return list(_RULES)
        if stage != "graph optimisation":
            return []
        # Those that run on any model, since this one may not get as far as to name its own.
        self._model = onnx.parser.parse_model(
            '<ir_version: 10, opset_import: ["": 18]> g (float x) => (float y) { y = Relu(x) }'
        )
        names = dict.fromkeys(re.findall(r"GraphTransformer (\w+) modified", self._logged()))
        # A later one is the nearer cause: an earlier one may only have prepared its pattern.
        return list(names)[::-1]
