"""Graphs under tf.function: optimised by Grappler, or compiled by XLA."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from opfuzz.runtime import under_test
from opfuzz.targets.graph.backend import Backend, Program, changes
from opfuzz.targets.tf.runtime import without_our_trace
from opfuzz.targets.xla import opcodes

_OPTIMISERS = (
    *("constant_folding", "arithmetic_optimization", "remapping", "shape_optimization"),
    *("dependency_optimization", "layout_optimizer", "function_optimization"),
)
_PLUMBING = {"_Arg", "_Retval", "Identity", "NoOp", "Const", "Placeholder"}


def with_open_sides(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Traced once, for any length of each side."""
    traced = None

    def call(*tensors: Any) -> Any:
        nonlocal traced
        if traced is None:
            specs = [tf.TensorSpec([None] * len(t.shape), t.dtype) for t in tensors]
            traced = tf.function(function, specs, autograph=False, **options)
        return traced(*tensors)

    return call


class GrapplerBackend(Backend):
    uses_xla = False

    @contextmanager
    def context(self, program: Program, without: str) -> Iterator[None]:
        name = without.removeprefix("Grappler's ")
        off = {"disable_meta_optimizer": True} if name == "Grappler" else {}
        off |= {name: False} if name in _OPTIMISERS else {}
        if off:
            tf.config.optimizer.set_experimental_options(off)
        try:
            with tf.device(self.runtime.device), under_test(), without_our_trace():  # type: ignore[attr-defined]
                yield
        finally:
            if off:
                tf.config.optimizer.set_experimental_options({k: not v for k, v in off.items()})

    def built_in(self, plain: Any, program: Program, without: str) -> Callable[..., Any]:
        self._plain, uses_xla = plain, self.uses_xla and without != "XLA"
        self._traced = tf.function(plain, autograph=False, jit_compile=uses_xla)
        return with_open_sides(plain, jit_compile=uses_xla) if program.dynamic else self._traced

    def rewrites(self, arguments: Sequence[Any]) -> list[str]:
        from tensorflow.python.eager import context

        # TensorFlow shows an optimised graph only while it first runs it.
        context.enable_graph_collection()
        try:
            tf.function(self._plain, autograph=False)(*arguments)
            graphs = context.export_run_metadata().function_graphs
        finally:
            context.disable_graph_collection()
        before = {node.op for graph in graphs for node in graph.pre_optimization_graph.node}
        after = {node.op for graph in graphs for node in graph.post_optimization_graph.node}
        return changes(before - _PLUMBING, after - _PLUMBING)

    def parts_of(self, stage: str) -> list[str]:
        parts = {"tf.function": ["Grappler"], "Grappler": [f"Grappler's {n}" for n in _OPTIMISERS]}
        return parts.get(stage, [])


class XlaBackend(GrapplerBackend):
    uses_xla = True

    def rewrites(self, arguments: Sequence[Any]) -> list[str]:
        try:
            text = self._traced.experimental_get_compiler_ir(*arguments)
            return changes(opcodes(text("hlo")), opcodes(text("optimized_hlo")))
        except ValueError:  # it wants every size and index as a constant, which a call does not
            return []

    def parts_of(self, stage: str) -> list[str]:
        """XLA reads its flags once for each process, so its passes cannot be told apart here."""
        return ["XLA"] if stage == "tf.function" else []
