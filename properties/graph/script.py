"""A graph's stand-alone script: the program, its calls, and what eager mode and float64 give."""

import textwrap
from collections.abc import Iterator

from opfuzz.case import Case
from opfuzz.core.dtypes import is_float
from opfuzz.core.errors import InvalidCall, Unsupported
from opfuzz.findings.failure import VALUE_KINDS, Failure
from opfuzz.properties.graph.runs import Runs, arguments_of
from opfuzz.references.graph.nodes import nodes_of
from opfuzz.registry import built_in_targets
from opfuzz.repro.scripts import assertion, with_header
from opfuzz.repro.source import import_of
from opfuzz.strategies.graph.smaller import dtypes_in, in_dtype

_COMPARED = """
print("unoptimised", eager.tolist())
print("compiled   ", got.tolist())
"""


def graph_script(runs: Runs, case: Case, failure: Failure) -> str:
    target, dialect, backward = runs.bench.target, runs.dialect, runs.mode.backward
    program = runs.program(case, runs.expect(case)[0].evaluation)
    helpers = [built_in_targets()[name].bindings[op].function for name, op in program.borrowed]
    eager, compiled = (
        dialect.entry(run, "program", backward) for run in ("unoptimised", "compiled")
    )
    parts = [
        dialect.setup(program, target),
        import_of(*helpers),
        program.source,
        dialect.runners(program, target, case.threads),
        target.compiler_script,
        "def result(function, to=lambda tensor: tensor):\n"
        + textwrap.indent("\n".join(_calls(runs, case, failure)), "    "),
    ]
    if failure.kind == "hang":
        parts.append("import faulthandler\n\nfaulthandler.dump_traceback_later(300, exit=True)")
    if failure.kind == "aliased-output":
        parts.append(
            f'assert result({compiled}) == result({eager}), "it shares memory when compiled"'
        )
    elif failure.kind in ("nondeterministic", "changed-output"):
        parts.append(f"np.testing.assert_array_equal(*result({compiled}))")
    elif failure.kind == "wrong-dtype":
        parts.append(f"got = result({compiled})\n{assertion(failure)}")
    elif "output" not in failure.facts:
        parts.append(f"eager = result({eager})\nprint(eager, flush=True)\ngot = result({compiled})")
        parts[-1] += "\nassert len(got) == len(eager)"
    else:
        parts.append(f"eager = result({eager})\ngot = result({compiled}){_COMPARED}")
        parts += [
            _in_float64(runs, case) if failure.kind in VALUE_KINDS else "",
            assertion(failure),
        ]
    code = "\n\n".join(part.strip() for part in parts if part)
    return with_header(f"{case.op} on {target.label}: {failure.message}", code)


def _calls(runs: Runs, case: Case, failure: Failure) -> Iterator[str]:
    """Those up to the one that fails, and what to look at then."""
    dialect, expected = runs.dialect, runs.expect(case)
    for each in expected[: failure.facts.get("step", len(expected)) + 1]:
        call = arguments_of(each.call, each.cotangents)
        made = {
            n: dialect.argument(v, call.layouts.get(n), runs.bench.target)
            for n, v in call.tensors.items()
        }
        lines = [f"{name} = to({text})" for name, text in made.items()]
        line = f"function({', '.join([*made, *map(repr, call.attrs.values())])})"
        yield from (*lines, f"out = {line}")
    name, names = failure.facts.get("output"), list(expected[0].results)
    picked = f"out[{names.index(name)}]" if name in names else name
    if name is None:
        yield "return out"
    elif failure.kind == "aliased-output":
        other = failure.facts["tensor"]
        both = (picked, other if isinstance(other, str) else f"out[{other}]")
        yield "return {}.untyped_storage().data_ptr() == {}.untyped_storage().data_ptr()".format(
            *both
        )
    elif failure.kind == "nondeterministic":
        yield f"first = {dialect.host.format(picked)}\nfor _ in range(200):"
        yield from (f"    {text}" for text in (*lines, f"out = {line}"))
        now = dialect.host.format(picked)
        yield f"    assert {now}.tobytes() == first.tobytes(), 'a repeat differs'"
        yield "return first, first"
    elif failure.kind == "changed-output":
        yield f"first = {dialect.host.format(picked)}"
        for n, values in call.tensors.items():
            other = (
                values[(slice(None, None, -1),) * values.ndim]
                if values.dtype.kind not in "iub"
                else values
            )
            yield f"{n} = {dialect.argument(other, call.layouts.get(n), runs.bench.target)}"
        yield from (line, f"return {dialect.host.format(picked)}, first")
    else:
        yield f"return {picked if failure.kind == 'wrong-dtype' else dialect.host.format(picked)}"


def _in_float64(runs: Runs, case: Case) -> str:
    dialect, wide = runs.dialect, case
    narrow = [dtype for dtype in dtypes_in(case) if is_float(dtype) and dtype != "float64"]
    if (
        not narrow
        or any(node.op == "bitcast" for node in nodes_of(case))
        or "float64" in runs.bench.target.lacks
    ):
        return ""
    for dtype in narrow:
        wide = in_dtype(wide, dtype, "float64")
    try:
        evaluation = runs.oracle.evaluate(wide)
    except (InvalidCall, Unsupported):
        return ""
    program, name = runs.program(wide, evaluation), "program"
    parts = [dialect.setup(program, runs.bench.target)]
    if program.source != runs.program(case, runs.expect(case)[0].evaluation).source:
        name = "program_in_float64"
        blocks = runs.program(wide, evaluation, name).source.split("\n\ndef with_gradients")[0]
        parts.append(blocks.partition("\n\n")[2])
    exact = f"result({dialect.entry('precise', name, runs.mode.backward)}, {dialect.widen})"
    return "\n\n".join(filter(None, [*parts, f'print("in float64 ", {exact}.tolist())']))
