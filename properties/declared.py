"""The tensors of a case that a binding says it differentiates, or writes to."""

from collections.abc import Sequence

from opfuzz.bench import Bench
from opfuzz.case import Case
from opfuzz.core.dtypes import dtype_name, is_float


def differentiable_tensors(bench: Bench, case: Case) -> list[str]:
    declared = bench.target.differentiates and bench.binding.differentiable
    if not declared or not bench.binding.implementation(case).differentiable:
        return []
    return [
        name
        for name in (case.tensors if declared is True else _in_case(bench, case, declared))
        if name in bench.kernel_op.differentiable and is_float(dtype_name(case.tensors[name]))
    ]


def mutated_tensors(bench: Bench, case: Case) -> list[str]:
    return _in_case(bench, case, bench.binding.mutates)


def kept_positions(bench: Bench, case: Case) -> list[int]:
    """Those of the tensors that it must leave as they are."""
    mutated = mutated_tensors(bench, case)
    return [position for position, name in enumerate(case.tensors) if name not in mutated]


def _in_case(bench: Bench, case: Case, declared: Sequence[str]) -> list[str]:
    """A kernel gets an op's tensors by position, so it may have names of its own for them."""
    named = set(declared)
    if own := named - case.tensors.keys():
        pairs = zip(bench.binding.tensor_names, case.positions, strict=False)
        named |= {name for parameter, name in pairs if parameter in own}
    return [name for name in case.tensors if name in named]
