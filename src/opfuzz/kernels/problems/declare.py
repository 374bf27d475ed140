"""`opfuzz.problem`."""

import re
import sys
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opfuzz.core.dtypes import check_dtype
from opfuzz.core.errors import OpfuzzError, unknown_name
from opfuzz.core.wire import resolve
from opfuzz.kernels.problems.source import check_parts
from opfuzz.kernels.truth import Truth
from opfuzz.registry import built_in_targets, register
from opfuzz.target import Binding
from opfuzz.targets.torch import TORCH_KERNEL

if TYPE_CHECKING:
    from opfuzz.op import Op

_CALLING = f"{__package__}.calling"
RUNNERS = {"torch": "call_model", "torch-compile": "call_compiled"}
"""The built-in targets that can run a problem's own model."""


def problem(
    path: str | Path,
    *,
    solution: str | Path | None = None,
    target: str = "torch-compile",
    name: str | None = None,
    fixed_sizes: bool = False,
    dtypes: Sequence[str] = ("float32",),
    device: str | None = None,
    tf32: bool = False,
    rounds_steps: bool = False,
    mutates: Sequence[str] = (),
    timeout: float | None = None,
) -> None:
    """Make a target of a KernelBench solution or, without one, of the problem's model on `target`.

    Paths start at the calling file. docs/kernelbench.md says more.
    """
    source = sys._getframe(1).f_code.co_filename
    files = [str((Path(source).parent / p).resolve()) for p in (path, solution) if p is not None]
    check_parts(files[0])
    if not Path(files[-1]).is_file():
        raise OpfuzzError(f"the solution {files[-1]} does not exist")
    if target not in RUNNERS:
        raise unknown_name("target for a problem", target, RUNNERS)
    for dtype in dtypes:
        check_dtype(dtype)
    routine = "call_solution" if solution else RUNNERS[target]
    base, op = built_in_targets()["torch" if solution else target], plain_name(files[0])
    truth = Truth(
        name=op, reference=partial(_call, "call_reference", files[:1]), reference_name="Model"
    )
    binding = Binding(
        op=op,
        function=partial(_call, routine, files),
        script=f"from {_CALLING} import {routine}\n\ndef kernel(*tensors, **sizes):\n"
        f"    return {routine}(*{files!r}, *tensors, **sizes)",
        dtypes=dtypes,
        tf32=tf32,
        rounds_steps=rounds_steps,
        mutates=mutates,
        # A problem asks for a forward pass on contiguous tensors, close in absolute terms.
        differentiable=False,
        contiguous=True,
        approximates=True,
        deterministic=False,
        validates=False,
    )
    made = replace(
        TORCH_KERNEL,
        name=name or (plain_name(files[1], "solution") if solution else target),
        ops=[binding],
        device=device,
        preload=[*base.preload, __name__, _CALLING],
        cpu_preload=base.cpu_preload,
        compiles_shapes=base.compiles_shapes,
        value_sets=16 if base.compiles_shapes else 6,
        timeout=timeout or base.timeout,
        flushes=True,
        source=source,
        own_op=partial(_op, truth, files[0], dtypes, fixed_sizes),
        spec=truth,
        is_kernel=True,
    )
    register(made)


def plain_name(path: str, prefix: str = "problem") -> str:
    name = re.sub(r"[^\w.+-]", "_", Path(path).stem)
    return f"{prefix}_{name}" if name in built_in_targets() or name[:1] in ".+-" else name


def _call(routine: str, files: list[str], /, *tensors: Any, **sizes: int) -> Any:
    return resolve(f"{_CALLING}:{routine}")(*files, *tensors, **sizes)


def _op(*arguments: Any) -> "Op":
    from opfuzz.kernels.problems.op import problem_op  # which imports torch

    return problem_op(*arguments)
