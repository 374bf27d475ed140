"""Indices into a table of over 2^31 elements, as an embedding or a paged cache may be.

The case's tables become the last rows of huge ones, and its indices move with them. Which tensors
those are is guessed, and the reference has the last word: a few more rows must change nothing.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from opfuzz.bench import Bench, OpWithWorker
from opfuzz.case import Case, PlanKey
from opfuzz.core.dtypes import Array, dtype_name, identical
from opfuzz.core.errors import BadReference, InvalidCall, Unsupported, require
from opfuzz.core.layout import INT32_RANGE
from opfuzz.findings.failure import Failure, TargetFailed
from opfuzz.properties.compare import judge
from opfuzz.properties.declared import mutated_tensors
from opfuzz.properties.kernel.guarded_calls import behind_rows, far_rows_call
from opfuzz.properties.kernel.memory_scripts import sparse_script
from opfuzz.references.expected import AnyOf, Bounded, Expected
from opfuzz.strategies.values import Generator

FAR = PlanKey[Mapping[str, Sequence[str]]]("far_rows", {})
"""The names of the `indices` and of their `tables`."""

_SHARE, _FEW_ROWS = 0.4, 5
# The added rows are a multiple of this, and so of whatever divides a table's length.
_BLOCK = 2**10 * 15


def drawn(bench: Bench, case: Case, rng: Generator) -> Case | None:
    tensors = {name: v for name, v in case.tensors.items() if v.size and v.ndim}
    named = bench.op.indices or (tensors if isinstance(bench.op, OpWithWorker) else ())
    whole = [n for n in named if n in tensors and dtype_name(tensors[n]) in ("int32", "int64")]
    sides = [*bench.op.sides(case), *({name: 0} for name in tensors)]
    guesses = [
        FAR.set(case, {"indices": indices, "tables": list(side)})
        for indices in ([*([name] for name in whole), whole] if whole else ())
        for side in sides
        if side and all(n in tensors and n not in indices for n in side)
        if all(axis % tensors[n].ndim == 0 for n, axis in side.items())
    ]
    if not guesses or rng.random() > _SHARE:
        return None
    for index in rng.permutation(len(guesses))[:8]:
        try:
            _check_guess(bench, guess := guesses[int(index)], bench.expect(case))
        except (InvalidCall, Unsupported, BadReference):
            continue
        return guess
    return None


def indices_reach_them(bench: Bench, case: Case, expected: Expected) -> list[Failure]:
    _check_guess(bench, case, expected)
    tables = FAR.of(case)["tables"]

    def failures(rows: int) -> list[Failure]:
        try:
            got = bench.call(far_rows_call, case=_moved(case, rows), tables=tables, rows=rows)
        except TargetFailed as failed:
            if failed.failure.kind in ("hang", "out-of-memory"):
                raise Unsupported("the kernel goes through the whole of a huge table") from None
            return [failed.failure]
        return judge(bench, got, expected)

    if not (wrong := failures(_rows(case))):
        bench.count("huge offsets:by index")
        return []
    if failures(_rows(case) // 2 // _BLOCK * _BLOCK):
        raise Unsupported("the call is wrong with half as many rows too")
    return [replace(wrong[0], kind="offset-overflow", symptom=" ".join(tables))]


def _rows(case: Case) -> int:
    """How many rows it takes for the widest table's offsets to pass 2^31."""
    width = max(case.tensors[name][0].size for name in FAR.of(case)["tables"])
    return int(-(-INT32_RANGE // (width * _BLOCK)) * _BLOCK)


def _moved(case: Case, rows: int) -> Case:
    """A negative index is a sentinel, or counts from the end."""
    indices = {name: case.tensors[name] for name in FAR.of(case)["indices"]}
    return case.with_tensors(**{n: np.where(v < 0, v, v + rows) for n, v in indices.items()})


def _check_guess(bench: Bench, case: Case, expected: Expected) -> None:
    indices, names = FAR.of(case).get("indices", ()), FAR.of(case).get("tables", ())
    named = [case.tensors.get(name, np.zeros(0)) for name in (*indices, *names)]
    require(indices and names and all(v.size and v.ndim for v in named), "its plan needs tensors")
    tables, rows = {name: case.tensors[name] for name in names}, _rows(case)
    length = min(map(len, tables.values()))
    for values in named[: len(indices)]:
        require(values.dtype.kind == "i" and 0 <= values.max() <= length, "those are no indices")
        require(rows + length < min(np.iinfo(values.dtype).max, INT32_RANGE), "no row is so far")
    bench.admit(case)
    if isinstance(bench.op, OpWithWorker):  # its limits and its where= may rule that size out
        shapes = {name: behind_rows(values.shape, rows).shape for name, values in tables.items()}
        huge = {name: np.broadcast_to(tables[name].flat[0], shapes[name]) for name in tables}
        bench.op.check_rules(whole := _moved(case, rows).with_tensors(**huge))
        bench.admit(whole)
    junk = {n: np.full((_FEW_ROWS, *v.shape[1:]), 99).astype(v.dtype) for n, v in tables.items()}
    longer = {name: np.concatenate([junk[name], values]) for name, values in tables.items()}
    after = bench.ask_reference(_moved(case, _FEW_ROWS).with_tensors(**longer))
    in_place = set(names) <= set(mutated_tensors(bench, case))
    for before, now in zip(_values(expected), _values(after), strict=True):
        if in_place and now.shape != before.shape:
            now = now[_FEW_ROWS:]
        if now.shape != before.shape or not identical(now, before).all():
            raise Unsupported("the result depends on where the rows lie")


def _values(expected: Expected) -> list[Array]:
    outputs = expected.example if isinstance(expected, AnyOf) else expected
    return [output.ball.mid if isinstance(output, Bounded) else output for output in outputs]


def render(case: Case) -> list[str]:
    indices, tables = (", ".join(FAR.of(case)[role]) for role in ("indices", "tables"))
    return [f"{tables} has {_rows(case):,} more rows in front, and {indices} is as much larger"]


def script(bench: Bench, case: Case, failure: Failure) -> str | None:
    rows = _rows(case)
    views = {name: behind_rows(case.tensors[name].shape, rows) for name in FAR.of(case)["tables"]}
    return sparse_script(bench, _moved(case, rows), failure, views, rows)
