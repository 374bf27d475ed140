"""Which of a solution's tensors are the problem's parameters. Scripts copy this.

KernelBench builds both models with one seed, so a solution may name and keep its weights as it
likes. Others can be put in only where each of its tensors is plainly one of the problem's.
"""

from collections.abc import Iterator
from typing import Any

import torch

from opfuzz.kernels.module_state import Slot, slots_of
from opfuzz.kernels.problems.building import Built
from opfuzz.target import Tensor


def tensors_in(module: Any) -> Iterator[Tensor]:
    """Those in plain attributes too."""
    for part in module.modules():
        for value in torch.utils._pytree.tree_leaves(vars(part)):
            if torch.is_tensor(value) and value.is_floating_point() and value.numel():
                yield value


def are_equal(one: Tensor, other: Tensor) -> bool:
    return bool(torch.equal(one.detach().to(other.device, other.dtype), other))


def paths_by_value(built: Built, solution: Any) -> dict[str, str] | None:
    """By the path of each of the solution's slots, that of the problem's with the same values."""
    free, paths = list(built.slots.values()), {}
    own = slots_of(solution).values()
    for slot in sorted(own, key=lambda slot: all(slot.path != other.path for other in free)):
        alike = [other for other in free if _is_alike(slot, other)]
        alike = [other for other in alike if other.path == slot.path] or alike
        alike = [other for other in alike if other.ending == slot.ending] or alike
        if len(alike) == 1:
            paths[slot.path] = alike[0].path
            free.remove(alike[0])
    return paths if _leaves_nothing(built, solution, paths) else None


def paths_by_name(built: Built, solution: Any) -> dict[str, str] | None:
    shapes = {slot.path: slot.shape for slot in built.slots.values()}
    paths = {s.path: s.path for s in slots_of(solution).values() if shapes.get(s.path) == s.shape}
    return paths if _leaves_nothing(built, solution, paths) else None


def _is_alike(slot: Slot, other: Slot) -> bool:
    same_role = slot.is_buffer == other.is_buffer or slot.path == other.path
    return (
        same_role
        and slot.tensor.dtype == other.tensor.dtype
        and are_equal(slot.tensor, other.tensor)
    )


def _leaves_nothing(built: Built, solution: Any, paths: dict[str, str]) -> bool:
    """Any further tensor may have been computed from the initial weights."""
    matched = {id(slot.tensor) for slot in slots_of(solution).values() if slot.path in paths}
    drawn = {id(slot.tensor) for slot in built.slots.values()}
    constants = [tensor for tensor in tensors_in(built.model) if id(tensor) not in drawn]
    return not drawn or all(
        id(tensor) in matched or any(are_equal(tensor, constant) for constant in constants)
        for tensor in tensors_in(solution)
    )
