"""The keywords of `opfuzz.kernel` that a finding suggests."""

import contextlib
from collections.abc import Iterator

from opfuzz.search.arithmetic_hints import arithmetic_keywords
from opfuzz.search.triage import Confirmed
from opfuzz.search.trial import Trial
from opfuzz.worker.pool import OutOfTime

_BY_TRAIT = {
    "strided": "contiguous=True",
    "strided cotangent": "contiguous=True",
    "empty": "empty=False",
    "non-finite": "finite=True",
}
_BY_KIND = {
    "nondeterministic": "deterministic=False",
    "accepted-invalid": "validates=False",
    "lost-precision": "approximates=True",
    "hang": "a longer timeout=",
}


def keywords_for(trial: Trial, confirmed: Confirmed, traits: set[str]) -> list[str]:
    """Those that declare what the failure shows. `traits` are what shrinking left of its case."""
    return sorted(set(_keywords(trial, confirmed, traits)))


def _keywords(trial: Trial, confirmed: Confirmed, traits: set[str]) -> Iterator[str]:
    case, failure = confirmed.case, confirmed.failure
    if confirmed.shrunk:
        yield from (_BY_TRAIT[trait] for trait in traits & _BY_TRAIT.keys())
    if failure.kind in _BY_KIND:
        yield _BY_KIND[failure.kind]
    if failure.kind == "mutated-input":
        # `mutates` takes the kernel's own names for an op's tensors.
        own = [] if trial.bench.target.own_op else trial.bench.binding.tensor_names
        names = dict(zip(case.positions, own, strict=False))
        yield f"mutates=[{names.get(failure.symptom, failure.symptom)!r}]"
    if failure.kind == "wrong-value" and not (confirmed.rate or confirmed.history or case.is_large):
        with contextlib.suppress(OutOfTime):
            yield from arithmetic_keywords(trial, case)
