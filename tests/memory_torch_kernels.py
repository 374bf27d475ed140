"""PyTorch kernels with one memory fault each, and right ones that guards could upset."""

import ctypes

import torch

import opfuzz

on_torch = opfuzz.kernel("softmax", framework="torch", empty=False, differentiable=True)


def poke(tensor, offset, value):
    ctypes.c_float.from_address(tensor.data_ptr() + 4 * offset).value = value


@on_torch
def torch_writes_before_its_output(x, *, axis):
    out = x.new_empty(x.shape)
    poke(out, -1, 1.0)
    return out.copy_(x.softmax(axis))


@torch.library.custom_op("opfuzz_tests::accumulate", mutates_args=())
def accumulate(x: torch.Tensor) -> torch.Tensor:
    return torch.empty_strided(x.shape, x.contiguous().stride()).add_(x)


@opfuzz.kernel("softmax", framework="torch", empty=False)
def custom_op_adds_to_empty(x, *, axis):
    return accumulate(x.softmax(axis))


class SkipsLastGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.clone()

    @staticmethod
    def backward(ctx, grad):
        result = torch.empty(grad.shape)
        result.view(-1)[:-1] = grad.reshape(-1)[:-1]
        return result


@on_torch
def backward_skips_an_element(x, *, axis):
    return SkipsLastGradient.apply(x).softmax(axis)


@opfuzz.kernel("softmax", framework="torch", contiguous=True, differentiable=True)
def right_and_owns_its_storage(x, *, axis):
    out = torch.empty_like(x)
    assert out._base is None
    assert x.storage_offset() == out.storage_offset() == 0
    return out.copy_(x.softmax(axis))


@opfuzz.kernel("softmax", framework="torch")
def right_and_resizes(x, *, axis):
    return torch.empty(1).resize_(x.shape).copy_(x.softmax(axis))
