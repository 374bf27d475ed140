"""The cases of a problem. Its own `get_inputs` makes them, out of values that opfuzz draws."""

import zlib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import torch
from hypothesis import strategies as st
from torch.utils import _pytree as pytree

from opfuzz.case import Case, PlanKey
from opfuzz.core.dtypes import Array, Shape, cast, dtype_name, is_float
from opfuzz.core.errors import require
from opfuzz.core.large import mapped, pooled, taken
from opfuzz.kernels import convention
from opfuzz.kernels.calls import moderate
from opfuzz.kernels.problems.building import Built, placed, seeded
from opfuzz.kernels.problems.sizes import Scale, Sizes
from opfuzz.strategies.recipe import Input, Recipe
from opfuzz.strategies.shapes import sides
from opfuzz.strategies.values import Source
from opfuzz.strategies.weights import around
from opfuzz.targets.torch.tensors import to_host

_SEALS = PlanKey[Mapping[str, int]]("seals", {})
"""Checksums of the inputs that have a form, such as triangular, which other values would lose."""
_DRAWS = (torch.rand, torch.randn, torch.rand_like, torch.randn_like)
_OWN_VALUES, _INITIAL_WEIGHTS = 0.15, 0.35


class _Drawing(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    def __init__(self, source: Source | None) -> None:
        super().__init__()
        self._source, self.drawn = source, list[tuple[Any, Array | None]]()

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **(kwargs or {}))
        if function in _DRAWS:
            values = None
            if self._source:
                finite = replace(self._source, special=False)
                values = pooled(tuple(result.shape), partial(moderate, finite, dtype="float32"))
                result = torch.tensor(values, dtype=result.dtype)
            self.drawn.append((result, values))
        return result


class Cases:
    def __init__(self, op: str, path: str, fixed_sizes: bool) -> None:
        self._op, self._fixed, self.scale = op, fixed_sizes, Scale(path)
        outline = self.scale.outline
        own = convention.positional_names(outline.model.forward)
        own += [f"input{at}" for at in range(len(own), len(outline.leaves))]
        self._inputs = [n for n, x in zip(own, outline.leaves, strict=False) if torch.is_tensor(x)]
        self.names = [*self._inputs, *(n + "_" * (n in own) for n in outline.slots)]
        self._built = lru_cache(maxsize=4)(lambda **sizes: Built(path, sizes))

    def recipes(self, dtype: str) -> st.SearchStrategy[Recipe]:
        scale, names = self.scale, list(self.scale.own)
        if self._fixed or not names:
            return st.just(self.recipe(lambda: scale.own, dtype))

        def near(lengths: Shape, kept: list[bool], like_own: bool) -> Recipe:
            wishes = {n: x for n, x, k in zip(names, lengths, kept, strict=True) if x > 12 or k}
            return self.recipe(lambda: scale.like_own if like_own else scale.near(wishes), dtype)

        flags = st.lists(st.booleans(), min_size=len(names), max_size=len(names))
        lengths = sides(len(names), budget=50_000, empty=False)
        return st.builds(near, lengths, flags, st.sampled_from([*[False] * 7, True]))

    def recipe(self, sizes: Callable[[], Sizes], dtype: str) -> Recipe:
        """Finding sizes means running the model, and a short search uses few of its recipes."""
        inputs = dict.fromkeys(self.names, Input((), dtype, _nothing))
        return Recipe(self._op, inputs, relate=partial(self._filled, cache(sizes), dtype))

    def _filled(self, sizes: Callable[[], Sizes], dtype: str, case: Case, source: Source) -> Case:
        case, rng = replace(case, attrs=sizes()), source.rng
        inputs, seals = self._drawn(case.attrs, dtype, source)
        weights = self._initial(case.attrs, dtype)
        if rng.random() > _INITIAL_WEIGHTS:
            slots = self._built(**case.attrs).slots.values()
            for name, slot in zip(weights, slots, strict=True):
                fill = around(slot.initial(), is_statistic=slot.is_buffer)
                weights[name] = fill(source, slot.shape, dtype)
        return _SEALS.set(replace(case, tensors=inputs | weights), seals)

    def _drawn(
        self, sizes: Sizes, dtype: str, source: Source
    ) -> tuple[dict[str, Array], dict[str, int]]:
        drawing = _Drawing(None if source.rng.random() < _OWN_VALUES else source)
        get_inputs = self._built(**sizes).names["get_inputs"]
        with seeded(int(source.rng.integers(2**31))), placed("cpu"), drawing:
            made = [x for x in pytree.tree_leaves(list(get_inputs())) if torch.is_tensor(x)]
        inputs, seals = {}, {}
        for name, tensor in zip(self._inputs, made, strict=True):
            plain = [v for drawn, v in drawing.drawn if drawn is tensor and not tensor._version]
            values = next((v for v in plain if v is not None), None)
            inputs[name] = to_host(tensor, tensor.device) if values is None else values
            if tensor.is_floating_point():
                inputs[name] = mapped(inputs[name], lambda pool: cast(pool, dtype))
            if not plain:
                seals[name] = _seal(inputs[name])
        return inputs, seals

    def _initial(self, sizes: Sizes, dtype: str) -> dict[str, Array]:
        values = (cast(slot.initial(), dtype) for slot in self._built(**sizes).slots.values())
        return dict(zip(self.names[len(self._inputs) :], values, strict=True))

    def validate(self, case: Case) -> None:
        require(list(case.tensors) == self.names, f"the tensors are {', '.join(self.names)}")
        require(set(case.attrs) == set(self.scale.own), f"the sizes are {list(self.scale.own)}")
        require(not self._fixed or case.attrs == self.scale.own, "the sizes are fixed")
        shapes = [values.shape for values in case.tensors.values()]
        require(shapes == self.scale.shapes(case.attrs), "the shapes do not fit the sizes")
        for name, seal in _SEALS.of(case).items():
            require(_seal(case.tensors[name]) == seal, f"{name} must come from get_inputs")

    def smaller(self, case: Case) -> Iterator[Case]:
        for sizes in () if self._fixed else self.scale.shorter(case.attrs):
            yield from self.resized(case, sizes)

    def resized(self, case: Case, sizes: Sizes) -> Iterator[Case]:
        """With its values cut or repeated; and with the initial weights, which may be needed."""
        shapes = zip(case.tensors.items(), self.scale.shapes(sizes) or (), strict=True)
        tensors = {name: _wrapped(values, shape) for (name, values), shape in shapes}
        dtype, seals = _float_dtype(case), dict[str, int]()
        if _SEALS.of(case):
            source = Source.pick(np.random.default_rng(list(sizes.values())), tame=True)
            inputs, seals = self._drawn(sizes, dtype, source)
            tensors |= {name: inputs[name] for name in seals}
        yield (cut := _SEALS.set(replace(case, tensors=tensors, attrs=sizes), seals))
        if initial := self._initial(sizes, dtype):
            yield cut.with_tensors(**initial)

    def others_at(self, case: Case, sizes: Sizes) -> Iterator[Case]:
        """Cases that would show its failure at these sizes."""
        yield from self.resized(case, sizes)
        recipe, rng = self.recipe(lambda: sizes, _float_dtype(case)), np.random.default_rng(0)
        for _ in range(4):
            drawn = recipe.build(rng, tame=True)
            yield replace(drawn, plan={**case.plan, **drawn.plan}, threads=case.threads)


def _nothing(source: Source, shape: Shape, dtype: str) -> Array:
    return np.empty(0)


def _seal(values: Array) -> int:
    return zlib.crc32(values.tobytes())


def _float_dtype(case: Case) -> str:
    return next(filter(is_float, map(dtype_name, case.tensors.values())), "float32")


def _wrapped(values: Array, shape: Shape) -> Array:
    for axis, length in enumerate(shape):
        values = taken(values, np.arange(length), axis)
    return values
