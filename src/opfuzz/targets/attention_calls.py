"""What the runtimes' implementations of attention refuse, and the mask that most of them need."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from opfuzz.case import Case
from opfuzz.core.dtypes import HALVES
from opfuzz.target import Tensor

Refusal: TypeAlias = Callable[[Case], str | None]


def seen_keys(
    arange: Callable[[int], Any], q: Tensor, k: Tensor, is_causal: bool, window: int | None
) -> Tensor:
    """(queries, keys), aligned at the bottom right. None if every key is seen."""
    queries, keys = q.shape[2], k.shape[2]
    if not (window or (is_causal and queries > 1)):
        return None
    behind = arange(queries)[:, None] + (keys - queries) - arange(keys)
    reach = window or queries + keys
    return (behind < reach) & (behind > (-1 if is_causal else -reach))


def any_of(*refusals: Refusal) -> Refusal:
    return lambda case: next(filter(None, (refusal(case) for refusal in refusals)), None)


def lacking(*arguments: str) -> Refusal:
    def refusal(case: Case) -> str | None:
        given = (name for name in arguments if name in case.tensors or case.attrs.get(name))
        return next((f"the implementation takes no {name}" for name in given), None)

    return refusal


def only_if(what: str, holds: Callable[[Case], object]) -> Refusal:
    return lambda case: None if holds(case) else f"the implementation needs {what}"


def dim_of(case: Case) -> int:
    return int(case.tensors["q"].shape[-1])


def lengths_of(case: Case) -> tuple[int, int]:
    return case.tensors["q"].shape[2], case.tensors["k"].shape[2]


NARROW_FLOATS = ("float32", *HALVES)
HALF = only_if("half precision", lambda case: case.dtype in HALVES)
NO_FLOAT64 = only_if("float32 or half precision", lambda case: case.dtype != "float64")
EIGHTS = only_if("a head size that 8 divides", lambda case: dim_of(case) % 8 == 0)
NOT_EMPTY = only_if("a query and a key", lambda case: all(v.size for v in case.tensors.values()))
SAME_OFFSETS = only_if(
    "as many queries as keys in each sequence",
    lambda case: np.array_equal(case.tensors["cu_seqlens_q"], case.tensors["cu_seqlens_k"]),
)
# A mask gives the other sequences a weight of 0, and 0 times NaN is NaN.
FINITE_VALUES = only_if(
    "finite values, since only a mask parts the sequences",
    lambda case: np.isfinite(case.tensors["v"]).all(),
)
