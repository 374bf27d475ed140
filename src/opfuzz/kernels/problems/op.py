"""The op of a problem."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import psutil

from opfuzz.case import Case
from opfuzz.core.errors import OpfuzzError
from opfuzz.core.large import BYTES_PER_ELEMENT, LARGE
from opfuzz.kernels.problems.cases import Cases
from opfuzz.kernels.problems.sizes import Sizes
from opfuzz.kernels.problems.words import AT_OWN_SIZES, ONLY_AT_OTHER_SIZES
from opfuzz.kernels.reference_op import ReferenceOp
from opfuzz.kernels.truth import Truth


@dataclass(frozen=True, kw_only=True, eq=False)
class ProblemOp(ReferenceOp):
    names: list[str]

    def check_signature(self, case: Case) -> None:
        self.check_rules(case)

    def tensor_names(self) -> list[str] | None:
        return self.names


def problem_op(truth: Truth, path: str, dtypes: Sequence[str], fixed_sizes: bool) -> ProblemOp:
    cases = Cases(truth.name, path, fixed_sizes)
    scale = cases.scale
    if fixed_sizes and scale.own_weight * BYTES_PER_ELEMENT > psutil.virtual_memory().total:
        raise OpfuzzError(
            f"{path} has a tensor of {scale.own_weight:,} elements at its own sizes, which is too "
            "large to judge in this machine's memory; leave out --fixed-sizes"
        )
    scale.check(scale.own if fixed_sizes else scale.small)
    return ProblemOp(
        name=truth.name,
        spec=truth,
        names=cases.names,
        recipes=cases.recipes,
        reference=truth.reference,
        dtypes=dtypes,
        validate=cases.validate,
        smaller=cases.smaller,
        crops=False,
        simplifies_attrs=False,
        notes=partial(_which_sizes, cases),
    )


def _which_sizes(cases: Cases, case: Case, fails: Callable[[Case], bool | None]) -> Iterator[str]:
    """A solution may have been written for the problem's sizes alone."""
    scale = cases.scale

    def outcome(sizes: Sizes) -> bool | None:
        seen = set()
        for other in cases.others_at(case, sizes):
            seen.add(fails(other))
            if True in seen:
                return True
        return False if False in seen else None

    own = f"({_listed(scale.own)})"
    if case.attrs == scale.own:
        yield AT_OWN_SIZES
    elif scale.own_weight <= LARGE and (there := outcome(scale.own)) is not None:
        yield f"{AT_OWN_SIZES} too {own}" if there else f"{ONLY_AT_OTHER_SIZES} {own}, which pass"
    elif (there := outcome(scale.like_own)) is not None:
        alike = f"are too large to try, but halved down to {_listed(scale.like_own)} they"
        if there:
            yield f"the problem's own sizes {own} {alike} fail too"
        else:
            yield f"{ONLY_AT_OTHER_SIZES} {own}, it seems: those {alike} pass"


def _listed(sizes: Sizes) -> str:
    return ", ".join(f"{name}={length}" for name, length in sizes.items())
