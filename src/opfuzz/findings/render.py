"""Cases and findings as text."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from opfuzz.case import ABSENT, CONSTANTS, IMPLEMENTATION, Case
from opfuzz.core.dtypes import Array, dtype_name, is_float
from opfuzz.core.large import pool_of, steps_of
from opfuzz.findings.casefile import CaseFile


def printable(text: str) -> str:
    """Text from kernels and runtimes must not steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


def short_path(path: str | Path) -> str:
    """Relative to the working folder, if it lies below it."""
    relative = os.path.relpath(path)
    if relative.startswith(".."):
        return str(path)
    return f"./{relative}" if relative.startswith("-") else relative


def replay_command(path: str | Path, source: str | None) -> str:
    # A model's case file holds the model itself.
    kernels = ["--kernels", short_path(source)] if source and source.endswith(".py") else []
    return shlex.join(["opfuzz", "replay", short_path(path), *kernels])


def describe_values(values: Array) -> str:
    if values.size == 0:
        return "empty"
    if steps := steps_of(values):
        pool = describe_values(pool_of(values))
        return (
            pool
            if pool.startswith("all ") and " but " not in pool
            else f"steps of {steps} through {pool}"
        )
    with np.errstate(invalid="ignore"):
        flat = values.astype(np.float64).ravel() if is_float(dtype_name(values)) else values.ravel()

    def show(numbers: Iterable[np.generic]) -> str:
        return ", ".join(f"{n:.8g}" if flat.dtype.kind == "f" else str(n) for n in numbers)

    distinct, counts = np.unique(flat, return_counts=True)
    if len(distinct) == 1:
        return f"all {show(distinct)}" if values.size > 1 else f"[{show(distinct)}]"
    if values.size <= 16:
        return f"[{show(flat)}]"
    common = distinct[counts.argmax()]
    others = np.flatnonzero(flat != common)
    if len(others) <= 4:
        places = [[int(i) for i in np.unravel_index(place, values.shape)] for place in others]
        spots = [f"{show([flat[i]])} at {place}" for i, place in zip(others, places, strict=True)]
        return f"all {show([common])} but {', '.join(spots)}"
    return f"[{show(flat[:6])}, ...] from {show(distinct[:1])} to {show(distinct[-1:])}"


def describe_case(case: Case) -> list[str]:
    lines = [
        f"{name} {dtype_name(values)}{list(values.shape)} "
        f"{case.layouts.get(name, 'contiguous')}, {describe_values(values)}"
        + ", a compile-time constant"
        * (name in CONSTANTS.of(case))
        for name, values in case.tensors.items()
    ]
    lines += [f"{name} is None" for name in ABSENT.of(case)]
    lines += [f"implementation: {name}" for name in [IMPLEMENTATION.of(case)] if name]
    settings = [
        f"{name}={value!r}" if name in case.keywords else f"{name} left out (so {value!r})"
        for name, value in case.attrs.items()
    ]
    settings += [f"{case.threads} threads"] if case.threads != 1 else []
    return [*lines, ", ".join(settings)] if settings else lines


def describe_finding(stored: CaseFile, plan: Iterable[str] = ()) -> str:
    """The headline, the input, the symptom and the notes. `plan` shows what is no argument."""
    failure = stored.failure
    assert failure is not None
    facts = failure.facts
    extent = (
        f", {facts['count']} of {facts['size']} elements" if {"count", "size"} <= set(facts) else ""
    )
    kind = failure.kind.replace("-", " ").replace("nan", "NaN")
    headline = f"{stored.case.op} on {stored.target}: {kind} ({stored.property}){extent}"
    lines = [*describe_case(stored.case), *plan, *failure.message.splitlines(), *stored.notes]
    return printable("\n  ".join([headline, *lines]))


def describe_environment(environment: Mapping[str, Any]) -> str:
    versions = ", ".join(f"{name} {v}" for name, v in environment.get("versions", {}).items())
    machine = " ".join([environment.get("platform", ""), *environment.get("cpu", ())])
    return f"{versions} on {environment.get('device', 'cpu')} ({machine})"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def table(rows: Iterable[Iterable[object]]) -> Iterator[str]:
    cells = [[str(item) for item in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        yield "  ".join(item.ljust(width) for item, width in zip(row, widths, strict=True)).rstrip()


def fenced(text: str, language: str = "") -> str:
    """A Markdown code block that nothing in `text` can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{printable(text).rstrip()}\n{fence}"
