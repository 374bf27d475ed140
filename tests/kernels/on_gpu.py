"""CUDA kernels that are broken in ways that only a GPU shows."""

import torch
import triton
import triton.language as tl

import opfuzz

on_gpu = opfuzz.kernel("exp", dtypes=["float32"], device="cuda", contiguous=True, empty=False)


@triton.jit
def exp_blocks(x, out, size, step, MASKED: tl.constexpr, BLOCK: tl.constexpr):
    place = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + place + tl.program_id(0).to(tl.int64) * step, place < size)
    tl.store(out + place, tl.exp(values.to(tl.float64)), place < (size if MASKED else size + BLOCK))


def launch(x, step=0, masked=True):
    out = torch.empty_like(x)
    exp_blocks[(triton.cdiv(x.numel(), 64),)](x, out, x.numel(), step, masked, 64)
    return out


@on_gpu
def right_exp(x):
    return launch(x)


@on_gpu
def wild_second_block(x):
    return launch(x, step=2**40)


@on_gpu
def unmasked_store(x):
    return launch(x, masked=False)
