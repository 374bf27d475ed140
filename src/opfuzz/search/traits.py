"""What a case is like: the traits that tell causes apart, and the classes that a run reached."""

import zlib

import numpy as np

from opfuzz.case import Case
from opfuzz.core.dtypes import HALVES, Array, dtype_name, is_float
from opfuzz.core.large import pool_of
from opfuzz.op import Op

LONG_SIDE = 64
_SIZE_CLASSES = ((8, "short"), (64, "medium"), (2047, "long"), (65504, "very long"))


def has_non_finite(values: Array) -> bool:
    return is_float(dtype_name(values)) and not np.isfinite(pool_of(values)).all()


def traits(case: Case, op: Op) -> set[str]:
    """What is unusual about a case. Those that survive shrinking are what its failure needs."""
    tensors, dtype = case.tensors.values(), op.tested_dtype(case) or "float32"
    present = {
        "non-finite": any(map(has_non_finite, tensors)),
        "empty": any(values.size == 0 for values in tensors),
        "strided": bool(case.layouts),
        "threads": case.threads > 1,
        "long": any(side > LONG_SIDE for values in tensors for side in values.shape),
        "half precision": dtype in HALVES,
        "float64": dtype == "float64",
        "integer": not is_float(dtype),
    }
    return {name for name, there in present.items() if there}


def input_classes(case: Case, op: Op) -> list[str]:
    if not case.tensors:
        return []
    sides = [side for values in case.tensors.values() for side in values.shape] or [1]
    longest = max(sides)
    size = next((name for most, name in _SIZE_CLASSES if longest <= most), "past 65,504")
    layouts = {layout.kind for layout in case.layouts.values()} or {"contiguous"}
    return [
        f"dtype:{op.tested_dtype(case)}",
        f"size:{'empty' if 0 in sides else size}",
        *(f"layout:{kind}" for kind in layouts),
    ]


def combination_bit(case: Case, classes: list[str]) -> int:
    """One of 1,024 bits for a case's classes together with its switches, to see what is new."""
    switches = [value for value in case.attrs.values() if isinstance(value, bool | str)]
    plan = [value for value in case.plan.values() if isinstance(value, bool | str)]
    return (
        1 << zlib.crc32(repr((sorted(classes), switches, plan, case.threads > 1)).encode()) % 1024
    )
