"""What the bounds of the fused language-model ops accept, and what they still flag."""

import numpy as np
import pytest

from fused_cases import drawn, failures, tensors_of
from opfuzz.case import Case
from opfuzz.catalogue import catalogue
from opfuzz.core.dtypes import cast
from opfuzz.properties.compare import allowed_error, judge
from opfuzz.references.arithmetic import Arithmetic
from opfuzz.registry import built_in_targets, load_file
from opfuzz.strategies.draws import draw_many
from support import ROOT, assert_passes, judging_bench, needs, new_findings, search

KERNELS = ROOT / "benchmarks/kernels"
FORMULAS = built_in_targets()["torch-compile"].bindings


def objection(op, values, attrs, *outputs):
    name = catalogue()[op].tensor_names()[0]
    expected = catalogue()[op].evaluate(Case(op, {name: np.float32([values])}, attrs))
    got = [np.array([each], dtype) for each, dtype in zip(outputs, ("f4", "i4"), strict=False)]
    return "".join(failure.message for failure in judge(judging_bench(), got, expected))


@pytest.mark.parametrize(
    ("weights", "ids", "text"),
    [
        ([0.5, 0.25], [1, 0], ""),
        ([0.5, 0.25], [1, 2], ""),
        ([0.25, 0.5], [0, 1], "expected 1 (probability 0.5)"),
        ([0.5, 0.5], [1, 1], "twice"),
        ([0.5, 0.25], [1, 3], "none of 3 experts"),
        ([0.5, 0.2501], [1, 0], "expected 0.25"),
        ([0.5, np.nan], [1, 0], "out[0, 1] = nan"),
    ],
)
def test_routing_takes_a_tie_either_way_and_nothing_else(weights, ids, text):
    found = objection("moe_route", np.log([1, 2, 1]), {"k": 2, "renormalize": False}, weights, ids)
    assert text in found if text else not found


@pytest.mark.parametrize(
    ("k", "p", "kept", "text"),
    [
        (2, 1.0, [0, 1], ""),
        (2, 1.0, [0, 2], ""),
        (2, 1.0, [0, 1, 2], ""),
        (2, 1.0, [0, 1, 2, 3], "keeps 4 of 4 tokens, expected 2 to 3"),
        (2, 1.0, [0, 3], "drops token 1"),
        (4, 0.5, [0], ""),
        (4, 0.5, [0, 1], ""),
        (4, 0.501, [0], "keeps 1 of 4"),
        (4, 0.499, [0, 1], "keeps 2 of 4"),
        (3, 0.55, [0, 1], "keeps 2 of 4"),
    ],
)
def test_a_cut_goes_either_way_only_at_a_tie_or_within_rounding(k, p, kept, text):
    probs = np.array([0.5, 0.2, 0.2, 0.1])
    out = probs * np.isin(range(4), kept)
    found = objection("top_k_top_p", probs, {"k": k, "p": p}, out / out.sum())
    assert text in found if text else not found


def long_memory(op, dtype, length):
    """Dense values, and a state that remembers a thousand steps."""
    rng = np.random.default_rng(0)
    if op == "selective_scan":
        signal, sides = (1, 2, length), (1, 16, length)
        given = {"u": rng.normal(size=signal), "delta": rng.uniform(0, 0.002, signal)}
        given |= {"A": -np.ones((2, 16)), "B": rng.normal(size=sides), "C": rng.normal(size=sides)}
        attrs = {"delta_softplus": False}
    else:
        q, k, v = rng.normal(size=(3, 1, length, 1, 64))
        given = {"q": q, "k": k / np.linalg.norm(k, axis=-1, keepdims=True), "v": v}
        given |= {"g": np.full((1, length, 1), -0.001), "beta": rng.random((1, length, 1))}
        attrs = {"scale": None}
    tensors = {name: cast(v, "float32" if name in "Ag" else dtype) for name, v in given.items()}
    return catalogue()[op].with_absent(Case(op, tensors, attrs))


@pytest.mark.parametrize("op", ["selective_scan", "gated_delta_rule"])
def test_a_slip_of_one_percent_at_the_end_of_a_long_sequence_is_flagged(op):
    needs("torch")
    case = long_memory(op, "float32", 2049)
    out, state = FORMULAS[op].function(*tensors_of(case), **case.attrs)
    assert not failures(case, (out, state))
    assert failures(case, (out, state * 1.01))
    out.select(2 if op == "selective_scan" else 1, -1).mul_(1.01)
    assert failures(case, (out, state))


@pytest.mark.parametrize(("op", "axis"), [("selective_scan", 2), ("gated_delta_rule", 1)])
def test_the_bound_in_half_precision_levels_off(op, axis):
    out = catalogue()[op].evaluate(long_memory(op, "float16", 2048))[0]
    _, _, earlier, last = map(np.median, np.split(allowed_error(out), 4, axis))
    assert last < 1.3 * earlier
    assert last < 0.15 * out.ball.mid.std()


@pytest.mark.parametrize(
    "op",
    [
        *("silu_and_mul", "gelu_and_mul", "add_rms_norm", "fused_moe"),
        *("selective_scan", "gated_delta_rule"),
    ],
)
def test_values_and_gradients_agree_with_autograd(op):
    """In float64 where the op has it. The formulas themselves run only on compilers."""
    needs("torch")
    import torch

    entry = catalogue()[op]
    for case in drawn(op, "float64" if "float64" in entry.dtypes else "float32", 12):
        tensors = dict(zip(case.positions, tensors_of(case), strict=True))
        wanted = [tensors[name].requires_grad_() for name in entry.differentiable]
        outputs = FORMULAS[op].function(*tensors.values(), **case.attrs)
        assert not failures(case, outputs)
        outputs = outputs if isinstance(outputs, tuple) else [outputs]
        seeds = [torch.arange(o.numel()).view(o.shape).to(o).cos() for o in outputs]
        got = [g.numpy() for g in torch.autograd.grad(outputs, wanted, seeds)]
        seeds = [seed.numpy() for seed in seeds]
        expected = entry.expect_gradients(case, Arithmetic, seeds, entry.differentiable)
        assert not judge(judging_bench(), got, expected)


def test_drawn_calls_reach_the_edges_of_production():
    def sides(op, tensor, axis):
        recipes = draw_many(catalogue()[op].recipes("float32"), 300, 0)
        return {recipe.inputs[tensor].shape[axis] for recipe in recipes}

    assert max(sides("linear_cross_entropy", "weight", 0)) > 65_536
    assert max(sides("selective_scan", "u", 2)) > 2048
    assert {1, 64, 65, 129} <= sides("gated_delta_rule", "q", 1)
    assert any((case.tensors["p"] == 0).any() for case in drawn("kl_div", "float32", 20))
    routed = [case.tensors for case in drawn("fused_moe", "float32", 20)]
    assert any(len(np.unique(t["ids"])) < len(t["w_in"]) < t["ids"].size for t in routed)


def test_the_right_kernels_pass():
    needs("torch")
    source = KERNELS / "right_lm_fused.py"
    for target in load_file(str(source)):
        ((op, binding),) = target.bindings.items()
        prop = "gradient" if binding.differentiable else "parity"
        assert_passes(search(op, target.name, prop, source=source, examples=24))


@pytest.mark.parametrize(
    ("op", "kernel", "prop"),
    [
        ("moe_route", "route_that_repeats_an_expert", "parity"),
        ("linear_cross_entropy", "loss_with_one_upstream_gradient", "gradient"),
        ("causal_conv1d", "convolution_whose_old_state_has_no_gradient", "gradient"),
        ("selective_scan", "scan_whose_padding_decays", "parity"),
    ],
)
def test_a_wrong_kernel_is_flagged_and_shrunk(op, kernel, prop):
    needs("torch")
    (finding, *_) = new_findings(search(op, kernel, prop, source=KERNELS / "wrong_lm_fused.py"))
    assert finding.stored.case.elements < 40


def test_a_convolution_may_overflow_only_a_huge_bias_on_the_way():
    def takes(size, last):
        tensors = {"x": [[[size, size]]], "weight": [[0.3, -0.4]], "bias": [size], "state": [[[0]]]}
        case = Case("causal_conv1d", {name: np.float32(v) for name, v in tensors.items()})
        got = [np.float32([[[0.6 * size, last]]]), np.float32([[[size]]])]
        return not judge(judging_bench(), got, catalogue()[case.op].evaluate(case))

    assert takes(3.3e38, np.inf) and takes(1e30, 0.9e30) and not takes(1e30, np.inf)
