"""Which ATen call made each tensor. No float tensor is kept alive for it."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.utils.weak import WeakIdKeyDictionary

from opfuzz.target import Tensor

_COPIES = ("clone", "alias", "detach", "view", "_unsafe_view", "slice", "expand", "_to_copy")


@dataclass(frozen=True, eq=False)
class Origin:
    like: Tensor
    """The tensor itself if it holds integers, and otherwise its shape, strides and dtype."""
    op: str = ""
    """Empty for a tensor from outside, or one that has been written to since."""
    arguments: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """By their names in the op's schema, with an Origin for each tensor."""

    def __getitem__(self, name: str) -> Any:
        return self.arguments.get(name)

    @property
    def source(self) -> "Origin":
        """Before any copy or cast."""
        earlier = self["self"]
        is_copy = self.op in _COPIES and earlier.like.shape == self.like.shape
        return earlier.source if is_copy else self


class Origins:
    def __init__(self) -> None:
        self._known = WeakIdKeyDictionary()
        self._writes: Counter[int] = Counter()

    def of(self, value: Any) -> Any:
        """An argument, with an Origin in the place of each tensor."""
        if isinstance(value, list | tuple):
            return [self.of(item) for item in value]
        if not _is_plain(value):
            return None if isinstance(value, torch.Tensor) else value
        origin, writes = self._known.get(value, (None, -1))
        return origin if writes == self._writes[_storage(value)] else self.note(value, "", {})

    def note(self, tensor: Tensor, op: str, arguments: Mapping[str, Any]) -> Origin | None:
        if not _is_plain(tensor):
            return None
        like = tensor.detach()
        if tensor.dtype not in (torch.int64, torch.int32):
            like = torch.empty_strided(like.shape, like.stride(), dtype=like.dtype, device="meta")
        origin = Origin(like, op, arguments)
        self._known[tensor] = origin, self._writes[_storage(tensor)]
        return origin

    def note_write(self, tensor: Any) -> None:
        """It changes every view of the same memory."""
        if _is_plain(tensor):
            self._writes[_storage(tensor)] += 1


def _is_plain(value: Any) -> bool:
    is_tensor = type(value) in (torch.Tensor, torch.nn.Parameter)
    return (
        is_tensor and value.layout == torch.strided and not (value.is_nested or value.is_quantized)
    )


def _storage(tensor: Tensor) -> int:
    return int(tensor.untyped_storage().data_ptr())
