"""Ops along an axis."""

from opfuzz.target import Tensor, binds


@binds()
def softmax(x: Tensor, *, axis: int) -> Tensor:
    return x.softmax(axis)
