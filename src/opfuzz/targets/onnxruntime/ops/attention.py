"""attention."""

from opfuzz.target import Tensor, binds
from opfuzz.targets.onnxruntime.node import run_node


# ONNX defines the scores and, by default, their softmax in the tensors' dtype.
@binds(rounds_steps=True)
def attention(q: Tensor, k: Tensor, v: Tensor, *, is_causal: bool, scale: float | None) -> Tensor:
    return run_node(
        "Attention", [q, k, v], opset=23, is_causal=int(is_causal), scale=scale and float(scale)
    )
