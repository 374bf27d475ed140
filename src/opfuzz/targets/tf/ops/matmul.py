"""matmul."""

from opfuzz.target import Tensor, binds


@binds()
def matmul(a: Tensor, b: Tensor) -> Tensor:
    import tensorflow as tf

    return tf.linalg.matmul(a, b)
