"""process: under a real DataLoader every item arrives once and is right, and nothing hangs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from opfuzz.bench import Bench
from opfuzz.case import Case
from opfuzz.core.errors import BadReference, InvalidCall, Unsupported
from opfuzz.findings.failure import Failure, TargetFailed, gist
from opfuzz.properties.base import Property
from opfuzz.properties.compare import judge
from opfuzz.properties.process import table
from opfuzz.properties.process.native_errors import error_lines
from opfuzz.properties.process.parent import loader_modules, located, run_in_parent
from opfuzz.properties.process.script import loader_script
from opfuzz.properties.schedule import Schedule
from opfuzz.references.expected import Expected
from opfuzz.strategies.edits import edited, rolled
from opfuzz.strategies.loaders import Setup, setups
from opfuzz.strategies.values import Generator
from opfuzz.targets.torch import loader
from opfuzz.worker.client import raise_trouble

_MOST_ELEMENTS = 50_000
_start_up_lines: WeakKeyDictionary[Bench, set[str]] = WeakKeyDictionary()


def loader_delivers_every_item(bench: Bench, case: Case) -> list[Failure]:
    setup, expected = Setup.of(case.plan), bench.expect(case)
    if (reason := _documented_as_unsupported(bench, case, setup)) and not bench.settings.no_known:
        bench.count(table.label(setup, f"unsupported: {reason}"))
        raise Unsupported(reason)
    before = bench.worker.seconds
    if bench.target.source and (wrong := judge(bench, bench.run(case), expected)):
        return wrong  # a built-in target's are left to parity
    items = _items(bench, case, setup)
    call_seconds = bench.worker.seconds - before
    try:
        failures = _failures_under_loader(bench, items, setup, call_seconds)
    except TargetFailed as failed:
        failures = [failed.failure]
    bench.count(table.label(setup, f"UNSAFE: {failures[0].kind}" if failures else "safe"))
    note = f"\nthis set-up is documented as unsupported: {reason}" if reason else ""
    return [replace(failure, message=failure.message + note) for failure in failures]


def _documented_as_unsupported(bench: Bench, case: Case, setup: Setup) -> str | None:
    if not (setup.start == "fork" and setup.parent_uses_runtime and setup.workers_use_runtime):
        return None
    on_device = setup.parent_device == "own" or setup.place == "dataset"
    if (
        (bench.target.device or "").startswith("cuda")
        and on_device
        and setup.worker_device == "own"
    ):
        return (
            "CUDA cannot be initialised again in a forked process, as torch says when it is tried"
        )
    is_safe = bench.target.forks_with_one_thread and case.threads == 1
    return None if is_safe else bench.target.unforkable


def _labels(bench: Bench) -> dict[str, str]:
    target = bench.target
    return {"own": target.label, "cpu": f"{target.name}:cpu" if target.device else target.label}


def _items(bench: Bench, case: Case, setup: Setup) -> list[tuple[Case, Expected]]:
    """Each has other values, so that a mix-up shows, and each is right in a main process."""
    benches = [bench]
    if bench.target.device and "cpu" in (setup.parent_device, setup.worker_device):
        benches += [
            Bench(bench.op, replace(bench.target, device="cpu"), bench.pool, bench.settings)
        ]
    items: list[tuple[Case, Expected]] = []
    for index in range(setup.items):
        item = bench.op.changed(case, partial(edited, edits=rolled(bench.op.drawn(case), index)))
        try:
            expected = bench.expect(item)
            right = not any(judge(main, main.run(item), expected) for main in benches)
        except TargetFailed:
            right = False
        except (InvalidCall, Unsupported, BadReference):
            if not items:
                raise
            right = False
        if not (right or items):
            raise Unsupported("the call fails in a main process too, which is for parity to report")
        items.append((item, expected) if right else items[0])
    return items


def _failures_under_loader(
    bench: Bench, items: Sequence[tuple[Case, Expected]], setup: Setup, call_seconds: float
) -> list[Failure]:
    epochs, stderr = run_in_parent(
        bench,
        loader.load,
        call_seconds,
        cases=[case for case, _ in items],
        setup=asdict(setup),
        labels=_labels(bench),
        files=bench.target.files,
        modules=loader_modules(bench),
    )
    wrong = next(_wrong_items(bench, epochs, items, stderr), [])
    return wrong or _native_error(bench, stderr)


def _wrong_items(
    bench: Bench,
    epochs: list[list[dict[str, Any]]],
    items: Sequence[tuple[Case, Expected]],
    stderr: str,
) -> Iterator[list[Failure]]:
    for epoch, arrived in enumerate(epochs, 1):
        times = Counter(item["index"] for item in arrived)
        for index in (index for index in range(len(items)) if times[index] != 1):
            yield [Failure("lost-item", f"item {index} came {times[index]} times in epoch {epoch}")]
        for item in arrived:
            index, where = item["index"], f"for item {item['index']} of epoch {epoch}"
            try:
                raise_trouble(item)
            except TargetFailed as failed:
                yield [located(failed.failure, where, stderr)]
                return
            call, expected = items[index]
            if wrong := judge(bench, item["outputs"], expected):
                yield [
                    replace(
                        f,
                        message=f"{where}, {f.message}",
                        facts={**f.facts, "item": index},
                        call=call,
                    )
                    for f in wrong
                ]


def _native_error(bench: Bench, stderr: str) -> list[Failure]:
    lines = error_lines(stderr)
    if lines and bench not in _start_up_lines:
        # Some runtimes print errors whenever they are imported, as about a missing driver.
        arguments = {"label": bench.target.label, "files": bench.target.files}
        _, usual = run_in_parent(bench, loader.start_without_calling, 1.0, **arguments)
        _start_up_lines[bench] = {gist(line) for line in error_lines(usual)}
    if not (lines := [line for line in lines if gist(line) not in _start_up_lines[bench]]):
        return []
    message = "\n".join(["the numbers are right, but stderr holds:", *dict.fromkeys(lines[:4])])
    return [Failure("native-error", message, gist(lines[0]), {"stderr": stderr[-8000:]})]


def _prepare(bench: Bench, case: Case, rng: Generator) -> Case | None:
    """A case takes seconds, which an empty call would waste."""
    filled = all(values.size for values in case.tensors.values())
    return case if filled and case.elements <= _MOST_ELEMENTS else None


def _script(bench: Bench, case: Case, failure: Failure) -> str | None:
    setup = Setup.of(case.plan)
    try:
        items = [item for item, _ in _items(bench, case, setup)]
    except Unsupported:
        items, failure = [case], replace(failure, facts={**failure.facts, "item": 0})
    return loader_script(bench, items, setup, failure)


PROPERTIES = [
    Property(
        name="process",
        check=loader_delivers_every_item,
        schedule=Schedule(delay=4, streak=6),
        plans=lambda op, target: setups(has_device=target.device is not None),
        prepare=_prepare,
        guided=lambda case, failure: (
            case.with_plan(**asdict(setup)) for setup in Setup.of(case.plan).simpler()
        ),
        render=table.render,
        traits=table.traits,
        script=_script,
        summary=table.summary,
        tame=True,
        slow=True,
        value_sets=1,
        cost=20,
    )
]
