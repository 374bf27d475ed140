"""The order of first looks, on a clock that only counts slices."""

import contextlib
from itertools import product

import pytest

from opfuzz.campaign.planner import Planner
from opfuzz.campaign.results import CellResult, Results
from opfuzz.campaign.store import Store
from opfuzz.core.settings import Settings
from opfuzz.search.explore import run_slice
from opfuzz.search.slice import Candidate, Cell, Slice, SliceResult
from support import needs

OPS = [f"op{number}" for number in range(12)]
CANDIDATES = [
    Candidate(
        Cell(op, target, name),
        "not-run",
        family=target[:5],
        slow=target == "torch-compile" or name == "soak",
        primary=name == "parity",
    )
    for op, target, name in product(
        OPS, ["torch", "torch-compile", "jax"], ["parity", "layout", "batch", "soak"]
    )
    if op != "op0" or target == "torch-compile"
]
PARITY = {candidate.cell for candidate in CANDIDATES if candidate.primary}


def run(folder, profile, slices, seed=0, refuses=lambda cell: False):
    """The cells of a run's slices."""
    results = Results(seed=seed, cells={c.cell: CellResult(c.cell) for c in CANDIDATES})
    with contextlib.closing(Store(folder)) as store:
        settings, order = Settings(profile=profile), []
        planner = Planner(CANDIDATES, settings, results, None, store.runs_missed())
        for _ in range(slices):
            work = planner.next_slice(0, None)
            results.absorb(
                result := SliceResult(cell=work.cell, cases=10 * (not refuses(work.cell)))
            )
            planner.finish(work, result, 1.0)
            order.append(work.cell)
        store.save(store.begin({}, results), results, results.cells, [])
    return order


@pytest.mark.parametrize("seed", range(4))
def test_each_default_run_opens_with_every_op_and_goes_on_with_what_was_left(seed, tmp_path):
    first, second = (run(tmp_path, "dev", 40, seed) for _ in range(2))
    for order in (first, second):
        assert {cell.op for cell in order[: len(OPS)] if cell in PARITY} == set(OPS)
    assert not (set(first) & set(second)) - PARITY


def test_an_op_that_one_target_refuses_is_tried_on_the_next_at_once(tmp_path):
    order = run(tmp_path, "nightly", 23, refuses=lambda cell: cell.target == "jax")
    assert {cell.op for cell in order if cell.target != "jax"} >= set(OPS[1:])
    refused = [place for place, cell in enumerate(order[:12]) if cell.target == "jax"]
    assert refused and order[refused[0] + 1].op == order[refused[0]].op


def test_a_night_runs_parity_everywhere_first_and_slow_targets_last(tmp_path):
    order = run(tmp_path, "nightly", len(PARITY))
    assert set(order) == PARITY
    assert {cell.op for cell in order[:11]} == set(OPS[1:])
    assert {cell.target for cell in order[-12:]} == {"torch-compile"}


def test_each_night_starts_with_what_has_waited_longest(tmp_path):
    first, second, third = (run(tmp_path, "nightly", n, seed=n) for n in (20, 50, 45))
    assert not set(first) & set(second)
    assert PARITY - set(first) <= set(second[:22])
    never = {c.cell for c in CANDIDATES if not c.slow} - {*first, *second}
    quick = [cell for cell in third if cell.target != "torch-compile" and cell.property != "soak"]
    assert never and set(quick[: len(never)]) == never
    assert set(quick[len(never) :]) <= set(first)


def test_a_first_look_at_parity_outlasts_the_structures_that_a_target_refuses():
    needs("tensorflow")
    cell = Cell("cross_entropy", "tf-xla", "parity")
    look = run_slice(Slice(cell=cell, settings=Settings(), seed=701967957, seconds=1e-6))
    assert look.cases
    assert look.position > 10
