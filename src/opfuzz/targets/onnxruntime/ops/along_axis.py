"""Ops along an axis."""

from opfuzz.target import Tensor, binds
from opfuzz.targets.onnxruntime.node import run_node


@binds()
def softmax(x: Tensor, *, axis: int) -> Tensor:
    return run_node("Softmax", [x], axis=axis)
