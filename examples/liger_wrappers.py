"""Two of Liger's kernels against catalogue ops: a short wrapper each, and no reference to write.

pip install liger-kernel
opfuzz run examples/liger_wrappers.py
"""

import os

import torch

DEVICE = "cuda" if torch.cuda.is_available() else None
if DEVICE is None:
    os.environ["TRITON_INTERPRET"] = "1"  # before Triton is imported

import numpy as np  # noqa: E402
import triton.language as tl  # noqa: E402
from liger_kernel.ops import fused_add_rms_norm, swiglu  # noqa: E402
from triton.runtime import interpreter  # noqa: E402

import opfuzz  # noqa: E402


def as_compiled(value, convert=interpreter._implicit_cvt):
    """Compiled Triton makes a float32 of a float; the interpreter would leave it as it is."""
    if not isinstance(value, float):
        return convert(value)
    return tl.tensor(interpreter.TensorHandle(np.float32([value]), tl.float32), tl.float32)


if DEVICE is None:
    interpreter._implicit_cvt = as_compiled
    fused_add_rms_norm.rsqrt = lambda x: tl.rsqrt(x)  # the interpreter has no libdevice


def fits(case):
    """Liger refuses longer rows, and the interpreter spends milliseconds on each one."""
    x = case.tensors["x"]
    return x.shape[-1] <= 65_536 and (DEVICE or x.size <= 16 * x.shape[-1])


LIGER = {
    "device": DEVICE,
    "dtypes": ["float32", "float16", *["bfloat16"] * bool(DEVICE)],  # nor bfloat16 arithmetic
    "differentiable": True,
    "empty": False,
    "where": fits,
}


@opfuzz.kernel("silu_and_mul", **LIGER)
def right_swiglu(x):
    """Liger takes the halves apart, and its backward pass writes to them."""
    gate, up = (half.clone() for half in x.chunk(2, -1))
    return swiglu.LigerSiLUMulFunction.apply(gate, up)


@opfuzz.kernel("add_rms_norm", **LIGER)
def right_add_rms_norm(x, residual, weight, *, eps):
    return fused_add_rms_norm.LigerFusedAddRMSNormFunction.apply(x, residual, weight, eps)


@opfuzz.kernel("silu_and_mul", **LIGER)
def wrong_swiglu(x):
    """The wrapper's own slip: some models keep the gate in the second half."""
    up, gate = (half.clone() for half in x.chunk(2, -1))
    return swiglu.LigerSiLUMulFunction.apply(gate, up)
