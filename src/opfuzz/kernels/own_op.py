"""An op whose truth is the user's own function."""

from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial

from hypothesis.strategies import SearchStrategy

from opfuzz.bench import Bench
from opfuzz.case import ABSENT, EARLIER, Case
from opfuzz.core.errors import BadReference, InvalidCall, Unsupported, require
from opfuzz.core.tallies import Remark
from opfuzz.kernels import calls
from opfuzz.kernels.items import items_of
from opfuzz.kernels.preparation import Preparation, stamped, unstamped
from opfuzz.kernels.reference_op import ReferenceOp
from opfuzz.kernels.smaller import smaller
from opfuzz.kernels.spec import Spec
from opfuzz.op import no_items
from opfuzz.strategies.invalid import Break
from opfuzz.strategies.values import Generator


@dataclass(frozen=True, kw_only=True, eq=False)
class OwnOp(ReferenceOp):
    spec: Spec

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.spec.prepare:
            checked = [replace(each, apply=partial(self._broken, each)) for each in self.breaks]
            object.__setattr__(self, "breaks", checked)

    def _broken(self, way: Break, case: Case, rng: Generator) -> Case | None:
        """The rules are those of drawn calls, and can only judge a prepared one that meets them."""
        try:
            super().check_rules(case)
        except InvalidCall:
            return None
        return way.apply(unstamped(case), rng)

    @cached_property
    def _preparation(self) -> Preparation:
        return Preparation(self.spec, super().check_rules)

    def drawn(self, case: Case) -> Case:
        if not self.spec.prepare:
            return case
        if earlier := EARLIER.of(case):
            case = EARLIER.set(case, self.drawn(earlier))
        with suppress(InvalidCall, Unsupported, BadReference):
            return self._preparation.origin(case)
        return unstamped(case)

    def prepared(self, case: Case) -> Case:
        if not self.spec.prepare:
            return case
        if earlier := EARLIER.of(case):
            case = EARLIER.set(case, self.prepared(earlier))
        return self._preparation.prepared(case)

    def check_rules(self, case: Case) -> None:
        if self.spec.prepare:
            self._preparation.origin(case)
        else:
            super().check_rules(case)

    def from_outside(self, case: Case) -> Case:
        """Its arguments are those of a real call, so they count as prepared."""
        case = self.with_absent(case)
        return stamped(case, {}) if self.spec.prepare else case

    def check_signature(self, case: Case) -> None:
        require(ABSENT.of(case) == self._absent(case), "its plan must name the absent tensors")
        require(
            set(case.attrs) == set(self.spec.attrs), f"the attributes are {list(self.spec.attrs)}"
        )

    def tensor_names(self) -> list[str] | None:
        return list(self.spec.patterns)

    def admit(self, bench: Bench, case: Case) -> None:
        if self.spec.is_own_reference:
            raise BadReference(
                f"the kernel {self.name} is its own reference, so nothing would be tested; "
                "give reference= a plain function that computes the same thing"
            )
        super().admit(bench, case)
        if self.spec.inferred:
            bench.count(Remark(Remark.inferred, self.spec.inferred))


def own_op(spec: Spec) -> OwnOp:
    op: OwnOp = OwnOp(
        name=spec.name,
        spec=spec,
        shapes={name: str(pattern) for name, pattern in spec.patterns.items()},
        recipes=lambda dtype: calls.recipes(spec, dtype, op.prepared),
        reference=spec.reference,
        dtypes=spec.dtypes,
        input_dtypes=spec.input_dtypes,
        optional_tensors=spec.optional,
        validate=spec.validate,
        smaller=partial(smaller, spec),
        simplifies_attrs=False,  # only the user's strategies know what is valid
        attr_strategies={n: v for n, v in spec.attrs.items() if isinstance(v, SearchStrategy)},
        breaks=list(calls.breaks(spec)),
        differentiable=spec.differentiable,
        render=lambda case: (
            [f"in training mode, the last outputs are these buffers: {', '.join(spec.returned)}"]
            * bool(spec.returned and case.attrs.get("training"))
        ),
        items=partial(items_of, spec) if items_of(spec) else no_items,
    )
    return op
