"""matmul."""

from opfuzz.target import Tensor, binds


@binds()
def matmul(a: Tensor, b: Tensor) -> Tensor:
    return a @ b
