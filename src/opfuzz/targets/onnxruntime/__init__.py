"""ONNX Runtime. Its bindings emit the nodes of a graph."""

from opfuzz.target import Target
from opfuzz.targets.onnxruntime.graph import constant

_SCRIPT = """
import multiprocessing
from opfuzz.targets.onnxruntime.graph import OPTIONS, run

tensor = host = np.asarray

def call(tensors):
    # A DataLoader's worker has one thread, so it drops the parent's session for one of its own.
    threads = 1 if multiprocessing.parent_process() else THREADS
    OPTIONS.update(threads=threads, device=DEVICE or "cpu")
    return run(kernel(*tensors, **ATTRS))
"""
USERS_SCRIPT = f"from {__name__}.users_compiler import through_compiler\n" + _SCRIPT.replace(
    "run(kernel", "through_compiler(users_compiler, kernel"
)
"""For a target of `opfuzz.compiler`."""

TARGETS = [
    Target(
        name="onnxruntime",
        runtime=f"{__name__}.runtime:OnnxRuntime",
        requires=["onnxruntime", "onnx"],
        extra="onnxruntime",
        ops=f"{__name__}.ops",
        script=_SCRIPT,
        constant=constant,
        value_sets=6,
        threaded=True,
        unforkable="a session's threads do not survive a fork (microsoft/onnxruntime#31961)",
        forks_with_one_thread=True,
    )
]
