"""What a run covered and what it could not, as lines for the terminal and for the report."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from operator import attrgetter
from statistics import median_low
from typing import Any

from opfuzz.campaign.results import CellResult, Results
from opfuzz.core.tallies import Remark
from opfuzz.findings.render import counted
from opfuzz.kernels.tallies import BlackBox, Width
from opfuzz.properties import properties
from opfuzz.properties.graph.tallies import GRAPHS, SCREENED, TOO_WIDE, Rewrite


class Group(list[CellResult]):
    @property
    def cases(self) -> int:
        return sum(cell.cases for cell in self)

    @property
    def counts(self) -> Counter[str]:
        return sum((cell.counts for cell in self), Counter())

    @property
    def bound_used(self) -> float:
        return max(cell.bound_used for cell in self)

    def reached(self, what: str) -> list[str]:
        return sorted(x.partition(":")[2] for x in self.counts if x.startswith(f"{what}:"))


def grouped(results: Results, *keys: str) -> dict[Any, Group]:
    groups = defaultdict[Any, Group](Group)
    for cell, result in results.cells.items():
        groups[attrgetter(*keys)(cell)].append(result)
    return dict(groups)


def property_results(results: Results, names: Collection[str] | None = None) -> Iterator[str]:
    for (target, name), cells in grouped(results, "target", "property").items():
        counts = cells.counts if names is None or name in names else {}
        for claim in properties().values() if counts else ():  # it takes a while to import them
            if claim.name == name and (lines := list(claim.summary(dict(counts)))):
                yield from [f"{name} on {target}:", *(f"  {line}" for line in lines)]


def remarks(results: Results, only: str | None = None) -> Iterator[str]:
    for target, cells in grouped(results, "target").items():
        subjects = defaultdict(list)
        for remark, count in Remark.among(cells.counts).items():
            if only in (None, remark.what):
                subjects[remark.what].append(f"{remark.subject} ({count:,})")
        yield from (f"{target}: {what} {', '.join(named)}" for what, named in subjects.items())


def graphs(results: Results) -> Iterator[str]:
    """For each compiler, how many graphs it got and how many of their cases tested little."""
    for target, cells in grouped(results, "target").items():
        cases = sum(cell.cases for cell in cells if cell.counts[GRAPHS])
        if cases and (counts := cells.counts):
            fired = counted(len(Rewrite.among(counts)), "rewrite")
            wide = f"{counts[TOO_WIDE] / cases:.1%} of their cases had bounds too wide to test much"
            seen = f", {fired} fired" if Rewrite.among(counts) else ""
            seen = f" and {counts[SCREENED]:,} screened{seen}" if counts[SCREENED] else seen
            yield f"{target}: {counted(counts[GRAPHS], 'graph')}{seen}; {wide}"


def rewrites(results: Results) -> Iterator[str]:
    for target, cells in grouped(results, "target").items():
        if fired := Rewrite.among(cells.counts).most_common():
            named = ", ".join(f"{rewrite.name} ({count:,})" for rewrite, count in fired)
            yield f"rewrites that fired on {target}: {named}"


def refusals(cells: Collection[CellResult]) -> Iterator[str]:
    """Why cells could not run, the weightiest reason first."""
    reasons: dict[tuple[str, str], Group] = defaultdict(Group)
    for cell in (cell for cell in cells if cell.status in ("unsupported", "unavailable")):
        reasons[cell.status, cell.reason.partition("\n")[0]].append(cell)
    for (status, reason), group in sorted(reasons.items(), key=lambda x: (x[0][0], -len(x[1]))):
        targets = list(dict.fromkeys(cell.cell.target for cell in group))
        where = ", ".join(targets[:4]) + (", ..." if len(targets) > 4 else "")
        what = f"{len(group)} cells" if len(group) > 1 else group[0].cell.property
        yield f"{status}: {what} on {where}: {reason}"


def passed_over(cells: Collection[CellResult], ended_at_finding: bool = False) -> Iterator[str]:
    if why := sum((cell.unsupported for cell in cells if cell.cases), Counter[str]()):
        yield f"unsupported: {why.total():,} drawn cases, most because {why.most_common(1)[0][0]}"
    if waiting := sum(cell.status == "not-run" for cell in cells):
        advice = "give more --time, or choose with --op and --target"
        advice = "-x ended the run, and --resume goes on" if ended_at_finding else advice
        yield f"not run: {counted(waiting, 'cell')}; {advice}"


def warnings(results: Results) -> Iterator[str]:
    """Where a pass says less than it seems to."""
    for cell in results.cells.values():
        weak = cell.counts["weak:undecided"] + cell.counts["weak:zeros would pass"]
        enough = 40 if cell.cell.source else 300  # a compiled target spends 24 on one shape
        if cell.cell.property == "parity" and cell.cases >= enough and weak > cell.cases / 2:
            why = f"an output of zeros would have passed {weak} of its {cell.cases} cases"
            yield f"warning: {cell.cell} tested little: {why}"
    boxes = defaultdict(list)
    for op, cells in grouped(results, "op").items():
        for box in list(BlackBox.among(cells.counts))[:1]:
            boxes[box.reason].append(op)
    for why, ops in boxes.items():
        yield f"the reference of {', '.join(ops)} got the looser bound of a black box, since {why}"


def tightness(results: Results) -> Iterator[str]:
    """The median width of each measured bound."""
    for op, cells in grouped(results, "op").items():
        widths: dict[str, Counter[int]] = defaultdict(Counter)
        for width, count in Width.among(cells.counts).items():
            widths[width.dtype][width.half_decades] = count
        medians = [f"{10 ** (median_low(w.elements()) / 2):.0e} in {d}" for d, w in widths.items()]
        if medians:
            yield f"measured bound of {op}, relative to its output: typically {', '.join(medians)}"
