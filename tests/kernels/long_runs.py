"""Softmax kernels that pass any one call and fail in a long run, each with a mended twin."""

import collections
import itertools
import os
import random
import signal
import threading
import time

import numpy as np

import opfuzz

softmax_kernel = opfuzz.kernel("softmax", framework="numpy")
calls = itertools.count(1)
kept, recent, shapes = [], collections.deque(maxlen=300), {}


def softmax(x, axis):
    with np.errstate(all="ignore"):
        powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
        return powers / powers.sum(axis, keepdims=True)


@softmax_kernel
def leaks(x, *, axis):
    kept.append(np.empty(100 * 1024, np.uint8))
    return softmax(x, axis)


@softmax_kernel
def leaks_mended(x, *, axis):
    recent.append(np.ones(100 * 1024, np.uint8))  # grows for 300 calls, and then levels off
    return softmax(x, axis)


@softmax_kernel
def crashes(x, *, axis):
    if next(calls) == 200:
        os.kill(os.getpid(), signal.SIGSEGV)
    return softmax(x, axis)


@softmax_kernel
def crashes_mended(x, *, axis):
    next(calls)
    return softmax(x, axis)


@softmax_kernel
def stale(x, *, axis):
    shape = shapes.setdefault(x.size, x.shape)
    return softmax(x.reshape(shape), axis % len(shape)).reshape(x.shape)


@softmax_kernel
def stale_mended(x, *, axis):
    shape = shapes.setdefault(x.shape, x.shape)
    return softmax(x.reshape(shape), axis % len(shape)).reshape(x.shape)


@softmax_kernel
def flaky(x, *, axis):
    return softmax(x, axis) + np.float32(random.random() < 0.01)


@softmax_kernel
def flaky_mended(x, *, axis):
    if random.random() < 0.01:  # another right answer, with other last bits
        return softmax(x.astype(np.float64), axis).astype(x.dtype)
    return softmax(x, axis)


@softmax_kernel
def every_hundredth(x, *, axis):
    return softmax(x, axis) + np.float32(next(calls) % 100 == 0)


@softmax_kernel
def leaks_descriptors(x, *, axis):
    if next(calls) % 10 == 0:
        os.open(os.devnull, os.O_RDONLY)
    return softmax(x, axis)


@softmax_kernel
def leaks_threads(x, *, axis):
    if next(calls) % 25 == 0:
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    return softmax(x, axis)


@opfuzz.kernel("softmax", framework="numpy", timeout=1)
def hangs(x, *, axis):
    if next(calls) == 3:
        time.sleep(600)
    return softmax(x, axis)


@softmax_kernel
def always_wrong(x, *, axis):
    return softmax(x, axis) + 1


@softmax_kernel
def exhausts_memory(x, *, axis):
    kept.append(np.ones(2**20, np.uint8))
    return softmax(x, axis)
