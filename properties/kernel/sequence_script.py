"""The stand-alone script of a finding of `sequence`."""

from collections.abc import Sequence
from dataclasses import replace

from opfuzz.bench import Bench
from opfuzz.case import Case
from opfuzz.core.dtypes import Array
from opfuzz.findings.failure import Failure
from opfuzz.properties.kernel.sequence_calls import one_after_the_other, refilled
from opfuzz.repro.scripts import assertion, cotangents_literal, program, tensors_literal
from opfuzz.repro.source import import_of

_IN_TURN = """
result = {first}
first = outputs(result)
{between}
ATTRS = {attrs!r}
second = outputs({second})
"""

_AT_ONCE = """
later = {later}
kernel = one_after_the_other(kernel, len(earlier), [ATTRS, {attrs!r}])
both = outputs({both})
first, second = both[:{count}], both[{count}:]
"""

_GIVE_UP = """
import faulthandler

faulthandler.dump_traceback_later({seconds}, exit=True)
"""


def sequence_script(
    bench: Bench,
    failure: Failure,
    calls: Sequence[Case],
    positions: Sequence[int],
    names: Sequence[str],
    cotangents: Sequence[Sequence[Array]],
    outputs: int,
) -> str | None:
    """The tensors at `positions` are refilled, and those with these `names` get gradients.

    The earlier call has so many `outputs`.
    """
    (earlier, later), facts = calls, failure.facts
    wanted = [list(later.tensors).index(name) for name in names]
    given, output = tensors_literal(later), facts.get("output", "")

    def step(tensors: str, wanted: list[int], seeds: Sequence[Array]) -> str:
        if not names or output.startswith("out"):
            return f"call({tensors})"
        return f"gradients({tensors}, {wanted}, {cotangents_literal(seeds, '')})"

    if names and not positions:
        wanted += [position + len(earlier.tensors) for position in wanted]
        both = step("earlier + later", wanted, [*cotangents[0], *cotangents[1]])
        body = f"{import_of(one_after_the_other)}\n"
        count = outputs if output.startswith("out") else len(names)
        body += _AT_ONCE.format(later=given, attrs=later.keywords, both=both, count=count)
    else:
        between = f"later = refilled(earlier, {given}, {positions})"
        body = f"{import_of(refilled)}\n" if positions else ""
        body += _IN_TURN.format(
            first=step("earlier", wanted, cotangents[0]),
            between=between if positions else f"del earlier\nlater = {given}",
            attrs=later.keywords,
            second=step("later", wanted, cotangents[1]),
        )
    if failure.kind == "hang":
        seconds = 4 * (bench.settings.timeout or bench.target.timeout)
        body = _GIVE_UP.format(seconds=seconds) + body
    name = output.removeprefix("grad_")
    at = names.index(name) if name != output else failure.output_position
    if failure.kind == "changed-output":
        body += f"np.testing.assert_array_equal(outputs(result)[{at}], first[{at}], 'it changed')"
    else:
        body += f"got = {'first' if facts.get('call') == 'earlier' else 'second'}[{at}]\n"
        body += assertion(replace(failure, kind=facts.get("rule", failure.kind)))
    return program(bench, failure, body, earlier=earlier)
