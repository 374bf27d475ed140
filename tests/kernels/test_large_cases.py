"""Cases of production size."""

import numpy as np
import pytest

from one_case import trial_of
from opfuzz.case import Case
from opfuzz.core import wire
from opfuzz.core.dtypes import cast
from opfuzz.core.errors import OpfuzzError
from opfuzz.core.large import pool_of, pooled, taken
from opfuzz.findings import casefile
from opfuzz.findings.casefile import CaseFile
from support import ROOT, assert_passes, needs, new_findings, script_outcomes, search, write

KERNELS = ROOT / "tests/fixtures/large_kernels.py"


def normal(shape, dtype="float32"):
    return pooled(shape, lambda small: cast(np.random.default_rng(0).normal(size=small), dtype))


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((1100, 2048), "float32"), ((130, 128, 129), "bfloat16"), ((2**21 + 5,), "float32")],
)
def test_a_large_tensor_and_its_cuts_survive_the_wire_and_a_small_file(shape, dtype):
    whole = normal(shape, dtype)
    cut = taken(whole, np.arange(2, shape[-1] - 1), -1)
    assert np.array_equal(cut, whole[..., 2:-1])
    text = casefile.dumps(CaseFile(case=Case("exp", {"x": cut})))
    assert len(text) < 4_000_000
    for copy in (casefile.loads(text).case.tensors["x"], wire.decode(wire.encode(cut))):
        assert (copy.dtype, copy.tobytes()) == (cut.dtype, cut.tobytes())


@pytest.mark.parametrize("steps", ["[62, 1]", "[-61, 1]", "[61]", '["a", 1]'])
def test_steps_that_leave_their_pool_are_refused(steps):
    text = casefile.dumps(CaseFile(case=Case("exp", {"x": normal((1100, 2048))})))
    with pytest.raises(OpfuzzError, match="is damaged"):
        casefile.loads(text.replace("[61, 1]", steps))


def test_a_right_kernel_passes_at_its_only_size():
    assert_passes(result := search("centres", "centres", source=KERNELS, examples=2))
    assert result.counts["size:judged on the device"] == 2


@pytest.mark.parametrize("prop", ["parity", "batch"])
def test_one_wrong_element_is_seen_on_the_device_and_on_the_host(prop):
    case = Case("one_element_off", {"x": normal((1100, 2048))}, plan={"regroup": "reversed"})
    (failure,) = trial_of(case.op, case.op, prop, KERNELS).all_failures(case)
    assert (failure.facts["index"], failure.facts["count"]) == ([700, 9], 1)


def test_a_bug_at_the_limits_is_found_among_small_cases_and_shrinks(tmp_path):
    kernel = "fails_past_two_million"
    result = search(kernel, kernel, source=KERNELS, examples=2000)
    (finding,) = new_findings(result)
    assert result.cases > 10
    (x,) = casefile.loads(casefile.dumps(finding.stored)).case.tensors.values()
    assert 2_000_000 < x.size <= 2_048_000
    assert pool_of(x).size < 200_000
    assert script_outcomes(tmp_path, [finding.script]) == ["fails"]


BACKWARD = """
import torch, opfuzz

class Square(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, rows):
        ctx.x, ctx.rows = x, rows
        return x * x

    @staticmethod
    def backward(ctx, grad):
        return 2 * ctx.x * grad * (torch.arange(len(grad)) < ctx.rows)[:, None], None

square = dict(reference=torch.square, shapes={"x": "rows cols"}, differentiable=True)
opfuzz.kernel(name="every_row", **square)(lambda x: Square.apply(x, len(x)))
opfuzz.kernel(name="first_rows", **square)(lambda x: Square.apply(x, 1024))
"""


def test_large_gradients_are_judged(tmp_path):
    needs("torch")
    source, x = write(tmp_path / "large_backward.py", BACKWARD), normal((1100, 2048))
    for kernel, outputs in {"every_row": [], "first_rows": ["grad_x"]}.items():
        failures = trial_of(kernel, kernel, "gradient", source).all_failures(Case(kernel, {"x": x}))
        assert [failure.facts["output"] for failure in failures] == outputs
