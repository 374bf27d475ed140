"""The worker's side of a graph: compiling its program, and calling that."""

import base64
import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from opfuzz.case import Case
from opfuzz.core.wire import resolve
from opfuzz.registry import built_in_targets
from opfuzz.runtime import Runtime, as_list, under_test
from opfuzz.target import Tensor

UNOPTIMISED = "unoptimised"


@dataclass(frozen=True)
class Program:
    source: str
    borrowed: Sequence[Sequence[str]] = ()
    """The target and the op of each binding that it calls."""
    backward: bool = False
    dynamic: bool = False
    wide: bool = False
    """Some value has 64 bits."""


class Backend:
    def __init__(self, runtime: Runtime) -> None:
        self.runtime = runtime
        self._held: tuple[object, Callable[..., Any]] | None = None

    def function(self, program: Program, without: str, key: object) -> Callable[..., Any]:
        """The last one is kept for further values, unless `key` is None."""
        if key is None or not self._held or self._held[0] != (program, without, key):
            self._held = None
            self._held = (program, without, key), self._made(program, without)
        return self._held[1]

    def _made(self, program: Program, without: str) -> Callable[..., Any]:
        names: dict[str, Any] = {"__name__": "graph", "inf": math.inf, "nan": math.nan}
        names |= {"np": np, "base64": base64, "zlib": zlib}
        for target, op in program.borrowed:
            function = built_in_targets()[target].bindings[op].function
            names[function.__name__] = function
        exec(compile(program.source, "<graph>", "exec"), names)
        return self.entry(program, names, without)

    def entry(self, program: Program, names: dict[str, Any], without: str) -> Callable[..., Any]:
        plain = names["with_gradients"](names["program"]) if program.backward else names["program"]
        return self.compiled(plain, program, without)

    def compiled(self, plain: Any, program: Program, without: str) -> Callable[..., Any]:
        if without == UNOPTIMISED:
            return self.unoptimised(plain)
        if compiler := self.runtime.target.compiler:
            return self.by_user(compiler, plain)
        return self.built_in(plain, program, without)

    def unoptimised(self, plain: Any) -> Callable[..., Any]:
        return plain  # type: ignore[no-any-return]

    def by_user(self, compiler: Callable[..., Any], plain: Any) -> Callable[..., Any]:
        return compiler(plain)  # type: ignore[no-any-return]

    def built_in(self, plain: Any, program: Program, without: str) -> Callable[..., Any]:
        """Compiled with the pass or stage `without` turned off. It may wait for its first call."""
        raise NotImplementedError

    def context(self, program: Program, without: str) -> Any:
        """In which programs are made and called."""
        return under_test()

    def rewrites(self, arguments: Sequence[Any]) -> list[str]:
        """What the compiler did to the program that it last compiled, which took these."""
        return []

    def parts_of(self, stage: str) -> list[str]:
        """The passes or later stages of one, which can be turned off by themselves."""
        return []

    def share_memory(self, a: Tensor, b: Tensor) -> bool:
        return False


_backends: dict[str, Backend] = {}


def _backend(runtime: Runtime, name: str) -> Backend:
    if name not in _backends:
        _backends[name] = resolve(name)(runtime)
    return _backends[name]


def parts_of(runtime: Runtime, backend: str, stage: str) -> list[str]:
    return [] if runtime.target.compiler else _backend(runtime, backend).parts_of(stage)


def run_graph(
    runtime: Runtime,
    backend: str,
    program: Program,
    calls: Sequence[Case],
    without: str = "",
    watches: bool = False,
    again: str = "",
    peeks: bool = False,
) -> dict[str, Any]:
    """For each call its `results`, and if it `watches` its `inputs` afterwards.

    `again` may be "same", for a repeat, or "other": the first results are read again after a call
    with other values, and `shared` pairs them with the inputs and results whose memory they have.
    """
    compiler, seen = _backend(runtime, backend), []
    # What an earlier case left in a function of several calls would be part of this one.
    forms = [(v.shape, calls[0].layouts.get(name)) for name, v in calls[0].tensors.items()]
    key = (forms, calls[0].attrs, calls[0].threads) if len(calls) == 1 else None
    function = None

    def call(case: Case) -> tuple[list[Any], list[Tensor]]:
        nonlocal function
        arguments = [*runtime.inputs(case), *case.attrs.values()]
        with compiler.context(program, without):
            function = function or compiler.function(program, without, key)
            return arguments, runtime.outputs(as_list(function(*arguments)))

    for case in calls:
        arguments, results = call(case)
        inputs = dict(zip(case.tensors, arguments, strict=False)) if watches else {}
        found: dict[str, Any] = {"results": runtime.fetch(results), "again": [], "shared": []}
        found["inputs"] = dict(zip(inputs, runtime.fetch(list(inputs.values())), strict=True))
        if again == "same":
            found["again"] = [runtime.fetch(call(case)[1]) for _ in range(2)]
        elif again == "other":
            call(
                case.with_tensors(
                    **{
                        n: np.flip(v).copy()
                        for n, v in case.tensors.items()
                        if v.dtype.kind not in "iub"
                    }
                )
            )
            found["again"] = [runtime.fetch(results)]
            found["shared"] = [
                (position, name)
                for position, result in enumerate(results)
                for name, other in (*inputs.items(), *enumerate(results[:position]))
                if compiler.share_memory(result, other)
            ]
        seen.append(found)
    peeks = peeks and not runtime.target.compiler
    with compiler.context(program, without):
        return {"calls": seen, "rewrites": compiler.rewrites(arguments) if peeks else []}


def changes(before: set[str], after: set[str]) -> list[str]:
    """Rewrites as told by the sorts of op in a program, before and after its compilation."""
    return [*(f"adds {op}" for op in after - before), *(f"removes {op}" for op in before - after)]
