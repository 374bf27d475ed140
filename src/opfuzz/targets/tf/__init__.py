"""TensorFlow: eager, as a graph, and compiled by XLA."""

from collections.abc import Callable
from dataclasses import replace

from opfuzz.core.dtypes import Array
from opfuzz.target import Target, Tensor

_SCRIPT = f"""
from {__name__}.runtime import both_passes, to_host

if BUILT_IN:
    tf.config.experimental.enable_tensor_float_32_execution(False)
if DEVICE not in (None, "cpu"):
    tf.config.set_soft_device_placement(False)
tf.device((DEVICE or "cpu").upper()).__enter__()
tensor, host = tf.constant, to_host

def compiled(function):
    return {{compiled}}

def call(tensors):
    return compiled(lambda *tensors: kernel(*tensors, **ATTRS))(*tensors)

def gradients(tensors, positions, cotangents):
    passes = both_passes(lambda *given: as_list(kernel(*given, **ATTRS)), len(tensors), positions)
    found = compiled(passes)(*tensors, *cotangents)[1]
    return [tf.zeros_like(tensors[p]) if g is None else g for p, g in zip(positions, found)]
"""
USERS_SCRIPT = f"from {__name__}.users_compiler import through_compiler\n" + _SCRIPT.format(
    compiled="through_compiler(users_compiler, function)"
)
"""For a target of `opfuzz.compiler`."""


def constant(values: Array) -> Callable[[], Tensor]:
    import tensorflow as tf

    return lambda: tf.constant(values)


TF = Target(
    name="tf",
    runtime=f"{__name__}.runtime:TensorFlowRuntime",
    requires=["tensorflow"],
    extra="tf",
    ops=f"{__name__}.ops",
    script=_SCRIPT.format(compiled="function"),
    environment={"TF_CPP_MIN_LOG_LEVEL": "2", "TF_FORCE_GPU_ALLOW_GROWTH": "true"},
    timeout=10,
    flushes=True,
    differentiates=True,
    unforkable="TensorFlow's runtime is not fork-safe (tensorflow/tensorflow#2448)",
)

TARGETS = [
    TF,
    replace(
        TF,
        name="tf-graph",
        runtime=f"{__name__}.runtime:GraphRuntime",
        script=_SCRIPT.format(compiled="tf.function(function, autograph=False)"),
        constant=constant,
        compiles_shapes=True,
        value_sets=12,
        most_value_sets=3,
    ),
    replace(
        TF,
        name="tf-xla",
        runtime=f"{__name__}.runtime:XlaRuntime",
        script=_SCRIPT.format(compiled="tf.function(function, autograph=False, jit_compile=True)"),
        constant=constant,
        slow=True,
        compiles_shapes=True,
        value_sets=24,
        most_value_sets=12,
        timeout=30,
    ),
]
