"""Kernels as users write them, in float32 arithmetic: some right, some with a classic mistake."""

from functools import partial

import numpy as np

import opfuzz

kernel = partial(opfuzz.kernel, framework="numpy", dtypes=["float32", "float16", "bfloat16"])
half_kernel = partial(kernel, dtypes=["float16", "bfloat16"])
F = np.float32
np.seterr(all="ignore")


def _rows(x, axis):
    return np.moveaxis(x, axis, -1).astype(F)


def _back(rows, x, axis):
    return np.moveaxis(rows, -1, axis).astype(x.dtype)


def _blocks(rows):
    width = max(rows.shape[-1] // 64, 1)
    return [rows[..., start : start + width] for start in range(0, rows.shape[-1], width)]


def _max(rows):
    return rows.max(-1, keepdims=True, initial=-np.inf)


def _online(rows):
    top = np.full((*rows.shape[:-1], 1), -np.inf, F)
    total = np.zeros_like(top)
    for block in _blocks(rows):
        new = np.maximum(top, _max(block))
        shift = np.where(new == -np.inf, F(0), new)
        total = total * np.exp(top - shift) + np.exp(block - shift).sum(-1, keepdims=True)
        top = new
    return top, total


def _welford(rows):
    mean = np.zeros((*rows.shape[:-1], 1), F)
    squares, seen = np.zeros_like(mean), 0
    for block in _blocks(rows):
        count, own = block.shape[-1], block.mean(-1, keepdims=True)
        step, share = own - mean, F(count / (seen + count))
        squares += np.square(block - own).sum(-1, keepdims=True) + step * step * share * F(seen)
        mean, seen = mean + step * share, seen + count
    return mean, squares / F(seen)


def _two_pass(rows):
    mean = rows.sum(-1, keepdims=True) / F(rows.shape[-1])
    return mean, np.square(rows - mean).sum(-1, keepdims=True) / F(rows.shape[-1])


def _affine(normalised, x, weight, bias):
    return (normalised * weight.astype(F) + bias.astype(F)).astype(x.dtype)


@kernel("softmax")
def online_softmax(x, *, axis):
    top, total = _online(rows := _rows(x, axis))
    return _back(np.exp(rows - top) * (1 / total), x, axis)


@kernel("softmax")
def exp2_softmax(x, *, axis):
    scaled = _rows(x, axis) * F(np.log2(np.e))
    powers = np.exp2(scaled - _max(scaled))
    return _back(powers / powers.sum(-1, keepdims=True), x, axis)


@kernel("softmax")
def softmax_from_logsumexp(x, *, axis):
    top, total = _online(rows := _rows(x, axis))
    return _back(np.exp(rows - (top + np.log(total))), x, axis)


@kernel("log_softmax")
def online_log_softmax(x, *, axis):
    top, total = _online(rows := _rows(x, axis))
    return _back(rows - (top + np.log(total)), x, axis)


@kernel("layer_norm")
def welford_layer_norm(x, weight, bias, *, eps):
    mean, var = _welford(rows := x.astype(F))
    return _affine((rows - mean) / np.sqrt(var + F(eps)), x, weight, bias)


@kernel("layer_norm")
def folded_layer_norm(x, weight, bias, *, eps):
    mean, var = _two_pass(rows := x.astype(F))
    scale = weight.astype(F) / np.sqrt(var + F(eps))
    return (rows * scale + (bias.astype(F) - mean * scale)).astype(x.dtype)


@kernel("layer_norm")
def layer_norm_rounded_before_weight(x, weight, bias, *, eps):
    mean, var = _two_pass(rows := x.astype(F))
    return ((rows - mean) / np.sqrt(var + F(eps))).astype(x.dtype) * weight + bias


@kernel("rms_norm")
def rms_norm_rounded_before_weight(x, weight, *, eps):
    rows = x.astype(F)
    power = np.square(rows).sum(-1, keepdims=True) / F(x.shape[-1])
    return (rows * (1 / np.sqrt(power + F(eps)))).astype(x.dtype) * weight


@kernel("argmax", dtypes=["float32", "int64"])
def argmax_with_last_tie(x, *, axis):
    return np.asarray(x.shape[axis] - 1 - np.flip(x, axis).argmax(axis), np.int32)


@kernel("sum", dtypes=["int8", "int32"])
def sum_that_keeps_its_dtype(x, *, axis, keepdims):
    return x.sum(axis, x.dtype, keepdims=keepdims)


@kernel("softmax")
def softmax_without_shift(x, *, axis):
    powers = np.exp(_rows(x, axis))
    return _back(powers / powers.sum(-1, keepdims=True), x, axis)


@half_kernel("softmax", empty=False)
def softmax_with_half_sum(x, *, axis):
    powers = np.exp((rows := _rows(x, axis)) - _max(rows))
    return _back(powers / powers.astype(x.dtype).cumsum(-1)[..., -1:].astype(F), x, axis)


@kernel("layer_norm")
def one_pass_layer_norm(x, weight, bias, *, eps):
    mean, _ = _two_pass(rows := x.astype(F))
    var = np.square(rows).sum(-1, keepdims=True) / F(x.shape[-1]) - mean * mean
    return _affine((rows - mean) / np.sqrt(np.maximum(var, 0) + F(eps)), x, weight, bias)


@kernel("layer_norm", dtypes=["bfloat16"])
def layer_norm_with_eps_outside(x, weight, bias, *, eps):
    mean, var = _two_pass(rows := x.astype(F))
    return _affine((rows - mean) / (np.sqrt(var) + F(eps)), x, weight, bias)


@kernel("layer_norm", dtypes=["bfloat16"], where=lambda case: case.tensors["x"].shape[-1] > 1)
def unbiased_layer_norm(x, weight, bias, *, eps):
    mean, var = _two_pass(rows := x.astype(F))
    var *= F(x.shape[-1] / (x.shape[-1] - 1))
    return _affine((rows - mean) / np.sqrt(var + F(eps)), x, weight, bias)


@kernel("rms_norm", dtypes=["bfloat16"], empty=False)
def rms_norm_with_half_sum(x, weight, *, eps):
    power = np.square(x).cumsum(-1)[..., -1:].astype(F) / F(x.shape[-1])
    return (x.astype(F) / np.sqrt(power + F(eps)) * weight.astype(F)).astype(x.dtype)


@kernel("argmax", dtypes=["int64"])
def argmax_through_float64(x, *, axis):
    return x.astype(np.float64).argmax(axis)


@kernel("sum", dtypes=["int8"])
def sum_that_wraps_before_it_widens(x, *, axis, keepdims):
    return x.sum(axis, x.dtype, keepdims=keepdims).astype(np.int64)


@kernel("sort", dtypes=["float32"], finite=True)
def sort_by_float16_keys(x, *, axis, descending):
    order = np.argsort((-x if descending else x).astype(np.float16), axis)
    return np.take_along_axis(x, order, axis), order


@kernel("topk", dtypes=["int32"])
def topk_that_repeats_an_index(x, *, k, axis, largest):
    ranked = np.sort(x, axis)
    values = (np.flip(ranked, axis) if largest else ranked).take(range(k), axis)
    lines, tops = np.moveaxis(x, axis, -1), np.moveaxis(values, axis, -1)
    first = np.zeros(tops.shape, np.int64)
    for place in np.ndindex(tops.shape[:-1]):
        distinct, where = np.unique(lines[place], return_index=True)
        first[place] = where[np.searchsorted(distinct, tops[place])]
    return values, np.moveaxis(first, -1, axis)
