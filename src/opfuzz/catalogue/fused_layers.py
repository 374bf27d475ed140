"""silu_and_mul, gelu_and_mul and add_rms_norm: two steps of a transformer's block in one kernel."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from hypothesis import strategies as st

from opfuzz.case import Case
from opfuzz.catalogue.activations import BY_TANH, gelu, silu
from opfuzz.catalogue.norms import rms_norm, row_calls
from opfuzz.op import Items, KernelOp
from opfuzz.references.ball import Ball
from opfuzz.references.expected import Bounded
from opfuzz.strategies.invalid import Break, wrong_rank
from opfuzz.strategies.ops import layers
from opfuzz.strategies.recipe import Input, Recipe
from opfuzz.strategies.shapes import shapes
from opfuzz.strategies.values import Generator

_INTERMEDIATE = (768, 1408, 2816, 4864, 11_008, 14_336, 18_944)


def silu_and_mul(x: Ball) -> Ball:
    return _gated(silu, x)


def gelu_and_mul(x: Ball, *, approximate: str = "none") -> Ball:
    return _gated(partial(gelu, approximate=approximate), x)


def _gated(activation: Callable[[Ball], Bounded], x: Ball) -> Ball:
    half = x.shape[-1] // 2
    gate, up = x[..., :half], x[..., half:]
    result = activation(gate).ball.stored() * up
    # A kernel may multiply the two halves first, or the second by the sigmoid.
    both = gate.absolute * up.absolute
    result = result.widened(gate.absolute * x.arithmetic.underflow)
    return result.undecided_where((both > x.arithmetic.step_limit) & (both < np.inf))


def add_rms_norm(x: Ball, residual: Ball, weight: Ball, *, eps: float) -> tuple[Ball, Ball]:
    total = x + residual
    # Some kernels normalise the sum as they stored it, and others as they computed it.
    return rms_norm(total.stored(), weight, eps=eps), total


@st.composite
def _gated_calls(draw: st.DrawFn, op: str, dtype: str) -> Recipe:
    if draw(layers.IS_REAL):
        half = draw(st.sampled_from(_INTERMEDIATE))
        leading = [draw(layers.affordable((1, 2, 3, 8), lambda n: n * half <= 12_000))]
    else:
        *leading, half = draw(shapes(1, 3, budget=4096))
    return Recipe(op, {"x": Input((*leading, 2 * half), dtype)})


def _norm_calls(dtype: str) -> st.SearchStrategy[Recipe]:
    def with_residual(recipe: Recipe) -> Recipe:
        x, weight = recipe.inputs.values()
        return replace(recipe, inputs={"x": x, "residual": x, "weight": weight})

    return row_calls("add_rms_norm", ["weight"], dtype).map(with_residual)


def _odd_width(case: Case, rng: Generator) -> Case | None:
    x = case.tensors["x"]
    # Halves of 1 and 2 would broadcast.
    return case.with_tensors(x=x[..., :-1].copy()) if x.shape[-1] > 4 else None


def _rows(case: Case) -> Items | None:
    batched = [name for name in case.tensors if name != "weight"]
    return Items(dict.fromkeys(batched, 0)) if case.tensors["x"].ndim > 1 else None


def _single_pairs(case: Case) -> list[Case]:
    """Cropping the last axis would pair each gate with another partner."""
    x = case.tensors["x"]
    if case.fault:
        return []
    half = x.shape[-1] // 2
    halves = x.reshape(*x.shape[:-1], 2, half)
    spans = [(0, 1), (half - 1, half), (0, half // 2), (half // 2, half), (0, half - 1), (1, half)]
    return [
        case.with_tensors(x=halves[..., start:stop].reshape(*x.shape[:-1], 2 * (stop - start)))
        for start, stop in dict.fromkeys(spans)
        if 0 < stop - start < half
    ]


def _gated_op(reference: Callable[..., Ball], **rest: Any) -> KernelOp:
    return KernelOp(
        shapes={"x": "... 2*half"},
        recipes=partial(_gated_calls, reference.__name__),
        reference=reference,
        breaks=[Break("size", "x", _odd_width)],
        differentiable=["x"],
        smaller=_single_pairs,
        items=_rows,
        **rest,
    )


OPS = [
    _gated_op(silu_and_mul),
    _gated_op(gelu_and_mul, optional={"approximate": BY_TANH}),
    KernelOp(
        shapes={"x": "... features", "residual": "... features", "weight": "features"},
        recipes=_norm_calls,
        reference=add_rms_norm,
        breaks=[wrong_rank("weight", 2)],
        differentiable=["x", "residual", "weight"],
        items=_rows,
    ),
]
