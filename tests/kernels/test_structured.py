"""Offsets, lengths, sentinels, optional tensors, `prepare=` and `output_dtypes=`."""

import numpy as np
import pytest

import opfuzz
from one_case import trial_of
from opfuzz.case import Case
from opfuzz.core.dtypes import cast
from opfuzz.core.errors import InvalidCall, OpfuzzError
from opfuzz.findings import casefile
from opfuzz.strategies.draws import draw_many
from support import ROOT, assert_passes, needs, run_cli, run_python, search, write

FILE = ROOT / "tests/fixtures/structured.py"


def searched(name, prop="parity", examples=300, **settings):
    return search(name, name, prop, source=FILE, examples=examples, **settings)


def op_of(name):
    return trial_of(name, name, "parity", FILE).bench.op


def drawn(name):
    rng = np.random.default_rng(0)
    return [r.build(rng) for r in draw_many(op_of(name).recipes("float32"), 100, seed=0)]


@pytest.mark.parametrize("prop", ["parity", "layout", "batch", "purity", "memory", "sequence"])
@pytest.mark.parametrize("name", ["ragged", "paged", "side_from_an_attribute", "prepared"])
def test_a_kernel_gets_only_valid_calls(name, prop):
    assert_passes(result := searched(name, prop, examples=20, bitwise_batch=True))
    assert not [reason for reason in result.unsupported if "not a valid call" in reason]


@pytest.mark.parametrize("name", ["ragged", "prepared"])
def test_they_hold_in_a_long_run(name):
    assert_passes(searched(name, "soak", examples=1))


def test_offsets_reach_their_edges():
    runs = [np.diff(case.tensors["starts"]) for case in drawn("ragged")]
    runs = [lengths for lengths in runs if len(lengths) > 2 and lengths.sum() > 8]
    assert any(lengths[0] == 0 for lengths in runs) and any(lengths[-1] == 0 for lengths in runs)
    assert any(lengths.max() == lengths.sum() for lengths in runs)
    assert any(lengths.min() > 0 for lengths in runs)


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        ("wrong_on_an_empty_run", {"x": (1, 1), "starts": (3,)}),
        ("wrong_on_a_full_page", {"cache": (1, 16), "table": (1, 1), "lengths": (1,)}),
        ("wrong_when_all_are_sentinels", {"ids": (1,)}),
        ("wrong_after_prepare", {"x": (1, 3), "steps": (4,)}),
    ],
)
def test_a_bug_at_an_edge_is_found_and_shrunk(name, shapes):
    (finding,) = searched(name).findings
    assert finding.failure.kind != "crash"  # which would be a call that breaks a promise
    found = {name: values.shape for name, values in finding.stored.case.tensors.items()}
    assert found.keys() == shapes.keys()
    assert all(np.prod(found[name]) <= np.prod(shapes[name]) + 2 for name in shapes), found


def test_a_prepared_finding_replays_and_its_script_fails(tmp_path):
    (finding,) = searched("wrong_after_prepare").findings
    assert "last=8" in finding.text and "shift is None" in finding.text
    assert "AssertionError" in run_python(write(tmp_path / "show.py", finding.script)).stderr
    casefile.save(finding.stored, tmp_path / "found.json")
    done = run_cli("replay", "found.json", "--kernels", FILE, cwd=tmp_path)
    assert done.returncode == 1 and "wrong value" in done.stdout, done.stdout + done.stderr


def test_a_case_that_prepare_did_not_make_is_invalid():
    op = op_of("prepared")
    case = next(case for case in drawn("prepared") if case.tensors["x"].size)
    op.check_rules(case)
    with pytest.raises(InvalidCall, match="not what prepare= gives"):
        op.check_rules(case.with_attrs(last=-1))


def test_a_real_call_is_a_seed_and_its_variants_are_prepared(tmp_path):
    text = """
        import numpy as np, opfuzz
        @opfuzz.kernel(reference=lambda x, w: np.log(x), shapes={"x": "n", "w": "n"}, optional="w",
                       prepare=lambda x: {"x": np.abs(x) + 1}, framework="numpy", finite=True)
        def logs(x, w):
            assert (x >= 1).all()
            return np.log(x)
        """
    file = write(tmp_path / "logs.py", text)
    np.savez(tmp_path / "call.npz", x=cast([1, 2, 3], "float32"))
    assert run_cli("add", "logs", "call.npz", "--kernels", file, cwd=tmp_path).returncode == 0
    done = run_cli("run", file, "--property=parity", "--examples=20", "--jobs=1", cwd=tmp_path)
    assert done.returncode == 0 and "not a valid" not in done.stdout, done.stdout + done.stderr


def test_whole_runs_are_the_items_of_a_ragged_call():
    trial = trial_of("ragged", "ragged", "batch", FILE)
    tensors = {"x": cast([[1], [2], [4]], "float32"), "starts": cast([0, 2, 2, 3], "int32")}
    case = Case("ragged", tensors, plan={"regroup": "reversed", "absent": {"scale": 2}})
    calls, run = [], trial.bench.run
    trial.bench.run = lambda case: calls.append(case.tensors) or run(case)
    assert not trial.new_failures(case)
    assert calls[1]["x"].ravel().tolist() == [4, 1, 2]
    assert calls[1]["starts"].tolist() == [0, 1, 1, 3]


def test_errors_breaks_offsets_and_lengths():
    assert_passes(searched("checks_its_offsets", "errors", examples=40))
    assert "starts must ascend" in searched("checks_only_the_ends", "errors").findings[0].text
    assert "lengths is out of range" in searched("takes_any_length", "errors").findings[0].text


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("wide_sum", set()),
        ("narrow_sum", {"wrong-dtype"}),
        ("narrow_and_wrong_sum", {"wrong-dtype", "wrong-value"}),
    ],
)
def test_an_output_has_its_declared_dtype_and_its_values_are_checked_anyway(name, kinds):
    result = searched(name, examples=4, first=False)
    assert result.cases and {finding.failure.kind for finding in result.findings} == kinds


def test_gradients_with_an_absent_tensor_before_others():
    needs("torch")
    source = ROOT / "benchmarks/kernels"
    name = "grouped_linear_by_token"
    assert_passes(
        search(name, name, "gradient", source=source / "right_structured.py", examples=10)
    )
    name = "grouped_linear_drops_gradient_without_bias"
    (finding,) = search(name, name, "gradient", source=source / "wrong_structured.py").findings
    assert "bias is None" in finding.text and "grad_weights" in finding.text


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"offsets": {"ids": "row"}}, "unknown side 'row'; the nearest is 'rows'"),
        ({"ranges": {"ids": (0, "rows*col")}}, "unknown side 'col'"),
        ({"offsets": {"x": "rows"}}, "x holds offsets, so its shape must be one axis"),
        ({"offsets": {"ids": "rows"}, "limits": {"n": 1}}, "room for two or more"),
        ({"offsets": {"ids": "rows"}, "distinct": "ids"}, "no other keyword"),
        ({"offsets": {"ids": "rows"}, "input_dtypes": {"ids": "float32"}}, "an integer dtype"),
        ({"offsets": ["ids"]}, "offsets= takes a dict"),
        ({"indices": {"ids": "rows/2"}}, "cannot read 'rows/2' in the indices ids"),
        ({"indices": {"ids": 4}, "distinct": "ids", "limits": {"n": (5, 9)}}, "cannot be distinct"),
        ({"indices": {"ids": "n//2"}, "distinct": "ids"}, "cannot be distinct"),
        ({"distinct": ["ids"]}, "so indices= or ranges= must name it too"),
        ({"sentinels": {"id": -1}}, "unknown tensor 'id'"),
        (
            {
                "indices": {"ids": "rows"},
                "sentinels": {"ids": -1},
                "input_dtypes": {"ids": "uint8"},
            },
            "ids is uint8, which cannot hold -1",
        ),
        ({"ranges": {"ids": (9, "rows")}, "limits": {"rows": 8}}, "no int32 values from 9 to rows"),
        ({"optional": ["x", "ids"]}, "names every input"),
        ({"prepare": lambda y: {}}, "may only take what shapes= and attrs= name"),
        ({"output_dtypes": "flaot32"}, "unknown dtype"),
        ({"example": np.ones(1)}, "give only one of them"),
    ],
)
def test_a_wrong_description_names_its_cause(keywords, cause):
    shapes = {"x": "rows cols", "ids": "n"}
    with pytest.raises(OpfuzzError) as raised:
        opfuzz.kernel(reference=lambda x, ids: x, shapes=shapes, **keywords)(lambda x, ids: x)
    assert cause in str(raised.value) and "\n" not in str(raised.value)


@pytest.mark.parametrize(
    ("keyword", "cause"),
    [
        ("prepare=lambda x: {'y': x}", "the prepare= of mine returned the unknown argument 'y'"),
        ("prepare=lambda x: x", "must return a dict of arguments, not ndarray"),
        ("prepare=lambda x: 1 // 0", "the prepare= of mine raised ZeroDivisionError"),
        ("output_dtypes=['float32'] * 2", "one entry for each output"),
    ],
)
def test_what_only_a_call_shows_stops_the_run(keyword, cause, tmp_path):
    text = f"""
        import opfuzz
        @opfuzz.kernel(reference=abs, shapes={{"x": "n"}}, framework="numpy", {keyword})
        def mine(x): return abs(x)
        """
    done = run_cli("run", write(tmp_path / "mine.py", text), "--jobs=1", cwd=tmp_path)
    assert done.returncode == 2 and done.stderr.count(cause) == 1, done.stdout + done.stderr
    assert "Traceback" not in done.stderr
