"""Each example's wrong kernel is flagged, and its right one is not."""

import json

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
    flags = f"{flags} --seed 0 --jobs 1 --json run.json".split()
    done = run_cli("run", ROOT / "examples" / f"{example}.py", *flags, cwd=tmp_path)
    assert done.returncode == 1, done.stdout + done.stderr
    results = json.loads((tmp_path / "run.json").read_text())
    assert not results["errors"]
    assert {finding["target"].split("_")[0] for finding in results["findings"]} == {"wrong"}
    assert any(text in finding["message"] for finding in results["findings"])
    right = {cell["status"] for cell in results["cells"] if cell["target"].startswith("right")}
    assert right - {"unsupported"} == {"passed"}
