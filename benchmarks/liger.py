"""Liger-Kernel's ops against plain PyTorch: kernels not written for us.

pip install --no-deps liger-kernel==0.8.7
opfuzz run benchmarks/liger.py --time 300

They are compiled where there is an NVIDIA GPU. Elsewhere they run in Triton's interpreter, which
has no bfloat16 arithmetic. Each declares what Liger's source shows it to do.
One finding is a bug of this release: cross entropy gives the logits themselves as their gradient
when their last stride is not 1.
"""

# ruff: noqa: E402
import os
import shutil

ON_GPU = bool(shutil.which("nvidia-smi"))
if not ON_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # before Triton is imported

import numpy as np
import torch
import torch.nn.functional as F
import triton.language as tl
from hypothesis import strategies as st
from liger_kernel.ops import (
    cross_entropy,
    fused_linear_cross_entropy,
    geglu,
    kl_div,
    layer_norm,
    rms_norm,
    rope,
    swiglu,
)
from triton.runtime import interpreter

import opfuzz

EPS = 1e-6
IGNORED = -100
WIDEST = 65536
"""Liger refuses a longer row."""


def _single(values):
    return interpreter.TensorHandle(np.asarray(values, np.float32), tl.float32)


def _argument(value, convert=interpreter._implicit_cvt):
    """Compiled Triton makes a float32 of a float; the interpreter would leave it as it is."""
    return tl.tensor(_single([value]), tl.float32) if isinstance(value, float) else convert(value)


if not ON_GPU:
    interpreter._implicit_cvt = _argument
    # The interpreter has no libdevice.
    rms_norm.rsqrt = layer_norm.rsqrt = lambda x: tl.rsqrt(x)
    geglu.tanh = lambda x: tl.tensor(_single(np.tanh(x.handle.data)), x.type)


def against(reference, shapes, differentiable=True, **keywords):
    return opfuzz.kernel(
        reference=reference,
        shapes=shapes,
        dtypes=["float32", "float16", *["bfloat16"] * ON_GPU],
        device="cuda" if ON_GPU else None,
        differentiable=differentiable,
        empty=False,
        **keywords,
    )


def plain_rms_norm(x, weight):
    wide = x.float()
    return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + EPS)).to(x.dtype) * weight


@against(
    plain_rms_norm,
    {"x": "rows cols", "weight": "cols"},
    limits={"cols": WIDEST},
    mutates="grad_out",
    rounds_steps=True,
)
def liger_rms_norm(x, weight):
    return rms_norm.LigerRMSNormFunction.apply(x, weight, EPS)


@against(
    lambda x, weight, bias: F.layer_norm(x, x.shape[-1:], weight, bias, EPS),
    {"x": "rows cols", "weight": "cols", "bias": "cols"},
    limits={"cols": WIDEST},
)
def liger_layer_norm(x, weight, bias):
    return layer_norm.LigerLayerNormFunction.apply(x, weight, bias, EPS)


def plain_rope(q, k, cos, sin):
    def turned(x):
        first, second = x.chunk(2, -1)
        c, s = cos[:, None], sin[:, None]
        return torch.cat([first * c - second * s, second * c + first * s], -1)

    return turned(q), turned(k)


@against(
    plain_rope,
    {
        "q": "batch length heads 2*half",
        "k": "batch length kv_heads 2*half",
        "cos": "length half",
        "sin": "length half",
    },
    ["q", "k"],
    limits={"heads": 64, "kv_heads": 64, "half": 128},
    ranges={"cos": (-1, 1), "sin": (-1, 1)},
    mutates=["q", "k", "grad_out"],
    rounds_steps=True,
)
def liger_rope(q, k, cos, sin):
    """As a model calls it: heads before positions, and each angle twice."""
    tables = (table.repeat(1, 2)[None] for table in (cos, sin))
    turned = rope.LigerRopeFunction.apply(q.transpose(1, 2), k.transpose(1, 2), *tables)
    return tuple(x.transpose(1, 2) for x in turned)


def gated(reference):
    """The backward pass leaves the gradients in the inputs."""
    shapes = {"gate": "rows cols", "up": "rows cols"}
    return against(
        reference, shapes, limits={"cols": WIDEST}, mutates=["gate", "up"], rounds_steps=True
    )


@gated(lambda gate, up: F.silu(gate) * up)
def liger_swiglu(gate, up):
    return swiglu.LigerSiLUMulFunction.apply(gate, up)


@gated(lambda gate, up: F.gelu(gate, approximate="tanh") * up)
def liger_geglu(gate, up):
    return geglu.LigerGELUMulFunction.apply(gate, up)


LOSS = {
    "indices": {"labels": "vocab"},
    "attrs": {
        "reduction": st.sampled_from(["mean", "sum", "none"]),
        "label_smoothing": st.sampled_from([0.0, 0.1]),
    },
}


@against(
    lambda logits, labels, **options: F.cross_entropy(logits, labels, **options),
    {"logits": "rows vocab", "labels": "rows"},
    mutates="logits",
    **LOSS,
)
def liger_cross_entropy(logits, labels, *, reduction, label_smoothing):
    options = IGNORED, 0.0, label_smoothing, reduction
    return cross_entropy.LigerCrossEntropyFunction.apply(logits, labels, None, *options)[0]


@against(
    lambda x, weight, labels, **options: F.cross_entropy((x @ weight.T).float(), labels, **options),
    {"x": "rows dim", "weight": "vocab dim", "labels": "rows"},
    rounds_steps=True,
    **LOSS,
)
def liger_linear_cross_entropy(x, weight, labels, *, reduction, label_smoothing):
    """With a float32 accumulator for the weight's gradient, which by default has its own dtype."""
    options = None, None, IGNORED, 0.0, label_smoothing, reduction, None, False, torch.float32
    function = fused_linear_cross_entropy.LigerFusedLinearCrossEntropyFunction
    return function.apply(x, weight, labels, *options)[0]


def from_the_catalogue(op, differentiable=True, **keywords):
    return opfuzz.kernel(
        op,
        dtypes=["float32", "float16", *["bfloat16"] * ON_GPU],
        device="cuda" if ON_GPU else None,
        differentiable=differentiable,
        empty=False,
        **keywords,
    )


def takes_tanh(case):
    return case.attrs["approximate"] == "tanh" and case.tensors["x"].shape[-1] <= 2 * WIDEST


@from_the_catalogue("gelu_and_mul", where=takes_tanh)
def liger_gelu_and_mul(x, *, approximate):
    return geglu.LigerGELUMulFunction.apply(*(half.clone() for half in x.chunk(2, -1)))


@from_the_catalogue("kl_div", ["log_q"], approximates=True)
def liger_kl_div(log_q, p, *, reduction):
    """It raises p to 1e-10 before it takes the logarithm."""
    return kl_div.LigerKLDivLossFunction.apply(log_q, p, reduction)


@from_the_catalogue("linear_cross_entropy")
def liger_projected_loss(x, weight, target, *, ignore_index, reduction):
    options = None, None, ignore_index, 0.0, 0.0, reduction, None, False, torch.float32
    function = fused_linear_cross_entropy.LigerFusedLinearCrossEntropyFunction
    return function.apply(x, weight, target, *options)[0]
