"""cross_entropy over rows of logits, with class indices for targets."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from hypothesis import strategies as st

from opfuzz.case import Case
from opfuzz.core.dtypes import Array, Shape
from opfuzz.core.errors import require
from opfuzz.op import Items, KernelOp
from opfuzz.references.ball import Ball, Parents
from opfuzz.references.expected import Bounded, within
from opfuzz.references.ops.softmax import has_numbers, past_zero, rescalings, shifted
from opfuzz.strategies.invalid import Break, planted_index, wrong_attr, wrong_dtype, wrong_rank
from opfuzz.strategies.ops import layers
from opfuzz.strategies.recipe import Input, Recipe
from opfuzz.strategies.shapes import sides
from opfuzz.strategies.values import Generator, Source, choose, indices

REDUCTIONS = ("none", "mean", "sum")


def cross_entropy(
    logits: Ball, target: Array, *, reduction: str, ignore_index: int, label_smoothing: float
) -> Bounded:
    rows, classes = logits.shape
    require(classes > 0, "there must be a class")
    target = target.astype(np.int64)
    require(reduction in REDUCTIONS, f"reduction must be one of {', '.join(REDUCTIONS)}")
    require(type(ignore_index) is int, "ignore_index must be an int")
    smoothing_fits = isinstance(label_smoothing, int | float) and 0 <= label_smoothing <= 1
    require(smoothing_fits, "label_smoothing must be from 0 to 1")
    counted = target != ignore_index
    picked = np.where(counted, target, 0)
    require(bool(((picked >= 0) & (picked < classes)).all()), "each target must be a class")

    surprise = -_log_softmax(logits).stored()
    losses = surprise[np.arange(rows), picked]
    if label_smoothing:
        # A kernel may take the mean of the logits from their logsumexp instead.
        uniform = surprise.mean(-1).widened(logits.mean(-1).rad)
        losses = losses * (1.0 - label_smoothing) + uniform * float(label_smoothing)
    # With +inf in a row, logsumexp less the logit is inf where the shifted form is NaN.
    losses = losses.undecided_where(logits.mid.max(-1) == np.inf).where(counted, 0)
    # Smoothing adds the logits up, and a sum that overflows may be NaN.
    sums = np.abs(logits.mid).sum(-1) if label_smoothing else 0.0
    numbers = (has_numbers(logits, -1)[:, 0] & (sums < logits.arithmetic.sum_limit)) | ~counted
    low = -np.where(counted, past_zero(logits, -1)[:, 0] * (classes if label_smoothing else 1), 0)
    low[~numbers] = -np.inf
    if reduction == "none":
        return within(losses.never_nan_where(numbers), low)
    total = losses.sum(exact_if_whole=False).never_nan_where(numbers.all())
    if reduction == "sum":
        return within(total, low.sum())
    # The mean of nothing is NaN in PyTorch, and 0 in most fused kernels.
    count = int(counted.sum())
    return within(
        (total / count).never_nan_where(numbers.all()).undecided_where(count == 0), low.sum()
    )


def _log_softmax(logits: Ball) -> Ball:
    lowered = shifted(logits.detached(), -1)
    logs = lowered - lowered.exp().sum(-1, keepdims=True).nudged(rescalings(logits, -1)).log()
    # Backward passes recover the probabilities from the stored logarithms.
    parents: Parents = [(logits, lambda g: g - logs.exp() * g.sum(-1, keepdims=True))]
    return Ball(logs.mid, logs.rad, logs.arithmetic, parents, limit=logs.limit)


@st.composite
def _calls(draw: st.DrawFn, dtype: str) -> Recipe:
    rows, classes = draw(sides(2))
    if draw(layers.IS_REAL):
        classes = draw(st.sampled_from(layers.VOCABULARIES))
        rows = draw(layers.affordable(layers.LENGTHS, lambda n: n * classes <= 16_000))
    if classes == 0:
        rows, classes = 0, rows
    target, attrs = draw(labels(rows, classes))
    smoothing = draw(st.sampled_from((0.0, 0.0, 0.1, 0.0, 0.0, 0.5, 0.0, 1.0)))
    inputs = {"logits": Input((rows, classes), dtype), "target": target}
    return Recipe("cross_entropy", inputs, {**attrs, "label_smoothing": smoothing})


@st.composite
def labels(draw: st.DrawFn, rows: int, classes: int) -> tuple[Input, dict[str, object]]:
    """The targets, and the attributes that go with them."""
    ignore_index = draw(st.sampled_from((-100, -100, -100, -1, 0, classes - 1, 255)))

    def targets(source: Source, shape: Shape, dtype: str) -> Array:
        ignored = source.rng.random(shape) < choose(source.rng, (0, 0, 0, 0, 0.1, 0.3, 0.3, 0.9))
        return np.where(ignored, ignore_index, indices(classes)(source, shape, dtype))

    reduction = draw(st.sampled_from(("none", "mean", "none", "sum", "mean")))
    return Input((rows,), "int64", targets), {"reduction": reduction, "ignore_index": ignore_index}


def no_such_class(tensor: str, axis: int) -> Break:
    """The classes lie along that axis of that tensor."""

    def apply(case: Case, rng: Generator) -> Case | None:
        classes, ignored = case.tensors[tensor].shape[axis], case.attrs["ignore_index"]
        wrong = (classes, classes + 1, -classes - 2, 10**8, 2**32)
        return planted_index(case, rng, "target", [n for n in wrong if n != ignored])

    return Break("index", "target", apply)


def simpler_labels(tensor: str, axis: int, case: Case) -> Iterator[Case]:
    if case.fault:
        return
    values, given = case.tensors[tensor], case.tensors["target"]
    target = given.astype(np.int64)
    ignored = target == case.attrs["ignore_index"]
    usual = np.where(ignored, -100, target).astype(given.dtype)
    yield case.with_attrs(ignore_index=-100).with_tensors(target=usual)
    # Cropping the classes alone would leave targets out of range.
    classes = values.shape[axis]
    for count in (n for n in (1, 2, classes // 2, classes - 1) if 0 < n < classes):
        for start in (0, classes - count):
            moved = np.where(ignored, target, np.clip(target - start, 0, count - 1))
            kept = values.take(np.arange(start, start + count), axis)
            yield case.with_tensors(**{tensor: kept}, target=moved.astype(given.dtype))


def _rows(case: Case) -> Items | None:
    return Items({"logits": 0, "target": 0}) if case.attrs["reduction"] == "none" else None


OPS = [
    KernelOp(
        shapes={"logits": "rows classes", "target": "rows"},
        recipes=_calls,
        reference=cross_entropy,
        plain={"reduction": "none", "label_smoothing": 0.0},
        indices=["target"],
        breaks=[
            *[no_such_class("logits", 1)] * 2,
            wrong_rank("logits", 0),
            wrong_dtype("target", "float32"),
            wrong_attr("reduction", "average"),
            wrong_attr("label_smoothing", 1.5, -0.5),
        ],
        differentiable=["logits"],
        smaller=partial(simpler_labels, "logits", 1),
        items=_rows,
    ),
]
