"""Which of a problem's numbers are sizes, and smaller ones at which its model still runs."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from itertools import combinations
from typing import Any, TypeAlias

import torch

from opfuzz.core.dtypes import Shape
from opfuzz.core.errors import OpfuzzError
from opfuzz.kernels.problems.building import Built, seeded

Sizes: TypeAlias = Mapping[str, int]

# In elements of the largest tensor. Past the first, a model runs without data.
_LIKE, _DRAWN, _SMALL, _MOST_SCALED = 60_000, 16_000, 400, 2**24
_SHORT_SIDE = 4


class _Largest(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    elements = 0

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if isinstance(result, torch.Tensor):
            self.elements = max(self.elements, result.numel())
        return result


class Scale:
    def __init__(self, path: str) -> None:
        self.path = path
        self._outlines: dict[object, Built | Exception] = {}
        self._weights: dict[object, int | None] = {}
        self._trouble: Exception | None = None
        if isinstance(outline := self._outline({}), Exception):
            raise OpfuzzError(f"the problem {path} cannot be built: {outline!r}")
        if not outline.inputs:
            raise OpfuzzError(f"the get_inputs of {path} returns no tensor")
        self.outline = outline
        """At its own sizes, and without data."""
        numbers: dict[str, int] = outline.names["__numbers__"]
        self.own = {name: n for name, n in numbers.items() if n > 0 and self._is_size(name, n)}

    def _outline(self, sizes: Sizes) -> Built | Exception:
        if (key := tuple(sizes.items())) not in self._outlines:
            if len(self._outlines) > 256:
                self._outlines.clear()
            try:
                self._outlines[key] = Built(self.path, sizes, "meta")
            except Exception as error:  # a model may refuse its arguments in any way
                self._outlines[key] = error
        return self._outlines[key]

    def shapes(self, sizes: Sizes) -> list[Shape] | None:
        built = self._outline(sizes)
        return None if isinstance(built, Exception) else [tuple(t.shape) for t in built.tensors]

    def _is_size(self, name: str, number: int) -> bool:
        """A window, a count of groups or a broadcast axis is part of what the model is."""
        own, inputs = self.shapes({}) or [], len(self.outline.inputs)
        channels = 2 if number > 1 else 0  # a weight's further axes are its window
        for other in (2 * number, number // 2):
            if other and (shapes := self.shapes({name: other})) and len(shapes) == len(own):
                return any(
                    (new - old) * (other - number) > 0
                    for at, pair in enumerate(zip(shapes, own, strict=True))
                    for new, old in list(zip(*pair, strict=False))[
                        : None if at < inputs else channels
                    ]
                )
        return False

    def weight(self, sizes: Sizes) -> int | None:
        """The elements of its largest tensor. None where the model does not run."""
        if (key := tuple(sizes.items())) not in self._weights:
            self._weights[key] = self._weigh(sizes)
        return self._weights[key]

    def _weigh(self, sizes: Sizes) -> int | None:
        built = self._outline(sizes)
        if isinstance(built, Exception) or list(built.slots) != list(self.outline.slots):
            return None
        largest = _Largest()
        largest.elements = max(tensor.numel() for tensor in built.tensors)
        try:
            if largest.elements <= _LIKE:
                built = Built(self.path, sizes)
            elif self._needs_data:
                return int(largest.elements)
            with seeded(), largest, warnings.catch_warnings(action="ignore"):
                outputs = built(built.tensors)
        except Exception as error:  # as above
            self._trouble = error
            return None
        return largest.elements if all(torch.is_tensor(o) and o.numel() for o in outputs) else None

    @cached_property
    def _needs_data(self) -> bool:
        try:
            self.outline(self.outline.tensors)
        except Exception:  # as it does where it reads a value
            return True
        return False

    @cached_property
    def own_weight(self) -> int:
        return self.weight(self.own) or 0

    @cached_property
    def like_own(self) -> Sizes:
        """Halved until they are quick to judge, so that they keep their powers of two."""
        return self._halved(self.own, _LIKE, least=2)

    @cached_property
    def small(self) -> Sizes:
        if (weight := self.weight(self.like_own) or 0) > _MOST_SCALED:
            raise OpfuzzError(
                f"{self.path} cannot be scaled down below {weight:,} elements; "
                "its sizes must be numbers at the top level of the file"
            )
        return self._halved(self.like_own, _SMALL, least=_SHORT_SIDE)

    def check(self, sizes: Sizes) -> None:
        if self.weight(sizes) is None:
            why = f"raises {self._trouble!r}" if self._trouble else "returns no tensor"
            raise OpfuzzError(f"the Model of {self.path} {why}")

    def _halved(self, sizes: Sizes, budget: int, least: int) -> Sizes:
        while (weight := self.weight(sizes) or 0) > budget:
            for names in _groups([name for name in sizes if sizes[name] > least], sizes):
                halved = {**sizes, **{name: sizes[name] // 2 for name in names}}
                if (self.weight(halved) or weight + 1) <= weight:
                    sizes = halved
                    break
            else:
                break
        return sizes

    def near(self, wishes: Sizes) -> Sizes:
        """The small sizes, with as many of these as the model takes."""
        sizes, budget = self.small, max(_DRAWN, 2 * (self.weight(self.small) or 0))
        for name, wish in sorted(wishes.items(), key=lambda item: -item[1]):
            step = self.small[name]
            # A side may have to hold a window, or a whole number of groups.
            for length in dict.fromkeys((wish, -(-wish // step) * step, wish // 8 + step)):
                tried = {**sizes, name: length}
                if self._fits(tried, budget):
                    sizes = tried
                    break
        return sizes

    def _fits(self, sizes: Sizes, budget: int) -> bool:
        built = self._outline(sizes)
        if isinstance(built, Exception) or max(t.numel() for t in built.tensors) > budget:
            return False
        return (self.weight(sizes) or budget + 1) <= budget

    def shorter(self, sizes: Sizes) -> Iterator[Sizes]:
        """Tile edges come first, since failure need not grow with length."""
        for names in _groups(list(sizes), sizes):
            lengths = [sizes[name] for name in names]
            options = [[length // 2 for length in lengths]]
            if len(names) == 1:
                edges = (2**power + step for power in range(17) for step in (0, 1))
                options = [[n] for n in sorted({*edges, lengths[0] // 2, lengths[0] - 1})]
            for option in options:
                tried = {**sizes, **dict(zip(names, option, strict=True))}
                if min(option) > 0 and option < lengths and self.weight(tried):
                    yield tried


def _groups(names: list[str], sizes: Sizes) -> Iterator[tuple[str, ...]]:
    """Sizes to change together, the longest first. A model may tie some to each other."""
    names = sorted(names, key=lambda name: -sizes[name])
    for count in (1, 2, 3):
        yield from combinations(names, count)
