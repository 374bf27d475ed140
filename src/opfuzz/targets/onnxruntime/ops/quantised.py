"""quantize and int4_matmul."""

import numpy as np

from opfuzz.case import Case
from opfuzz.target import Tensor, binds
from opfuzz.targets.onnxruntime.graph import node

_ELEMENT_TYPES = {"float32": 1, "int8": 3, "float8_e4m3fn": 17, "float8_e5m2": 19}


# QuantizeLinear is given its scales, so other nodes find them.
@binds(validates=False)
def quantize(x: Tensor, *, dtype: str, group_size: int) -> tuple[Tensor, Tensor]:
    largest = {"int8": 127, "float8_e4m3fn": 448, "float8_e5m2": 57344}[dtype]
    shape = np.array([x.shape[0], x.shape[1] // group_size, group_size])
    wide = node("Cast", x, to=_ELEMENT_TYPES["float32"])
    groups = node("Reshape", node("Abs", wide), shape, allowzero=1)
    sizes = node("ReduceMax", groups, np.array([2]), keepdims=0)
    sizes = node("Max", sizes, np.array(1e-10, np.float32))
    scales = node("Div", sizes, np.array(largest, np.float32))
    to = _ELEMENT_TYPES[dtype]
    values = node("QuantizeLinear", wide, scales, axis=1, block_size=group_size, output_dtype=to)
    return values, scales


def _odd_block(case: Case) -> str | None:
    size = case.attrs["group_size"]
    is_odd = size < 16 or size & (size - 1)
    return "MatMulNBits takes blocks that are a power of two, from 16" if is_odd else None


# Weights that the model holds are packed when it loads, for kernels of their own.
@binds(
    refuses=_odd_block,
    constants=["packed", "scales", "zeros"],
    accepts={"size:zeros": "zeros go two to a byte, so an odd number of them is padded"},
)
def int4_matmul(
    x: Tensor, packed: Tensor, scales: Tensor, zeros: Tensor, *, group_size: int
) -> Tensor:
    even = np.pad(zeros, ((0, 0), (0, zeros.shape[1] % 2)))
    zero_points = even[:, ::2] | even[:, 1::2] << 4
    zero_points.flags.writeable = zeros.flags.writeable
    n, k = len(packed), 2 * packed.shape[1]
    blocks = packed.reshape(n, k // group_size, group_size // 2)
    sizes = {"K": k, "N": n, "bits": 4, "block_size": group_size}
    return node("MatMulNBits", x, blocks, scales, zero_points, domain="com.microsoft", **sizes)
