"""A torch.nn.Module as a kernel or a reference: its parameters and buffers become arguments."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from opfuzz.core.errors import OpfuzzError
from opfuzz.kernels import convention
from opfuzz.kernels.module_state import Slot, is_module, slots_of
from opfuzz.repro.source import source_of
from opfuzz.targets.torch.functional import functional

_TRAINING = "training"


@dataclass(frozen=True, kw_only=True)
class AsFunctions:
    """What a user would have written without modules."""

    kernel: Callable[..., Any]
    reference: Callable[..., Any]
    shapes: Mapping[str, str]
    attrs: Mapping[str, Any]
    slots: Mapping[str, Slot] = field(default_factory=dict)
    """The arguments that stand for parameters and buffers."""
    returned: Sequence[str] = ()
    """The buffers that follow the outputs in training mode."""
    frozen: Sequence[str] = ()
    """The slots that have no gradient."""
    trains: bool = False
    """The kernel is a module that is meant to be trained."""
    script: str = ""
    """Makes the same function of `kernel` in a stand-alone script."""
    imports: list[str] = field(default_factory=list)
    """What a worker would otherwise import anew each time."""


def _instance_of(given: Any) -> Any:
    """A class of modules stands for its one instance."""
    if not (isinstance(given, type) and any(c.__name__ == "Module" for c in given.__mro__)):
        return given
    convention.check_call("module", given, 0, [], "needs arguments, so give an instance of it")
    return given()


def as_functions(
    kernel: Any,
    reference: Any,
    shapes: Mapping[str, str],
    attrs: Mapping[str, Any],
    says_gradients: bool,
) -> AsFunctions:
    given = {"kernel": kernel, "reference": reference}
    kernel, reference = _instance_of(kernel), _instance_of(reference)
    modules = [side for side in (reference, kernel) if is_module(side)]
    if not modules:
        return AsFunctions(kernel=kernel, reference=reference, shapes=shapes, attrs=attrs)
    is_pair, training = len(modules) == 2, modules[0].training
    if modules[-1].training != training:
        raise OpfuzzError(
            "one module is in training mode and the other in eval mode; "
            "call .eval() on both or on neither"
        )
    if is_pair:
        slots, own = _matched(reference, kernel)
    else:
        function = reference if is_module(kernel) else kernel
        slots = own = _taken_by(function, modules[0])
    inputs = {name: shape for name, shape in shapes.items() if name not in slots}
    takes_mode = is_pair or _TRAINING in convention.parameter_names(function)
    if takes_mode and _TRAINING not in attrs:
        attrs = {**attrs, _TRAINING: _either() if training else False}
    returned = [name for name, slot in slots.items() if slot.is_buffer and is_pair]
    script, made = "", []
    for role, side, side_slots in (("reference", reference, slots), ("kernel", kernel, own)):
        if is_module(side):
            arguments = _arguments(role, side, list(inputs), side_slots, attrs, returned)
            is_kernel = role == "kernel"
            plain = functional(side, *arguments, not is_kernel, is_kernel and not says_gradients)
            side = _signed(plain, given[role], arguments[0], list(attrs))
            if is_kernel:
                call = f"functional(kernel{'()' * (kernel is not given[role])}, *{arguments!r})"
                script = f"{source_of(functional)}\n\nkernel = {call}\n"
        made.append(side)
    return AsFunctions(
        reference=made[0],
        kernel=made[1],
        shapes=inputs | {name: " ".join(map(str, slot.shape)) for name, slot in slots.items()},
        attrs=attrs,
        slots=slots,
        returned=returned,
        trains=is_module(kernel) and training and any(slot.is_trained for slot in own.values()),
        frozen=[n for n in slots if not (slots[n].is_trained and own[n].is_trained)],
        script=script,
        imports=["hypothesis.strategies"],
    )


def _either() -> Any:
    from hypothesis import strategies as st

    return st.booleans()


def _matched(reference: Any, kernel: Any) -> tuple[dict[str, Slot], dict[str, Slot]]:
    """The slots that both have, of each. A buffer that only one has is a constant of its own."""
    theirs, own = slots_of(reference), slots_of(kernel)
    for role, slots, others in (("reference", theirs, own), ("kernel", own, theirs)):
        for name, slot in slots.items():
            if name not in others and not slot.is_buffer:
                listed = ", ".join(other.path for other in others.values()) or "none"
                raise OpfuzzError(
                    f"parameters are matched by name, and only the {role} has {slot.path}; "
                    f"the other module has {listed}"
                )
    shared = [name for name in theirs if name in own]
    for name in shared:
        if theirs[name].shape != own[name].shape:
            raise OpfuzzError(
                f"{theirs[name].path} has the shape {list(theirs[name].shape)} in the reference, "
                f"and {list(own[name].shape)} in the kernel"
            )
    return {name: theirs[name] for name in shared}, {name: own[name] for name in shared}


def _taken_by(function: Any, module: Any) -> dict[str, Slot]:
    """By the function's names for them: `norm.weight` is `norm_weight`, or `weight` if alone."""
    slots, parameters = slots_of(module), convention.parameter_names(function)
    endings = [slot.ending for slot in slots.values()]
    taken = {}
    for (name, slot), ending in zip(slots.items(), endings, strict=True):
        if name not in parameters and ending in parameters and endings.count(ending) == 1:
            name = ending
        if name in parameters:
            taken[name] = slot
        elif not slot.is_buffer:
            raise OpfuzzError(
                f"the module has the parameter {slot.path}, so {convention.name_of(function)} "
                f"needs an argument {name}"
            )
    return taken


def _arguments(
    role: str,
    module: Any,
    inputs: list[str],
    slots: Mapping[str, Slot],
    attrs: Mapping[str, Any],
    returned: Sequence[str],
) -> tuple[list[str], int, dict[str, str], list[str]]:
    """Those of `functional`. Inputs go by position, unless `forward` knows them all by name."""
    forward = getattr(module, "_orig_mod", module).forward
    known = convention.parameter_names(forward)
    positional = len(inputs)
    if set(inputs) <= set(known):
        inputs = [name for name in known if name in inputs]
        positional = convention.positional_count(forward, inputs)
    keywords = [*inputs[positional:], *(name for name in attrs if name != _TRAINING)]
    why = f"does not fit shapes= and attrs=, which give it ({', '.join([*inputs, *attrs])})"
    convention.check_call(f"{role}'s", forward, positional, keywords, why)
    paths = {name: slot.path for name, slot in slots.items()}
    return [*inputs, *slots], positional, paths, list(returned)


def _signed(function: Any, module: Any, tensors: list[str], attrs: list[str]) -> Any:
    parameter = inspect.Parameter
    function.__signature__ = inspect.Signature(
        [parameter(name, parameter.POSITIONAL_OR_KEYWORD) for name in tensors]
        + [parameter(name, parameter.KEYWORD_ONLY) for name in attrs]
    )
    function.__name__, function.__wrapped__ = convention.name_of(module), module
    return function
