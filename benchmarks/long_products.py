"""Products with a long inner side, which cuBLAS would split and reduce in half precision.

opfuzz run benchmarks/long_products.py
"""

import torch

import opfuzz


@opfuzz.kernel(
    reference=lambda a, b: a @ b,
    shapes={"a": "m k", "b": "k n"},
    limits={"m": 16, "n": 16, "k": [4096, 8191, 16384, 32768]},
    dtypes=["float16", "bfloat16", "float32"],
    differentiable=True,
    device="cuda",
)
def long_product(a, b):
    return torch.matmul(a, b)


@opfuzz.kernel("matmul", dtypes=["float16", "bfloat16", "float32"], device="cuda")
def any_product(a, b):
    return torch.matmul(a, b)
