"""Stand-alone scripts: a finding as a program that needs the framework and not opfuzz."""

import base64
import sys
import zlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from opfuzz.bench import Bench
from opfuzz.case import ABSENT, Case
from opfuzz.core.dtypes import Array, dtype_name, is_float
from opfuzz.core.large import pool_of, steps_of
from opfuzz.core.layout import Layout, geometry, storage
from opfuzz.findings.failure import Failure
from opfuzz.registry import package_root
from opfuzz.repro.source import import_of, inlined, source_of
from opfuzz.runtime import as_list, holding, with_nones
from opfuzz.target import Binding

ACCEPTED = "the invalid call raised nothing"

_OUTPUTS = """
def outputs(result):
    return [np.array(host(r)) for r in as_list(result)]
"""

# A user's file imports opfuzz only for its decorator, which returns the function unchanged.
_USER_KERNEL = """
if importlib.util.find_spec("opfuzz") is None:
    unchanged = lambda *args, **kwargs: lambda function: function
    sys.modules["opfuzz"] = mock.Mock(kernel=unchanged, compiler=unchanged)
sys.path.insert(0, {root!r})
kernel = importlib.import_module({module!r}).{name}
"""

# A lambda or a factory's kernel is no attribute of its module, so the decorator hands it over.
_NAMELESS_KERNEL = """
kernels = globals().get("kernels", {{}})

def keep(*arguments, name=None, **keywords):
    def decorate(function):
        plain = getattr(function, "_init_fn", function)
        if getattr(plain, "__name__", "") == "backend_fn":
            plain = function._abstract_fn
        kernels[name or getattr(plain, "__name__", type(function).__name__)] = function
        return function

    return decorate

if importlib.util.find_spec("opfuzz") is None:
    sys.modules["opfuzz"] = mock.Mock()
vars(importlib.import_module("opfuzz")).update(kernel=keep, compiler=keep, tests=mock.Mock())
sys.path.insert(0, {root!r})
importlib.import_module({module!r})
kernel = kernels[{name!r}]
"""

# Some hangs are races, which one call seldom loses.
_HANG = """
import faulthandler, time

end = time.monotonic() + 60
while time.monotonic() < end:
    faulthandler.dump_traceback_later({seconds}, exit=True)
    try:
        outputs({call})
    except Exception:
        pass  # a call that raises has at least returned
faulthandler.cancel_dump_traceback_later()
"""


def forward_script(bench: Bench, case: Case, failure: Failure) -> str | None:
    if failure.kind == "hang":
        return _hang_script(bench, case, failure, "call(inputs)")
    if failure.kind == "broken-after-error":
        return None  # the case lacks the valid call that follows, so a script of it would pass
    if failure.kind == "accepted-invalid" or case.fault:
        body = """
try:
    result = outputs(call(inputs))
except Exception as error:
    print("refused, as it should be:", error)
else:
    print(result)
"""
        if failure.kind == "accepted-invalid":
            body += f"    raise SystemExit({ACCEPTED!r})\n"
        return program(bench, failure, body, inputs=case)
    position = failure.output_position
    raw = f"result = call(inputs)\ngot = outputs(result)[{position}]\n"
    if failure.kind == "wrong-dtype":
        raw += f"got = as_list(result)[{position}]\n"
    return program(bench, failure, raw + assertion(failure), inputs=case)


def gradient_script(
    bench: Bench,
    case: Case,
    failure: Failure,
    names: Sequence[str],
    cotangents: Sequence[Array],
    layout: str,
) -> str | None:
    positions = [list(case.tensors).index(name) for name in names]
    name = failure.facts.get("output", "").removeprefix("grad_") or names[0]
    call = f"gradients(inputs, {positions}, {cotangents_literal(cotangents, layout)})"
    if failure.kind == "hang":
        return _hang_script(bench, case, failure, call)
    body = f"got = host({call}[{names.index(name)}])\n"
    for other in failure.facts.get("tied", {}).keys() - {f"grad_{name}"}:
        body += f"{other} = host({call}[{names.index(other.removeprefix('grad_'))}])\n"
    return program(bench, failure, body + assertion(failure), inputs=case)


def tensors_literal(case: Case) -> str:
    lines = (f"    {_tensor(v, case.layouts.get(n))},\n" for n, v in case.tensors.items())
    return f"[\n{''.join(lines)}]"


def cotangents_literal(cotangents: Sequence[Array], layout: str) -> str:
    seeds = (_tensor(c, Layout(layout) if layout and c.ndim else None) for c in cotangents)
    return f"[{', '.join(seeds)}]"


def _hang_script(bench: Bench, case: Case, failure: Failure, call: str) -> str | None:
    seconds = 4 * (bench.settings.timeout or bench.target.timeout)
    return program(bench, failure, _HANG.format(seconds=seconds, call=call), inputs=case)


def assertion(failure: Failure) -> str:
    """Code that fails while `got` shows the failure."""
    facts = failure.facts
    if failure.kind == "wrong-shape" and "expected" in facts:
        return f"assert list(got.shape) == {facts['expected']!r}, got.shape\n"
    if failure.kind == "wrong-dtype":
        return f"assert str(got.dtype).count({facts['expected']!r}), got.dtype\n"
    if "objection" in facts and failure.evidence:
        right = array_literal(failure.evidence["expected"])
        return (
            "print('got', *got.ravel().tolist())\n"
            "# Where there are ties, another answer may be right too.\n"
            f"np.testing.assert_array_equal(got, {right})\n"
        )
    if "index" not in facts:
        return "print(got)\n"
    if "tied" in facts:
        shares = " + ".join(
            f"share({'got' if name == facts['output'] else name}, {runs!r})"
            for name, runs in facts["tied"].items()
        )
        return (
            "def share(values, runs):\n"
            "    flat = np.asarray(values).astype(np.float64).ravel()\n"
            "    return float(sum(flat[slice(*run)].sum() for run in runs))\n"
            f"got, expected = {shares}, {facts['expected']!r}\n"
            "print('got', got, 'expected', expected)\n"
            f"assert abs(got - expected) <= {facts['bound']!r}\n"
        )
    in_range = f"assert {facts['low']!r} <= got <= {facts['high']!r}\n" if "low" in facts else ""
    convert = "float" if isinstance(facts["expected"], float) else "int"
    return (
        f"got, expected = {convert}(got[{tuple(facts['index'])}]), {facts['expected']!r}\n"
        "print('got', got, 'expected', expected)\n"
        f"assert repr(got) == repr(expected) or abs(got - expected) <= {facts['bound']!r}\n"
        f"{in_range}"
    )


def program(bench: Bench, failure: Failure, body: str, **cases: Case) -> str | None:
    """A whole script. Each of `cases` becomes a list of tensors; the first gives the attributes."""
    target, first = bench.target, next(iter(cases.values()))
    if target.script is None:
        return None
    tuned = failure.facts.get("autotune")
    called = replace(bench.binding, function=bench.binding.implementation(first).function)
    is_own_function = target.source and not target.compiler
    lists = [f"{name} = {tensors_literal(case)}" for name, case in cases.items()]
    parts = [
        f"ATTRS = {first.keywords!r}\nDEVICE, THREADS = {target.device!r}, {first.threads}",
        f"BUILT_IN = {not target.is_kernel}",
        target.compiler_script,
        _user_kernel(bench) if is_own_function and not called.script else kernel_code(called),
        _with_constants(bench, first),
        import_of(as_list, *[storage] * ("storage(" in target.script)),
        target.script,
        _with_nones(first),
        target.tuning.script(tuned) if target.tuning and tuned is not None else "",
        _OUTPUTS,
        *lists,
        body,
    ]
    code = "\n\n".join(part.strip() for part in parts if part)
    return with_header(f"{first.op} on {target.label}: {failure.message}", code)


def with_header(title: str, code: str) -> str:
    """Put the title, as comments, and the imports that the code needs before it."""
    code = inlined(code)
    printable = ("".join(c for c in line if c.isprintable()) for line in title.splitlines()[:3])
    # The first two lines of a file could name an encoding, so none of the title goes there.
    lines = ["# This script exits with an error for as long as the bug is there.", "#"]
    lines += [f"# {line}" for line in printable]
    needed = {
        "base64.": "import base64, zlib",
        "importlib.": "import importlib.util, sys\nfrom unittest import mock",
        "re.search": "import re",
        "": "from math import inf, nan\n\nimport numpy as np",
        "ml_dtypes.": "import ml_dtypes",
    }
    lines += [statement for mark, statement in needed.items() if mark in code]
    return "\n".join(lines) + f"\n\n{code}\n"


def array_literal(values: Array) -> str:
    name = dtype_name(values)
    dtype = f"np.{name}" if hasattr(np, name) else f"ml_dtypes.{name}"
    if steps := steps_of(values):
        strides = tuple(step * values.itemsize for step in steps)
        return (
            f"np.ndarray({values.shape}, {dtype}, {array_literal(pool_of(values))}, 0, {strides})"
        )
    plain = values.astype(np.float64) if is_float(name) else values
    if values.size == 0:
        return f"np.zeros({values.shape}, {dtype})"
    if values.size > 4 and values.tobytes() == values.flat[:1].tobytes() * values.size:
        return f"np.full({values.shape}, {plain.flat[0].item()!r}, {dtype})"
    if values.size <= 200:
        return f"np.array({plain.tolist()!r}, {dtype})"
    unpacked = f"bytearray({literal(values.tobytes())})"
    return f"np.frombuffer({unpacked}, {dtype}).reshape({values.shape})"


def literal(value: Any) -> str:
    """Python source for JSON data that may hold arrays and bytes."""
    if isinstance(value, bytes):
        packed = base64.b85encode(zlib.compress(value)).decode()
        return f"zlib.decompress(base64.b85decode({packed!r}))"
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    return array_literal(value) if isinstance(value, np.ndarray) else repr(value)


def _tensor(values: Array, layout: Layout | None) -> str:
    view = geometry(values.shape, layout)
    where = f", {view.strides}, {view.offset}" if layout else ""
    return f"tensor({array_literal(values)}{where})"


def user_function(source: str, name: str) -> str:
    """Code that defines `kernel` as what a user's file has decorated under this name."""
    root, module = package_root(Path(source))
    return _NAMELESS_KERNEL.format(root=str(root), module=module, name=name)


def _user_kernel(bench: Bench) -> str:
    target, function = bench.target, bench.binding.function
    root, module = package_root(Path(target.source or ""))
    found = getattr(sys.modules.get(module), target.name, object())
    is_global = found is function or found is getattr(function, "__wrapped__", None)
    plain = target.name.isidentifier() and (is_global or not target.is_kernel)
    template = _USER_KERNEL if plain else _NAMELESS_KERNEL
    return template.format(root=str(root), module=module, name=target.name)


def _with_constants(bench: Bench, case: Case) -> str:
    if not ((constant := bench.target.constant) and (constants := case.constants)):
        return ""
    made = (f"{i}: {constant.__name__}({array_literal(v)})" for i, v in constants.items())
    sources = f"{source_of(constant)}\n\n{source_of(holding)}"
    return f"{sources}\n\nkernel = holding(kernel, {{{', '.join(made)}}})"


def _with_nones(case: Case) -> str:
    absent = sorted(ABSENT.of(case).values())
    return f"{source_of(with_nones)}\n\nkernel = with_nones(kernel, {absent})" if absent else ""


def kernel_code(binding: Binding) -> str:
    """Code that defines `kernel` as a target's binding."""
    function = binding.function
    if binding.script:
        return binding.script
    # What ours share with their target's script is then copied only once.
    code = import_of(function) if function.__module__.startswith("opfuzz.") else source_of(function)
    return f"{code}\n\nkernel = {function.__name__}"
