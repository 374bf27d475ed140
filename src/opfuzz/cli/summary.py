"""The end of a run: one screen, or with --verbose everything."""

import re
import shlex
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from importlib.util import find_spec
from textwrap import TextWrapper, shorten

from opfuzz.campaign.results import Results
from opfuzz.core.layout import KINDS
from opfuzz.core.settings import PROFILES
from opfuzz.core.tallies import Remark
from opfuzz.findings.render import counted, describe_environment, printable, short_path, table
from opfuzz.report import coverage
from opfuzz.report.coverage import Group, grouped

_STATUSES = ("passed", "failed", "unsupported", "unavailable", "not-run")
_WIDTH, _MOST_REASONS = 100, 3
_WRAPPER = TextWrapper(_WIDTH, subsequent_indent="  ", break_on_hyphens=False)
_MISSING = re.compile(r"(\S+) (is not installed|needs an environment of its own);")


def summary(results: Results, verbose: bool) -> Iterator[str]:
    for section in _in_full(results) if verbose else _in_brief(results):
        if lines := list(section):
            yield from [*lines, ""]
    searched = sum(cell.status in ("passed", "failed") for cell in results.cells.values())
    new, known = len(results.new_findings), len(results.by_id) - len(results.new_findings)
    lead = "Interrupted after " * results.interrupted or "Stopped after " * results.ended_at_finding
    yield (
        f"{lead}{counted(results.cases, 'case')} in {counted(searched, 'cell')}, "
        f"{results.seconds:.0f} s, seed {results.seed}: "
        f"{counted(new, 'new finding')}, {counted(known, 'known bug')} seen."
    )


def _in_brief(results: Results) -> Iterator[Iterable[str]]:
    """What bears on the verdict is never cut short, however long it is."""
    yield coverage.property_results(results, results.settings.properties)
    for title, lines in (("Tested:", _tested(results)), ("Not tested:", _not_tested(results))):
        yield [title, *body] if (body := [f"  {line}" for line in lines]) else []
    doubts = [*coverage.warnings(results), *coverage.remarks(results, Remark.unjudged)]
    doubts += coverage.remarks(results, Remark.inferred)
    doubts += [f"note: {note}" for note in results.notes if "no longer reproduces" not in note]
    yield [line for text in doubts for line in _WRAPPER.wrap(text)]
    report = shlex.join(["opfuzz", "report", short_path(results.settings.out)])
    yield [*_findings(results, _fitted), f"For details: -v, or {report}"]


def _fitted(line: str) -> str:
    return shorten(printable(line), _WIDTH - 2, placeholder=" ...", break_on_hyphens=False)


def _tested(results: Results) -> Iterator[str]:
    if ran := Group(cell for cell in results.cells.values() if cell.cases):
        for key, label in {"target": "targets", "op": "ops", "property": "properties"}.items():
            every = grouped(results, key)
            names = [name for name, cells in every.items() if cells.cases]
            yield _fitted(f"{label} ({len(names)} of {len(every)}): {', '.join(names)}")
        yield _fitted(f"dtypes: {', '.join(ran.reached('dtype'))}")
        if results.settings.ops or any(cell.cell.source for cell in ran):
            yield from coverage.graphs(results)


def _not_tested(results: Results) -> Iterator[str]:
    cells = results.cells.values()
    reasons = list(coverage.refusals([cell for cell in cells if not _MISSING.match(cell.reason)]))
    if more := reasons[_MOST_REASONS:]:
        reasons[_MOST_REASONS:] = [f"other cells, for {counted(len(more), 'more reason')}"]
    yield from map(_fitted, [*reasons, *coverage.passed_over(cells, results.ended_at_finding)])
    if not (results.settings.properties or PROFILES[results.settings.profile].slow):
        yield "slow properties and targets, unless you name them; `opfuzz list` shows which"
    if missing := {m[1]: m[2] for cell in cells if (m := _MISSING.match(cell.reason))}:
        yield _fitted(f"not installed: {', '.join(missing)}")
        has_extra = "is not installed" in missing.values()
        yield f"to get more: {_install_command() if has_extra else 'opfuzz doctor'}"


def _install_command() -> str:
    """In this environment the name means the installed copy, whether from a clone or a git URL."""
    python = shlex.quote(short_path(sys.executable))
    pip = f"{python} -m pip install" if find_spec("pip") else f"uv pip install -p {python}"
    return f"{pip} 'opfuzz[all]'"


def _in_full(results: Results) -> Iterator[Iterable[str]]:
    cells, notes = results.cells.values(), [f"note: {note}" for note in results.notes]
    yield from (_by_op(results), _by_target(results))
    yield from (coverage.property_results(results), coverage.remarks(results))
    yield [*coverage.graphs(results), *map(printable, coverage.rewrites(results))]
    yield [*coverage.refusals(cells), *coverage.passed_over(cells, results.ended_at_finding)]
    yield [*coverage.warnings(results), *coverage.tightness(results), *notes]
    yield [*_findings(results), *_environments(results)]


def _by_op(results: Results) -> Iterator[str]:
    rows: list[list[object]] = [["op", "cases", "bound used", "dtypes", "sizes", "layouts"]]
    for op, cells in grouped(results, "op").items():
        if cells.cases:
            dtypes, sizes, layouts = map(cells.reached, ("dtype", "size", "layout"))
            short = re.sub(r"(?<=f)loat|(?<=u)int|(?<=i)nt", "", " ".join(dtypes))
            shown = "all" if len(layouts) > len(KINDS) else ", ".join(layouts)
            used = f"{cells.bound_used:.0%}" if cells.bound_used else "-"
            rows.append([op, cells.cases, used, short, ", ".join(sizes), shown])
    legend = "Up to 100% of a bound is normal: the rounding of the result alone can use it."
    yield from [*table(rows), legend] if len(rows) > 1 else ()


def _by_target(results: Results) -> Iterator[str]:
    rows: list[list[object]] = [["target", "cases", *_STATUSES]]
    for target, cells in grouped(results, "target").items():
        statuses = Counter(cell.status for cell in cells)
        rows.append([target, cells.cases, *(statuses[status] for status in _STATUSES)])
    yield from table(rows) if len(rows) > 1 else ()


def _findings(results: Results, fit: Callable[[str], str] = str) -> Iterator[str]:
    if known := [finding.id for finding in results.findings if finding.known]:
        yield fit(f"known bugs seen: {', '.join(known)}")
    for finding in results.new_findings:
        under = ", ".join(finding.properties + finding.dtypes)
        seen = f"{counted(finding.count, 'time')} in {under}"
        where = f": {short_path(finding.path)}" if finding.path else ""
        yield f"{results.age(finding).upper()} {finding.text.splitlines()[0]}; seen {seen}{where}"
    yield from (f"FIXED {finding.text.splitlines()[0]}" for finding in results.fixed)
    if waiting := results.elsewhere:
        yield f"{len(waiting)} earlier findings in this folder were not part of this run"


def _environments(results: Results) -> Iterator[str]:
    for target, now in results.environments.items() if results.retried else ():
        if before := results.previous_environments.get(target):
            then = "the same" if before == now else describe_environment(before)
            yield f"{target} now: {describe_environment(now)}; last time: {then}"
