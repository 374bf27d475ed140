"""The kernels of benchmarks/production_size.py, at a size for a GPU and at one for a CPU."""

import torch
import torch.nn.functional as F

import opfuzz

SIZES = {"full": (4096, 8192), "reduced": (1024, 4096)}
EPS = 1e-6


def rms_norm(x, weight):
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + EPS) * weight


def fused_rms_norm(x, weight):
    return F.rms_norm(x, weight.shape, weight, EPS)


def softmax(x):
    powers = (x - x.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def fused_softmax(x):
    return x.softmax(-1)


def with_capped_grid(block):
    """It launches at most 65,535 blocks, and lacks the loop that would take them further."""

    def kernel(x, weight):
        out = fused_rms_norm(x, weight).contiguous()
        out.view(-1)[65_535 * block :] = 0
        return out

    return kernel


NORM = {"reference": rms_norm, "shapes": {"x": "rows cols", "weight": "cols"}}
SOFTMAX = {"reference": softmax, "shapes": {"x": "rows cols"}}
RIGHT = {"rms_norm": (fused_rms_norm, NORM), "softmax": (fused_softmax, SOFTMAX)}

for size, (rows, cols) in SIZES.items():
    common = {"empty": False, "finite": True, "dtypes": ["float32", "bfloat16"]}
    only = {"rows": [rows], "cols": [cols]}
    for name, (function, op) in RIGHT.items():
        opfuzz.kernel(name=f"{name}_{size}", limits=only, differentiable=True, **op, **common)(
            function
        )
    opfuzz.kernel(name=f"capped_{size}", limits={"rows": rows, "cols": cols}, **NORM, **common)(
        with_capped_grid(256 if size == "full" else 32)
    )
