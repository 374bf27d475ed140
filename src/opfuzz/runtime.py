"""The worker's side of a target: moving tensors, and calling ops. It never judges."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import numpy as np

from opfuzz.case import ABSENT, Case
from opfuzz.core.dtypes import Array
from opfuzz.core.errors import OpfuzzError, Unsupported
from opfuzz.core.layout import Geometry, geometry, place_in_virtual_memory, storage, strided_view
from opfuzz.core.tallies import Remark
from opfuzz.references.inside.tape import Opaque, Tape
from opfuzz.target import Target, Tensor

remarks: list[Remark] = []
"""What a runtime says of the current call.

They are counted for the run's summary, and noted on a finding.
"""


class TargetRaised(Exception):
    """The code under test raised `__cause__`. Any other exception in a worker is opfuzz's own."""


@contextmanager
def under_test() -> Iterator[None]:
    """Blame the target for what this block raises."""
    try:
        yield
    except (Unsupported, OpfuzzError, TargetRaised, Opaque):
        raise
    except (Exception, SystemExit) as error:
        raise TargetRaised from error


def holding(
    function: Callable[..., Any], makers: Mapping[int, Callable[[], Any]]
) -> Callable[..., Any]:
    """The function, with some tensors made while it is traced. Scripts copy it."""

    def call(*tensors: Any, **attrs: Any) -> Any:
        given = [makers[i]() if i in makers else tensor for i, tensor in enumerate(tensors)]
        return function(*given, **attrs)

    return call


def with_nones(function: Callable[..., Any], positions: Sequence[int]) -> Callable[..., Any]:
    """The function, with None for its arguments at these rising positions. Scripts copy it."""

    def call(*tensors: Any, **attrs: Any) -> Any:
        given = list(tensors)
        for position in positions:
            given.insert(position, None)
        return function(*given, **attrs)

    return call


def as_list(result: Any) -> list[Tensor]:
    return list(result) if isinstance(result, tuple | list) else [result]


class Runtime:
    """Runs functions of NumPy arrays. A framework overrides what it does differently."""

    in_a_loop: str | None = None
    """The "module:Class" that `soak` uses instead, where a training loop calls an op otherwise."""
    xp: Any = np
    """The module whose functions take what `hold` and `widened` return."""
    after_run: Callable[[Sequence[Tensor], Sequence[Tensor]], None] | None = None
    """Shown the inputs and outputs of each `run`, so that a routine can look between two passes."""

    def __init__(self, target: Target) -> None:
        """Select `target.device`, or raise OpfuzzError if it is absent."""
        self.target = target
        self.reference: Callable[..., Any] | None = None
        self._held: tuple[object, Callable[..., Any]] | None = None

    def versions(self) -> dict[str, str]:
        return {"numpy": np.__version__}

    def devices(self) -> list[str]:
        """What may follow the colon in this target's name. A worker may end after this call."""
        return ["cpu"]

    def device_fault(self) -> str | None:
        """After an exception: the error that the device now gives for every call, if any."""
        return None

    def is_refusal(self, fault: str) -> bool:
        """An assertion is how a CUDA kernel refuses a call. Any other fault is its segfault."""
        return "device-side assert triggered" in fault

    def for_reference(self, reference: Callable[..., Any]) -> "Runtime":
        """This runtime, set up to call a user's reference instead of their kernel."""
        self.reference = reference
        return self

    def promoted(self) -> AbstractContextManager[object]:
        """A context in which what a reference casts to float32 stays float64, if that can be."""
        return nullcontext()

    def trace(
        self, case: Case, positions: Sequence[int], cotangents: Sequence[Array], dtype: str
    ) -> Tape:
        """The steps of the reference, and of its gradients at `positions`. Raises Opaque.

        `dtype` is the narrowest of the case's.
        """
        raise Opaque("its framework has no tape")

    def configure(self, case: Case) -> None:
        """Set what a case needs before its tensors are made, such as the thread count."""

    def to_device(self, values: Array) -> Tensor:
        """A contiguous copy."""
        return np.array(values, order="C")

    def view(self, storage: Tensor, view: Geometry) -> Tensor:
        """A view of flat storage. Only a target that is `strided` is asked for one."""
        return strided_view(storage, view)

    def geometry_of(self, tensor: Tensor, storage: Tensor) -> Geometry:
        """Where a tensor really lies in its storage."""
        offset = (tensor.ctypes.data - storage.ctypes.data) // tensor.itemsize
        return Geometry(tensor.shape, tuple(s // tensor.itemsize for s in tensor.strides), offset)

    def is_tensor(self, value: object) -> bool:
        return isinstance(value, np.ndarray | np.generic)

    def to_host(self, tensor: Tensor) -> Array:
        """A copy that later calls cannot change. It waits for the device."""
        return np.array(tensor, order="C")

    def call(
        self, function: Callable[..., Any], tensors: Sequence[Tensor], attrs: Mapping[str, Any]
    ) -> Any:
        return function(*tensors, **attrs)

    def backward(
        self, case: Case, positions: Sequence[int], cotangents: Sequence[Tensor]
    ) -> tuple[list[Tensor], list[Tensor | None]]:
        """The outputs, and the gradients of the tensors at `positions` (None counts as zeros).

        There is a cotangent for each float output.
        """
        raise Unsupported("the target has no backward pass")

    def place(self, values: Array, view: Geometry) -> Tensor:
        """Put `values` on the device as exactly this view."""
        flat = self.to_device(storage(values, view.strides, view.offset))
        tensor = self.view(flat, view)
        if values.size and self.geometry_of(tensor, flat) != view:
            raise Unsupported("the framework copied a strided input")
        return tensor

    def place_sparsely(self, values: Array, view: Geometry) -> Tensor:
        """Like `place`, for a view so wide that the rest of its storage must stay untouched."""
        return place_in_virtual_memory(values, view)

    def inputs(self, case: Case) -> list[Tensor]:
        self.configure(case)
        return [
            self.place(values, geometry(values.shape, case.layouts[name]))
            if name in case.layouts
            else self.to_device(values)
            for name, values in case.tensors.items()
        ]

    def function(self, case: Case) -> Callable[..., Any]:
        function = self.reference or self.target.bindings[case.op].implementation(case).function
        absent, constant = sorted(ABSENT.of(case).values()), self.target.constant
        constants = case.constants if constant else {}
        if not (constants or absent):
            return function
        # Compilations are cached by the function, so the same constants must give the same one.
        key = (function, absent, [(i, v.dtype, v.shape, v.tobytes()) for i, v in constants.items()])
        if not self._held or self._held[0] != key:
            if constant and constants:
                function = holding(function, {i: constant(v) for i, v in constants.items()})
            self._held = key, with_nones(function, absent) if absent else function
        return self._held[1]

    def outputs(self, result: Any) -> list[Tensor]:
        """What a function returned, as a list of tensors."""
        outputs = as_list(result)
        for output in outputs or [result]:
            if not self.is_tensor(output):
                role = "reference of" if self.reference else "kernel"
                raise OpfuzzError(
                    f"the {role} {self.target.name} returned {type(output).__name__}, not a tensor "
                    "of its framework; it must return a tensor or a tuple of tensors"
                )
        return outputs

    def forward(self, case: Case) -> Callable[..., list[Tensor]]:
        """From the case's tensors to its outputs, for a framework to differentiate."""
        function = self.function(case)
        return lambda *tensors: self.outputs(function(*tensors, **case.keywords))

    def run(self, case: Case, tensors: Sequence[Tensor]) -> list[Tensor]:
        with under_test():
            outputs = self.outputs(self.call(self.function(case), tensors, case.keywords))
        if self.after_run:
            self.after_run(tensors, outputs)
        return outputs

    def hold(self, tensors: Sequence[Tensor]) -> list[Any]:
        """Like `fetch`, but a framework that computes as NumPy does leaves them on its device."""
        return self.fetch(tensors)

    def widened(self, held: Any) -> Any:
        return held.astype(np.float64, copy=False)

    def on_its_device(self) -> AbstractContextManager[object]:
        """A context in which the tensors that a reference makes land beside its inputs."""
        return nullcontext()

    def fetch(self, tensors: Sequence[Tensor]) -> list[Array]:
        # A device reports an op's error when its result is read.
        with under_test():
            return [self.to_host(tensor) for tensor in tensors]
