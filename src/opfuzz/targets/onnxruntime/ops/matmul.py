"""matmul."""

from opfuzz.target import Tensor, binds
from opfuzz.targets.onnxruntime.node import run_node


@binds()
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return run_node("MatMul", [a, b])
