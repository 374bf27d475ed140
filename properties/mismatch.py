"""Failures that are about the elements of a tensor."""

import re
from dataclasses import replace

import numpy as np

from opfuzz.core.dtypes import Array, dtype_name, identical, is_float
from opfuzz.findings.failure import Facts, Failure
from opfuzz.references.ball import ANY_NUMBER

_SENTENCE = re.compile(
    r"\w+\[[\d, ]*\] = [^\s,]+, (expected|but was) [^\s,]+( ± [^\s,]+)?"
    r"(, and outside the op's range \[.*?\])?"
)


def mismatches(
    wrong: Array, got: Array, expected: Array, bound: Array, name: str, **ends: Array
) -> list[Failure]:
    """A failure for each sort of wrong element, so that a known bug hides only its own sort.

    `ends` are the `low` and `high` of a range that some element has left.
    """
    if not wrong.any():
        return []
    lost_nan = np.isnan(expected)
    both_finite = np.isfinite(expected) & np.isfinite(got)
    sorts = (
        ("wrong-value", both_finite),
        ("wrong-value", ~lost_nan & np.isnan(got)),
        ("wrong-value", ~lost_nan & ~both_finite & ~np.isnan(got)),
        ("lost-nan", lost_nan),
    )
    evidence = {
        "got": np.asarray(got),
        "expected": np.asarray(expected),
        "bound": np.asarray(bound),
        **ends,
    }
    return [
        _mismatch(kind, mask, evidence, name)
        for kind, sort in sorts
        if (mask := np.asarray(wrong & sort)).any()
    ]


def difference(kind: str, name: str, now: Array, then: Array, when: str) -> Failure | None:
    """A failure of `kind` if a tensor is not what it was. NaNs may differ in their payload."""
    if now.shape != then.shape or now.dtype != then.dtype:
        forms = [f"{dtype_name(values)}{list(values.shape)}" for values in (now, then)]
        return Failure(kind, f"{name} is {forms[0]}, but was {forms[1]} {when}", name)
    if now.tobytes() == then.tobytes():
        return None
    if is_float(dtype_name(now)):
        with np.errstate(invalid="ignore"):
            now, then = now.astype(np.float64), then.astype(np.float64)
    changed = np.asarray(~identical(now, then) | (np.signbit(now) != np.signbit(then)) & (now == 0))
    if not changed.any():
        return None
    evidence = {"got": now, "expected": then, "bound": np.zeros(now.shape)}
    found = _mismatch(kind, changed, evidence, name)
    return replace(found, message=f"{found.message.replace('expected', 'but was')} {when}")


def narrowed(failure: Failure, wrong: Array, place: int) -> Failure:
    """The same failure, about these elements only, and told by the one at `place`."""
    facts: Facts = {**failure.facts, **failure.element(place), "count": int(wrong.sum())}
    message = _SENTENCE.sub(lambda old: _sentence(facts, old[1]), failure.message, count=1)
    return replace(failure, message=message, facts=facts, wrong=wrong)


def wrong_element(facts: Facts) -> Failure:
    """For an output of which only the facts are at hand."""
    return Failure("wrong-value", _sentence(facts, "expected"), facts["output"], facts)


def _mismatch(kind: str, mask: Array, evidence: dict[str, Array], name: str) -> Failure:
    found = Failure(kind, "", name, evidence=evidence, wrong=mask)
    facts = found.element(int(mask.argmax()))
    facts |= {"output": name, "count": int(mask.sum()), "size": mask.size}
    return replace(found, message=_sentence(facts, "expected"), facts=facts)


def _sentence(facts: Facts, verb: str) -> str:
    got, expected = _distinguished(facts["got"], facts["expected"])
    margin = f" ± {facts['bound']:.2g}" if 0 < facts.get("bound", 0) < ANY_NUMBER else ""
    if "low" in facts and (facts["got"] < facts["low"] or facts["got"] > facts["high"]):
        margin += f", and outside the op's range [{facts['low']:.6g}, {facts['high']:.6g}]"
    return f"{facts['output']}{facts['index']} = {got}, {verb} {expected}{margin}"


def _distinguished(got: float, expected: float) -> tuple[str, str]:
    """Both numbers, with the digits that it takes to see them differ."""
    if isinstance(got, float):
        for digits in (6, 9):
            if f"{got:.{digits - 1}g}" != f"{expected:.{digits - 1}g}":
                return f"{got:.{digits}g}", f"{expected:.{digits}g}"
    return repr(got), repr(expected)
