"""A problem's model and inputs at some sizes, as KernelBench makes them. Scripts copy this."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from opfuzz.kernels.module_state import slots_of
from opfuzz.kernels.problems.source import run_with
from opfuzz.target import Tensor
from opfuzz.targets.torch.functional import call_with_state


class _NoDevice(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """A problem that names a GPU would get past the device that is chosen for it."""

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        kwargs = {key: value for key, value in (kwargs or {}).items() if key != "device"}
        if function is torch.Tensor.to:
            args = [arg for arg in args if not isinstance(arg, str | torch.device)]
        if getattr(function, "__module__", "") == "torch.nn.init" and kwargs["tensor"].is_meta:
            return kwargs["tensor"]  # which would take most of the time
        if function in (torch.Tensor.cuda, torch.Tensor.cpu):
            return args[0]
        return function(*args, **kwargs)


@contextmanager
def seeded(seed: int = 42) -> Iterator[None]:
    """In float32, whatever is being traced or promoted around it."""
    dtype, modes = torch.get_default_dtype(), []
    while torch._C._len_torch_function_stack():
        modes.append(torch._C._pop_torch_function_stack())
    torch.set_default_dtype(torch.float32)
    try:
        with torch.random.fork_rng([]), _disable_current_modes():
            torch.default_generator.manual_seed(seed)
            yield
    finally:
        torch.set_default_dtype(dtype)
        for mode in reversed(modes):
            torch._C._push_on_torch_function_stack(mode)


@contextmanager
def placed(device: str) -> Iterator[None]:
    with torch.device(device), _NoDevice():
        yield


class Built:
    def __init__(self, path: str, sizes: Mapping[str, int], device: str = "cpu") -> None:
        with seeded(), placed(device):
            self.names = run_with(path, sizes)
            self.arguments = self.names["get_init_inputs"]()
            self.leaves, self._nesting = pytree.tree_flatten(list(self.names["get_inputs"]()))
        with seeded(), placed(device):
            self.model = self.names["Model"](*self.arguments)
        self.inputs = [leaf for leaf in self.leaves if torch.is_tensor(leaf)]
        self.slots = slots_of(self.model)

    def split(self, tensors: Sequence[Tensor]) -> tuple[list[Any], dict[str, Tensor]]:
        """A case's tensors as the arguments of `forward`, and the model's own by their paths."""
        given = iter(tensors)
        leaves = [next(given) if torch.is_tensor(leaf) else leaf for leaf in self.leaves]
        state = {slot.path: next(given) for slot in self.slots.values()}
        return pytree.tree_unflatten(leaves, self._nesting), state

    @property
    def tensors(self) -> list[Tensor]:
        return [*self.inputs, *(slot.tensor.detach() for slot in self.slots.values())]

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        arguments, state = self.split(tensors)
        with torch.no_grad():
            return call_with_state(self.model, state, arguments, {})
