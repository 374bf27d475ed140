"""Language models' attention: references against torch, bounds against right and wrong kernels."""

import numpy as np
import pytest

from one_case import trial_of
from opfuzz.case import IMPLEMENTATION, Case
from opfuzz.catalogue import catalogue
from opfuzz.core.errors import InvalidCall
from opfuzz.findings.failure import Failure
from opfuzz.properties.compare import judge
from opfuzz.references.arithmetic import Arithmetic
from opfuzz.references.ball import Ball
from opfuzz.strategies.draws import draw_many
from support import ROOT, assert_passes, judging_bench, needs, new_findings, search

RIGHT, WRONG = (ROOT / f"benchmarks/kernels/{sort}_lm_attention.py" for sort in ("right", "wrong"))
OPS = ["rope", "grouped_attention", "varlen_attention", "paged_attention", "append_kv"]


@pytest.fixture
def torch():
    needs("torch")
    import torch

    return torch


def tame_cases(name, count=25):
    rng, recipes = np.random.default_rng(0), catalogue()[name].recipes("float64")
    return [recipe.build(rng, tame=True) for recipe in draw_many(recipes, count, 0)]


def failures(case, *outputs):
    return judge(judging_bench(), outputs, catalogue()[case.op].evaluate(case))


def one_sequence(torch, q, k, v, is_causal, scale):
    """(length, heads, dim) each."""
    seen = torch.ones(len(q), len(k), dtype=torch.bool).tril(len(k) - (len(q) if is_causal else 0))
    tensors = (torch.tensor(x).transpose(0, 1) for x in (q, k, v))
    out = torch.nn.functional.scaled_dot_product_attention(
        *tensors, seen, scale=scale, enable_gqa=True
    )
    return out.transpose(0, 1).numpy()


def test_varlen_attention_is_sdpa_on_each_sequence(torch):
    for case in tame_cases("varlen_attention"):
        q, k, v, q_starts, k_starts = case.tensors.values()
        parts = np.split(q, q_starts[1:-1]), *(np.split(x, k_starts[1:-1]) for x in (k, v))
        outs = [one_sequence(torch, *each, **case.attrs) for each in zip(*parts, strict=True)]
        assert not failures(case, np.concatenate(outs))


def test_paged_attention_is_sdpa_on_the_slots_of_each_sequence(torch):
    for case in tame_cases("paged_attention"):
        q, k_cache, v_cache, table, lengths = case.tensors.values()
        out = np.zeros_like(q)
        for item, (pages, length) in enumerate(zip(table, lengths, strict=True)):
            k, v = (np.concatenate(cache[pages])[:length] for cache in (k_cache, v_cache))
            out[item] = one_sequence(torch, q[item, None], k, v, False, **case.attrs)[0]
        assert not failures(case, out)


def test_merge_attention_joins_two_halves_of_torchs_flash_attention(torch):
    torch.manual_seed(0)
    flash = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu
    q, k, v = 3 * torch.randn(3, 1, 4, 20, 8, dtype=torch.float64)
    halves = [
        x for keys in (slice(7), slice(7, 20)) for x in flash(q, k[:, :, keys], v[:, :, keys])
    ]
    balls = [Ball.input(x[0].numpy(), Arithmetic("float64")) for x in halves]
    out, lse = catalogue()["merge_attention"].reference(*balls)
    for got, whole in zip((out, lse.ball), flash(q, k, v), strict=True):
        np.testing.assert_allclose(got.mid, whole[0], rtol=1e-11, atol=1e-12)


def masked_case(mask):
    """Three keys with equal scores, whose values are 1, 2 and 6."""
    zeros, v = np.zeros((1, 1, 3, 1), "f4"), np.array([1, 2, 6], "f4").reshape(1, 1, 3, 1)
    tensors = {"q": zeros[:, :, :1], "k": zeros, "v": v, "mask": mask.reshape(1, 1, 1, 3)}
    attrs = {"is_causal": True, "window": None, "softcap": None, "scale": 1.0}
    return Case("grouped_attention", tensors, attrs)


@pytest.mark.parametrize(
    ("mask", "right"),
    [
        (np.array([True, True, False]), 1.5),
        (np.array([False, False, False]), 0),
        (np.array([0, 0, -np.inf], "f4"), 1.5),
        (np.array([0, 0, np.finfo("f4").min], "f4"), 1.5),
        (np.full(3, -np.inf, "f4"), 0),
        (np.full(3, -100, "f4"), 3),
    ],
)
def test_each_sort_of_mask_leaves_its_row_decided(mask, right):
    for got, passes in ((right, True), (right + 0.01, False), (np.nan, False)):
        assert (not failures(masked_case(mask), np.full((1, 1, 1, 1), got, "f4"))) is passes


def test_a_row_of_only_the_most_negative_number_may_overflow():
    case = masked_case(np.full(3, np.finfo("f4").min))
    assert not any(failures(case, np.full((1, 1, 1, 1), got, "f4")) for got in (0, 3, np.nan))


@pytest.mark.parametrize("name", OPS)
def test_an_ops_own_smaller_calls_are_valid(name):
    op = catalogue()[name]
    own = [other for case in tame_cases(name, 8) for other in [*op.smaller(case)][:6]]
    valid = 0
    for case in own:
        try:
            op.evaluate(case)
            valid += 1
        except InvalidCall:
            assert name == "varlen_attention"  # cuts that follow from its shapes ignore offsets
    assert valid > len(own) / 2


@pytest.mark.parametrize(
    ("op", "kernel", "properties"),
    [
        ("rope", "rope_in_its_own_dtype", "gradient"),
        ("grouped_attention", "grouped_online", "parity gradient"),
        ("varlen_attention", "varlen_online", "gradient batch"),
        ("paged_attention", "paged_in_partitions", "parity batch"),
        ("append_kv", "append_in_place", "parity batch"),
        ("merge_attention", "merge_by_the_maximum", "parity gradient"),
        ("merge_attention", "merge_as_in_a_ring", "gradient"),
    ],
)
def test_a_right_kernel_passes(op, kernel, properties):
    for claim in properties.split():
        assert_passes(search(op, kernel, claim, source=RIGHT, examples=40))


@pytest.mark.parametrize(
    ("op", "kernel", "words"),
    [
        ("rope", "rope_pairs_across_the_whole_head", "interleaved=False"),
        ("grouped_attention", "grouped_window_one_too_wide", "window=1"),
        ("varlen_attention", "varlen_causal_from_the_top_left", "is_causal=True"),
        ("paged_attention", "paged_weighs_unused_slots_by_zero", "= nan"),
        ("append_kv", "append_writes_through_slot_minus_one", "[-1]"),
        ("merge_attention", "merge_of_two_empty_parts_is_nan", "[-inf]"),
    ],
)
def test_a_wrong_kernel_is_found_and_shrunk(op, kernel, words):
    finding, *_ = new_findings(search(op, kernel, source=WRONG))
    assert words in finding.text
    assert finding.stored.case.elements < 40


def test_a_large_cache_makes_no_second_finding_of_one_bug():
    kernel = "append_sends_padding_to_slot_zero"
    result = search("append_kv", kernel, source=WRONG, examples=100, first=False)
    assert [finding.traits for finding in new_findings(result)] == [[]]


def test_a_script_calls_the_implementation_that_its_finding_names():
    needs("torch")
    trial = trial_of("grouped_attention", "torch", "parity")
    for name in ("math", "flash"):
        case = IMPLEMENTATION.set(masked_case(np.ones(3, bool)), name)
        script = trial.property.script(trial.bench, case, Failure("crash", "it died"))
        assert f"kernel = {name}_sdpa" in script


def test_a_stored_part_of_a_split_may_be_subnormal(torch):
    """The first 64 keys' mean of 0.48 steps is stored as 0, so 0.56 steps come out as none."""
    steps = np.float16([*[1] * 31, *[0] * 33, 6]) * np.float16(2.0**-24)
    tensors = {
        "q": np.zeros((1, 1, 1), np.float16),
        "k_cache": np.zeros((1, 65, 1, 1), np.float16),
        "v_cache": steps.reshape(1, 65, 1, 1),
        "block_table": np.int32([[0]]),
        "seq_lens": np.int32([65]),
    }
    case = Case("paged_attention", tensors, {"scale": 1.0})
    trial = trial_of(case.op, "paged_in_partitions", "parity", RIGHT)
    assert trial.bench.run(case)[0] == 0 and not trial.new_failures(case)
    assert judge(judging_bench(), [np.float16([[[2.0**-23]]])], catalogue()[case.op].evaluate(case))
