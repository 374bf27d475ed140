"""parity, gradient, layout, purity and determinism, for graphs."""

from collections.abc import Callable, Iterator
from typing import Any

from opfuzz.case import Case
from opfuzz.op import Op
from opfuzz.properties.base import Property
from opfuzz.properties.graph.blame import with_blame
from opfuzz.properties.graph.runs import Mode
from opfuzz.properties.graph.script import graph_script
from opfuzz.properties.graph.search import search_of
from opfuzz.properties.kernel.layout import why_contiguous_only
from opfuzz.properties.schedule import Schedule
from opfuzz.references.graph.nodes import GRAPH
from opfuzz.target import Target
from opfuzz.targets.graph.dialect import VARIANT


def _no_backward_pass(op: Op, target: Target) -> str | None:
    return None if target.differentiates else "the target has no backward pass"


def _plain_variant(case: Case) -> Iterator[Case]:
    if VARIANT.of(case):
        yield case.with_names(VARIANT, [])


def _claim(
    name: str,
    mode: Mode,
    share: float,
    *,
    views: float = 0.0,
    refuses: Callable[[Op, Target], str | None] = lambda op, target: None,
    **rest: Any,
) -> Property:
    """Each judges all values too, since the compilation is what costs."""
    return Property(
        name=name,
        kind=GRAPH,
        check=lambda bench, case: search_of(bench, mode).check(case),
        draws=lambda bench, *where: search_of(bench, mode).cases(*where, views),  # type: ignore[call-arg]
        explains=lambda bench, case, f: with_blame(search_of(bench, mode).runs, case, f),
        script=lambda bench, case, f: graph_script(search_of(bench, mode).runs, case, f),
        isolates=True,
        backward=mode.backward,
        refuses=refuses,
        smaller=_plain_variant,
        render=lambda case: [str(VARIANT.of(case))] * bool(VARIANT.of(case)),
        # A cell stands for a whole compiler.
        schedule=Schedule(share=8 * share, delay=0.3 if name == "parity" else 1),
        **rest,
    )


PROPERTIES = [
    _claim("parity", Mode(), 3, primary=True),
    _claim("gradient", Mode(backward=True), 1.5, views=0.2, refuses=_no_backward_pass),
    _claim("layout", Mode(), 1, views=1.0, refuses=why_contiguous_only),
    _claim("purity", Mode(again="other"), 1.5),
    _claim("determinism", Mode(again="same"), 0.5),
]
