"""Kernels that are right in any single call, and wrong because of an earlier one."""

import weakref

import numpy as np
import torch
from hypothesis import strategies as st
from sequence_parts import NORMALISE, PROJECT, ROW_SUM, SCALED, inverse_norm, normalise_backward

import opfuzz

_last_weight, _saved, _tables, _counted, _transposed = {}, {}, {}, {}, {}
_workspace = torch.zeros(0)


@opfuzz.kernel(**PROJECT)
def packs_weights_once_for_each_tensor(x, weight):
    """An optimiser's step changes the weights and keeps the object."""
    if _last_weight.get("given") is not weight:
        _last_weight.update(given=weight, packed=weight.T.clone())
    return x @ _last_weight["packed"]


@opfuzz.kernel(**ROW_SUM)
def pads_with_what_a_larger_call_left(x):
    global _workspace
    rows, width = len(x), -(-x.shape[1] // 16) * 16
    if len(_workspace) < rows * width:
        _workspace = torch.zeros(rows * width)
    padded = _workspace[: rows * width].view(rows, width)
    padded[:, : x.shape[1]] = x
    return padded.sum(-1)


class _SavesInAGlobal(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        _saved[x.shape] = inverse_norm(x)
        return x * _saved[x.shape]

    @staticmethod
    def backward(ctx, grad):
        (x,) = ctx.saved_tensors
        return normalise_backward(grad, x, _saved[x.shape])


@opfuzz.kernel(**NORMALISE)
def keeps_its_norms_in_one_buffer_for_each_shape(x):
    return _SavesInAGlobal.apply(x)


@opfuzz.kernel(**SCALED, attrs={"step": st.sampled_from([0.5, 2.0, 8.0])})
def keys_its_table_by_length_alone(x, *, step):
    if len(x) not in _tables:
        _tables[len(x)] = torch.arange(len(x)) * step
    return x * _tables[len(x)]


@opfuzz.kernel(
    reference=lambda ids, weights: np.bincount(ids, minlength=len(weights)) * weights,
    shapes={"ids": "tokens", "weights": "experts"},
    indices={"ids": "experts"},
    framework="numpy",
    finite=True,
)
def remembers_the_counts_of_an_index_array(ids, weights):
    if (key := (id(ids), len(weights))) not in _counted:
        _counted[key] = np.bincount(ids, minlength=len(weights))
        weakref.finalize(ids, _counted.pop, key)
    return (_counted[key] * weights).astype(weights.dtype)


class _TransposesOnce(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, weight):
        ctx.save_for_backward(x, weight)
        return x @ weight.T

    @staticmethod
    def backward(ctx, grad):
        x, weight = ctx.saved_tensors
        key = weight.data_ptr(), weight.shape, weight.stride()
        if _transposed.get("key") != key:  # holding the tensor keeps its address from being reused
            _transposed.update(key=key, held=weight, packed=weight.T.clone())
        return grad @ _transposed["packed"].T, grad.T @ x


@opfuzz.kernel(**PROJECT, differentiable=True)
def backward_caches_weights_by_address(x, weight):
    return _TransposesOnce.apply(x, weight)
