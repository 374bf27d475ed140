"""Kernels that keep something from call to call, and do so correctly."""

from functools import lru_cache

import torch
from hypothesis import strategies as st
from sequence_parts import NORMALISE, PROJECT, ROW_SUM, SCALED, inverse_norm, normalise_backward

import opfuzz

_last_weight = {}
_workspace = torch.zeros(0)


@opfuzz.kernel(**PROJECT)
def packs_weights_once_for_each_version(x, weight):
    if _last_weight.get("given") is not weight or _last_weight["version"] != weight._version:
        _last_weight.update(given=weight, version=weight._version, packed=weight.T.clone())
    return x @ _last_weight["packed"]


def _scratch(*shape):
    global _workspace
    if len(_workspace) < (size := torch.Size(shape).numel()):
        _workspace = torch.zeros(size)
    return _workspace[:size].view(shape)


@opfuzz.kernel(**ROW_SUM)
def clears_the_padding_of_its_workspace(x):
    padded = _scratch(len(x), -(-x.shape[1] // 16) * 16)
    padded[:, : x.shape[1]] = x
    padded[:, x.shape[1] :] = 0
    return padded.sum(-1)


class _SavesACopy(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        scale = _scratch(len(x), 1).copy_(inverse_norm(x))
        ctx.save_for_backward(x, scale.clone())
        return x * scale

    @staticmethod
    def backward(ctx, grad):
        return normalise_backward(grad, *ctx.saved_tensors)


@opfuzz.kernel(**NORMALISE)
def copies_its_norms_out_of_the_workspace(x):
    return _SavesACopy.apply(x)


@lru_cache(maxsize=16)
def _table(length, step):
    return torch.arange(length) * step


@opfuzz.kernel(**SCALED, attrs={"step": st.sampled_from([0.5, 2.0, 8.0])})
def keys_its_table_by_length_and_step(x, *, step):
    return x * _table(len(x), step)
