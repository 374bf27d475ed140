"""Ops that work along one axis."""

from functools import partial

from opfuzz.case import Case
from opfuzz.op import Items, KernelOp
from opfuzz.references.softmax import softmax
from opfuzz.strategies.along_axis import along_axis
from opfuzz.strategies.invalid import wrong_axis


def _other_axis(case: Case) -> Items | None:
    rank = case.tensors["x"].ndim
    axis = 1 if case.attrs["axis"] % rank == 0 else 0
    return Items({"x": axis}, axis) if rank > 1 else None


OPS = [
    KernelOp(
        name="softmax",
        recipes=partial(along_axis, "softmax"),
        reference=softmax,
        breaks=[wrong_axis()],
        differentiable=["x"],
        items=_other_axis,
    ),
]
