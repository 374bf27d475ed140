"""What needs an NVIDIA GPU. Without one these are skipped, in CI too."""

import pytest

from opfuzz.campaign.executor import visible_gpus
from support import ROOT, assert_passes, needs, new_findings, search

pytestmark = pytest.mark.skipif(not visible_gpus(), reason="there is no NVIDIA GPU")
KERNELS = ROOT / "tests/fixtures/on_gpu.py"
GRAPHS = ROOT / "tests/fixtures/graphs_on_gpu.py"


@pytest.mark.parametrize("target", ["torch:cuda", "torch-compile:cuda"])
@pytest.mark.parametrize("prop", ["parity", "gradient"])
def test_softmax_passes(target, prop):
    needs("torch")
    assert_passes(search("softmax", target, prop, examples=24))


def test_a_device_assertion_is_a_refusal_and_harms_no_later_call():
    needs("torch")
    result = search("gather", "torch:cuda", "errors", examples=12)
    assert_passes(result)
    assert result.counts["refused:index"]


@pytest.mark.parametrize("prop", ["parity", "memory"])
def test_a_right_kernel_passes(prop):
    needs("torch", "triton")
    assert_passes(search("exp", "right_exp:cuda", prop, source=KERNELS))


def test_an_illegal_access_is_a_crash_that_shrinks_to_its_own_cause():
    needs("torch", "triton")
    (finding,) = new_findings(search("exp", "wild_second_block:cuda", source=KERNELS))
    assert finding.failure.kind == "crash"
    assert "illegal memory access" in finding.failure.message
    assert finding.stored.case.elements > 64


def test_a_store_past_the_end_is_seen():
    needs("torch", "triton")
    finding, *_ = new_findings(search("exp", "unmasked_store:cuda", "memory", source=KERNELS))
    assert finding.failure.kind == "write-out-of-bounds"


def searched(kernel, prop, **settings):
    needs("torch")
    return search(kernel, f"{kernel}:cuda", prop, source=GRAPHS, **settings)


def test_a_graph_that_is_replayed_on_new_inputs_passes():
    assert_passes(searched("replays_on_new_inputs", "sequence", examples=30))


@pytest.mark.parametrize(
    ("kernel", "kind"),
    [
        ("replays_on_the_captured_input", "stale-state"),
        ("returns_the_static_output", "changed-output"),
    ],
)
def test_a_graph_that_is_replayed_wrongly_is_found(kernel, kind):
    (finding,) = new_findings(searched(kernel, "sequence"))
    assert finding.failure.kind == kind


@pytest.mark.parametrize(("prop", "comparisons"), [("parity", 2), ("gradient", 4), ("purity", 0)])
def test_a_large_case_has_its_reference_on_the_gpu(prop, comparisons):
    assert_passes(result := searched("large", prop, examples=2))
    assert result.counts.get("size:judged on the device", 0) == comparisons


def test_a_large_case_whose_reference_needs_the_cpu_is_judged_too():
    assert_passes(result := searched("large_with_cpu_reference", "parity", examples=1))
    assert "size:judged on the device" not in result.counts


def test_an_index_whose_offset_passes_2_to_the_31_is_found():
    (finding,) = new_findings(searched("narrow_lookup", "memory", huge_offsets=True))
    assert finding.failure.kind == "offset-overflow"
