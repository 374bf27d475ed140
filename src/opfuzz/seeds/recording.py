"""`opfuzz.record`: regression seeds from the calls that a PyTorch model makes."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from opfuzz.case import Case
from opfuzz.catalogue import catalogue
from opfuzz.core.dtypes import ALL, Array, Shape, cast, is_float
from opfuzz.core.errors import InvalidCall, OpfuzzError, Unsupported
from opfuzz.core.layout import RECORDED, Layout
from opfuzz.core.settings import load_settings
from opfuzz.findings.casefile import CaseFile
from opfuzz.op import KernelOp
from opfuzz.seeds import regressions
from opfuzz.target import Tensor
from opfuzz.targets.torch.aten_calls import Call

# These obey rules that only the model knows. Other floats are made up, so no weights are stored.
_KEPT = ("rois", "boxes", "scores", "mask")
# An additive mask hides a key with this or less. Its other values, but for 0, may be learnt.
_HIDES = -1000
# Made-up values repeat after a prime number of elements, which keeps the files small.
_PERIOD = 1021
# An offset matters for its alignment only.
_ALIGNMENT = 64


@dataclass
class Recording:
    paths: list[Path] = field(default_factory=list)
    """The seeds that were written."""
    written: Counter[str] = field(default_factory=Counter)
    """How many of them each op has."""
    left_out: Counter[str] = field(default_factory=Counter)
    """Distinct calls that got no seed, by op and reason."""

    def __str__(self) -> str:
        counts = ", ".join(f"{op} {count}" for op, count in sorted(self.written.items()))
        left_out = [f"left out {count} of {why}" for why, count in sorted(self.left_out.items())]
        return "\n".join([f"{len(self.paths)} seeds: {counts or 'no call was kept'}", *left_out])


@dataclass(frozen=True)
class _Argument:
    shape: Shape
    dtype: str
    layout: Layout | None
    values: Array | None = field(compare=False)


@dataclass(frozen=True)
class _Seen:
    op: KernelOp
    arguments: tuple[tuple[str, _Argument], ...]
    attrs: tuple[tuple[str, Any], ...]

    @property
    def elements(self) -> int:
        return sum(math.prod(argument.shape) for _, argument in self.arguments)

    @property
    def sort(self) -> object:
        """All but its lengths."""
        return self.attrs, *((a.dtype, len(a.shape), a.layout is None) for _, a in self.arguments)


def record(
    model: Callable[..., Any],
    *inputs: Any,
    to: str | Path | None = None,
    per_op: int = 8,
    most_elements: int = 1_000_000,
) -> Recording:
    """Run `model(*inputs)`, and write a seed for each distinct call of a catalogue op."""
    if not callable(model):
        raise OpfuzzError(f"record takes a model or a function, not a {type(model).__name__}")
    for name, limit in (("per_op", per_op), ("most_elements", most_elements)):
        if type(limit) is not int or limit < 1:
            raise OpfuzzError(f"{name} must be a whole number of at least 1, not {limit!r}")
    folder, recording = Path(load_settings(regressions=to).regressions), Recording()
    for seen in _varied_first(_calls_of(model, inputs)):
        name = seen.op.name
        try:
            if seen.elements > most_elements:
                raise Unsupported(f"larger than most_elements={most_elements}")
            if recording.written[name] == per_op:
                raise Unsupported(f"more than per_op={per_op}")
            seen.op.check_valid(case := _case(seen))
        except (InvalidCall, Unsupported) as reason:
            recording.left_out[f"{name}: {reason}"] += 1
            continue
        recording.paths.append(regressions.store(CaseFile(case=case), folder))
        recording.written[name] += 1
    return recording


def _calls_of(model: Callable[..., Any], inputs: tuple[Any, ...]) -> list[_Seen]:
    try:
        from opfuzz.targets.torch.watching import watching
    except ModuleNotFoundError as error:
        raise OpfuzzError(f"record needs PyTorch, from the extra 'torch': {error}") from None
    found: list[_Seen] = []

    def note(call: Call) -> None:
        name, tensors, attrs = call
        if isinstance(op := catalogue().get(name), KernelOp):
            named = zip(op.tensor_names() or (), tensors, strict=True)
            arguments = tuple(
                (name, _argument(name, tensor)) for name, tensor in named if tensor is not None
            )
            found.append(_Seen(op, arguments, tuple(attrs.items())))

    with watching(note):
        model(*inputs)
    return list(dict.fromkeys(found))


def _argument(name: str, tensor: Tensor) -> _Argument:
    dtype, shape = str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)
    layout = Layout(RECORDED, strides=tensor.stride(), offset=tensor.storage_offset() % _ALIGNMENT)
    plain = (tensor.is_contiguous() and not layout.offset) or 0 in shape or _overlaps(shape, layout)
    values = None
    if dtype in ALL and (name in _KEPT or not is_float(dtype)) and not tensor.is_meta:
        values = cast(tensor.tolist(), dtype).reshape(shape)
    return _Argument(shape, dtype, None if plain else layout, values)


def _overlaps(shape: Shape, layout: Layout) -> bool:
    """As `unfold` does. A case can share elements only through a stride of 0."""
    reach = 0
    for stride, side in sorted(zip(layout.strides, shape, strict=True)):
        if side > 1 and 0 < stride <= reach:
            return True
        reach += stride * (side - 1)
    return False


def _varied_first(calls: list[_Seen]) -> list[_Seen]:
    """One call of each sort, then a second of each, and so on."""
    counts: Counter[object] = Counter()
    turns = {}
    for seen in calls:
        turns[seen] = counts[seen.op.name, seen.sort]
        counts[seen.op.name, seen.sort] += 1
    return sorted(calls, key=turns.__getitem__)


def _case(seen: _Seen) -> Case:
    rng, tensors = np.random.default_rng(0), {}
    for index, (name, argument) in enumerate(seen.arguments):
        if argument.dtype not in (ALL if index or name == "condition" else seen.op.dtypes):
            raise Unsupported(f"the op does not have {argument.dtype}")
        made_up = np.resize(rng.standard_normal(_PERIOD), argument.shape)
        if name == "var" or seen.op.name in ("log", "sqrt", "rsqrt"):
            made_up = np.abs(made_up)
        values = made_up if argument.values is None else argument.values
        if name == "mask" and is_float(argument.dtype):
            values = np.where((values == 0) | (values <= _HIDES), values, made_up)
        tensors[name] = cast(values, argument.dtype)
    layouts = {name: argument.layout for name, argument in seen.arguments if argument.layout}
    return seen.op.with_absent(Case(seen.op.name, tensors, dict(seen.attrs)).with_layouts(layouts))
