import numpy as np
import pytest

import opfuzz
from opfuzz.catalogue import catalogue
from opfuzz.core.layout import Layout
from opfuzz.findings import casefile
from support import ROOT, needs, run_cli, run_python, write


@pytest.fixture
def torch():
    needs("torch")
    import torch

    torch.manual_seed(0)
    return torch


def cases_of(recording):
    return [casefile.load(path).case for path in recording.paths]


def test_a_seed_has_the_calls_structure_and_none_of_its_weights(torch, tmp_path):
    layer = torch.nn.Conv2d(4, 6, (3, 1), stride=2, padding=(1, 0), groups=2, bias=False).bfloat16()
    x = torch.ones(2, 4, 9, 7).bfloat16().to(memory_format=torch.channels_last)
    (case,) = cases_of(opfuzz.record(layer, x, to=tmp_path))
    assert (case.op, case.dtype) == ("conv2d", "bfloat16")
    assert case.attrs == {"stride": (2, 2), "padding": (1, 0), "dilation": (1, 1), "groups": 2}
    assert [v.shape for v in case.tensors.values()] == [(2, 4, 9, 7), (6, 2, 3, 1), (6,)]
    assert case.layouts == {"x": Layout("recorded", strides=x.stride())}
    assert not np.allclose(case.tensors["weight"].astype(float), layer.weight.tolist(), atol=0.1)


def test_a_translation_gives_the_output_of_the_call_that_it_stands_for(torch):
    needs("torchvision")
    from torchvision import ops

    from opfuzz.targets.torch import TORCH
    from opfuzz.targets.torch.watching import watching

    functional = torch.nn.functional
    x, square, vector = torch.rand(2, 4, 6, 6) + 0.5, torch.rand(6, 6), torch.rand(4) + 0.5
    index, rois = torch.randint(6, (6, 6)), torch.tensor([[1, 0.5, 1, 4, 5]])
    unary = ("exp", "log", "sqrt", "rsqrt", "sin", "tanh", "erf", "sigmoid")
    binary = ("add", "mul", "div", "floor_divide", "remainder", "minimum", "matmul")
    along = ("softmax", "log_softmax", "sum", "mean", "amax", "logsumexp", "cumsum", "argmax")
    calls = [
        *((getattr(torch, name), x) for name in unary),
        *((getattr(torch, name), square, square.T) for name in binary),
        *((getattr(torch, name), x, -2) for name in (*along, "sort")),
        (functional.gelu, x),
        (lambda x: functional.gelu(x, approximate="tanh"), x),
        (functional.silu, x),
        (torch.topk, x, 2, 1, False),
        (torch.where, square > 0.5, square, square.T),
        (torch.gather, square, 0, index),
        (torch.scatter_add, square, 1, index, square),
        (functional.conv_transpose2d, x, torch.rand(4, 2, 3, 3), vector, 2, 1, 1, 2),
        (functional.max_pool2d, x, 3, 2, 1, 1, True),
        (functional.max_pool2d, x, 2, 1, 0, 2),
        (functional.avg_pool2d, x, 2, None, 0, False, True, 3),
        (functional.avg_pool2d, x, (2, 3), None, 1, True, False),
        (functional.layer_norm, x, [6], square[0], square[1], 0.1),
        (functional.group_norm, x, 2, vector, vector, 0.1),
        (functional.batch_norm, x, vector - 1, vector, vector + 1, vector + 2),
        (functional.rms_norm, x, [6], square[0]),
        (functional.cross_entropy, square, index[0]),
        (functional.scaled_dot_product_attention, x, x + 1, x + 2, None, 0, True),
        (functional.scaled_dot_product_attention, x, x + 1, x + 2, square),
        (
            lambda *t: functional.scaled_dot_product_attention(*t, enable_gqa=True),
            x,
            *[x[:, :2]] * 2,
        ),
        (functional.interpolate, x, (5, 9)),
        (functional.interpolate, x, None, 1.7, "bilinear"),
        (functional.interpolate, x, (5, 9), None, "bicubic", True),
        (ops.roi_align, x, rois, (2, 3), 0.5, 2, True),
        (ops.ps_roi_align, x, rois, 2, 0.5, 2),
        (ops.roi_pool, x, rois, (2, 3), 0.5),
        (ops.nms, torch.tensor([[0.0, 0, 2, 2], [0, 0, 2, 3]]), vector[:2], 0.5),
    ]
    for function, *arguments in calls:
        seen = []
        with watching(seen.append):
            wanted = function(*arguments)
        op, tensors, attrs = seen[0]
        assert op in catalogue()
        got = TORCH.bindings[op].function(*tensors, **attrs)
        torch.testing.assert_close(got, tuple(wanted) if isinstance(wanted, tuple) else wanted)


def written_out(torch, slip=None):
    """The ops that are seen in a norm, a gate and a rotation that have at most one slip."""
    from opfuzz.targets.torch.watching import watching

    x, seen = torch.rand(1, 2, 4, 4), []
    with watching(seen.append):
        total = x + x.cos()
        if slip == "written through a view":
            total[0].zero_()
        mean = total.pow(2).mean(-2 if slip == "other axis" else -1, keepdim=True)
        torch.ones(4) * (total * torch.rsqrt(mean + 1e-5))
        torch.nn.functional.silu(x) * (x[:, :1] if slip == "broadcast gate" else x + 1)
        angles = torch.arange(4)[None, :, None] * torch.rand(2)
        angles = torch.cat([angles, angles + 1 if slip == "unequal halves" else angles], -1)
        first, second = x[..., :2], x[..., 2:]
        swapped = torch.cat([-first, second] if slip == "no swap" else [-second, first], -1)
        x * angles.cos().unsqueeze(1) + swapped * angles.sin().unsqueeze(1)
    return {call[0] for call in seen} & {"rms_norm", "add_rms_norm", "silu_and_mul", "rope"}


@pytest.mark.parametrize(
    ("slip", "lost"),
    [
        ("written through a view", {"add_rms_norm"}),
        ("other axis", {"rms_norm", "add_rms_norm"}),
        ("broadcast gate", {"silu_and_mul"}),
        ("unequal halves", {"rope"}),
        ("no swap", {"rope"}),
    ],
)
def test_a_near_miss_of_a_written_out_op_is_not_taken_for_it(torch, slip, lost):
    assert written_out(torch) - written_out(torch, slip) == lost


def test_an_additive_mask_keeps_what_it_hides_and_none_of_its_bias(torch, tmp_path):
    x, mask = torch.ones(1, 1, 3, 4), torch.tensor([[0, 0.625, -torch.inf]])
    attention = torch.nn.functional.scaled_dot_product_attention
    (case,) = cases_of(opfuzz.record(attention, x, x, x, mask, to=tmp_path))
    assert case.tensors["mask"][0, 0, :, ::2].tolist() == [[0, -np.inf]] * 3
    assert 0.625 not in case.tensors["mask"]


def test_limits_are_kept_and_what_they_leave_out_is_counted(torch, tmp_path):
    def model():
        for length in (2, 3, 3, 4, 500):
            torch.ones(length).softmax(0)
        torch.ones(2, 2).softmax(1)

    recording = opfuzz.record(model, to=tmp_path, per_op=2, most_elements=100)
    assert [case.tensors["x"].shape for case in cases_of(recording)] == [(2,), (2, 2)]
    assert recording.left_out == {
        "softmax: more than per_op=2": 2,
        "softmax: larger than most_elements=100": 1,
    }
    assert opfuzz.record(model, to=tmp_path, per_op=2).paths == recording.paths


def test_shared_elements_are_recorded_only_through_a_zero_stride(torch, tmp_path):
    def model(x):
        x.expand(3, 8).exp()
        x.unfold(0, 4, 1).exp()

    with torch.inference_mode():
        expanded, unfolded = cases_of(opfuzz.record(model, torch.ones(8), to=tmp_path))
    assert expanded.layouts["x"].strides == (0, 1)
    assert not unfolded.layouts


def test_bad_arguments_are_refused():
    with pytest.raises(opfuzz.OpfuzzError, match="not a str"):
        opfuzz.record("model.pt")
    with pytest.raises(opfuzz.OpfuzzError, match="per_op must be"):
        opfuzz.record(print, per_op=0)


def test_the_search_starts_from_a_recording(torch, tmp_path):
    write(
        tmp_path / "kernels.py",
        """
        import opfuzz

        @opfuzz.kernel("matmul", framework="numpy", contiguous=True)
        def special_case(a, b):
            return a @ b + (b.shape == (211, 173))
        """,
    )
    flags = ("run", "kernels.py", "--property", "parity", "--examples", 8, "--seed", 0, "--jobs", 1)
    assert run_cli(*flags, cwd=tmp_path).returncode == 0
    opfuzz.record(torch.nn.Linear(211, 173), torch.ones(2, 211), to=tmp_path / "tests/regressions")
    done = run_cli(*flags, cwd=tmp_path)
    assert done.returncode == 1
    assert "b float32[211, 173]" in done.stdout


@pytest.mark.slow
@pytest.mark.parametrize(
    ("example", "ops"),
    [
        ("record_detector", {"conv2d", "batch_norm", "roi_align", "nms", "interpolate", "topk"}),
        ("record_transformer", {"attention", "layer_norm", "rms_norm", "gelu", "cross_entropy"}),
    ],
)
def test_an_examples_seeds_pass_on_torch(example, ops, tmp_path):
    needs("torch", "torchvision")
    done = run_python(ROOT / "examples" / f"{example}.py", tmp_path)
    assert done.returncode == 0, done.stderr
    replays = opfuzz.replay(tmp_path, target="torch")
    assert {replay.status for replay in replays} == {"passed"}
    assert ops <= {replay.cell.op for replay in replays}
