"""Each property of graphs fails for a compiler with its fault, and passes eager mode."""

import numpy as np
import pytest

from graphs import graph
from one_case import trial_of
from opfuzz.campaign.results import finding_json
from opfuzz.catalogue import catalogue
from opfuzz.findings import casefile
from opfuzz.findings.failure import Failure
from opfuzz.properties.graph.tallies import TOO_WIDE
from support import ROOT, assert_passes, needs, new_findings, script_outcomes, search, write

BROKEN = ROOT / "tests/fixtures/broken_compilers.py"
FAULTS = {
    "keeps_double_negation": ("parity", "wrong-value", ["negative", "negative"]),
    "refuses_abs_of_a_product": ("parity", "raised", ["multiply", "abs"]),
    "forgets_writes": ("parity", "wrong-value", None),
    "remembers_scalars": ("parity", "wrong-value", None),
    "detaches_a_factor": ("gradient", "wrong-value", ["multiply"]),
    "ignores_offsets": ("layout", "wrong-value", None),
    "drops_clones_of_inputs": ("purity", "aliased-output", None),
    "reuses_its_outputs": ("purity", "changed-output", None),
    "flips_zeros_now_and_then": ("determinism", "nondeterministic", None),
}
scripts = {}


@pytest.fixture(autouse=True)
def torch_is_there():
    needs("torch")


def first_finding(target, prop):
    result = search("graph", target, prop, source=BROKEN, examples=6000)
    assert new_findings(result), f"nothing in {result.cases} cases"
    return new_findings(result)[0]


@pytest.mark.parametrize("prop", ["parity", "gradient", "layout", "purity", "determinism"])
def test_the_oracle_agrees_with_eager_mode(prop):
    result = search("graph", "eager", prop, source=BROKEN, examples=400)
    assert_passes(result)
    assert not any("wrong without the compiler" in reason for reason in result.unsupported)
    assert result.counts.get(TOO_WIDE, 0) < result.cases / 10


@pytest.mark.parametrize("target", FAULTS)
def test_a_fault_is_found_shrunk_and_blamed(target):
    prop, kind, nodes = FAULTS[target]
    finding = first_finding(target, prop)
    shown = finding_json(finding)
    scripts[target] = finding.script
    assert shown["kind"] == kind, finding.text
    if shown["op"] == "graph":
        assert shown["blame"] == target
        assert shown["nodes"] == (nodes or shown["nodes"][:2]), finding.text
    else:  # any one op shows it
        assert target == "ignores_offsets"
    assert finding.stored.case.elements <= 12, finding.text


def test_the_scripts_fail_until_the_compiler_is_mended(tmp_path):
    chosen = {t: scripts.get(t) or first_finding(t, FAULTS[t][0]).script for t in FAULTS}
    del chosen["refuses_abs_of_a_product"]  # it raises what the compiler does
    mended = [s.replace(f"kernels[{t!r}]", "kernels['eager']") for t, s in chosen.items()]
    afresh = "import sys; sys.modules.pop('broken_compilers', None)\n"
    outcomes = script_outcomes(tmp_path, [afresh + s for s in (*chosen.values(), *mended)])
    assert outcomes == ["fails"] * len(chosen) + ["passes"] * len(chosen)
    assert "in float64" in chosen["keeps_double_negation"]


def test_what_one_node_shows_alone_is_that_ops_finding():
    finding = first_finding("wrong_tanh", "parity")
    assert (finding.stored.case.op, finding.stored.case.elements) == ("tanh", 1)


def test_a_known_bug_of_one_op_neither_floods_graphs_nor_hides_their_bugs(tmp_path):
    target = "wrong_tanh_and_double_negation"
    (finding,) = new_findings(search("tanh", target, source=BROKEN))
    casefile.save(finding.stored, tmp_path / "tanh.json")
    known = write(
        tmp_path / "bugs.toml",
        f"""
        [[bug]]
        id = "tanh-is-off"
        op = "tanh"
        target = "{target}"
        kind = "wrong-value"
        when = "abs(got - expected) < 2e-3"
        reason = "It adds a thousandth."
        case = "tanh.json"
        """,
    )
    trial = trial_of("graph", target, "parity", BROKEN, known=[str(known)])
    assert not trial.new_failures(graph("t = tanh(a); u = exp(t); return u", a=[0.5, 1]))
    assert list(trial.known_seen) == ["tanh-is-off"]
    both = graph("t = tanh(a); u = negative(t); v = negative(u); return v", a=[0.5, 1])
    (failure,) = trial.new_failures(both)
    assert failure.facts["ops"] == ["negative", "negative"]


def test_a_known_graph_bug_is_asked_about_the_shrunk_graph_and_hides_no_other(tmp_path):
    target = "keeps_double_negation"
    casefile.save(first_finding(target, "parity").stored, tmp_path / "twice.json")
    known = write(
        tmp_path / "bugs.toml",
        f"""
        [[bug]]
        id = "in-float32"
        op = "graph"
        target = "{target}"
        kind = "wrong-value"
        when = "ops == ['negative', 'negative'] and dtypes == ['float32']"
        reason = "The second negation is lost."
        case = "twice.json"
        """,
    )
    trial = trial_of("graph", target, "parity", BROKEN, known=[str(known)])
    first = "s = exp(a); t = negative(s); u = negative(t); v = add(u, 1)"
    assert not trial.new_failures(graph(f"{first}; return v", a=[0.5, 1]))
    assert list(trial.known_seen) == ["in-float32"]
    second = "c = cast(a, dtype='float64'); d = negative(c); e = negative(d)"
    (failure,) = trial.new_failures(graph(f"{first}; {second}; return v, e", a=[0.5, 1]))
    assert failure.facts["dtypes"] == ["float64"]


def test_one_cause_is_one_finding():
    result = search(
        "graph", "detaches_a_factor", "gradient", source=BROKEN, examples=600, first=False
    )
    assert len(new_findings(result)) == 1
    assert sum(sum(counts.values()) for counts in result.repeats.values()) > 3


def test_the_views_and_arithmetic_of_a_write_and_a_full_are_no_part_of_a_cause():
    def cause(text):
        case = graph(text, a=[1, 2], i=np.array([0]))
        return next(catalogue()["graph"].causes(case, Failure("wrong-value", "")))

    put, view = "index_put_(a, i, 1, accumulate=False)", "v = transpose(a, perm=(0,))"
    dropped_clone = cause(f"{put}; t = clone(a); negative_(a); return t")
    assert dropped_clone == cause(f"{put}; {view}; t = clone(v); add_(a, 1); return t")
    assert dropped_clone != cause(f"{put}; t = flip(a, axis=0); add_(a, t); return a")
    full = "k = full(shape=(1,), value=3, dtype='float32')"
    assert cause(f"{full}; t = multiply(a, k); return t") == cause("t = multiply(a, 3); return t")
