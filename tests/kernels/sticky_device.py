"""Targets on a device that, like CUDA, fails every call after its first fault."""

import numpy as np

import opfuzz
from opfuzz.runtime import Runtime
from opfuzz.target import Binding, Target

faults = []


class StickyRuntime(Runtime):
    def device_fault(self):
        return faults[0] if faults else None


def fault_if(condition, text):
    if condition:
        faults.append(text)
    if faults:
        raise RuntimeError(faults[0])


def exp(x):
    fault_if(x.size > 40, "an illegal memory access was encountered")
    return np.exp(x)


def softmax(x, *, axis):
    fault_if(x.dtype != "float64" or not -x.ndim <= axis < x.ndim, "device-side assert triggered")
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


opfuzz.register(
    Target(
        name="sticky",
        runtime=StickyRuntime,
        requires=["numpy"],
        extra="",
        ops=[Binding(op=f.__name__, function=f, dtypes=["float64"]) for f in (exp, softmax)],
    )
)
