from dataclasses import replace

import numpy as np
import pytest

from one_case import trial_of
from opfuzz.case import Case
from opfuzz.core.errors import InvalidCall, Unsupported
from opfuzz.core.settings import Settings
from opfuzz.findings import casefile
from opfuzz.search.replay import replay_file
from opfuzz.search.stream import Stream
from opfuzz.strategies.edits import edited
from support import ROOT, assert_passes, needs, new_findings, run_python, search, write

KERNELS = ROOT / "tests/fixtures/long_runs.py"
X = np.arange(6, dtype=np.float32).reshape(2, 3)
SOFTMAX = Case("softmax", {"x": X}, {"axis": 1})
MATMUL = Case("matmul", {"a": X, "b": X.T.copy()})
THREE_SHAPES = {
    "calls": [[], [{"resize": {"a": 0}, "by": 3}], [{"resize": {"a": 1, "b": 0}, "by": 2}]],
    "order": [0, 1, 2],
    "steps": 100,
    "trains": True,
}


def found(kernel):
    (finding,) = new_findings(search("softmax", kernel, "soak", source=KERNELS, examples=5))
    return finding


def failures(target, case, source=KERNELS, **settings):
    return trial_of(case.op, target, "soak", source, **settings).all_failures(case)


def assert_shows_again(finding, tmp_path):
    casefile.save(finding.stored, path := tmp_path / "finding.json")
    (replayed,) = replay_file(str(path), Settings(kernels=[str(KERNELS)]))
    assert replayed.finding.failure.kind == finding.failure.kind
    ran = run_python(write(tmp_path / "finding.py", finding.script))
    assert ran.returncode < 0 or "AssertionError" in ran.stderr, ran.stderr


@pytest.mark.slow
def test_a_leak_of_100_kb_a_call(tmp_path):
    finding = found("leaks")
    assert finding.failure.kind == "leak"
    assert finding.failure.facts["per_step"] == pytest.approx(100 * 1024, rel=0.05)
    assert_shows_again(finding, tmp_path)


@pytest.mark.slow
def test_a_crash_on_the_200th_call_shrinks_to_200_steps(tmp_path):
    finding = found("crashes")
    assert finding.failure.kind == "crash"
    assert finding.stored.case.plan.items() >= {"steps": 200, "calls": [[]]}.items()
    assert_shows_again(finding, tmp_path)


def test_a_stale_cache_shrinks_to_two_calls(tmp_path):
    finding = found("stale")
    assert finding.failure.kind == "wrong-value"
    assert finding.stored.case.plan["steps"] == 2
    assert_shows_again(finding, tmp_path)


@pytest.mark.slow
def test_one_wrong_call_in_100_comes_with_its_rate(tmp_path):
    finding = found("flaky")
    assert "comes only sometimes, at a rate of" in finding.text
    wrong, steps = finding.failure.facts["rate"]
    assert 0 < wrong / steps < 0.05
    assert finding.stored.case.plan["steps"] == 400
    # The kernel's chance is not seeded, so the test gives it more tries than a user would need.
    finding.stored = replace(finding.stored, tries=20)
    assert_shows_again(finding, tmp_path)


@pytest.mark.parametrize("kernel", ["leaks", "crashes", "stale", "flaky"])
def test_the_mended_twin_passes(kernel):
    assert_passes(search("softmax", f"{kernel}_mended", "soak", source=KERNELS, examples=2))


@pytest.mark.parametrize(
    ("kernel", "kind", "text"),
    [
        ("every_hundredth", "wrong-value", "at a rate of 4 in 400 steps"),
        ("leaks_descriptors", "leak", "file descriptors grew by 0.1 a step"),
        ("leaks_threads", "leak", "threads grew"),
        ("hangs", "hang", "at step 3"),
    ],
)
def test_other_faults(kernel, kind, text):
    (failure,) = failures(kernel, SOFTMAX)
    assert failure.kind == kind
    assert text in failure.message


def test_a_large_leak_is_stopped_at_the_memory_limit():
    (failure,) = failures("exhausts_memory", SOFTMAX, memory=40)
    assert "did not level off in 48 further steps" in failure.message


def test_a_call_that_fails_by_itself_gets_no_history():
    (failure,) = failures("always_wrong", SOFTMAX)
    assert failure.message.startswith("out[0, 0]")


def test_the_optimiser_really_moves_the_weights():
    needs("torch")
    source, case = ROOT / "tests/fixtures/long_training.py", MATMUL.with_plan(**THREE_SHAPES)
    (stale,) = failures("stale_weights", case, source)
    assert stale.facts["step"] == 4
    assert failures("fresh_weights", case, source) == []
    (late,) = failures("late_nan_gradient", case, source)
    assert late.message.startswith("at step 70: grad_a[0, 0] = nan")


@pytest.mark.slow
def test_retracing_must_stop():
    source, case = ROOT / "tests/fixtures/retraces.py", SOFTMAX.with_plan(steps=40)
    assert [f.kind for f in failures("compiles_every_time", case, source)] == ["retracing"]
    assert failures("compiles_once", case, source) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("target", "module"),
    [("jax-jit", "jax"), ("tf-graph", "tensorflow"), ("torch-compile", "torch")],
)
def test_graph_modes_train(target, module):
    needs(module)
    assert failures(target, MATMUL.with_plan(**THREE_SHAPES), source=None) == []


def test_edits_keep_their_meaning():
    """Case files rely on it."""

    def after(edit):
        return edited(SOFTMAX, [edit]).tensors["x"].tolist()

    assert after({"roll": {"x": 1}, "by": 1}) == [[2, 0, 1], [5, 3, 4]]
    assert after({"resize": {"x": 1}, "by": 2}) == [[0, 1, 2, 0, 1], [3, 4, 5, 3, 4]]
    assert after({"resize": {"x": 0}, "by": -5}) == [[0, 1, 2]]
    assert after({"trade": {"x": 0}, "with": {"x": 1}}) == [[0, 1], [3, 4], [0, 1]]
    assert edited(SOFTMAX, [{"attr": "axis", "to": 0}]).attrs == {"axis": 0}


@pytest.mark.parametrize(
    "plan", [{"order": [3]}, {"steps": 0}, {"calls": []}, {"calls": [[{"roll": {"y": 0}}]]}]
)
def test_a_damaged_history_is_refused(plan):
    with pytest.raises(InvalidCall):
        failures("stale_mended", SOFTMAX.with_plan(**plan))


def test_a_history_that_takes_a_built_in_target_too_long_is_given_up(monkeypatch):
    needs("torch")
    monkeypatch.setattr("opfuzz.properties.soak.kernel._MOST_SECONDS", 0)
    trial = trial_of("exp", "torch", "soak")
    case = next(Stream(trial, 0, 0).cases_at(0))
    with pytest.raises(Unsupported, match="too slow"):
        trial.new_failures(case)
