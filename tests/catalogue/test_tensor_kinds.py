"""Optional, packed and own-dtype tensors, from the draw to the stand-alone script."""

import runpy

import numpy as np
import pytest

from opfuzz.case import Case
from opfuzz.catalogue import catalogue
from opfuzz.core.errors import InvalidCall
from opfuzz.core.packing import unpacked
from opfuzz.core.settings import Settings
from opfuzz.findings import casefile
from opfuzz.search.replay import replay_file
from opfuzz.search.variants import without_traits
from opfuzz.seeds.regressions import seed_from
from support import ROOT, assert_passes, new_findings, run_python, search, write

OP = runpy.run_path(str(ROOT / "tests/fixtures/packed_ops.py"))["W4_LINEAR"]
KERNELS = ROOT / "tests/fixtures/packed_kernels.py"
TENSORS = {
    "x": np.ones((1, 8), np.float16),
    "weight": np.full((1, 4), 0xF1, np.uint8),
    "scales": np.ones((1, 1), np.float16),
}


@pytest.fixture(autouse=True)
def installed(monkeypatch):
    monkeypatch.setitem(catalogue(), OP.name, OP)


def finding_of(kernel, prop="parity"):
    (finding,) = new_findings(search(OP.name, kernel, prop, source=KERNELS))
    return finding


@pytest.mark.parametrize(
    "prop", ["parity", "gradient", "layout", "batch", "purity", "determinism", "memory"]
)
def test_a_right_kernel_passes(prop):
    assert_passes(search(OP.name, "right", prop, source=KERNELS, examples=24))


def test_a_wrong_one_is_shrunk_to_one_group_without_bias_and_replayed(tmp_path):
    finding = finding_of("unsigned")
    kept = {n: (v.dtype.name, v.shape) for n, v in finding.stored.case.tensors.items()}
    assert kept == {
        "x": ("float32", (1, 8)),
        "weight": ("uint8", (1, 4)),
        "scales": ("float16", (1, 1)),
    }
    assert "bias is None" in finding.text
    path = write(tmp_path / "case.json", casefile.dumps(finding.stored))
    (result,) = replay_file(str(path), Settings(root=str(tmp_path), kernels=[str(KERNELS)]))
    assert result.finding.failure.kind == "wrong-value"
    done = run_python(write(tmp_path / "script.py", finding.script))
    assert "AssertionError" in done.stderr


def test_an_optional_tensor_stays_where_the_bug_needs_it():
    assert "with bias" in finding_of("drops_bias").traits


def test_a_gradient_is_checked_past_an_absent_tensor():
    finding = finding_of("frozen_scales", "gradient")
    assert finding.failure.facts["output"] == "grad_scales"
    assert "bias" not in finding.stored.case.tensors


def test_only_the_tested_dtype_is_widened():
    case = seed_from(OP.name, TENSORS, {}, Settings()).case
    (wider,) = without_traits(case, OP, ("float32", "float16"))
    assert [v.dtype.name for v in wider.tensors.values()] == ["float32", "uint8", "float16"]


def test_a_call_that_breaks_a_declaration_is_invalid():
    case = OP.with_absent(Case(OP.name, TENSORS))
    with pytest.raises(InvalidCall, match="scales has the wrong dtype"):
        OP.evaluate(case.with_tensors(scales=np.ones((1, 1), np.float32)))
    with pytest.raises(InvalidCall, match=r"declared as 'n 4\*groups'"):
        OP.evaluate(case.with_tensors(weight=np.ones((1, 8), np.uint8)))
    with pytest.raises(InvalidCall, match="absent tensors"):
        OP.check_signature(case.with_plan(absent={"bias": 3}))


@pytest.mark.parametrize(
    ("form", "values"),
    [("uint4", [7, 15, 8, 1]), ("int4", [7, -1, -8, 1]), ("float4_e2m1fn", [6, -6, 0, 0.5])],
)
def test_the_low_nibble_comes_first(form, values):
    assert unpacked(np.array([0xF7, 0x18], np.uint8), form).tolist() == values
