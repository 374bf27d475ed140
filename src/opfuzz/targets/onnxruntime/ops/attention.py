"""attention."""

from opfuzz.target import Tensor, binds
from opfuzz.targets.onnxruntime.node import run_node


@binds()
def attention(q: Tensor, k: Tensor, v: Tensor, *, is_causal: bool, scale: float | None) -> Tensor:
    return run_node(
        "Attention", [q, k, v], opset=23, is_causal=int(is_causal), scale=scale and float(scale)
    )
