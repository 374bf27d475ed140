"""Compilers of JAX functions. Each `wrong_` one has a rewrite that forgets one condition."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.extend.core import Literal

import opfuzz


def rewriting(function, rule):
    """Under jit, with `rule` asked about each primitive. It sees how the operands were made."""

    def interpreted(*arguments):
        traced = jax.make_jaxpr(function)(*arguments)
        values = dict(zip(traced.jaxpr.constvars, traced.consts, strict=True))
        values.update(zip(traced.jaxpr.invars, arguments, strict=True))
        makers = {}

        def read(variable):
            return variable.val if isinstance(variable, Literal) else values[variable]

        for step in traced.jaxpr.eqns:
            operands = [read(variable) for variable in step.invars]
            made = [None if isinstance(v, Literal) else makers.get(v) for v in step.invars]
            results = rule(step.primitive.name, operands, made, step.params)
            if results is None:
                with step.ctx.manager:
                    results = step.primitive.bind(
                        *operands, **step.primitive.get_bind_params(step.params)
                    )
            results = results if step.primitive.multiple_results else [results]
            values.update(zip(step.outvars, results, strict=True))
            makers.update(dict.fromkeys(step.outvars, (step.primitive.name, operands, step.params)))
        return [jnp.asarray(read(variable)) for variable in traced.jaxpr.outvars]

    return jax.jit(interpreted)


def casts(name, operands, made, params, checks_loss):
    """There and back again."""
    if name == "convert_element_type" and made[0] and made[0][0] == name:
        source, middle = jnp.asarray(made[0][1][0]), operands[0].dtype
        is_float = [jnp.issubdtype(dtype, jnp.floating) for dtype in (source.dtype, middle)]
        if source.dtype == params["new_dtype"] and (all(is_float) or not checks_loss):
            return source
    return None


def root_of_a_square(name, operands, made, params, keeps_sign):
    if name == "sqrt" and made[0]:
        maker, inner, options = made[0]
        is_square = maker == "mul" and inner[0] is inner[1]
        if is_square or (maker == "integer_pow" and options["y"] == 2):
            return lax.abs(inner[0]) if keeps_sign else inner[0]
    return None


@opfuzz.compiler(framework="jax")
def wrong_cancels_casts(function):
    """A cast to integers rounds."""
    return rewriting(function, lambda *step: casts(*step, checks_loss=False))


@opfuzz.compiler(framework="jax")
def wrong_root_of_a_square(function):
    return rewriting(function, lambda *step: root_of_a_square(*step, keeps_sign=False))


@opfuzz.compiler(framework="jax")
def right_jax_rewrites(function):
    def rule(*step):
        found = casts(*step, checks_loss=True)
        return root_of_a_square(*step, keeps_sign=True) if found is None else found

    return rewriting(function, rule)
