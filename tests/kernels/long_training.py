"""torch kernels that fail only once an optimiser has run."""

import itertools

import torch

import opfuzz

trainable = opfuzz.kernel("matmul", framework="torch", differentiable=True)
packed, backward_calls = {}, itertools.count(1)


def packed_matmul(a, b, key):
    if key not in packed:
        packed[key] = b, b.detach().clone()  # holding b keeps its address from being used again
    return a @ (b - b.detach() + packed[key][1])


@trainable
def stale_weights(a, b):
    return packed_matmul(a, b, b.data_ptr())


@trainable
def fresh_weights(a, b):
    packed.clear()
    return packed_matmul(a, b, b.data_ptr())


@trainable
def late_nan_gradient(a, b):
    out = a @ b
    if out.requires_grad and next(backward_calls) == 70:
        out.register_hook(lambda gradient: gradient * torch.nan)
    return out
