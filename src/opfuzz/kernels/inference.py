"""From `example=` to a whole description. The reference is probed in a worker of its own."""

import math
from dataclasses import replace

from opfuzz.core.errors import OpfuzzError
from opfuzz.findings.failure import TargetFailed
from opfuzz.kernels import probing
from opfuzz.kernels.calls import strategy_of
from opfuzz.kernels.description import Description, Subject, spec_of
from opfuzz.kernels.spec import Spec
from opfuzz.strategies.draws import draw_many
from opfuzz.target import Target
from opfuzz.worker.pool import shared_pool

_SECONDS = 120


def inferred_spec(target: Target, subject: Subject, said: Description) -> Spec:
    on_cpu = replace(target, device=target.device and "cpu", before_import=probing.set_up)
    (attrs,) = draw_many(strategy_of(subject.parts.attrs), 1, seed=0)
    described = [*said.ranges, *said.indices, *said.offsets]
    arguments = {"attrs": attrs, "described": described, "clamps": subject.framework == "jax"}
    pool = shared_pool()
    worker = pool.worker(on_cpu, role="example")
    # It is part of loading the file, and not of whichever search came before.
    deadline, pool.deadline = pool.deadline, math.inf
    try:
        found = worker.call(probing.describe, arguments, timeout=_SECONDS)
    except TargetFailed as failed:
        raise OpfuzzError(
            f"the reference of {subject.name} could not run in float64 on its example=: "
            f"{failed.failure.message}"
        ) from None
    finally:
        pool.deadline = deadline
        worker.stop()
    for keyword in ("limits", "ranges"):
        found[keyword] = {name: tuple(ends) for name, ends in found[keyword].items()}
    keywords = {"shapes": found.pop("shapes")}
    for keyword, value in found.items():
        own = getattr(said, keyword)
        keywords[keyword] = {**value, **own} if isinstance(value, dict) else sorted({*value, *own})
    text = ", ".join(f"{keyword}={value!r}" for keyword, value in keywords.items() if value)
    try:
        return replace(spec_of(subject, replace(said, **keywords)), inferred=text)
    except OpfuzzError as error:
        raise OpfuzzError(f"{error} (example= gave {subject.name} {text})") from None
