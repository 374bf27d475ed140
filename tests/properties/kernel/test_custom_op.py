"""A custom op's fake function and schema say what it does."""

import numpy as np
import pytest

from one_case import trial_of
from opfuzz.case import Case
from opfuzz.core.errors import Unsupported
from opfuzz.core.settings import Settings
from opfuzz.registry import load_file
from opfuzz.search.cells import select_cells
from support import ROOT, needs, new_findings, script_outcomes, search

KERNELS = ROOT / "tests/fixtures/custom_ops.py"


@pytest.fixture(autouse=True)
def _torch():
    needs("torch")


def failures_of(kernel):
    case = Case(kernel, {"x": np.ones((2, 3), np.float32)})
    return trial_of(kernel, kernel, "custom_op", KERNELS).all_failures(case)


def test_wrong_strides_are_found_and_shrunk_and_the_script_shows_them(tmp_path):
    (finding,) = new_findings(search("keeps_strides", "keeps_strides", "custom_op", source=KERNELS))
    assert (finding.failure.kind, finding.traits) == ("wrong-fake", ["strided"])
    assert "gives [1, 2] as the strides of out, and the real one [2, 1]" in finding.text
    mended = finding.script.replace(").keeps_strides\n", ").honest\n")
    assert script_outcomes(tmp_path, [finding.script, mended]) == ["fails", "passes"]


def test_a_right_op_passes():
    assert failures_of("honest") == []


def test_an_overload_that_returns_a_view_breaks_its_schema():
    (failure,) = failures_of("aliases")
    assert failure.kind == "wrong-schema"
    assert "out shares memory with x" in failure.message


def test_an_op_without_a_fake_function_is_not_passed():
    with pytest.raises(Unsupported, match="fixture::no_fake has no fake function"):
        failures_of("no_fake")


@pytest.mark.parametrize(
    ("name", "rows", "topics"),
    [
        ("never_empty", 2, []),
        ("never_empty", 0, ["shape"]),
        ("promotes", 2, ["dtype"]),
        ("reads_values", 2, ["raised"]),
        ("writes", 2, ["write"]),
        ("in_place", 2, []),
        ("positives", 2, []),
    ],
)
def test_each_claim_agrees_with_opcheck(name, rows, topics):
    import torch

    from opfuzz.targets.torch.custom_ops import claims_of

    load_file(str(KERNELS))
    op, x = getattr(torch.ops.fixture, name).default, torch.ones(rows, 3)
    claims = claims_of(lambda: op(x))["claims"]
    assert [topic for _, topic, _, declared, real in claims if declared != real] == topics
    tests = ["test_schema", "test_faketensor"]
    theirs = torch.library.opcheck(op, (x,), test_utils=tests, raise_exception=False)
    assert all(outcome == "SUCCESS" for outcome in theirs.values()) == (not topics)


def test_only_custom_ops_have_the_cell():
    cells = select_cells(Settings(properties=["custom_op"]), [str(KERNELS)])
    names = {candidate.cell.target for candidate in cells}
    assert {"honest", "in_place", "wraps_one", "aliases"} <= names
    assert "plain_function" not in names
