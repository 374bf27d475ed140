"""The normalisation ops. TensorFlow keeps all but batch_norm in Keras."""

from opfuzz.target import Tensor, binds

_BROADCASTS = {"rank": "weight and bias broadcast"}


@binds(accepts=_BROADCASTS)
def layer_norm(x: Tensor, weight: Tensor, bias: Tensor, *, eps: float) -> Tensor:
    import tensorflow as tf

    return tf.keras.ops.layer_normalization(x, weight, bias, epsilon=eps)


@binds(accepts=_BROADCASTS)
def rms_norm(x: Tensor, weight: Tensor, *, eps: float) -> Tensor:
    import tensorflow as tf

    return tf.keras.ops.rms_normalization(x, weight, epsilon=eps)


@binds()
def group_norm(x: Tensor, weight: Tensor, bias: Tensor, *, num_groups: int, eps: float) -> Tensor:
    import tensorflow as tf

    last = tf.transpose(x, [0, *range(2, x.shape.rank), 1])
    options = {"epsilon": eps, "dtype": x.dtype.name, "center": False, "scale": False}
    layer = tf.keras.layers.GroupNormalization(num_groups, **options)
    layer.build(last.shape)
    # Built without variables, which a traced function may not make, it gets the tensors instead.
    layer.scale, layer.center, layer.gamma, layer.beta = True, True, weight, bias
    result = layer(last)
    return tf.transpose(result, [0, x.shape.rank - 1, *range(1, x.shape.rank - 1)])


@binds(dtypes=["float32", "float16", "bfloat16"])
def batch_norm(
    x: Tensor,
    mean: Tensor,
    var: Tensor,
    weight: Tensor,
    bias: Tensor,
    *,
    training: bool,
    eps: float,
) -> Tensor:
    import tensorflow as tf

    images = tf.reshape(x, [*x.shape[:2], x.shape[2:].num_elements(), 1])
    # The fused kernel takes its vectors in float32, whatever the dtype of x.
    mean, var, weight, bias = (tf.cast(v, tf.float32) for v in (mean, var, weight, bias))
    result = tf.raw_ops.FusedBatchNormV3(
        x=images,
        scale=weight,
        offset=bias,
        mean=mean,
        variance=var,
        epsilon=eps,
        data_format="NCHW",
        is_training=training,
    )
    return tf.reshape(result.y, x.shape)
