"""The independent items of a user's op, as far as its description tells."""

from collections.abc import Sequence

from opfuzz.case import Case
from opfuzz.core.shapes import Patterns, terms_of
from opfuzz.core.terms import Term
from opfuzz.kernels.spec import Spec
from opfuzz.op import Items


def items_of(spec: Spec, case: Case | None = None) -> Items | None:
    """Along the leading axes, the runs that offsets mark, or a first axis.

    Without a case, it tells whether any call may have some.
    """
    patterns = _given(spec, case)
    leading = {
        name: 0
        for name, pattern in patterns.items()
        if pattern.leading and (case is None or case.tensors[name].ndim > len(pattern.terms))
    }
    if leading:
        return Items(leading)
    if _offsets(spec, case):
        return runs_of(spec, case)
    # The rows of a table are no items, since indices point at them.
    ends = {side for s in spec.structures.values() for term in s.terms for side in term.sides}
    outers = (p.terms[:1] for p in patterns.values())
    outer = next((terms for terms in outers if not terms or ends.isdisjoint(terms[0].sides)), ())
    axes = terms_of(patterns).get(outer[0]) if outer and _stand_alone(spec, outer) else None
    return Items(axes) if axes else None


def runs_of(spec: Spec, case: Case | None = None) -> Items | None:
    """The runs of a ragged call, unless something else depends on their number or their total."""
    totals = _offsets(spec, case)
    counts = {spec.patterns[name].terms[0] for name in totals}
    if len(counts) != 1 or len(set(totals.values())) < len(totals):
        return None
    (count,), axes = counts, terms_of(_given(spec, case))
    batch = count.operands[0] if count.head == "+" and count.operands[1] == Term(1) else count
    whole = [count, batch, *totals.values()]
    ends = (term for n, s in spec.structures.items() if n not in totals for term in s.terms)
    sides = {side for term in whole for side in term.sides}
    if not _stand_alone(spec, whole) or any(sides.intersection(end.sides) for end in ends):
        return None
    if axes.get(count, totals).keys() != totals.keys() or not all(map(axes.get, totals.values())):
        return None
    owners = {tensor: name for name, total in totals.items() for tensor in axes[total]}
    inputs = {} if batch == count else dict(axes.get(batch, {}))
    inputs |= {tensor: axes[totals[name]][tensor] for tensor, name in owners.items()}
    return Items(inputs, offsets={name: owners[name] for name in spec.patterns if name in owners})


def _given(spec: Spec, case: Case | None) -> Patterns:
    return {name: p for name, p in spec.patterns.items() if case is None or name in case.tensors}


def _offsets(spec: Spec, case: Case | None) -> dict[str, Term]:
    return {
        name: structure.terms[1]
        for name, structure in spec.structures.items()
        if structure.keyword == "offsets" and name in _given(spec, case)
    }


def _stand_alone(spec: Spec, terms: Sequence[Term]) -> bool:
    """Whether their sides occur in no other axis."""
    sides = {side for term in terms for side in term.sides}
    return all(term in terms or sides.isdisjoint(term.sides) for term in terms_of(spec.patterns))
