"""A right and a wrong backward pass in each framework, which is imported only when called."""

import opfuzz


def _in_torch(x, axis, detach):
    powers = (x - x.amax(axis, keepdim=True)).exp()
    total = powers.sum(axis, keepdim=True)
    return powers / (total.detach() if detach else total)


def _in_jax(x, axis, detach):
    import jax

    total = jax.nn.logsumexp(x, axis, keepdims=True)
    return jax.numpy.exp(x - (jax.lax.stop_gradient(total) if detach else total))


def _in_tf(x, axis, detach):
    import tensorflow as tf

    total = tf.reduce_logsumexp(x, axis, keepdims=True)
    return tf.exp(x - (tf.stop_gradient(total) if detach else total))


def _register(framework, function, detach):
    def kernel(x, *, axis):
        return function(x, axis, detach)

    kernel.__name__ = f"{'wrong' if detach else 'right'}_{framework}"
    opfuzz.kernel("softmax", framework=framework, differentiable=True, empty=False)(kernel)


for _framework, _function in {"torch": _in_torch, "jax": _in_jax, "tf": _in_tf}.items():
    _register(_framework, _function, detach=False)
    _register(_framework, _function, detach=True)
