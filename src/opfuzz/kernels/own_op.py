"""An op whose truth is the user's own function."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from hypothesis.strategies import SearchStrategy

from opfuzz.bench import Bench, OpWithWorker
from opfuzz.case import Case
from opfuzz.core.dtypes import Array
from opfuzz.core.errors import BadReference, require
from opfuzz.core.shapes import axes_of, solve
from opfuzz.kernels import calls
from opfuzz.kernels.own_bounds import OwnBounds
from opfuzz.kernels.spec import Spec
from opfuzz.op import Items, no_items
from opfuzz.references.expected import Bounded
from opfuzz.strategies import from_shapes
from opfuzz.strategies.invalid import Break, wrong_size
from opfuzz.strategies.values import Generator, choose


@dataclass(frozen=True, kw_only=True, eq=False)
class OwnOp(OpWithWorker):
    spec: Spec
    output_dtypes: dict[object, list[str] | None] = field(default_factory=dict)
    """What the reference returns, by the inputs' dtypes. None if it cannot run in them."""

    def check_signature(self, case: Case) -> None:
        require(
            set(case.attrs) == set(self.spec.attrs), f"the attributes are {list(self.spec.attrs)}"
        )

    def check_valid(self, case: Case) -> None:
        self.check_rules(case)

    def tensor_names(self) -> list[str] | None:
        return list(self.spec.patterns)

    def expect_on(
        self, bench: Bench, case: Case, names: Sequence[str] = (), cotangents: Sequence[Array] = ()
    ) -> list[Bounded]:
        if self.spec.is_own_reference:
            raise BadReference(
                f"the kernel {self.name} is its own reference, so nothing would be tested; "
                "give reference= a plain function that computes the same thing"
            )
        if not names:  # gradients are asked for after the outputs
            self.check_rules(case)
            bench.admit(case)
        return OwnBounds(self.spec, bench, case, self.output_dtypes, names, cotangents).outputs()


def _bad_index(name: str) -> Break:
    def apply(case: Case, rng: Generator) -> Case:
        values = case.tensors[name].copy()
        values.flat[rng.integers(values.size)] = np.iinfo(values.dtype).max // choose(rng, (1, 2))
        return case.with_tensors(**{name: values})

    return Break("index", name, apply)


def own_op(spec: Spec) -> OwnOp:
    axes, first = axes_of(spec.patterns), next(iter(spec.patterns.values()))
    leading = {name: 0 for name, pattern in spec.patterns.items() if pattern.leading}
    outer = axes.get(first.terms[0].side or "") if first.terms else None

    def items(case: Case) -> Items | None:
        chosen = leading if solve(spec.patterns, case.tensors)[1] else outer
        return Items(chosen) if chosen else None

    return OwnOp(
        name=spec.name,
        spec=spec,
        shapes={name: str(pattern) for name, pattern in spec.patterns.items()},
        recipes=partial(
            from_shapes.recipes,
            op=spec.name,
            patterns=spec.patterns,
            allowed=spec.lengths,
            own_dtypes=spec.input_dtypes,
            fill=partial(calls.fill_of, spec),
            attrs=spec.attrs,
            never_empty=spec.indices.values(),
        ),
        reference=spec.reference,
        dtypes=spec.dtypes,
        input_dtypes=spec.input_dtypes,
        validate=spec.validate,
        smaller=partial(calls.smaller, spec),
        simplifies_attrs=False,  # only the user's strategies know what is valid
        attr_strategies={n: v for n, v in spec.attrs.items() if isinstance(v, SearchStrategy)},
        breaks=[
            # A user's kernel may take a side's length from any tensor, so the first is broken too.
            *(wrong_size(*next(iter(side.items()))) for side in axes.values() if len(side) > 1),
            *map(_bad_index, spec.indices),
        ],
        differentiable=spec.differentiable,
        render=lambda case: (
            [f"in training mode, the last outputs are these buffers: {', '.join(spec.returned)}"]
            * bool(spec.returned and case.attrs.get("training"))
        ),
        items=items if leading or outer else no_items,
    )
