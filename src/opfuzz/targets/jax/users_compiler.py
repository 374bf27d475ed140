"""Single ops through a user's compiler of JAX functions."""

from collections.abc import Callable
from typing import Any

import jax

from opfuzz.targets.forwarding import plain_function
from opfuzz.targets.jax.runtime import JaxRuntime


def through_compiler(compiler: Callable[..., Any]) -> Callable[..., Any]:
    """Like `jax.jit`, for one that takes and returns nothing but tensors."""

    def compile_flat(function: Callable[..., Any]) -> Callable[..., Any]:
        made: list[Any] = []

        def call(*arguments: Any) -> Any:
            leaves, tree = jax.tree.flatten(arguments)
            if not made:

                def flat(*given: Any) -> Any:
                    return tuple(jax.tree.leaves(function(*jax.tree.unflatten(tree, given))))

                results = jax.tree.structure(jax.eval_shape(function, *arguments))
                made.extend([compiler(plain_function(flat, len(leaves))), results])
            return jax.tree.unflatten(made[1], jax.tree.leaves(made[0](*leaves)))

        return call

    return compile_flat


class UsersCompiler(JaxRuntime):
    _last: tuple[object, Callable[..., Any]] | None = None

    def execute(self, key: object, function: Callable[..., Any], *arguments: Any) -> Any:
        key = (key, *((t.shape, t.dtype) for t in jax.tree.leaves(arguments)))
        if not self._last or self._last[0] != key:
            assert self.target.compiler
            self._last = key, through_compiler(self.target.compiler)(function)
        return self._last[1](*arguments)
