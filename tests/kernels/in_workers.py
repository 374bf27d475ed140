"""Softmax kernels that are right in the main process, and not in some DataLoader workers."""

import os
import signal
import sys
import threading

import numpy as np

import opfuzz

softmax_kernel = opfuzz.kernel("softmax", framework="numpy")
state = {}


def softmax(x, axis):
    with np.errstate(all="ignore"):
        powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
        return powers / powers.sum(axis, keepdims=True)


def inherited():
    """Whether this process is a fork of one that had called the kernel."""
    return state.setdefault("owner", os.getpid()) != os.getpid()


@softmax_kernel
def sound(x, *, axis):
    print("max error 1.5e-07", file=sys.stderr)
    print("Warp CUDA warning: error 100, no driver", file=sys.stderr)
    print("an error on stdout is the program's own business")
    return softmax(x, axis)


@softmax_kernel
def complains(x, *, axis):
    if inherited():
        os.write(2, b"Warp CUDA error 3: initialization error (in function init, warp.cu:228)\n")
    return softmax(x, axis)


@softmax_kernel
def waits_for_a_lost_thread(x, *, axis):
    if inherited():
        threading.Event().wait()
    return softmax(x, axis)


@softmax_kernel
def dies(x, *, axis):
    if inherited():
        os.kill(os.getpid(), signal.SIGSEGV)
    return softmax(x, axis)


@softmax_kernel
def raises(x, *, axis):
    if inherited():
        raise RuntimeError("the context belongs to another process")
    return softmax(x, axis)


@softmax_kernel
def miscounts(x, *, axis):
    return softmax(x, axis) + np.float32(inherited())


@opfuzz.kernel("softmax", framework="numpy", timeout=0.5)
def spins(x, *, axis):
    while inherited():
        pass
    return softmax(x, axis)
