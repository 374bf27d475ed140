from dataclasses import replace

import numpy as np
import pytest

from one_case import trial_of
from opfuzz.case import Case
from opfuzz.core.errors import InvalidCall, Unsupported
from opfuzz.properties.process.native_errors import error_lines
from opfuzz.properties.process.table import summary
from opfuzz.search import triage
from opfuzz.strategies.draws import draw_many
from opfuzz.strategies.loaders import PLACES, STARTS, setups
from support import ROOT, needs, new_findings, run_python, search, write

KERNELS = ROOT / "tests/fixtures/in_workers.py"
ONEDNN_FALLBACK = (
    "E0000 00:00:17.1 12 util.cc:131] oneDNN supports DT_HALF only on platforms with AVX-512. "
    "Falling back to the default Eigen-based implementation if present."
)
FORK = {"start": "fork", "workers": 2, "place": "init", "warm": True, "items": 3, "epochs": 2}
SMALLEST = {"start": "fork", "workers": 1, "place": "lazy", "warm": True, "items": 1, "epochs": 1}


@pytest.fixture(autouse=True)
def _torch():
    needs("torch")


def softmax_under(shape=(2, 3), **plan):
    x = np.arange(np.prod(shape), dtype=np.float32).reshape(shape) % 7
    return Case("softmax", {"x": x}, {"axis": 1}, plan=plan)


def failures(target, source=KERNELS, **plan):
    trial = trial_of("softmax", target, "process", source)
    with trial.bench.worker.scaled_limits(0.3):
        return trial.all_failures(softmax_under(**plan))


def test_every_dimension_is_drawn():
    drawn = draw_many(setups(has_device=True), 150, seed=0)
    assert {plan["start"] for plan in drawn} == set(STARTS)
    assert {plan["place"] for plan in drawn} == set(PLACES)
    assert {plan["workers"] for plan in drawn} == {0, 1, 2, 3}
    assert ("own", "cpu") in {(plan["parent_device"], plan["worker_device"]) for plan in drawn}


@pytest.mark.parametrize("place", PLACES)
def test_a_sound_kernel_passes_whatever_it_prints(place):
    assert failures("sound", **{**FORK, "place": place, "persistent": place == "lazy"}) == []


@pytest.mark.parametrize(
    ("kernel", "kind", "text"),
    [
        ("complains", "native-error", "Warp CUDA error 3"),
        ("dies", "crash", "DataLoader worker"),
        ("raises", "raised", "belongs to another process"),
        ("miscounts", "wrong-value", "of epoch 1"),
        ("spins", "hang", "in spins"),
        ("waits_for_a_lost_thread", "hang", "in waits_for_a_lost_thread"),
    ],
)
def test_what_only_a_forked_worker_shows(kernel, kind, text):
    (failure,) = failures(kernel, **FORK)
    assert failure.kind == kind
    assert text in failure.message
    assert failures(kernel, **{**FORK, "warm": False}) == []


@pytest.mark.slow
def test_forkserver_inherits_nothing():
    assert failures("miscounts", **{**FORK, "start": "forkserver"}) == []


@pytest.mark.slow
def test_the_search_shrinks_the_set_up_and_its_script_shows_it(tmp_path):
    result = search("softmax", "miscounts", "process", source=KERNELS, examples=10)
    (finding,) = new_findings(result)
    assert finding.stored.case.plan.items() >= SMALLEST.items()
    assert finding.stored.case.elements == 1
    assert any("UNSAFE: wrong-value" in line for line in summary(result.counts))
    assert "AssertionError" in run_python(write(tmp_path / "finding.py", finding.script)).stderr


def test_a_documented_limit_is_no_bug():
    trial = trial_of("softmax", "jax", "process")
    with pytest.raises(Unsupported, match="JAX warns"):
        trial.all_failures(softmax_under(**FORK))
    table = "\n".join(summary(trial.bench.counts))
    assert "unsupported (1)" in table
    assert "smallest unsafe row: fork, with the op set up in worker_init_fn" in table


def test_onnx_runtime_may_fork_after_a_session_of_one_thread_only():
    needs("onnxruntime")
    trial, case = trial_of("softmax", "onnxruntime", "process"), softmax_under(**FORK)
    with pytest.raises(Unsupported, match="do not survive a fork"):
        trial.all_failures(replace(case, threads=2))
    assert trial.all_failures(replace(case, threads=1)) == []


@pytest.mark.slow
def test_jax_really_hangs_in_a_forked_worker_and_not_under_spawn(monkeypatch):
    # A deadlock lasts for ever, so it need not be confirmed with twice the usual time.
    monkeypatch.setattr(triage, "PATIENT", triage.WARY)
    trial = trial_of("softmax", "jax", "process", no_known=True)
    case = softmax_under((64, 64), **FORK)
    with trial.bench.worker.scaled_limits(0.1):
        (failure,) = trial.all_failures(case)
    assert failure.kind == "hang"
    assert {"the parent", "worker 1"} <= set(failure.facts["stacks"])
    trial.bench.op = replace(
        trial.bench.op, crops=False
    )  # each size costs a compilation and a wait
    shrunk = triage.Triage(trial, []).investigate(case, failure, [])
    assert shrunk.case.plan.items() >= SMALLEST.items()
    assert trial.all_failures(shrunk.case.with_plan(start="spawn")) == []


@pytest.mark.slow
def test_the_workers_may_have_another_device_than_the_parent():
    plan = {**FORK, "workers": 0, "worker_device": "cpu"}
    assert failures("jax:cpu:1", source=None, **plan) == []


def test_a_damaged_set_up_is_refused():
    with pytest.raises(InvalidCall, match="workers"):
        failures("sound", workers=5000)


@pytest.mark.parametrize(
    ("line", "is_error"),
    [
        ("Warp CUDA error 3: initialization error", True),
        ("E0000 00:00:17.1 12 cuda_platform.cc:51] call to cuInit: CUDA_ERROR_NO_DEVICE", True),
        ("OMP: Error #13: Assertion failure", True),
        ("free(): invalid pointer", True),
        ("I0000 00:00:17.1 12 port.cc:153] results may differ by round-off error", False),
        ("popen_fork.py:66: RuntimeWarning: os.fork() was called, an error may follow", False),
        ("largest error: 0.003", False),
        (ONEDNN_FALLBACK, False),
        ("E0000 00:00:17.1 12 util.cc:131] oneDNN could not create a primitive", True),
    ],
)
def test_error_lines(line, is_error):
    assert bool(error_lines(line)) == is_error
