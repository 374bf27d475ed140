"""Searches find what only a close bound can: lost precision, long sums, ties and overflows."""

import numpy as np
import pytest

from one_case import trial_of
from opfuzz.case import Case
from opfuzz.catalogue import catalogue
from opfuzz.core.dtypes import cast
from opfuzz.properties.compare import judge
from opfuzz.references.arithmetic import Arithmetic
from opfuzz.references.ball import Ball
from opfuzz.search.ordinary_values import plainly_wrong
from opfuzz.strategies.values import Source, anything
from support import ROOT, assert_passes, judging_bench, new_findings, run_python, search, write

KERNELS = ROOT / "tests/fixtures/subtle_bounds.py"


def finding_of(op, kernel, prop="parity"):
    return new_findings(search(op, kernel, prop, source=KERNELS, examples=600))[0]


def test_lost_precision_names_the_keyword_that_accepts_it():
    finding = finding_of("sigmoid", "sigmoid_by_tanh")
    assert finding.failure.kind == "lost-precision" and "approximates=True" in finding.text
    assert_passes(search("sigmoid", "declared_sigmoid_by_tanh", source=KERNELS))


def test_a_plain_error_on_small_results_is_followed_as_a_wrong_value():
    trial = trial_of("silu", "silu_one_percent_low", "parity", KERNELS)
    case = Case("silu", {"x": np.float32([1e-6, -30])})
    (lost,) = trial.probe(case)
    assert (lost.kind, plainly_wrong(trial, case, lost)[1].kind) == (
        "lost-precision",
        "wrong-value",
    )


@pytest.mark.parametrize(
    ("op", "kernel", "prop", "words"),
    [
        ("sigmoid", "negative_sigmoid", "parity", "outside the op's range [0, 1]"),
        ("softmax", "softmax_nan_for_large_logits", "parity", "= nan"),
        ("max", "max_pays_every_tie", "gradient", "the 2 shares of the tie"),
        ("gelu", "gelu_squares_in_half", "gradient", "= nan"),
        ("matmul", "matmul_that_hides_behind_tf32", "parity", "expected"),
    ],
)
def test_it_is_found_as_a_wrong_value(op, kernel, prop, words):
    finding = finding_of(op, kernel, prop)
    assert finding.failure.kind == "wrong-value" and words in finding.text, finding.text
    assert "approximates" not in finding.text


def test_shares_in_two_gradients_must_add_up_and_the_script_shows_it(tmp_path):
    finding = finding_of("minimum", "minimum_pays_both", "gradient")
    assert set(finding.failure.facts["tied"]) == {"grad_a", "grad_b"}
    ran = run_python(write(tmp_path / "it.py", finding.script))
    assert "AssertionError" in ran.stderr and "expected" in ran.stdout, ran.stderr


def test_a_long_softmax_must_add_up_to_one():
    trial = trial_of("softmax", "long_rows_sum_to_more_than_one", "parity", KERNELS)
    x = np.float32(np.random.default_rng(0).standard_normal(20_001))
    for case in (Case("softmax", {"x": values}, {"axis": 0}) for values in (x, x / 2)):
        (failure,) = trial.probe(case)
        assert plainly_wrong(trial, case, failure)[1].kind == "wrong-value"
    assert failure.kind == "lost-precision"


@pytest.mark.parametrize("op", ["sum", "mean"])
@pytest.mark.parametrize("dropped", [0, 1234, 4096, 8192])
def test_many_drawn_values_show_one_dropped_term_of_a_long_sum(op, dropped):
    rng, shown = np.random.default_rng(0), 0
    for _ in range(60):
        x = anything(Source.pick(rng), (8193,), "bfloat16")
        case = Case(op, {"x": x}, {"axis": 0, "keepdims": False})
        expected = catalogue()[op].expect(case, Arithmetic)
        with np.errstate(all="ignore"):
            total = np.delete(x, dropped).astype(np.float64).sum() / (8193 if op == "mean" else 1)
        shown += bool(judge(judging_bench(), [cast(total, "bfloat16")], expected))
    assert shown >= 6


def test_equal_terms_in_sequence_fail_the_quick_bound_and_pass():
    x, bench = np.full(20_000, 0.1, np.float32), judging_bench()
    expected = catalogue()["sum"].expect(
        Case("sum", {"x": x}, {"axis": 0, "keepdims": True}), Arithmetic
    )
    assert not judge(bench, [np.cumsum(x)[-1:]], expected) and bench.saw_trouble


def test_where_subnormals_are_flushed_an_exp_may_lose_the_least_normal_numbers_too():
    def allows_zero(x, flushes):
        power = Ball(np.array([x]), 0.0, Arithmetic("float32", flushes=flushes)).exp()
        return bool(power.mid <= power.rad)

    assert allows_zero(-87.0, flushes=True)
    assert not allows_zero(-87.0, flushes=False)
    assert not allows_zero(-86.0, flushes=True)


def test_a_backward_pass_may_add_up_the_score_of_the_best_key_in_another_order():
    q = np.array([[[[-68.127, -321.476, -287.543, -351.651, 394.49, 345.201]]]], np.float32)
    k = np.array([[[[1, 1, 2, 1, 2, 2], [0] * 6]]], np.float32)
    case = Case("attention", {"q": q, "k": k, "v": 0 * k}, {"is_causal": False, "scale": 0.102})
    (found,) = catalogue()["attention"].expect_gradients(case, Arithmetic, [np.ones_like(q)], ["v"])
    assert 1.6e-5 < found.ball.rad[0, 0, 0, 0] < 1e-3  # torch's is off by the former
