"""`torch.nn.Module` under `@opfuzz.kernel`."""

import numpy as np
import pytest

import opfuzz
from one_case import trial_of
from opfuzz.case import Case
from opfuzz.core.errors import Unsupported
from support import ROOT, assert_passes, needs, run_cli, run_python, search, write

MODULES = ROOT / "tests/fixtures/modules.py"


@pytest.fixture(autouse=True)
def torch():
    needs("torch")


def run(name, prop="parity", **settings):
    return search(name, name, prop, source=MODULES, **settings)


@pytest.mark.parametrize(
    ("name", "prop"),
    [
        *(("norm", prop) for prop in ("parity", "gradient", "layout", "purity", "memory", "batch")),
        *(("batch_norm", prop) for prop in ("parity", "gradient", "purity", "determinism")),
        *((name, "parity") for name in ("attention", "plain_reference", "plain_kernel")),
    ],
)
def test_a_right_module_passes(name, prop):
    assert_passes(run(name, prop, examples=40))


def test_parameters_are_drawn_and_the_script_shows_it(tmp_path):
    (finding,) = run("wrong_affine").findings
    assert list(finding.stored.case.tensors) == ["x", "weight", "bias"]
    assert "AssertionError" in run_python(write(tmp_path / "show.py", finding.script)).stderr


def test_parameters_have_their_gradients_checked():
    (finding,) = run("wrong_bias_gradient", "gradient").findings
    assert "grad_bias" in finding.text


def test_a_missing_backward_pass_is_a_finding_only_where_one_is_declared():
    tensors = {"x": np.arange(6.0)[None], "weight": np.ones(6), "bias": np.ones(6)}
    tensors = {name: np.float32(values) for name, values in tensors.items()}

    def failures(name):
        trial = trial_of(name, name, "gradient", source=MODULES)
        return trial.new_failures(Case(name, tensors, {"training": True}))

    with pytest.raises(Unsupported, match="the module has no backward pass"):
        failures("forward_only")
    assert failures("wrong_no_backward")


def test_buffers_are_judged_after_a_training_call():
    (finding,) = run("wrong_statistics").findings[:1]
    assert finding.stored.case.attrs == {"training": True}
    assert "running_mean, running_var" in finding.text


def test_a_random_reference_is_refused(tmp_path):
    flags = "--target random --property parity --seed 0 --jobs 1"
    done = run_cli("run", MODULES, *flags.split(), cwd=tmp_path)
    assert done.returncode == 2 and "is random" in done.stderr and ".eval()" in done.stderr


@pytest.mark.parametrize(
    ("reference", "kernel", "said"),
    [
        ("nn.Linear(4, 4)", "nn.Linear(4, 4, bias=False)", "only the reference has bias"),
        ("nn.Linear(4, 4)", "nn.Linear(4, 5)", r"weight has the shape \[4, 4\] in the reference"),
        ("nn.Linear(4, 4)", "nn.Linear(4, 4).eval()", "eval mode"),
        ("nn.Linear(4, 4)", "lambda x, weight: x", "needs an argument bias"),
        ("nn.Linear(4, 4)", "nn.Linear", "give an instance"),
    ],
)
def test_modules_that_do_not_match(reference, kernel, said):
    from torch import nn

    reference, kernel = (eval(code, {"nn": nn}) for code in (reference, kernel))
    with pytest.raises(opfuzz.OpfuzzError, match=said):
        opfuzz.kernel(reference=reference, shapes={"x": "n 4"}, name="mismatch")(kernel)
