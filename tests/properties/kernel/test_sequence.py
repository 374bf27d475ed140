"""A call that is right alone is right after another call."""

import numpy as np
import pytest

import opfuzz
from one_case import trial_of
from opfuzz.case import EARLIER, Case
from opfuzz.core.errors import OpfuzzError
from opfuzz.findings import casefile
from support import ROOT, assert_passes, needs, new_findings, script_outcomes, search, write

KERNELS = ROOT / "tests/fixtures/stateful.py"
BENCHMARK = ROOT / "benchmarks/kernels"


def pair(kernel, earlier, later, **plan):
    first, second = ({n: np.float32(v) for n, v in call.items()} for call in (earlier, later))
    return EARLIER.set(Case(kernel, second, plan=plan), Case(kernel, first))


def failure_and_script(case, source):
    trial = trial_of(case.op, case.op, "sequence", source)
    (failure,) = trial.all_failures(case)
    return failure, trial.property.script(trial.bench, case, failure)


def test_a_stale_cache_is_one_finding_of_a_whole_run_which_replays(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    results = opfuzz.run(KERNELS, targets=["by_shape"], examples=20, seed=0, jobs=1)
    (finding,) = results.new_findings
    assert (finding.stored.property, finding.failure.kind) == ("sequence", "stale-state")
    assert {"parity", "batch"} <= set(finding.properties)
    assert not results.notes
    stored = casefile.load(tmp_path / finding.path)
    assert [call.elements for call in stored.case.calls] == [1, 1]
    assert trial_of("by_shape", "by_shape", "sequence", KERNELS).probe(stored.case)
    assert script_outcomes(tmp_path, [finding.script]) == ["fails"]


@pytest.mark.parametrize(
    ("op", "kernel", "text"),
    [
        ("by_identity", "by_identity", "both get the same objects for x"),
        ("softmax", "softmax_keeps_its_first_axis", "after a call that differs in\n    axis="),
    ],
)
def test_what_is_kept_shows_and_shrinks(op, kernel, text, tmp_path):
    (finding,) = new_findings(search(op, kernel, "sequence", source=KERNELS))
    assert text in finding.text
    assert max(call.elements for call in finding.stored.case.calls) <= 2
    assert script_outcomes(tmp_path, [finding.script]) == ["fails"]


def test_a_workspace_that_is_too_small_for_the_later_call_shows(tmp_path):
    failure, script = failure_and_script(
        pair("never_grows", {"x": [1, 2]}, {"x": [1, 2, 3]}), KERNELS
    )
    assert (failure.kind, failure.facts["exception"]) == ("stale-state", "ValueError")
    assert script_outcomes(tmp_path, [script]) == ["fails"]


def test_a_returned_workspace_is_the_finding_of_purity():
    kernel = "returns_its_workspace"
    found = [
        search(kernel, kernel, prop, source=KERNELS).findings for prop in ("sequence", "purity")
    ]
    assert found[0][0].id == found[1][0].id


def test_what_one_call_shows_is_left_to_parity():
    result = search("plainly_wrong", "plainly_wrong", "sequence", source=KERNELS)
    assert not result.findings
    assert any("wrong alone" in reason for reason in result.unsupported)


@pytest.mark.parametrize(
    "kernel", ["doubles_in_place", "doubles_into", "returns_a_view", "freezes"]
)
def test_outputs_that_are_inputs_pass(kernel):
    result = search(kernel, kernel, "sequence", source=KERNELS, examples=60)
    assert_passes(result)
    assert not any("wrong alone" in reason for reason in result.unsupported)


def test_training_in_either_order_and_its_scripts(tmp_path):
    needs("torch")
    x, twin = {"x": [[1.0]]}, "copies_its_norms_out_of_the_workspace"
    overlapping = pair("keeps_its_norms_in_one_buffer_for_each_shape", x, {"x": [[3.0]]})
    in_turn = pair(
        "backward_caches_weights_by_address", x | {"weight": [[2]]}, x | {"weight": [[5]]}
    )
    scripts = []
    for case, refills, role in ((overlapping, False, "earlier"), (in_turn, True, "later")):
        case = case.with_plan(training=True, refills=refills)
        failure, script = failure_and_script(case, BENCHMARK / "wrong_sequences.py")
        assert (failure.facts["call"], failure.facts["output"]) == (role, "grad_x")
        scripts.append(script)
    mended = scripts[0].replace("wrong_sequences", "right_sequences").replace(overlapping.op, twin)
    assert script_outcomes(tmp_path, [*scripts, mended]) == ["fails", "fails", "passes"]
    right, kernel = BENCHMARK / "right_sequences.py", "packs_weights_once_for_each_version"
    assert_passes(search(kernel, kernel, "sequence", source=right, examples=20))


def test_calls_with_different_numbers_of_outputs_are_told_apart(tmp_path):
    needs("torch")
    text = """
        import opfuzz
        powers = lambda x, *, count: tuple(x ** (n + 1) for n in range(count))
        opfuzz.kernel(
            name="powers", reference=powers, shapes={"x": "n"}, attrs={"count": 1},
            differentiable=True,
        )(lambda x, *, count: powers(x, count=count))
    """
    one = Case("powers", {"x": np.float32([2.0])}, {"count": 1})
    case = EARLIER.set(one.with_plan(training=True), one.with_attrs(count=3))
    source = write(tmp_path / "some_powers.py", text)
    assert trial_of("powers", "powers", "sequence", source).probe(case) == []


SAVES_IN_A_GLOBAL = """
import jax, opfuzz

saved = {}
square = jax.custom_vjp(lambda x: x * x)
square.defvjp(lambda x: (x * x, saved.update(x=x)), lambda _, g: (2 * saved["x"] * g,))

@opfuzz.kernel(reference=lambda x: x * x, shapes={"x": "n"}, framework="jax", differentiable=True)
def saves(x):
    return square(x)
"""


def test_a_second_call_before_the_backward_pass_in_jax(tmp_path):
    needs("jax")
    source = write(tmp_path / "saves_in_jax.py", SAVES_IN_A_GLOBAL)
    case = pair("saves", {"x": [1.0]}, {"x": [3.0]})
    assert trial_of("saves", "saves", "sequence", source).probe(case) == []
    failure, _ = failure_and_script(case.with_plan(training=True), source)
    assert (failure.kind, failure.facts["call"]) == ("stale-state", "earlier")


def test_an_earlier_call_that_is_no_case_is_refused():
    text = casefile.dumps(casefile.CaseFile(case=Case("exp", plan={"earlier": 3})))
    with pytest.raises(OpfuzzError, match="earlier cannot be"):
        casefile.loads(text)
