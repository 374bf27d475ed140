"""Two calls in a row. They run in a worker, and stand-alone scripts copy the first functions."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from opfuzz.case import Case
from opfuzz.core.dtypes import Array
from opfuzz.runtime import Runtime, as_list
from opfuzz.target import Tensor
from opfuzz.worker.calls import backward, forward


def refilled(old: Sequence[Tensor], new: Sequence[Tensor], positions: Sequence[int]) -> Any:
    """The new tensors, but at `positions` the old objects with the new contents."""
    tensors = list(new)
    for at in positions:
        if old[at].shape != new[at].shape:
            continue
        if isinstance(old[at], np.ndarray):
            if not old[at].flags.writeable:  # which is how a cache may protect itself
                continue
            old[at][...] = new[at]
        else:
            old[at].detach().copy_(new[at])  # as an optimiser does, which torch's _version shows
        tensors[at] = old[at]
    return tensors


def one_after_the_other(
    kernel: Callable[..., Any], count: int, attrs: Sequence[Mapping[str, Any]]
) -> Callable[..., Any]:
    """Both calls as one function, of which the first takes `count` tensors."""

    def call(*tensors: Tensor, **unused: Any) -> Any:
        first = as_list(kernel(*tensors[:count], **attrs[0]))
        return first + as_list(kernel(*tensors[count:], **attrs[1]))

    return call


def with_new_tensors(runtime: Runtime, earlier: Case, case: Case) -> dict[str, Any]:
    """The earlier inputs are freed first, so that the later ones may get their addresses."""
    outputs = runtime.run(earlier, runtime.inputs(earlier))
    seen = [{"outputs": runtime.fetch(outputs)}, {"outputs": forward(runtime, case)}]
    return {"calls": seen, "outputs_later": runtime.fetch(outputs)}


def with_same_tensors(
    runtime: Runtime,
    earlier: Case,
    case: Case,
    positions: Sequence[int],
    names: Sequence[str],
    cotangents: Sequence[Sequence[Array]],
) -> dict[str, Any]:
    kept = runtime.inputs(earlier)
    refilling: Any = copy.copy(runtime)
    refilling.inputs = lambda call: (
        list(kept) if call is earlier else refilled(kept, runtime.inputs(call), positions)
    )
    calls = zip((earlier, case), cotangents, strict=True)
    return {"calls": [one_call(refilling, call, names, seeds) for call, seeds in calls]}


def with_one_backward_pass(
    runtime: Runtime,
    earlier: Case,
    case: Case,
    names: Sequence[str],
    cotangents: Sequence[Sequence[Array]],
    outputs: int,
) -> dict[str, Any]:
    """Both forward passes and then both backward passes, as in a network with two such layers.

    The earlier call has so many `outputs`.
    """
    both, twice = joined(earlier, case), copy.copy(runtime)
    attrs = earlier.keywords, case.keywords
    function = one_after_the_other(runtime.function(case), len(earlier.tensors), attrs)
    vars(twice)["function"] = lambda call: function
    wanted = [f"{index} {name}" for index in (0, 1) for name in names]
    seen = backward(twice, both, wanted, [*cotangents[0], *cotangents[1]], "")
    halves: list[dict[str, list[Array]]] = [{}, {}]
    for role, count in (("outputs", outputs), ("gradients", len(names))):
        halves[0][role], halves[1][role] = seen[role][:count], seen[role][count:]
    return {"calls": halves}


def one_call(
    runtime: Runtime, case: Case, names: Sequence[str], cotangents: Sequence[Array]
) -> dict[str, list[Array]]:
    if names:
        return backward(runtime, case, names, cotangents, "")
    return {"outputs": forward(runtime, case)}


def joined(earlier: Case, case: Case) -> Case:
    calls = list(enumerate((earlier, case)))
    tensors = {f"{i} {name}": values for i, call in calls for name, values in call.tensors.items()}
    layouts = {f"{i} {name}": layout for i, call in calls for name, layout in call.layouts.items()}
    return Case(case.op, tensors, case.attrs, layouts, case.threads, case.plan)
