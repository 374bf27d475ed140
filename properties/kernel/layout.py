"""layout: strided inputs give the contiguous answer."""

from opfuzz.bench import Bench
from opfuzz.case import Case
from opfuzz.core.errors import InvalidCall
from opfuzz.op import Op
from opfuzz.properties.base import Property
from opfuzz.properties.declared import mutated_tensors
from opfuzz.properties.kernel.parity import outputs_match_reference
from opfuzz.properties.schedule import Schedule
from opfuzz.repro.scripts import forward_script
from opfuzz.strategies.layouts import strided
from opfuzz.strategies.values import Generator
from opfuzz.target import Target


def why_contiguous_only(op: Op, target: Target) -> str | None:
    if not target.strided:
        return "the framework copies its inputs"
    return "the kernel says contiguous=True" if target.bindings[op.name].contiguous else None


def with_drawn_layouts(bench: Bench, case: Case, rng: Generator) -> Case | None:
    # Writing to elements that share memory has no right answer.
    laid_out = strided(case, rng, fixed=tuple(mutated_tensors(bench, case)))
    if laid_out and any(layout.kind == "broadcast" for layout in laid_out.layouts.values()):
        try:
            bench.kernel_op.check_rules(laid_out)
        except InvalidCall:  # it repeats values, which offsets and the like cannot take
            return strided(case, rng, fixed=tuple(case.tensors))
    return laid_out


# The reference knows nothing of layouts, so its answer is the contiguous one.
PROPERTIES = [
    Property(
        name="layout",
        check=outputs_match_reference,
        schedule=Schedule(share=2),
        refuses=why_contiguous_only,
        prepare=with_drawn_layouts,
        script=forward_script,
        forward=True,
        production_size=True,
    )
]
