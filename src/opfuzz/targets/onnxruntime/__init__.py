"""ONNX Runtime. Each binding builds a model of one node."""

from opfuzz.target import Target

_SCRIPT = """
OPTIONS.update(threads=THREADS, device=DEVICE or "cpu")
tensor = host = np.asarray

def call(tensors):
    return kernel(*tensors, **ATTRS)
"""

TARGETS = [
    Target(
        name="onnxruntime",
        runtime="opfuzz.targets.onnxruntime.runtime:OnnxRuntime",
        requires=["onnxruntime", "onnx"],
        extra="onnxruntime",
        ops="opfuzz.targets.onnxruntime.ops",
        script=_SCRIPT,
        value_sets=6,
        threaded=True,
    )
]
