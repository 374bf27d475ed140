"""Each example's wrong kernel is flagged, and its right one is not."""

import json
import re

import pytest

from support import ROOT, needs, run_cli


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "modules", "flags", "text"),
    [
        (
            "triton_softmax",
            "torch triton",
            "--property parity --examples 80",
            "autotune: softmax_rows with ROWS=",
        ),
        ("triton_rms_norm", "torch triton", "--property gradient --examples 80", "grad_weight["),
        (
            "liger_wrappers",
            "torch triton liger_kernel",
            "--property gradient --examples 12",
            "expected",
        ),
        (
            "triton_paged_attention",
            "torch triton",
            "--property parity --examples 5",
            "lengths int32[1] contiguous",
        ),
        ("fused_block", "torch", "--property parity --examples 40", "training=False"),
        ("pallas_matmul", "jax", "--property parity --examples 14", "= nan"),
        ("opencl_roi_align", "pyopencl", "--examples 10", "wrong value"),
    ],
)
def test_only_the_wrong_kernel_is_flagged(example, modules, flags, text, tmp_path):
    needs(*modules.split())
    path = ROOT / "examples" / f"{example}.py"

    def run(kind, *more):
        names = dict.fromkeys(re.findall(rf"\b{kind}_\w+", path.read_text()))
        chosen = [f"--target={name}" for name in names]
        assert chosen
        plain = f"{flags} --seed 0 --jobs 1 --json {kind}.json".split()
        done = run_cli("run", path, *chosen, *plain, *more, cwd=tmp_path)
        assert done.returncode == int(kind == "wrong"), done.stdout + done.stderr
        results = json.loads((tmp_path / f"{kind}.json").read_text())
        assert not results["errors"]
        return results

    right = run("right")
    assert not right["findings"]
    assert {cell["status"] for cell in right["cells"]} - {"unsupported"} == {"passed"}
    # Each further case of the wrong one would be judged and shrunk, only to show the same bug.
    assert any(text in finding["message"] for finding in run("wrong", "-x")["findings"])
