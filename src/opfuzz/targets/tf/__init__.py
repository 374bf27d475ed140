"""TensorFlow: eager, as a graph, and compiled by XLA."""

from dataclasses import replace

from opfuzz.target import Target

_SCRIPT = """
import tensorflow as tf

tf.config.experimental.enable_tensor_float_32_execution(False)
tf.device((DEVICE or "cpu").upper()).__enter__()
tensor = tf.constant

def host(result):
    return np.asarray(result.numpy())

def call(tensors):
    return {function}(*tensors, **ATTRS)

def gradients(tensors, positions, cotangents):
    wanted = [tensors[position] for position in positions]
    with tf.GradientTape() as tape:
        tape.watch(wanted)
        outputs = [r for r in tf.nest.flatten(call(tensors)) if r.dtype.is_floating]
    found = tape.gradient(outputs, wanted, cotangents, unconnected_gradients="zero")
    return [tf.convert_to_tensor(gradient) for gradient in found]
"""

TF = Target(
    name="tf",
    runtime="opfuzz.targets.tf.runtime:TensorFlowRuntime",
    requires=["tensorflow"],
    extra="tf",
    ops="opfuzz.targets.tf.ops",
    script=_SCRIPT.format(function="kernel"),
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
        runtime="opfuzz.targets.tf.runtime:GraphRuntime",
        script=_SCRIPT.format(function="tf.function(kernel, autograph=False)"),
        value_sets=12,
        most_value_sets=3,
    ),
    replace(
        TF,
        name="tf-xla",
        runtime="opfuzz.targets.tf.runtime:XlaRuntime",
        script=_SCRIPT.format(function="tf.function(kernel, autograph=False, jit_compile=True)"),
        slow=True,
        value_sets=24,
        most_value_sets=12,
        timeout=30,
    ),
]
