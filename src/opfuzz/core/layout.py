"""How a tensor lies in memory."""

import mmap
import sys
from dataclasses import dataclass, replace

import numpy as np

from opfuzz.core.dtypes import Array, Shape
from opfuzz.core.errors import Unsupported

KINDS = ("transposed", "sliced", "padded", "offset", "misaligned", "broadcast", "channels_last")
RECORDED = "recorded"
INT32_RANGE = 2**31
_MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000 if sys.platform == "linux" else 0)


@dataclass(frozen=True)
class Layout:
    """A layout by kind rather than by strides, so that it survives a change of shape.

    transposed     `axis` is the innermost in memory
    sliced         every second element along `axis`
    padded         the first part of longer rows along `axis`
    offset         contiguous, 64 elements into its storage
    misaligned     contiguous, one element into its storage
    broadcast      stride 0 along `axis`
    channels_last  axis 1 is the innermost
    recorded       exactly `strides` and `offset`, as a real model had them
    """

    kind: str
    axis: int = 0
    strides: Shape = ()
    offset: int = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "strides", tuple(self.strides))

    def __str__(self) -> str:
        if self.kind == RECORDED:
            return f"strides {self.strides}, offset {self.offset}"
        along = self.kind in ("transposed", "sliced", "padded", "broadcast")
        return f"{self.kind} along axis {self.axis}" if along else self.kind

    def fits(self, shape: Shape) -> bool:
        if self.kind == RECORDED:
            return len(self.strides) == len(shape) and min((*self.strides, self.offset)) >= 0
        if self.kind == "channels_last":
            return len(shape) >= 3
        return self.kind in ("offset", "misaligned") or 0 <= self.axis < len(shape)


@dataclass(frozen=True)
class Geometry:
    """A view into flat storage, counted in elements."""

    shape: Shape
    strides: Shape
    offset: int

    @property
    def storage_size(self) -> int:
        if 0 in self.shape:
            return self.offset
        reach = sum((n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True))
        return self.offset + reach + 1


def geometry(shape: Shape, layout: Layout | None) -> Geometry:
    """The strides and offset that `layout` means for `shape`. None is contiguous."""
    kind, axis = (layout.kind, layout.axis) if layout else ("contiguous", 0)
    if layout and kind == RECORDED:
        return Geometry(shape, layout.strides, layout.offset)
    inner_first = list(reversed(range(len(shape))))
    if kind in ("transposed", "channels_last"):
        innermost = axis if kind == "transposed" else 1
        inner_first.remove(innermost)
        inner_first.insert(0, innermost)
    strides, step = [0] * len(shape), 1
    for index in inner_first:
        special = kind if index == axis else ""
        if special == "broadcast":
            continue
        strides[index] = step * 2 if special == "sliced" else step
        step = strides[index] * (max(shape[index], 1) + (3 if special == "padded" else 0))
    return Geometry(shape, tuple(strides), {"offset": 64, "misaligned": 1}.get(kind, 0))


def strided_view(storage: Array, view: Geometry) -> Array:
    strides = [stride * storage.itemsize for stride in view.strides]
    if 0 in view.shape:
        return np.empty(view.shape, storage.dtype)
    return np.ndarray(view.shape, storage.dtype, storage, view.offset * storage.itemsize, strides)


def storage(values: Array, strides: Shape | None, offset: int) -> Array:
    """Flat memory in which `values` lie with these strides, among zeros."""
    if strides is None:
        return values.flatten()
    view = Geometry(values.shape, strides, offset)
    flat = np.zeros(view.storage_size, values.dtype)
    strided_view(flat, view)[...] = values
    return flat


def last_corner(shape: Shape) -> tuple[slice, ...]:
    return tuple(slice(-side, None) for side in shape)


def place_in_virtual_memory(values: Array, view: Geometry) -> Array:
    """Only the pages that hold values are touched. An offset that wraps around finds zeros.

    A view that is larger than the values gets them in its last corner.
    """
    lead = INT32_RANGE if view.storage_size > INT32_RANGE else 0
    flags = mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS | _MAP_NORESERVE
    try:
        memory = mmap.mmap(-1, (lead + view.storage_size) * values.itemsize, flags)
    except OSError:
        raise Unsupported("the system refused virtual memory for 2^32 elements") from None
    placed = strided_view(np.frombuffer(memory, values.dtype), replace(view, offset=lead))
    placed[last_corner(values.shape)] = values
    return placed
