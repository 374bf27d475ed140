"""A target that has an op in several ways: each is searched, named, replayed and scripted."""

import numpy as np
import pytest

from one_case import trial_of
from opfuzz.case import IMPLEMENTATION, Case
from opfuzz.core.errors import Unsupported
from opfuzz.core.settings import Settings
from opfuzz.findings import casefile
from opfuzz.findings.casefile import CaseFile
from opfuzz.search.replay import replay_file
from support import ROOT, new_findings, search, write

SOURCE = ROOT / "tests/fixtures/implementations.py"


def status(case, target, folder):
    path = write(folder / "case.json", casefile.dumps(CaseFile(case=case, target=target)))
    (result,) = replay_file(str(path), Settings(root=str(folder), kernels=[str(SOURCE)]))
    return result.status


def test_a_case_that_names_none_meets_the_refusal_of_the_first():
    case = Case("exp", {"x": np.ones(2, "f4")})
    with pytest.raises(Unsupported, match="it takes no call"):
        trial_of("exp", "three_ways", "parity", SOURCE).new_failures(case)


def test_a_finding_names_the_wrong_implementation_and_replays_on_it(tmp_path):
    (finding,) = new_findings(search("exp", "three_ways", source=SOURCE, examples=80))
    assert "implementation: by base two" in finding.text
    case = finding.stored.case
    assert status(case, "three_ways", tmp_path) == "failed"
    assert status(IMPLEMENTATION.set(case, "plain"), "three_ways", tmp_path) == "passed"
    assert status(IMPLEMENTATION.set(case, "never"), "three_ways", tmp_path) == "unsupported"
    # A case from another target gets the first implementation that takes it.
    assert status(IMPLEMENTATION.set(case, "theirs"), "three_ways", tmp_path) == "passed"
