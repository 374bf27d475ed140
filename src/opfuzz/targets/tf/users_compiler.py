"""Single ops through a user's compiler of TensorFlow functions."""

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from opfuzz.target import Tensor
from opfuzz.targets.forwarding import plain_function
from opfuzz.targets.tf.runtime import TensorFlowRuntime, without_our_trace


def through_compiler(compiler: Callable[..., Any], function: Callable[..., Any]) -> Any:
    """Like `tf.function`, for one that takes and returns nothing but tensors."""
    made: dict[str, Any] = {}

    def flat(*tensors: Tensor) -> Any:
        made["results"] = results = function(*tensors)
        return tuple(each for each in tf.nest.flatten(results) if each is not None)

    def call(*tensors: Tensor) -> Any:
        if "compiled" not in made:
            made["compiled"] = compiler(plain_function(flat, len(tensors)))
        found = iter(tf.nest.flatten(made["compiled"](*tensors)))
        return tf.nest.map_structure(lambda t: None if t is None else next(found), made["results"])

    return call


class UsersCompiler(TensorFlowRuntime):
    _last: tuple[object, Callable[..., Any]] | None = None

    def execute(self, key: object, function: Callable[..., Any], *tensors: Tensor) -> Any:
        key = (key, *((tuple(t.shape), t.dtype) for t in tensors))
        if not self._last or self._last[0] != key:
            assert self.target.compiler
            self._last = key, through_compiler(self.target.compiler, function)
        with without_our_trace():
            return self._last[1](*tensors)
