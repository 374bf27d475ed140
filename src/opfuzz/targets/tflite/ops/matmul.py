"""matmul."""

from opfuzz.target import Tensor
from opfuzz.targets.tflite.builtin import run_builtin
from opfuzz.targets.tflite.declare import builtin


@builtin()
def matmul(a: Tensor, b: Tensor) -> Tensor:
    import numpy as np

    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    return run_builtin("BATCH_MATMUL", [a, b], shape, adjX=False, adjY=False)
