"""Dtypes by name, and what their rounding costs."""

from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import ArrayLike, NDArray

from opfuzz.errors import unknown_name

Array: TypeAlias = NDArray[Any]
Shape: TypeAlias = tuple[int, ...]

HALVES = ("float16", "bfloat16")
FLOATS = ("float32", "float64", *HALVES)
FLOAT8S = ("float8_e4m3fn", "float8_e5m2")
INTEGERS = ("int32", "int64", "int16", "int8", "uint8")
NUMBERS = (*FLOATS, *INTEGERS)
ALL = (*NUMBERS, "bool")

_BY_NAME = {
    name: np.dtype(getattr(ml_dtypes, name, name))
    for name in (*ALL, *FLOAT8S, "uint16", "uint32", "uint64")
}
_NAMES = {dtype: name for name, dtype in _BY_NAME.items()}


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name not in _BY_NAME:
        raise unknown_name("dtype", name, _BY_NAME)
    return _BY_NAME[name]


def dtype_name(values: Array) -> str:
    # `dtype.name` is rebuilt in Python on each access, which shows in profiles.
    return _NAMES.get(values.dtype) or values.dtype.name


def is_float(name: str) -> bool:
    return name in FLOATS or name in FLOAT8S


def cast(values: ArrayLike, dtype: str) -> Array:
    """Round to `dtype`. Overflow gives what the format gives, without a warning."""
    with np.errstate(all="ignore"):
        return np.asarray(values).astype(numpy_dtype(dtype))


@dataclass(frozen=True)
class FloatFormat:
    roundoff: float
    """The largest relative error of rounding to nearest: half an ulp of 1."""
    largest: float
    smallest_normal: float
    smallest_subnormal: float


@cache
def float_format(name: str) -> FloatFormat:
    info = ml_dtypes.finfo(numpy_dtype(name))
    return FloatFormat(
        float(info.eps) / 2,
        float(info.max),
        float(info.smallest_normal),
        float(info.smallest_subnormal),
    )
