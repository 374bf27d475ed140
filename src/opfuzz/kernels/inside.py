"""Looking inside a user's reference."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from opfuzz.case import Case
from opfuzz.core.dtypes import Array, dtype_name
from opfuzz.kernels.measure import Reference, in_float64, named_arrays
from opfuzz.kernels.truth import Truth
from opfuzz.references.arithmetic import Arithmetic
from opfuzz.references.inside.look import Look
from opfuzz.references.inside.result import Sight
from opfuzz.references.inside.tape import Opaque, Tape
from opfuzz.references.measured import Circumstances
from opfuzz.runtime import Runtime, TargetRaised

_MOST_TAPES = 8
_tapes: dict[str, Tape] = {}


def look_inside(
    runtime: Runtime,
    case: Case,
    arithmetic: dict[str, Any],
    around: Circumstances,
    got: Sequence[Array | None],
    wanted: Sequence[str],
    cotangents: Sequence[Array],
) -> tuple[list[Sight] | None, str | None]:
    """The bounds of the outputs or of the `wanted` gradients, and why any part stayed unseen."""
    spec = runtime.target.spec
    assert isinstance(spec, Truth)
    reference = Reference(runtime, case, wanted)
    case = spec.for_reference(case, case.tensors)
    given = named_arrays(case, cotangents)
    arrays = in_float64(given)
    key = repr((case.attrs, wanted, [(n, v.shape, dtype_name(v)) for n, v in given.items()]))
    runtime, computing = runtime.for_reference(spec.reference), Arithmetic(**arithmetic)
    positions = [list(case.tensors).index(name) for name in wanted]
    wide = case.with_tensors(**{name: arrays[name] for name in case.tensors})

    def natively() -> list[Array] | None:
        try:
            return reference(given)
        except TargetRaised:
            return None
        finally:
            runtime.configure(wide)

    try:
        if (tape := _tapes.get(key)) is None:
            try:
                tape = runtime.trace(case, positions, cotangents, computing.dtype)
            except TargetRaised:  # it holds float64 weights, or lacks an op in half precision
                seeds = [values for name, values in arrays.items() if name.isdecimal()]
                tape = runtime.trace(wide, positions, seeds, computing.dtype)
        if len(_tapes) >= _MOST_TAPES:
            _tapes.clear()
        if tape.reusable:
            _tapes[key] = tape
        runtime.configure(wide)
        with np.errstate(all="ignore"):
            look = Look(tape, arrays, computing, around, got, wanted)
            return look.sights(natively), tape.unseen and f"it uses {tape.unseen}"
    except Opaque as reason:
        return None, str(reason)
    except TargetRaised as raised:
        return None, f"tracing it raised {type(raised.__cause__).__name__}"
