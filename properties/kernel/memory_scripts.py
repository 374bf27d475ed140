"""Stand-alone scripts for the findings of `memory`, in PyTorch or NumPy."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from opfuzz.bench import Bench
from opfuzz.case import Case, PlanKey
from opfuzz.core.dtypes import Array, dtype_name, numpy_dtype
from opfuzz.core.layout import INT32_RANGE, Geometry, geometry, place_in_virtual_memory
from opfuzz.findings.failure import Failure
from opfuzz.properties.kernel.guarded_calls import is_built_in, spread
from opfuzz.registry import package_root
from opfuzz.repro.scripts import array_literal, assertion, program
from opfuzz.repro.source import import_of
from opfuzz.targets import torch
from opfuzz.worker import guards

_TORCH = f"""
from {torch.__name__}.guards import ALLOCATORS

def view(flat, shape, strides, offset):
    return flat.as_strided(shape, strides, offset)

def strides_of(given):
    return given.stride()

def filled(like, size, value):
    return like.new_full([size], value)
"""

_NUMPY = f"""
from {guards.__name__} import ALLOCATORS

def view(flat, shape, strides, offset):
    return strided_view(flat, Geometry(shape, strides, offset))

def strides_of(given):
    return [step // given.itemsize for step in given.strides]

def filled(like, size, value):
    return np.full(size, value).astype(like.dtype)
"""

_GUARDED = """
from unittest import mock

GUARD, POISON = 8192, {poison!r}
guarded = []
{allocators}

def guard(given, poisoned, offset=0, keep=True):
    # A copy of the tensor, in the middle of poison or of zeros.
    name, shape, strides = str(given.dtype).split(".")[-1], given.shape, strides_of(given)
    if 0 in shape or name not in POISON:
        return given
    size = 2 * GUARD + offset + sum((n - 1) * step for n, step in zip(shape, strides))
    flat = filled(given, size, POISON[name][len(guarded) % 2] if poisoned else 0)
    outside = np.ones(size, bool)
    np.ndarray(shape, bool, outside, GUARD + offset, strides)[...] = False
    guarded.append((flat, outside, np.array(host(flat)), GUARD + offset))
    inner = view(flat, shape, strides, GUARD + offset)
    if keep:
        once = tuple(slice(None) if step else slice(1) for step in strides)
        inner[once] = given[once]
    return inner

def run(poisoned):
    for owner, name in ALLOCATORS:
        def allocate(*args, allocator=getattr(owner, name), **kwargs):
            return guard(allocator(*args, **kwargs), poisoned, keep=False)
        mock.patch.object(owner, name, allocate).start()
    given = [guard(x, poisoned, offset) for x, offset in zip(inputs, {offsets})]
    results = {call}
    mock.patch.stopall()
    for flat, outside, before, first in guarded:
        now = host(flat)
        changed = outside & (now != before) & ((now == now) | (before == before))
        assert not changed.any(), f"wrote at the offsets {{np.flatnonzero(changed) - first}}"
    return results

for poisoned, clean in zip(run(True), run(False)):
    np.testing.assert_array_equal(poisoned, clean, "the poison reached a result")
"""

# The kernel's file may have said `from numpy import empty`.
_IMPORTED_ALLOCATORS = """
home, originals = sys.modules[{module!r}], [getattr(*pair) for pair in ALLOCATORS]
ALLOCATORS += [(home, n) for n, v in vars(home).items() if any(v is o for o in originals)]"""

_SPREAD = {
    "torch": f"""
from {torch.__name__}.tensors import place_sparsely

inputs[{{at}}] = place_sparsely(to_host(inputs[{{at}}], device), {{view}}, device)
""",
    "numpy": f"""
{import_of(place_in_virtual_memory)}

inputs[{{at}}] = place_in_virtual_memory(inputs[{{at}}], {{view}})
""",
}

_DTYPES = ("float32", "float64", "float16", "bfloat16", "int32", "int64", "bool")
SPREAD = PlanKey[Sequence[Any]]("huge", ())
"""The name of the tensor whose rows lie far apart, and their axis."""


def _framework(bench: Bench) -> str:
    return next(iter(bench.target.requires), "")


def guarded_script(
    bench: Bench,
    case: Case,
    failure: Failure,
    poison: str,
    names: Sequence[str],
    cotangents: Sequence[Array],
) -> str | None:
    # The script compares values and not bits, so it could not see NaN written over NaN.
    if failure.kind == "write-out-of-bounds" and poison == "nan":
        poison = "large"
    values = {
        dtype: [guards.poison_value(poison, numpy_dtype(dtype), number).item() for number in (0, 5)]
        for dtype in sorted({*_DTYPES, *map(dtype_name, case.tensors.values())})
    }
    call = "outputs(call(given))"
    if names:
        positions = [list(case.tensors).index(name) for name in names]
        seeds = ", ".join(f"guard(tensor({array_literal(c)}), poisoned)" for c in cotangents)
        call = f"outputs(gradients(given, {positions}, [{seeds}]))"
    offsets = [geometry(v.shape, case.layouts.get(n)).offset for n, v in case.tensors.items()]
    body = _GUARDED.format(poison=values, offsets=offsets, call=call, allocators=_allocators(bench))
    framework = {"torch": _TORCH, "numpy": _NUMPY}.get(_framework(bench))
    return framework and program(bench, failure, framework + body, inputs=case)


def _allocators(bench: Bench) -> str:
    """Code that narrows or widens ALLOCATORS to those that the worker guards."""
    if source := bench.target.source:
        return _IMPORTED_ALLOCATORS.format(module=package_root(Path(source))[1])
    return "ALLOCATORS = []" if is_built_in(bench.binding.function) else ""


def spread_script(bench: Bench, case: Case, failure: Failure) -> str | None:
    name, axis = SPREAD.of(case)
    views = {name: spread(case.tensors[name].shape, axis, INT32_RANGE)}
    return sparse_script(bench, case, failure, views)


def sparse_script(
    bench: Bench, case: Case, failure: Failure, views: Mapping[str, Geometry], skipped: int = 0
) -> str | None:
    """These tensors lie in huge ones. An output as long as those is read after `skipped` rows."""
    if not (placing := _SPREAD.get(_framework(bench))):
        return None
    body = "".join(placing.format(at=list(case.tensors).index(n), view=v) for n, v in views.items())
    body += f"got = as_list(call(inputs))[{failure.output_position}]\n"
    if skipped:
        body += f"got = got[{skipped}:] if got.ndim and len(got) > {skipped} else got\n"
    return program(bench, failure, f"{body}got = host(got)\n{assertion(failure)}", inputs=case)
