"""An index whose value times the row's length passes 2^31."""

import pytest

from support import ROOT, assert_passes, needs, new_findings, script_outcomes, search

KERNELS = ROOT / "tests/fixtures/tables.py"


def searched(op, kernel, examples=300):
    return search(op, kernel, "memory", source=KERNELS, examples=examples, huge_offsets=True)


@pytest.mark.parametrize(
    ("op", "kernel"),
    [("narrow_lookup",) * 2, ("narrow_store",) * 2, ("gather", "narrow_gather")],
)
def test_an_offset_in_32_bits_is_found_and_its_script_shows_it(op, kernel, tmp_path):
    (finding,) = new_findings(searched(op, kernel))
    assert finding.failure.kind == "offset-overflow"
    assert "more rows in front" in finding.text
    assert finding.stored.case.elements <= 6
    assert script_outcomes(tmp_path, [finding.script]) == ["fails"]


def test_wide_offsets_pass():
    assert_passes(result := searched("wide_lookup", "wide_lookup", 40))
    assert result.counts["huge offsets:by index"]


def test_a_table_keeps_to_its_limit():
    assert_passes(result := searched("narrow_lookup_of_few_rows", "narrow_lookup_of_few_rows", 40))
    assert "huge offsets:by index" not in result.counts


def test_a_built_in_op_gets_them_too():
    needs("torch")
    assert_passes(result := search("gather", "torch", "memory", examples=100, huge_offsets=True))
    assert result.counts["huge offsets:by index"]
