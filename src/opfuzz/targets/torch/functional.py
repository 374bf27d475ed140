"""Calling a torch.nn.Module with given parameters and buffers. Scripts copy this."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opfuzz.core.errors import Unsupported
from opfuzz.target import Tensor


def call_with_state(
    module: Any, state: dict[str, Tensor], arguments: Sequence[Any], keywords: Mapping[str, Any]
) -> list[Tensor]:
    """Its outputs, however it nests them. `state` is left holding the buffers as they end.

    The module's other tensors follow the call's device and dtype, as after `module.to`.
    """
    import torch
    from torch.utils._pytree import tree_leaves

    given = [t for t in (*state.values(), *arguments, *keywords.values()) if torch.is_tensor(t)]
    like = min(given, key=lambda tensor: not tensor.is_floating_point())
    buffers = dict(module.named_buffers())
    for path, own in (*module.named_parameters(), *buffers.items()):
        if path not in state:
            follows = own.is_floating_point() and like.is_floating_point()
            state[path] = own.detach().to(like.device, like.dtype if follows else own.dtype)
        if path in buffers:
            state[path] = state[path].clone()
    result = torch.func.functional_call(module, state, tuple(arguments), dict(keywords))
    return [leaf for leaf in tree_leaves(result) if leaf is not None] or [result]


def functional(
    module: Any,
    names: Sequence[str],
    positional: int,
    paths: Mapping[str, str],
    returned: Sequence[str],
    is_reference: bool = False,
    may_lack_backward: bool = False,
) -> Callable[..., Any]:
    """A function of the tensors `names`, which end with the module's own: those in `paths`.

    In training mode, the `returned` buffers follow its outputs.
    """
    modes = {part: part.training for part in module.modules()}

    def call(*tensors: Tensor, training: bool = module.training, **attrs: Any) -> list[Tensor]:
        given = dict(zip(names, tensors, strict=False))
        given |= {name: attrs.pop(name) for name in names[len(tensors) :]}
        state = {path: given.pop(name) for name, path in paths.items()}
        if module.training != training:
            module.train(training)
            for part, mode in modes.items():  # a frozen part stays frozen
                part.training = training and mode
        inputs = list(given.items())
        arguments = [tensor for _, tensor in inputs[:positional]]
        try:
            outputs = call_with_state(module, state, arguments, dict(inputs[positional:]) | attrs)
        except ValueError as error:
            if is_reference and str(error).startswith("Expected more than 1 "):
                raise Unsupported("the reference takes no statistics of one value") from None
            raise
        is_cut = any(map(_is_tracked, tensors)) and not any(map(_is_tracked, outputs))
        if is_cut and may_lack_backward:
            raise Unsupported("the module has no backward pass")
        return [*outputs, *(state[paths[name]].detach() for name in returned if training)]

    return call


def _is_tracked(tensor: Tensor) -> bool:
    return bool(getattr(tensor, "requires_grad", False))
