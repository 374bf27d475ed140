"""`@opfuzz.compiler`."""

import json

import pytest

import opfuzz
from graphs import graph
from one_case import trial_of
from opfuzz.case import Case
from support import (
    ROOT,
    assert_passes,
    needs,
    pytest_in,
    run_cli,
    script_outcomes,
    search,
    write,
)

OTHERS = ROOT / "tests/fixtures/other_compilers.py"
MODULES = {"jax": "jax", "tf": "tensorflow", "onnx": "onnxruntime"}
WRONG_PASS = """
import opfuzz


@opfuzz.compiler(framework="onnx", dtypes="float32")
def swaps_operands(model):
    for node in model.graph.node:
        if node.op_type == "Sub" and any(node.input[0] in n.output for n in model.graph.node):
            node.input.reverse()
    return model


test_graphs = opfuzz.tests(swaps_operands, ops="graph", properties="parity", seed=0)
"""


@pytest.mark.parametrize("framework", MODULES)
def test_a_right_one_passes_graphs_and_single_ops(framework):
    needs(MODULES[framework])
    for op in ("graph", "tanh"):
        for prop in ("parity", "gradient")[: 1 + (framework != "onnx")]:
            assert_passes(search(op, f"right_{framework}", prop, source=OTHERS, examples=8))


@pytest.mark.parametrize("framework", MODULES)
def test_a_wrong_one_fails_both_and_their_scripts_show_it(framework, tmp_path):
    needs(MODULES[framework])
    whole = graph("t = negative(a); u = abs(t); return u", a=[1, 2])
    scripts = []
    for case in (whole, Case("tanh", {"x": whole.tensors["a"]})):
        trial = trial_of(case.op, f"wrong_{framework}", "parity", OTHERS)
        (failure,) = trial.new_failures(case)
        scripts.append(trial.property.script(trial.bench, failure.call or case, failure))
    mended = [s.replace(f"['wrong_{framework}']", f"['right_{framework}']") for s in scripts]
    afresh = "import sys; sys.modules.pop('other_compilers', None)\n"
    outcomes = script_outcomes(tmp_path, [afresh + script for script in (*scripts, *mended)])
    assert outcomes == ["fails", "fails", "passes", "passes"]


def test_its_finding_reaches_json_the_report_and_pytest(tmp_path):
    needs("onnxruntime")
    write(tmp_path / "test_pass.py", WRONG_PASS)
    done = run_cli("run", "test_pass.py", "-x", "--jobs", "1", "--json", "out.json", cwd=tmp_path)
    (finding,) = [
        f for f in json.loads((tmp_path / "out.json").read_text())["findings"] if not f["known"]
    ]
    assert (done.returncode, finding["blame"]) == (1, "swaps_operands"), done.stdout
    assert 0 < len(finding["nodes"]) <= 3
    assert all(f" = {op}(" in done.stdout for op in finding["nodes"])
    assert "of their cases had bounds too wide" in done.stdout
    assert "1 failed" in pytest_in(tmp_path)


def test_what_it_returns_must_be_of_use():
    needs("onnxruntime")
    trial = trial_of("graph", "returns_nothing", "parity", OTHERS)
    with pytest.raises(opfuzz.OpfuzzError, match="returned NoneType, and not a model"):
        trial.new_failures(graph("t = relu(a); return t", a=[1]))


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"framework": "pytorch"}, "the nearest is 'torch'"),
        ({"framework": print}, "with the parentheses"),
        ({"name": "a b"}, "name= takes letters"),
        ({"name": "torch-compile"}, "cannot take the name"),
        ({"dtypes": ["float33"]}, "the nearest is 'float32'"),
    ],
)
def test_a_bad_keyword_is_refused(keywords, message):
    with pytest.raises(opfuzz.OpfuzzError, match=message):
        opfuzz.compiler(**keywords)(lambda function: function)
