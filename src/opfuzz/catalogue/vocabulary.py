"""linear_cross_entropy, kl_div and top_k_top_p: ops over a whole vocabulary."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from hypothesis import strategies as st

from opfuzz.case import Case
from opfuzz.catalogue.cross_entropy import cross_entropy, labels, no_such_class, simpler_labels
from opfuzz.core.dtypes import Array, Shape, cast, dtype_name
from opfuzz.core.errors import require
from opfuzz.op import Items, KernelOp
from opfuzz.references.ball import Ball, Parents
from opfuzz.references.expected import Bounded
from opfuzz.references.ops.factors import as_factor
from opfuzz.references.ops.nucleus import top_k_top_p
from opfuzz.strategies.invalid import wrong_attr, wrong_dtype, wrong_rank
from opfuzz.strategies.ops.trained import activations, distributions, projection, rows_of_tokens
from opfuzz.strategies.recipe import Input, Recipe
from opfuzz.strategies.values import Source, anything

_HIDDEN = (4, 8, 16, 1, 2, 3, 5, 17, 32, 33, 64, 128, 130, 256, 768, 2048)
_KL_REDUCTIONS = ("none", "batchmean", "sum", "mean")


def linear_cross_entropy(
    x: Ball, weight: Ball, target: Array, *, ignore_index: int, reduction: str
) -> Bounded:
    logits = (as_factor(x) @ as_factor(weight).swapaxes(0, 1)).stored()
    # It has no range: a kernel may round the target's logit otherwise than the rest.
    loss = cross_entropy(
        logits, target, reduction=reduction, ignore_index=ignore_index, label_smoothing=0.0
    ).ball
    overflows = logits.maybe_nan.any(-1) & (target.astype(np.int64) != ignore_index)
    return _loss(loss.undecided_where(overflows if reduction == "none" else overflows.any()))


def kl_div(log_q: Ball, p: Ball, *, reduction: str) -> Bounded:
    require(reduction in _KL_REDUCTIONS, f"reduction must be one of {', '.join(_KL_REDUCTIONS)}")
    require(not (p.mid < 0).any(), "p must not be negative")
    zero = p.mid <= p.rad
    logs = p.where(~zero, 1).log().stored()
    # Where p and q are close, p·log p - p·log q errs more than p·(log p - log q).
    terms = ((p * logs).stored() - (p * log_q).stored()).stored()
    # A subnormal p may be flushed, or not. Frameworks disagree on 0·log 0 if it is q's logarithm.
    terms = terms.widened(np.where(zero, -p.rad * np.log(p.rad + (p.rad == 0)), 0.0))
    terms = terms.undecided_where(zero & ~np.isfinite(log_q.mid) | np.isinf(p.mid))
    parents: Parents = [
        (terms, lambda g: g),
        (p, lambda g: p.exact(np.zeros(p.shape)).undecided_where(zero)),
    ]
    terms = Ball(terms.mid, terms.rad, terms.arithmetic, parents, limit=terms.limit)
    if reduction == "none":
        return _loss(terms)
    total = terms.sum(exact_if_whole=False).widened(0.0, limit=p.arithmetic.step_limit)
    count = {"sum": 1, "batchmean": p.shape[0], "mean": p.size}[reduction]
    return _loss(total if count == 1 else (total / count).undecided_where(count == 0))


def _loss(values: Ball) -> Bounded:
    return Bounded(values, values.arithmetic.dtype, [values.arithmetic.accumulator])


@st.composite
def _projected_calls(draw: st.DrawFn, dtype: str) -> Recipe:
    rows, vocab = draw(rows_of_tokens())
    hidden = draw(st.sampled_from([n for n in _HIDDEN if n * (rows + vocab) <= 30_000] or [2]))
    target, attrs = draw(labels(rows, vocab))
    inputs = {
        "x": Input((rows, hidden), dtype, activations),
        "weight": Input((vocab, hidden), dtype, projection),
        "target": target,
    }
    return Recipe("linear_cross_entropy", inputs, attrs)


def _logarithms(source: Source, shape: Shape, dtype: str) -> Array:
    if source.rng.random() < 0.3:
        return anything(source, shape, dtype)
    logs = np.log(distributions(source, shape, "float64"))
    return cast(logs if source.special else np.maximum(logs, -100), dtype)


def _nearly_converged(case: Case, source: Source) -> Case:
    """Sometimes q is close to p, as late in distillation."""
    if source.rng.random() < 0.8:
        return case
    p = case.tensors["p"]
    logs = np.log(np.maximum(p.astype(np.float64), 1e-30)) + source.rng.normal(0, 0.1, p.shape)
    return case.with_tensors(log_q=cast(logs, dtype_name(p)))


@st.composite
def _divergence_calls(draw: st.DrawFn, dtype: str) -> Recipe:
    shape = draw(rows_of_tokens())
    inputs = {"log_q": Input(shape, dtype, _logarithms), "p": Input(shape, dtype, distributions)}
    attrs = {"reduction": draw(st.sampled_from(_KL_REDUCTIONS))}
    return Recipe("kl_div", inputs, attrs, relate=_nearly_converged)


@st.composite
def _sampling_calls(draw: st.DrawFn, dtype: str) -> Recipe:
    rows, vocab = draw(rows_of_tokens())
    attrs = {
        "k": min(draw(st.sampled_from((vocab, 50, 1, 2, 5, 20, vocab, 40, 64, 1000))), vocab),
        "p": draw(st.sampled_from((0.9, 1.0, 0.95, 0.5, 0.8, 1.0, 0.75, 0.99, 0.1, 0.0))),
    }
    return Recipe("top_k_top_p", {"probs": Input((rows, vocab), dtype, distributions)}, attrs)


def _fewer_tokens(case: Case) -> Iterator[Case]:
    """Cropping the vocabulary alone would leave rows that are no distributions."""
    probs = case.tensors["probs"]
    if case.fault or not probs.size:
        return
    vocab, likeliest = probs.shape[1], np.argsort(-probs[0].astype(np.float64), kind="stable")
    for count in (n for n in (2, 3, 4, 8, vocab // 2, vocab - 1) if 0 < n < vocab):
        for tokens in (np.sort(likeliest[:count]), np.arange(count)):
            kept = probs.take(tokens, 1).astype(np.float64)
            if (total := kept.sum(-1, keepdims=True)).all():
                smaller = case.with_tensors(probs=cast(kept / total, dtype_name(probs)))
                yield smaller.with_attrs(k=min(case.attrs["k"], count))


def _rows(case: Case, *names: str) -> Items | None:
    return Items(dict.fromkeys(names, 0)) if case.attrs["reduction"] == "none" else None


OPS = [
    KernelOp(
        shapes={"x": "rows hidden", "weight": "vocab hidden", "target": "rows"},
        recipes=_projected_calls,
        reference=linear_cross_entropy,
        plain={"reduction": "none"},
        indices=["target"],
        breaks=[
            *[no_such_class("weight", 0)] * 2,
            wrong_rank("weight", 1),
            wrong_dtype("target", "float32"),
            wrong_attr("reduction", "average"),
        ],
        differentiable=["x", "weight"],
        smaller=partial(simpler_labels, "weight", 0),
        items=lambda case: _rows(case, "x", "target"),
    ),
    KernelOp(
        shapes={"log_q": "rows vocab", "p": "rows vocab"},
        recipes=_divergence_calls,
        reference=kl_div,
        plain={"reduction": "none"},
        breaks=[wrong_attr("reduction", "average")],
        differentiable=["log_q", "p"],
        items=lambda case: _rows(case, "log_q", "p"),
    ),
    KernelOp(
        shapes={"probs": "rows vocab"},
        recipes=_sampling_calls,
        reference=top_k_top_p,
        plain={"p": 1.0, "k": lambda case: case.with_attrs(k=case.tensors["probs"].shape[1])},
        breaks=[wrong_attr("p", 1.5, -0.5), wrong_attr("k", -2)],
        smaller=_fewer_tokens,
        items=lambda case: Items({"probs": 0}),
    ),
]
